"""Guesses a topic's label and id fields, where no option names them and the defaults are absent."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from bodl_producers.profile.join_ids import Records
from bodl_producers.profile.names import Hint, hint_of
from bodl_schemas.fields import folded, matches
from bodl_schemas.layout import is_beside_value

_Values = dict[str, list[Any]]  # By path.

_USUAL_LABEL = re.compile(r"(.*\.)?(class|target|y|(.*_)?label)")
_LIKELY_LABEL = re.compile(r"(.*[._])?(class|target|y|label|outcome|result|verdict|is_.*)")
_MOST_CLASSES = 30


def guess_id(in_events: _Values, in_labels: _Values, taken: Sequence[str]) -> str | None:
    """The field that both topics name an event by. None leaves the message's key."""
    shared = [path for path in in_labels if path in in_events and not matches(taken, path)]
    return "id" if not in_labels or "id" in map(folded, shared) else _id_among(shared, in_events)


def guess_label(in_events: _Values, in_labels: _Values, taken: Sequence[str]) -> str:
    if "label" in map(folded, (*in_events, *in_labels)):
        return "label"
    few = {
        path: values
        for path, values in (in_labels or in_events).items()
        if path and len(set(values)) <= _MOST_CLASSES and not matches(taken, path)
    }
    if in_labels:
        ranked = sorted(few, key=lambda path: _likelihood(path, few[path], in_events))
    else:  # Any field of an event might be a feature, so only a usual name will do.
        ranked = [path for path in few if _USUAL_LABEL.fullmatch(folded(path))]
    return ranked[-1] if ranked else "label"


def values_by_path(records: Records) -> _Values:
    """Without keys and headers. A record that is a bare value has the empty path."""
    found: _Values = defaultdict(list)
    for leaves in records:
        for path, value in leaves.items():
            if value is not None and not is_beside_value(path):
                found[path].append(value)
    return found


def _id_among(paths: list[str], in_events: _Values) -> str | None:
    """The field that is unique among the events, and is neither a time nor a quantity."""
    unique = [
        path
        for path in paths
        if hint_of(path) not in (Hint.TIME, Hint.QUANTITY)
        and not any(isinstance(value, float) for value in in_events[path])
        and len(set(in_events[path])) >= 0.98 * len(in_events[path])
    ]
    return max(unique, key=lambda path: hint_of(path) is Hint.ID, default=None)


def _likelihood(path: str, values: list[Any], in_events: _Values) -> tuple[int, ...]:
    is_named = bool(_LIKELY_LABEL.fullmatch(folded(path)))
    is_flag = set(values) <= {0, 1}
    return path not in in_events, is_named, is_flag, len(set(values)) > 1, -len(set(values))
