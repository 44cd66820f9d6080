"""Real event streams with late labels. Run as a module, it scores bodl alone on chosen streams."""

import argparse
import os
import shlex
from dataclasses import replace

from benchmarks.support.event_streams import STREAMS
from benchmarks.support.report import percent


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
