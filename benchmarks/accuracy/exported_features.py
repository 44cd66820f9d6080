"""The LightGBM peer on the file of `evaluate --features-out`, and on its hand-made features."""

import csv
import json
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.peers import event_features
from benchmarks.support.event_streams import STREAMS, EventStream
from benchmarks.support.report import Cells, Run, percent, table

_MODELS = Path(event_features.__file__).with_name("event_models.py")


def _exported(path: Path) -> dict[str, np.ndarray]:
    """As for the hand-made features, a code with very many values is left out."""
    with path.open(encoding="utf-8", newline="") as lines:
        _, *rows = csv.reader(lines)
    numbers, codes = [], []
    for column in list(zip(*rows, strict=True))[2:]:
        try:
            numbers.append(np.array([cell or "nan" for cell in column], np.float32))
        except ValueError:
            values, ids = np.unique(column, return_inverse=True)
            codes += [ids] * (len(values) < event_features.MOST_CODE_VALUES)
    return {"numbers": np.column_stack(numbers), "codes": np.column_stack(codes)}


def _row(stream: EventStream, folder: Path) -> Cells:
    exported, features, result = (folder / it for it in ("bodl.csv", "features.npz", "result.npz"))
    stream.bodl_probabilities(["--features-out", str(exported)])
    kinds = ("entity", "same_entity", "categorical", "ignore")
    setup = {it: stream.named_by(f"--{it.replace('_', '-')}") for it in kinds}
    setup |= {"positive": stream.positive, "rows": len(stream.truth)}
    event_features.main(event_features.features, str(stream.path), json.dumps(setup), str(features))
    with np.load(features) as saved:
        hand_made, cells = dict(saved), [stream.name]
    for columns in (hand_made | _exported(exported), hand_made):
        np.savez(features, **columns)
        subprocess.run([sys.executable, _MODELS, "lightgbm", features, "0", result], check=True)
        with np.load(result) as saved:
            cells.append(percent(stream.figures(saved["probabilities"]).average_precision, 1))
    return cells


def tables(run: Run) -> dict[str, str]:
    streams = [STREAMS["food_inspections"], STREAMS["incidents"]]
    streams = run.size(streams, [replace(streams[0], limit=1000)])
    with tempfile.TemporaryDirectory() as folder:
        rows = [_row(stream, Path(folder)) for stream in streams]
    return {"exported-features": table(["Stream", "bodl's features", "Hand-made features"], rows)}
