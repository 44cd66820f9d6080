"""Moves waiting events out of the learner's slots, into the event log of format version 2."""

from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from bodl.sections import Section

OWN_PARTITION = -1
_BLOCK_BYTES = 500 << 10
_ORIGIN = np.array([(OWN_PARTITION, np.nan, 0, 0)], "i4, f4, i4, i4").tobytes()
_PREDICTION = {"step": "i8"} | dict.fromkeys(
    ("classes", "choice", "mixer_choice", "last_label"), "i4"
)
_PREDICTION |= {"weight": "f4", "pending": "i4"}
_HISTORY = {"key": "u8"} | dict.fromkeys(("time_ms", "replaced_ms", "label_number"), "i8")
_HISTORY |= {"class_number": "i2"}


def log_slots(sections: dict[str, Section], slots: NDArray[Any]) -> None:
    """`slots` are those of the join's events."""
    held, (facts, arrays) = sections["held"].arrays, sections["join"]
    parts = {"join": [_ORIGIN] * len(slots)}
    if "derive" in sections and "slots" in (history := sections["derive"].arrays):
        rows = map(np.ndarray.tobytes, _structs(history, "waiting", _HISTORY))
        by_slot = dict(zip(history["slots"].tolist(), rows, strict=True))
        parts["history"] = [by_slot.get(slot, b"") for slot in slots.tolist()]
        history |= {it: history[it][:0] for it in history if it.startswith(("slots", "waiting."))}
    parts["prediction"] = [it.tobytes() for it in _structs(held, "predictions", _PREDICTION)[slots]]
    held["changes.items"] = _structs(held, "changes.items", {"index": "u2", "level": "i2"})
    for name, kind in (("keys", "u8"), ("values", "f8"), ("votes", "f4"), ("changes", None)):
        rows_of = np.split(
            np.asarray(held[f"{name}.items"], kind), held[f"{name}.lengths"].cumsum()
        )
        parts[name] = [rows_of[slot].tobytes() for slot in slots.tolist()]
    held |= {name: array[:0] for name, array in held.items()}

    blocks, counts = [bytearray(), bytearray()], np.zeros((len(slots) + 2, 2), np.int32)
    for row, (key, *own) in enumerate(zip(arrays["events.key"], *parts.values(), strict=True)):
        record = _record(int(key), own)
        if blocks[-1] and len(blocks[-1]) + len(record) > _BLOCK_BYTES:
            blocks.append(bytearray())
        block = arrays["events.block"][row] = len(blocks) - 1
        arrays["events.word"][row] = len(blocks[block]) // 8
        counts[block] = counts[block, 0] + 1, max(counts[block, 1], len(record) // 8)
        blocks[block] += record
    facts |= {"parts": list(parts), "open_block": len(blocks) - 1}
    arrays["blocks.records"], arrays["blocks.longest"] = counts[: len(blocks)].T
    arrays["blocks.name"] = np.zeros((len(blocks), 16), np.uint8)
    arrays["open_block"] = np.frombuffer(blocks.pop(), np.uint8)
    for number, data in enumerate(blocks[1:], 1):
        arrays["blocks.name"][number] = list(name_bytes := xxhash.xxh3_128_digest(data))
        sealed = sections.setdefault("blocks", Section({}, {})).arrays
        sealed[name_bytes.hex()] = np.frombuffer(data, np.uint8)


def _structs(arrays: dict[str, NDArray[Any]], name: str, fields: dict[str, str]) -> NDArray[Any]:
    structs = np.zeros(arrays[f"{name}.{next(iter(fields))}"].shape, list(fields.items()))
    for field in fields:
        structs[field] = arrays[f"{name}.{field}"]
    return structs


def _record(key: int, parts: list[bytes]) -> bytes:
    header = np.array([len(parts), *map(len, parts)], np.uint32).tobytes()
    body = b"".join([key.to_bytes(8, "little"), header, *parts])
    body += bytes(-len(body) % 8)
    state = length = len(body) // 8 + 1
    for word in memoryview(body).cast("Q"):
        state = (state ^ word) * 0x9E3779B97F4A7C15 % 2**64
        state ^= state >> 32
    return (state % 2**32 << 32 | length).to_bytes(8, "little") + body
