"""Raw events: bodl with no feature made for it, beside peers that are given hand-made ones."""

import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.support import peer
from benchmarks.support.report import Cells, Run, best_in_bold, percent, table
from harness.protocols import PROTOCOLS, Protocol

# What the peers' features are made of. `activity_of` names the entities whose events are counted
# and whose amounts are averaged, and `risk_of` those whose labels are.
SETUPS = {
    "cards": {
        "activity_of": ["customer"],
        "risk_of": ["terminal"],
        "window_days": [1, 7, 30],
        "refit_days": 1,
        "forest_days": 7,
    },
    "trust": {
        "activity_of": ["rater", "ratee"],
        "risk_of": ["rater", "ratee"],
        "window_days": [1, 7, 30, 3650],
        "refit_days": 7,
    },
    "sms": {},
}
_WITH_ENTITIES = ("lightgbm", "river-forest", "vw-windows", "vw-raw")
_PEERS = {"cards": _WITH_ENTITIES, "trust": _WITH_ENTITIES, "sms": ("river-bayes", "vw-raw")}
_TITLES = {
    "lightgbm": "LightGBM, hand-made features",
    "river-forest": "River ARF, hand-made features",
    "vw-windows": "Vowpal Wabbit, hand-made features",
    "vw-raw": "Vowpal Wabbit, raw fields",
    "river-bayes": "River naive Bayes",
}


def peer_score(model: str, protocol: Protocol) -> float:
    return protocol.score(peer.on_raw_events(model, protocol, SETUPS[protocol.name]))


def bodl_score(protocol: Protocol) -> float:
    """Through the command that a user would type."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "predictions.jsonl"
        command = [sys.executable, "-m", "bodl", "evaluate", protocol.name, *protocol.options]
        command += ["--limit", str(protocol.end), "--predictions", str(path)]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return protocol.score(protocol.read_predictions(path))


def _row(run: Run, protocol: Protocol) -> Cells:
    def cell(score: float) -> str:
        return f"{percent(score)}%" if protocol.measure == "Accuracy" else f"{score:.3f}"

    def of_peers() -> Cells:
        peers = _PEERS[protocol.name]
        return [cell(peer_score(it, protocol)) if it in peers else "" for it in _TITLES]

    theirs = run.peer_cells("raw-events", [protocol.name], _TITLES.values(), of_peers)
    return [protocol.name, protocol.measure, *best_in_bold([*theirs, cell(bodl_score(protocol))])]


def tables(run: Run) -> dict[str, str]:
    # A quick run leaves out cards, whose scored days begin over a million rows in.
    rows = [_row(run, PROTOCOLS[name]) for name in run.size(PROTOCOLS, ("trust", "sms"))]
    text = table(["Stream", "Measure", *_TITLES.values(), "bodl"], rows, text_columns=2)
    packages = "lightgbm", "river", "vowpalwabbit"
    versions = run.peer_versions("raw-events", lambda: peer.versions(*packages))
    return {"raw-events": f"{text}\n\n{versions}"}
