"""Raw card payments through Kafka, with late labels and history, beside Quix Streams and River."""

import json

import numpy as np

from benchmarks.accuracy import raw_events
from benchmarks.support import cards, peer
from benchmarks.support.report import Run, table
from benchmarks.support.rig import Pace, Rig, interleaved, local_rig, ratios, spread
from bodl_schemas import decode_prediction
from harness.protocols import PROTOCOLS

_CARDS = PROTOCOLS["cards"]
_PARTITIONS = 12


def _bodl(rig: Rig, sent: cards.Sent) -> Pace:
    names = rig.new_app(sent.partitions)
    return cards.pace(rig, names, cards.worker(rig, names, sent), sent, sent.timed.stop)


def _quix(rig: Rig, sent: cards.Sent) -> Pace:
    names, setup = rig.new_app(), json.dumps(raw_events.SETUPS["cards"])
    where = (rig.bootstrap, names.app, sent.events, names.predictions)
    command = peer.command("quix_app", "cards", *where, 1.0, setup)
    return cards.pace(rig, names, command, sent, sent.timed.stop)


def _whole_run(rig: Rig) -> tuple[Pace, float]:
    """By the protocol of raw events: its pace, and the score of what the topic holds."""
    sent = cards.send(rig, cards.messages(_CARDS.end, 7), _PARTITIONS)
    names = rig.new_app(_PARTITIONS)
    pace = cards.pace(rig, names, cards.worker(rig, names, sent), sent, sent.timed.stop)
    probabilities, count = np.full(_CARDS.end, np.nan), 0
    for value in rig.predictions(names):
        prediction, count = decode_prediction(value), count + 1
        probabilities[int(prediction["id"])] = prediction["probabilities"].get("1", 0.0)
    if count != _CARDS.end or np.isnan(probabilities).any():
        raise RuntimeError(f"{_CARDS.end:,} events did not get one prediction each.")
    return pace, _CARDS.score(probabilities)


def tables(run: Run) -> dict[str, str]:
    scores, whole = ["", ""], ""
    with local_rig() as rig:
        if not run.quick:  # First, as it also warms the broker's JVM up.
            pace, ours = _whole_run(rig)
            scores = [f"{it:.3f}" for it in (ours, raw_events.peer_score("river-forest", _CARDS))]
            whole = (
                f" The scored run averaged {pace.per_second:,.0f} events a second,"
                f" with {pace.resident_mb:,.0f} MB of memory."
            )
        large = cards.send(rig, cards.messages(run.size(160_000, 50_000), 1), _PARTITIONS)
        small = cards.send(rig, cards.messages(run.size(20_000, 15_000), 1), 1, two_topics=False)
        cases = {"bodl": lambda: _bodl(rig, large), "Quix + River": lambda: _quix(rig, small)}
        paces = interleaved(cases, run.size(3, 1))
    rows = [
        [name, *Pace.cells(rounds), score]
        for (name, rounds), score in zip(paces.items(), scores, strict=True)
    ]
    header = ["Processor", "Events/s", "CPU µs", "Broker's CPU µs", "Average precision"]
    return {
        "headline": f"{table(header, rows)}\n\n"
        f"bodl is {spread(ratios(*paces.values()), '.1f')} times as fast.{whole} "
        f"{peer.versions('quixstreams', 'river')}."
    }
