"""Real event streams with late labels. Run as a module, it scores bodl alone on chosen streams."""

import argparse
import os
import shlex
from dataclasses import replace

from benchmarks.support import peer
from benchmarks.support.event_streams import STREAMS, EventStream, Figures
from benchmarks.support.report import Cells, Run, best_in_bold, percent, table
from harness.scoring import on_all_cores

_PEERS = {"lightgbm": "LightGBM", "river-forest": "River ARF", "vw": "Vowpal Wabbit"}
_TOO_SLOW = {("river-forest", name) for name in ("football", "hotel", "retail_returns")}
# By marker: how a figure is written, and which is the best.
_MEASURES = {
    "real-streams": (lambda figures: percent(figures.average_precision, 1), max),
    "real-streams-log-loss": (lambda figures: f"{figures.log_loss:.3f}", min),
}


def _row(run: Run, marker: str, stream: EventStream, ours: Figures) -> Cells:
    written, best = _MEASURES[marker]

    def of_peer(model: str) -> str:
        if (model, stream.name) in _TOO_SLOW:
            return "not measured"
        return written(stream.figures(peer.on_event_stream(model, stream)))

    theirs = run.peer_cells(marker, [stream.name], _PEERS.values(), lambda: [*map(of_peer, _PEERS)])
    return [stream.name, *best_in_bold([written(ours), *theirs], best)]


def tables(run: Run) -> dict[str, str]:
    streams = run.size(list(STREAMS.values()), [replace(STREAMS["football"], limit=1000)])
    ours = on_all_cores(lambda stream: stream.figures(stream.bodl_probabilities()), streams)
    found = {
        marker: table(
            ["Stream", "bodl", *_PEERS.values()],
            [_row(run, marker, *pair) for pair in zip(streams, ours, strict=True)],
        )
        for marker in _MEASURES
    }
    last, packages = "real-streams-log-loss", ("lightgbm", "river", "vowpalwabbit")
    found[last] += f"\n\n{run.peer_versions(last, lambda: peer.versions(*packages))}"
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("streams", nargs="+", choices=(*STREAMS, "all"))
    parser.add_argument("--rows", type=int, help="use only so many rows, and score half of them")
    parser.add_argument("--fields", help="options in place of the stream's --entity and the like")
    parser.add_argument("--also", default="", help="further options, as in --also='--seed 2'")
    given = parser.parse_args()
    for name in STREAMS if "all" in given.streams else given.streams:
        stream = replace(STREAMS[name], limit=given.rows or STREAMS[name].limit)
        if given.fields is not None:
            stream = replace(stream, fields=given.fields)
        before = os.times()
        found = stream.figures(stream.bodl_probabilities(shlex.split(given.also)))
        print(
            f"{name}: AP {percent(found.average_precision, 1)}, log loss {found.log_loss:.4f}, "
            f"{os.times().children_user - before.children_user:.0f} s of CPU time",
            flush=True,
        )


if __name__ == "__main__":
    main()
