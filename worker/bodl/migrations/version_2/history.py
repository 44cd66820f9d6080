"""Version 2 keeps arrivals, labels and the first 8 numbers for each entity, and nothing else.

Those numbers keep their seats until they have had their trial. The other families begin now.
"""

import zlib
from typing import Any

import numpy as np

from bodl.sections import Section

_DETAILS = 3  # Of a number.
_CELL, _TAG = [("bytes", "|u1", (24,))], [("tag", "<u4")]
_MOMENTS = [
    *(("mean", "<f8"), ("spread", "<f4"), ("size", "<f4"), ("recent_square", "<f4")),
    *(("count", "<i2"), ("non_zero", "<i2")),
]
_WAITING = [
    *((name, "<i8") for name in ("key", "time_ms", "replaced_ms", "label_number")),
    ("class_number", "<i2"),
]
_NO_LINKS = {
    **dict.fromkeys(("key", "seen", "first_ms", "last_ms", "events"), (0,)),
    "owners": (0, 2),
}
_STREAM_ZEROS = ("events", "labels", "lag", "believed", "slack_ms", "admissions", "turned_away")


def upgrade(sections: dict[str, Section]) -> None:
    if "derive" not in sections or "numbers" not in sections["derive"].facts:
        return
    facts, arrays = sections["derive"]
    fields, numbers = facts.pop("fields"), facts.pop("numbers")
    facts["groups"], facts["split_ms"] = [[field, field] for field in fields], 0
    facts["old_tags"] = [
        zlib.crc32(f"{field}\0{field}".encode(errors="surrogatepass")) | 1 for field in fields
    ]
    _make_tables(facts, arrays, len(numbers))
    _make_stream(arrays)
    _make_seats(facts, arrays, fields, numbers)
    waiting = _as_bytes(arrays, "waiting", _WAITING)
    arrays["waiting"] = waiting.reshape(-1)
    arrays["waiting_lengths"] = np.full(len(waiting), np.prod(waiting.shape[1:]), np.int64)


def _as_bytes(arrays: dict[str, Any], name: str, layout: list[Any]) -> Any:
    """Takes the fields of a two-dimensional array of structs out."""
    structs = np.zeros(arrays[f"{name}.{layout[0][0]}"].shape, layout)
    for field, _ in layout:
        structs[field] = arrays.pop(f"{name}.{field}")
    return structs.view(np.uint8).reshape(*structs.shape, structs.itemsize)


def _make_tables(facts: dict[str, Any], arrays: dict[str, Any], numbers: int) -> None:
    count, evictions = (int(arrays.pop(f"stream.{it}")[0]) for it in ("entities", "evictions"))
    shape = [count, numbers, min(len(facts["classes"]), 4)]
    facts["entities"] = {
        "rows": (rows := facts.pop("rows")),
        "shape": shape,
        "evictions": evictions,
    }
    if rows:
        rows["layout"] |= {"moments": str(_CELL), "tags": str(_TAG)}
    else:
        arrays["moments.bytes"] = _as_bytes(arrays, "moments", _MOMENTS)
        arrays["tags.tag"] = np.zeros(count, np.uint32)
    facts["links"] = {"rows": None, "shape": [0, 1, 0], "evictions": 0}
    arrays |= {f"links.entities.{name}": np.zeros(it, np.int64) for name, it in _NO_LINKS.items()}
    arrays |= {"links.moments.bytes": np.zeros((0, 1, 36), np.uint8), "links.tags.tag": np.zeros(0)}
    arrays |= {f"links.tallies.{it}": np.zeros((0, 0)) for it in ("latest_ms", "label", "count")}
    arrays["links.tallies.weights"] = np.zeros((0, 0, 3))


def _make_stream(arrays: dict[str, Any]) -> None:
    arrays |= {f"stream.{name}": np.zeros(1, np.int64) for name in _STREAM_ZEROS}
    arrays |= {
        "stream.review_at": np.ones(1, np.int64),
        "stream.recent_labels": np.zeros((1, 3)),
        "stream.common_classes": np.arange(4).reshape(1, 4),
        "stream.witnesses_ms": np.zeros((1, 7), np.int64),
        "stream.witnessed_ms": arrays["stream.now_ms"],
        "stream.last_admitted": np.zeros(1, np.uint64),
    }


def _make_seats(
    facts: dict[str, Any], arrays: dict[str, Any], fields: list[str], numbers: list[str]
) -> None:
    keys = arrays.pop("number_keys")
    order = np.argsort(keys)
    facts["census"] = [numbers[it] for it in order.tolist()]
    arrays["census.key"] = keys[order]
    arrays |= {f"census.{name}": np.zeros(len(keys)) for name in ("as_time", "is_time")}
    arrays["census.presence"] = np.full(len(keys), 1024.0)
    seats = [(field, number, place) for field in fields for place, number in enumerate(numbers)]
    facts["seats"] = [
        ["numbers", *seat, 0, 0, _DETAILS * at, _DETAILS * (at + 1)]
        for at, seat in enumerate(seats)
    ]
    facts["left_at"], columns = [], _DETAILS * len(seats)
    for name in ("since_event", "values", "mean", "spread", "labels"):
        arrays[f"columns.{name}"] = np.zeros(columns)
    arrays["columns.sketch"] = np.zeros((columns, 128), np.int32)
    arrays["columns.is_kept"] = np.ones(columns, np.bool_)
    arrays["evidence"], arrays["learned"] = np.zeros((columns, 8, 8)), np.zeros((columns, 3))
