"""Up to version 2 the library lists its own waiting ids. They become a join, as a task's did."""

from typing import Any

import numpy as np

from bodl.migrations.version_1 import join
from bodl.sections import Section

_COUNTERS = (
    *("joined_labels", "early_labels", "duplicate_labels", "expired_labels", "orphaned_labels"),
    *("expired_events", "evicted_events", "replaced_events"),
)


def upgrade(sections: dict[str, Section]) -> None:
    if "library" not in sections:
        return
    old, lengths = sections["library"].facts, sections["held"].arrays["keys.lengths"]
    ids = [it if it.isprintable() and it else repr(it) for it, _ in old["pending"]]
    pending = [
        (number, slot, 320 + len(id) + 16 * int(lengths[slot]))
        for number, (id, slot) in enumerate(old["pending"], 1)
    ]
    arrays: dict[str, Any] = {
        "pending": np.array(pending, np.int64),
        "pending_ids": np.frombuffer("\0".join([*ids, ""]).encode(), np.uint8),
        **{it: np.zeros(0, np.uint8) for it in ("early_ids", "early_labels", "settled_labelled")},
        **{it: np.zeros(0, np.int64) for it in ("early_arrivals", "settled_digests")},
    }
    facts = {
        "settings": {"join": {"label_timeout_s": 365 * 86_400}},
        "arrivals": len(ids),
        "counters": dict.fromkeys(_COUNTERS, 0),
        "clock": join.NO_CLOCK,
    }
    sections["join"] = Section(facts, arrays)
    join.upgrade(sections)
    sections["join"].facts["share"] = old["share"]
    sections["decide"] = Section({"flag_rates": {}, "class_counts": {}}, {})
    own = {"labels": old["labels"], "arguments": old["limits"], "events": 0}
    sections["library"] = Section(own, {})
