"""Prints, as JSON, the rows at which a River detector fires on each stream: DETECTOR STREAMS."""

import json
import sys

import numpy as np
from river import drift


def fired_rows(name: str, wrong: np.ndarray) -> list[int]:
    detector = drift.ADWIN() if name == "adwin" else drift.binary.DDM()
    rows = []
    for row, value in enumerate(wrong.tolist()):
        detector.update(value)
        if detector.drift_detected:
            rows.append(row)
    return rows


if __name__ == "__main__":
    with np.load(sys.argv[2]) as streams:
        print(json.dumps([fired_rows(sys.argv[1], wrong) for wrong in streams.values()]))
