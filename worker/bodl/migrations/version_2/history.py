"""Version 2 gives history to the first 8 numbers for good, and shares to the first 4 classes.

They keep their places until others have earned them.
"""

import numpy as np

from bodl.sections import Section

_SKETCH = np.dtype([("mean", np.float32), ("spread", np.float32), ("count", np.int8)])


def upgrade(sections: dict[str, Section]) -> None:
    if "derive" not in sections or "numbers" not in sections["derive"].facts:
        return
    facts, arrays = sections["derive"]
    facts["candidates"] = facts.pop("numbers")
    count, waiting = len(facts["candidates"]), arrays["waiting.key"].shape
    arrays |= {
        "candidates.key": arrays.pop("number_keys"),
        "candidates.since": np.zeros(count, np.int64),
        "candidates.presence": np.zeros(count),
        "candidates.labels": np.zeros((count, 2), np.int64),
        "places.candidate": np.arange(count),
        "places.since": np.zeros(count, np.int64),
        "evidence": np.zeros((0, len(facts["fields"]), 2, 5, 4)),
        "stream.common_classes": np.arange(4).reshape(1, 4),
        "stream.unreviewed_events": np.zeros(1, np.int64),
        "stream.turned_away": np.zeros(1, np.bool_),
        "stream.last_admitted": np.zeros(1, np.uint64),
        "waiting.last_seen": np.zeros(waiting, np.int64),
        "waiting.bins": np.zeros((*waiting, 0), np.uint8),
    }
    for name in _SKETCH.names or ():
        arrays[f"stream_sketches.{name}"] = np.zeros(0, _SKETCH[name])
        if not facts["rows"]:
            arrays[f"sketches.{name}"] = np.zeros((len(arrays["entities.key"]), 0), _SKETCH[name])
    if facts["rows"]:
        facts["rows"]["layout"]["sketches"] = str(_SKETCH.descr)
