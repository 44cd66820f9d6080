"""The join's section, from format version 1 to 2."""

import hashlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bodl.migrations.version_1.event_log import OWN_PARTITION, log_slots
from bodl.sections import Section

_NEW_COUNTERS = ("corrected_labels", "unsampled_labels", "assumed_events")
_FARTHEST_MS = 2**61
NO_CLOCK: dict[str, Any] = {
    "now_ms": None,
    "ahead": None,
    "elsewhere": None,
    "marks": [],
} | dict.fromkeys(("earliest_ms", "next_tick_ms", "first_alive", "times"), 0)


def upgrade(sections: dict[str, Section]) -> None:
    facts, old = sections["join"]
    ids, early_ids = _texts(old["pending_ids"]), _texts(old["early_ids"])
    numbers, slots, sizes = old["pending"].reshape(-1, 3).T
    # Version 1 may list an id several times, of which the latest counts.
    digests = old["settled_digests"].view(np.uint64)
    settled = np.sort(len(digests) - 1 - np.unique(digests[::-1], return_index=True)[1])
    early = zip(early_ids, _texts(old["early_labels"]), strict=True)
    arrays: dict[str, NDArray[Any]] = {
        "events.key": _keys(ids),
        "events.number": numbers,
        "events.size": sizes,
        **{f"events.{it}": np.zeros_like(sizes) for it in ("block", "word", "label", "flags")},
        "early.key": _keys(early_ids),
        "early.number": old["early_arrivals"],
        "early.weight": np.full(len(early_ids), np.nan, np.float32),
        "early.size": np.array([320 + len(id) + len(label) for id, label in early], np.uint32),
        "early.partition": np.full(len(early_ids), OWN_PARTITION, np.int32),
        "early_texts": old["early_labels"],
        "settled.key": digests[settled],
        "settled.number": settled + 1,
        "settled.outcome": old["settled_labelled"][settled].astype(np.uint8),
    }
    totals = {"arrivals": facts["arrivals"], "settled": len(digests), "burst_bytes": 32 << 20}
    new_facts = {
        "settings": facts["settings"],
        "totals": facts["counters"] | dict.fromkeys(_NEW_COUNTERS, 0) | totals,
        "share": 1.0,
        "clock": _clock(facts["clock"], facts["arrivals"]),
        "kept_clock": NO_CLOCK,
        "classes": [],
        "model": 0,
        "history": 0,
        "index": None,
    }
    sections["join"] = Section(new_facts, arrays)
    log_slots(sections, slots)


def _texts(packed: NDArray[Any]) -> list[str]:
    return packed.tobytes().decode().split("\0")[:-1]


def _keys(ids: list[str]) -> NDArray[Any]:
    digests = (hashlib.blake2b(it.encode(), digest_size=8).digest() for it in ids)
    return np.frombuffer(bytearray().join(digests), np.uint64)


def _clock(facts: dict[str, Any], arrivals: int) -> dict[str, Any]:
    """Every record had a time, so a sighting's ordinal is its number."""
    clock = {**facts, "times": arrivals}
    for name in ("ahead", "elsewhere"):
        if clock[name]:
            clock[name] = [min(clock[name][0], _FARTHEST_MS), clock[name][1], clock[name][1]]
    if (excess_ms := (clock["now_ms"] or 0) - _FARTHEST_MS) > 0:
        clock["marks"] = [[time_ms - excess_ms, below] for time_ms, below in clock["marks"]]
        clock |= {it: clock[it] - excess_ms for it in ("now_ms", "earliest_ms", "next_tick_ms")}
    return clock
