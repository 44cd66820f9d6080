"""A reason in words, with the field's values. Its details are in docs/reference/history.md."""

import math
from collections.abc import Iterable, Mapping
from functools import lru_cache

from bodl.core.reasons.event import Entry
from bodl.text import printable

_LONGEST_VALUE = 60
_MOST_WORDS = 3
_LABELS, _TIMING = "labels", "timing"
_NUMBER = "number "  # Followed by the numeric field's name.
_OF_NUMBER = (" recent distance", " distance", " mean")
_UNITS = (("years", 365.25 * 86_400), ("days", 86_400), ("hours", 3600), ("minutes", 60))


@lru_cache(maxsize=4096)
def aspect_of(detail: str) -> str:
    """Which part of an entity's history a feature belongs to."""
    for ending in _OF_NUMBER:
        if detail.endswith(ending):
            return _NUMBER + detail.removesuffix(ending)
    # The id itself stands for what its labels have taught.
    return _LABELS if "label" in detail or not detail else _TIMING


def of_value(
    field: str, own: Iterable[Entry], entries: Iterable[Entry], entity_ids: Mapping[str, str]
) -> str:
    name, by_detail = _shown(field), {entry.detail: entry for entry in own}
    if "" not in by_detail:
        day, hour = (by_detail[part].category for part in ("weekday", "hour"))
        return f"{name} is a {day}, in the hour from {hour}:00 UTC"
    entry = by_detail[""]
    if entry.category is not None:
        return f"{name} is {_shown(entry.category)}"
    usual = [
        f"{_number(other.value)} for {_entity(other.field, entity_ids[other.field])}"
        for other in entries
        if other.detail == f"{field} mean" and other.field in entity_ids
    ]
    sentence = f"{name} is {_number(entry.value)}"
    return f"{sentence}; the usual is {' and '.join(usual)}" if usual else sentence


def of_text(field: str, words: Mapping[str, float]) -> str:
    """`words` has each word's effect, the strongest first."""
    named = [f'"{_shown(word)}"' for word in words if word.strip()][:_MOST_WORDS]
    return f"{_shown(field)} contains {', '.join(named)}" if named else f"{_shown(field)} is short"


def of_history(
    field: str, identifier: str, aspect: str, own: Iterable[Entry], numbers: Mapping[str, float]
) -> str:
    entries = {entry.detail: entry for entry in own}
    values = {detail: entry.value for detail, entry in entries.items()}
    if not values.get("events"):
        clause = "it has not been seen before"
    elif aspect == _LABELS:
        clause = _of_labels(entries)
    elif aspect == _TIMING:
        clause = _of_timing(values)
    else:
        clause = _of_number(aspect.removeprefix(_NUMBER), values, numbers)
    return f"{_entity(field, identifier)}: {clause}"


def _of_labels(entries: Mapping[str, Entry]) -> str:
    if "latest label" not in entries:
        return "it has had no label yet"
    latest = entries["latest label"].category or ""
    clause = f"its latest label is {_shown(latest)}"
    if age := entries.get(f"label {latest} age"):
        clause += f", for an event {_duration(age.value)} ago"
    shares = {
        detail.removeprefix("label ").removesuffix(" share of 8"): entry.value
        for detail, entry in entries.items()
        if detail.endswith(" share of 8")
    }
    if shares and (top := max(shares, key=shares.__getitem__)) and shares[top] > math.log(2):
        odds = _number(float(f"{math.exp(shares[top]):.2g}"))
        clause += f"; in its last 8 or so labels, {_shown(top)} has {odds} times its usual odds"
    return clause


def _of_timing(values: Mapping[str, float]) -> str:
    if "gap" not in values:
        return (
            f"it has had {round(4 * values['events'] / max(1 - values['events'], 1e-9)):,} events"
        )
    clause = f"it was last seen {_duration(values['gap'])} ago"
    if "usual gap" in values:
        clause += f", and usually comes every {_duration(values['usual gap'])}"
    return clause


def _of_number(number: str, values: Mapping[str, float], numbers: Mapping[str, float]) -> str:
    name, mean = _shown(number), values.get(f"{number} mean")
    if mean is None:
        return f"it has no usual {name} yet"
    clause = f"its usual {name} is {_number(mean)}"
    if number in numbers:
        clause += f", and this one is {_number(numbers[number])}"
    if values.get(f"{number} recent distance", 0) > 4:
        clause += "; its last few were far from that too"
    return clause


def _entity(field: str, identifier: str) -> str:
    return f"{_shown(field)} {_shown(identifier)}"


def _shown(text: str) -> str:
    return printable(text, _LONGEST_VALUE)


def _number(value: float) -> str:
    return f"{value:,.2f}".removesuffix(".00") if 1 <= abs(value) < 1e15 else f"{value:.3g}"


def _duration(log_seconds: float) -> str:
    seconds = math.expm1(log_seconds)
    unit, size = next((unit for unit in _UNITS if seconds >= 2 * unit[1]), ("seconds", 1))
    return f"{seconds / size:.3g} {unit}"
