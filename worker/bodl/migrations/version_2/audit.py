"""Version 2 does not know which events its live figures cover, nor what a typical event is."""

import numpy as np

from bodl.sections import Section

_NO_TIME = np.iinfo(np.int64).min
_BLOCK_STEPS = 128


def upgrade(sections: dict[str, Section]) -> None:
    sections["typical"] = Section({"seen": 0, "next": 0, "entity_keys": []}, {})
    if "decide" in sections and "hits" in sections["decide"].arrays:
        sections["decide"].facts["settings"]["answers"]["log_features"] = False
        _add_periods(sections["decide"])


def _add_periods(decide: Section) -> None:
    arrays = decide.arrays
    arrays["times_ms"] = np.full(len(arrays["hits"]), _NO_TIME)
    for name in ("live_events", "live_labels"):
        blocks, tracks, _ = arrays[f"{name}.blocks"].shape
        arrays[f"{name}.squares"] = np.zeros((blocks, tracks, 3))
        arrays[f"{name}.ends_ms"] = np.full((blocks, 2), _NO_TIME)
        arrays[f"{name}.open_times_ms"] = np.full(_BLOCK_STEPS, _NO_TIME)
