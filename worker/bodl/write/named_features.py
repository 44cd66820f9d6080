"""The features that the learner got, under their names: as columns, or as a map for each event."""

from typing import Any, Literal, NamedTuple

import numpy as np

from bodl.core.features.derived import derived_name
from bodl.native.arrays import Int32s, Int64s
from bodl.read.batch import Features, keyed_features

ColumnKind = Literal["number", "text", "list"]
_MEMBERS = derived_name("", "has")


class FeatureColumn(NamedTuple):
    """A list holds the words of a text, or the members of an array."""

    name: str
    kind: ColumnKind
    places: Int64s  # Among the chosen rows, those that have a value. Ascending.
    values: Any  # An array of doubles, or of objects.


def columns_of(features: Features, rows: Int64s) -> list[FeatureColumn]:
    """In the order of their names. A name that has both numbers and text gives two columns."""
    counts = features.starts[rows + 1] - features.starts[rows]
    places = np.repeat(np.arange(len(rows)), counts)
    entries = np.arange(len(places)) + (features.starts[rows] - counts.cumsum() + counts)[places]
    is_present = np.isfinite(features.values[entries])
    entries, places = entries[is_present], places[is_present]
    values, spans = features.values[entries], features.spans[entries]
    is_text = spans[:, 2] >= 0
    of_names = spans.copy()
    of_names[:, 2:] = -1
    names = keyed_features(features.starts, values, of_names, features.text).keys
    groups = names + is_text.astype(np.uint64) + (is_text & (values < 0)).astype(np.uint64)
    order, text, columns = np.argsort(groups, kind="stable"), features.text.tobytes(), []
    bounds = np.flatnonzero(groups[order][1:] != groups[order][:-1]) + 1
    for own in np.split(order, bounds) if len(order) else ():
        [name] = _strings(text, spans[own[:1], :2])
        if not is_text[own[0]]:
            columns.append(FeatureColumn(name, "number", places[own], values[own]))
        elif values[own[0]] < 0 or name.endswith(_MEMBERS):
            columns.append(_lists(name, places[own], _strings(text, spans[own, 2:])))
        else:
            strings = np.array(_strings(text, spans[own, 2:]), object)
            columns.append(FeatureColumn(name, "text", places[own], strings))
    return sorted(columns, key=lambda it: it[:2])


def maps_of(features: Features, rows: Int64s) -> list[dict[str, Any]]:
    maps: list[dict[str, Any]] = [{} for _ in rows]
    for name, _, places, values in columns_of(features, rows):
        for place, value in zip(places.tolist(), values.tolist(), strict=True):
            maps[place][name] = value
    return maps


def _strings(text: bytes, spans: Int32s) -> list[str]:
    return [text[start:end].decode(errors="replace") for start, end in spans.tolist()]


def _lists(name: str, places: Int64s, members: list[str]) -> FeatureColumn:
    """Several tokens come from one word, and that of a text's length from none."""
    found: dict[int, dict[str, None]] = {place: {} for place in places.tolist()}
    for place, member in zip(places.tolist(), members, strict=True):
        if member:
            found[place][member] = None
    lists = np.fromiter(map(list, found.values()), object, len(found))
    return FeatureColumn(name, "list", np.array([*found], np.int64), lists)
