"""A reason in words, with the field's values. Each aggregate has the words for its features."""

from collections.abc import Iterable, Mapping

from bodl.core.features.history.aggregate import Detail, Told, number_in_words, shown
from bodl.core.features.history.aggregates import AGGREGATES
from bodl.core.reasons.event import LISTS, Entry

_MOST_WORDS = 3
_LABELS = "labels"


def aspect_of(entry: Entry) -> str:
    """Which part of a field's history a feature belongs to."""
    # The field's own value stands for what its labels have taught.
    return f"{entry.origin.family or _LABELS}\0{entry.origin.operand}"


def of_value(
    field: str, own: Iterable[Entry], entries: Iterable[Entry], entity_ids: Mapping[str, str]
) -> str:
    own = list(own)
    name, by_detail = shown(field), {entry.detail: entry for entry in own}
    if "hour" in by_detail:
        day = f" a {by_detail['weekday'].category}," if "weekday" in by_detail else ""
        return f"{name} is{day} in the hour from {by_detail['hour'].category}:00 UTC"
    if "" not in by_detail:
        return _of_list(name, own)
    entry = by_detail[""]
    if entry.category is not None:
        return f"{name} is {shown(entry.category)}"
    usual = [
        f"{number_in_words(other.value)} for {_entity(other.field, entity_ids[other.field])}"
        for other in entries
        if other.detail == f"{field} mean" and other.field in entity_ids
    ]
    sentence = f"{name} is {number_in_words(entry.value)}"
    return f"{sentence}; the usual is {' and '.join(usual)}" if usual else sentence


def _of_list(name: str, own: list[Entry]) -> str:
    if members := [shown(it.category) for it in own if it.category is not None]:
        return f"{name} includes {', '.join(members[:_MOST_WORDS])}"
    values = {entry.detail: number_in_words(entry.value) for entry in own}
    if "sum" in values:
        return f"{name} adds up to {values['sum']}"
    return f"{name} has a length of {values['count']}" if "count" in values else name


def of_text(field: str, words: Mapping[str, float]) -> str:
    """`words` has each word's effect, the strongest first."""
    named = [f'"{shown(word)}"' for word in words if word.strip()][:_MOST_WORDS]
    return f"{shown(field)} contains {', '.join(named)}" if named else f"{shown(field)} is short"


def has_history(entry: Entry) -> bool:
    return entry.origin.family not in ("", LISTS)


def of_history(aspect: str, own: Iterable[Entry], numbers: Mapping[str, float]) -> str:
    """A clause from the entries of one field."""
    family, operand = aspect.split("\0", 1)
    details = [
        Detail(it.origin.template, it.origin.label, it.category, it.value)
        for it in own
        if it.origin.family and aspect_of(it) == aspect
    ]
    place = AGGREGATES[family].details.index
    details.sort(key=lambda it: place(it.template))
    return AGGREGATES[family].words(Told(shown(operand), details, numbers.get(operand)))


def of_entity(
    field: str, identifier: str, aspect: str, own: list[Entry], numbers: Mapping[str, float]
) -> str:
    is_known = any(entry.detail == "events" and entry.value for entry in own)
    clause = of_history(aspect, own, numbers) if is_known else "it has not been seen before"
    return f"{_entity(field, identifier)}: {clause}"


def _entity(field: str, identifier: str) -> str:
    return f"{shown(field)} {shown(identifier)}"
