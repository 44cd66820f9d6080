"""Accuracy on streams that played no part in choosing the default preset's settings."""

import json
import subprocess

from benchmarks.accuracy.classic import accuracies
from benchmarks.support import peer
from benchmarks.support.report import Run, table
from harness.scoring import on_all_cores, score
from harness.streams import Stream

_NAMES = (
    *("bananas", "phishing", "segments", "shuttle"),
    *("Agrawal", "LED", "moving RBF", "random tree", "waveform"),
)


def from_river(name: str, rows: int) -> Stream:
    lines = subprocess.check_output(peer.command("streams", name, rows)).splitlines()
    return Stream.of_events(name, map(json.loads, lines))


def tables(run: Run) -> dict[str, str]:
    def row(name: str) -> list[str]:
        stream = from_river(name, run.size(20_000, 300))
        figures = accuracies(run, "unseen", stream, 0, score(stream).accuracy)
        return [name, f"{len(stream):,}", *figures]

    peer.version("river")  # Installs the peers, which two threads must not do at once.
    header = ["Stream", "Rows", "No change", *peer.MODELS.values(), "bodl"]
    return {"unseen": table(header, on_all_cores(row, _NAMES))}
