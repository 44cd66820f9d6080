"""The learner's sections, from format version 2 to 3. The numbers here never change."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from bodl.sections import Section

_LANES, _SLOW_COLUMN_COUNTS, _LINEAR_WEIGHTS, _BITMAPS = 16, 16544, 1024, 1024
_LACKED_BY_VERSION_1 = {
    "sparse_linear": True,
    "rehearsal": True,
    "count_biases": True,
    "changes_as_predicted": True,
    "slow_column_lag": 16,
    "average_lag_share": 0.25,
}
_LINEAR_VOTERS = {"words": (1.0, 1e-5), "categories": (0.0, 1e-3)}  # First weights, and floors.
_FIRST_VARIANCE = 0.005


def upgrade(sections: dict[str, Section]) -> None:
    if "alerts" in sections:
        _stop_quoting(sections["alerts"])
    if "learner" in sections:
        learner = sections["learner"]
        _drop_fallback(learner)
        # Version 2 marks a model of version 1 by this, however often it has stored it since.
        if not learner.facts["sorts_features"] and learner.facts["recipe"]["mixed"]:
            _complete_default_preset(learner)
        del learner.facts["sorts_features"]


def _stop_quoting(alerts: Section) -> None:
    """Version 2 has not counted the fields' values, and what it recalls may quote a person."""
    alerts.arrays["rare_values"] = np.zeros(_BITMAPS, np.uint64)
    alerts.facts.update(recalled=[], uncounted_records=int(alerts.arrays["counts.records"][0]))


def _drop_fallback(learner: Section) -> None:
    facts, arrays = learner
    del facts["recipe"]["early_takeover"]
    arrays["runs.last_label"] = np.full(1, -1)
    for field in ("last_step", "ends", "chance_ends", "leaning"):
        arrays[f"runs.{field}"] = np.zeros(1)
    for name in [name for name in arrays if name.startswith("baseline.")]:
        del arrays[name]


def _complete_default_preset(learner: Section) -> None:
    """Switch on what version 2 added to it. Each part starts as it does in a new model."""
    facts, arrays = learner
    facts["recipe"].update(_LACKED_BY_VERSION_1)
    for name in arrays:
        if name.startswith("slow_columns.paces.") or name == "slow_columns.withheld":
            arrays[name] = np.zeros(int(arrays["sizes.inputs"][0]))
    arrays["slow_columns.counts"] = np.zeros(_SLOW_COLUMN_COUNTS)
    for name in ("keys", "values"):
        episodes = facts["recipe"]["episodic_records"]
        arrays[f"raw_episodes.{name}.lengths"] = np.zeros(episodes, np.int32)
    _count_classes(arrays)
    for name, (weight, floor) in _LINEAR_VOTERS.items():
        facts["voters"].append(name)
        arrays["mixer"] = _with_vote(arrays["mixer"], weight, floor)
        arrays[f"voters.{name}.counts"] = np.zeros(2)
        arrays[f"voters.{name}.shares"] = np.zeros(len(arrays["memory.classes.seen"]))
        for field in ("tag", "label", "weight", "squares"):
            arrays[f"voters.{name}.table.{field}"] = np.zeros(_LINEAR_WEIGHTS)


def _count_classes(arrays: dict[str, NDArray[Any]]) -> None:
    """From zero, the counts would jolt the biases, and a rare class would seem to have left."""
    seen = arrays["memory.classes.seen"]
    arrays["memory.classes.weight"] = seen.astype(np.float64)
    arrays["memory.classes.gap"] = arrays["counters.step"][0] / np.maximum(seen, 1)
    last_steps = np.zeros(max(len(seen), 1), np.int64)
    np.maximum.at(last_steps, arrays["memory.kept.label"], arrays["memory.kept.step"])
    arrays["memory.classes.last_step"] = last_steps[: len(seen)]


def _with_vote(mixer: NDArray[Any], weight: float, floor: float) -> NDArray[Any]:
    """Its rows are the weights, the floors, then the covariance. Waiting events lack the vote."""
    rows = np.pad(mixer.reshape(-1, _LANES), ((0, 1), (0, 0)))
    lane = len(rows) - 3
    rows[[0, 1, -1], lane] = weight, floor, _FIRST_VARIANCE
    return rows.ravel()
