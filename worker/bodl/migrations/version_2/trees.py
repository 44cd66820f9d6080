"""Version 3 adds refitted trees to the default preset. A stored model begins an empty sample."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from bodl.sections import Section

_FIRST_LABELS, _FIRST_REPORTS = 4000, 32
_SCHEDULE = (
    "events closed_events first_offer changed_offer reports fits fair_step "
    "fit_rows fit_offer fit_events effect_events"
)
_WEIGHT = {
    "trees": 0.5,
    "variance": 0.05,
    "first_variance": 0.05,
    "variance_per_step": 1e-5,
    "halving_lag": 100.0,
    "least_worth": 0.02,
    "most_worth": 1.0,
    "young_steps": _FIRST_LABELS,
}
_ROW = "offer event delay label weight chance draw is_open"


def upgrade(sections: dict[str, Section]) -> None:
    if "learner" not in sections:
        return
    facts = sections["learner"].facts
    facts["recipe"]["refitted_trees"] = facts["recipe"]["mixed"]
    facts["recipe"]["easy_miss"] = 0.05 * facts["recipe"]["mixed"]
    arrays: dict[str, NDArray[Any]]
    arrays = {f"schedule.{name}": np.zeros(1, np.int64) for name in _SCHEDULE.split()}
    arrays["schedule.due_offer"] = np.full(1, _FIRST_LABELS)
    arrays["schedule.due_report"] = np.full(1, _FIRST_REPORTS)
    arrays |= {f"weight.{name}": np.full(1, value) for name, value in _WEIGHT.items()}
    arrays |= {f"rows.{name}": np.zeros(0) for name in _ROW.split()}
    arrays |= {
        "rows.owners": np.zeros((0, 4), np.uint64),
        "sizes.rows": np.zeros(1, np.int64),
        "sizes.width": np.zeros(1, np.int64),
        "sizes.offers": np.zeros(1, np.int64),
        "generator": np.array([facts["settings"]["seed"]], np.uint64),
        "chances": np.zeros(0, np.float32),
        "tags": np.zeros((0, 0), np.uint32),
        "values": np.zeros((0, 0), np.float32),
    }
    sections["trees"] = Section({"rows": None, "depths": {}, "heard": {}}, arrays)
    if "held" in sections:
        waiting = sections["held"].arrays
        del waiting["predictions.mixer_choice"], waiting["predictions.last_label"]
        count = len(waiting["predictions.step"])
        waiting["predictions.event"] = np.zeros(count, np.int64)
        waiting["predictions.is_blended"] = np.zeros(count, np.bool_)
        waiting["predictions.is_open"] = np.zeros(count, np.bool_)
