"""Loads or compiles the monitor's kernels, including those that only an alert reaches."""

import numpy as np

from bodl.drift.monitor import Monitor
from bodl.learner.steps import Results, Steps
from bodl.read.batch import features_from_matrix

_STEADY, _SHIFTED = 1100, 400


def warm_up() -> None:
    """Show a monitor a short stream that raises every kind of alert."""
    count = _STEADY + _SHIFTED
    shifted = np.arange(count) >= _STEADY
    table = np.column_stack(
        (1.0 + np.arange(count) % 7 + 10.0 * shifted, 1.0 * shifted, 1.0 + shifted)
    )
    labels = shifted.astype(np.int32)
    never = np.zeros(count, np.bool_)
    results = Results(
        predicted=np.zeros(count, np.int32),
        known_classes=np.ones(count, np.int32),
        probabilities=np.ones((count, 2), np.float32),
        model_steps=np.arange(count, dtype=np.int64),
        labels=labels,
        adapted=never,
        weights=np.ones(count, np.float32),
    )
    steps = Steps.in_order(
        features_from_matrix(table, ["x", "a.flag", "hour"]), ["a"] * _STEADY + ["b"] * _SHIFTED
    )
    # DDM's alerts fire where they are told to: here, well into a block that has shifted.
    drifted = np.arange(count) == _STEADY + 40
    Monitor.from_state(Monitor("ddm").state()).observe(steps, results, ["a", "b"], drifted)
