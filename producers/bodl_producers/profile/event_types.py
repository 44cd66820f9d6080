"""Noticing that a topic or file mixes types of record, and which of them are the events."""

from collections.abc import Callable, Iterator, Mapping
from statistics import median
from typing import NamedTuple

from bodl_producers.profile.input_sample import InputSample
from bodl_producers.profile.links import Link
from bodl_producers.profile.names import Hint, hint_of, words_of
from bodl_schemas.layout import KEY_AS_ID, is_beside_value

_MOST_TYPES, _MOST_TRIED, _FEWEST_ROWS = 50, 8, 20
_TYPE_WORDS = frozenset({"type", "kind", "event", "action", "name"})
_OF_A_RECORD = frozenset(
    {"header", "ce", "record", "message", "msg", "detail", "meta", "metadata", "typename"}
)


class EventTypes(NamedTuple):
    path: str
    samples: dict[str, InputSample]  # By type, the commonest first.


def _is_named_as_type(path: str) -> bool:
    """`event_type` is, whereas `card.type` and `name` are features."""
    words = set(words_of(path))
    is_typed = words != {"name"} and not words.isdisjoint(_TYPE_WORDS)
    return is_typed and words <= _TYPE_WORDS | _OF_A_RECORD


def find_types(sample: InputSample) -> EventTypes | None:
    """The field that tells apart records of different layouts, or of one thing's several steps."""

    def candidates() -> Iterator[EventTypes]:
        paths = [
            it for it, n in sample.filled.items() if n >= 0.9 * len(sample) and it != KEY_AS_ID
        ]
        # With one layout, only a name could tell a type from a feature.
        has_layouts = sum(n < len(sample) for n in sample.filled.values()) > len(sample.filled) / 2
        for path in sorted(paths, key=lambda it: (is_beside_value(it), not _is_named_as_type(it))):
            is_text = isinstance(next(it for it in sample.values(path) if it is not None), str)
            if _is_named_as_type(path) or (has_layouts and is_text):
                rows = sample.rows_by_id(path)
                if 1 < len(rows) <= _MOST_TYPES and "=" not in path:
                    names = sorted(rows, key=lambda it: -len(rows[it]))
                    yield EventTypes(path, {it: sample.taken(rows[it]) for it in names})

    for types in candidates():
        commonest, *others = types.samples.values()
        if _is_named_as_type(types.path):
            if not all(_is_like(commonest, it) and not _is_step(commonest, it) for it in others):
                return types
        elif any(len(it) >= _FEWEST_ROWS and _likeness(commonest, it) < 0.4 for it in others):
            return types
    return None


def _likeness(one: InputSample, other: InputSample) -> float:
    """The share of their usual fields that both have."""
    usual = {path for it in (one, other) for path, n in it.filled.items() if n >= 0.9 * len(it)}
    usual = {path for path in usual if not is_beside_value(path)}
    return sum(it in one.filled and it in other.filled for it in usual) / max(len(usual), 1)


def _is_like(one: InputSample, other: InputSample) -> bool:
    return _likeness(one, other) > 0.7


def _is_step(one: InputSample, other: InputSample) -> bool:
    """Whether it tells of the same things again, as `order.shipped` does after `order.placed`."""
    shared = (path for path in one.ids if path in other.ids and one.is_unique(path))
    return len(one) >= _FEWEST_ROWS and any(
        2 * sum(it in one.ids[path] for it in other.ids[path]) > len(other) for path in shared
    )


def last_column(types: EventTypes) -> str | None:
    """It is a file's label if no name says otherwise, and then every type has it."""
    samples = list(types.samples.values())
    last = [it for it in samples[0].records[0].leaves if not is_beside_value(it)][-1]
    is_shared = all(last in it.filled for it in samples)
    return last if is_shared and hint_of(last) is not Hint.TIME else None


def choose_types(
    types: EventTypes, label_field: str | None, links_to: Callable[[InputSample], list[Link]]
) -> list[str]:
    """Those that labels are about, or else the commonest, with any others that are like it."""
    samples = types.samples
    # A record that has a label and little else is a late label, and no event.
    widest = max(len(it.filled) for it in samples.values())
    labelled = [it for it in samples.values() if label_field in it.filled]
    labelled = [it for it in labelled if 2 * len(it.filled) > widest]
    if labelled and not any(_is_step(labelled[0], it) for it in labelled[1:]):
        return [
            name
            for name, it in samples.items()
            if label_field in it.filled or _is_like(labelled[0], it)
        ]
    links = {name: links_to(samples[name]) for name in list(samples)[:_MOST_TRIED]}
    named = {name: sum(len(it.common) for it in found) for name, found in links.items()}
    most = max(named.values()) or None
    sizes = named if most else {name: len(it) for name, it in samples.items()}
    likeliest = [name for name, size in sizes.items() if size >= 0.7 * max(sizes.values())]
    main = min(likeliest, key=lambda name: _place(samples, name, likeliest))

    def is_kept(name: str) -> bool:
        is_like = _is_like(samples[main], samples[name]) or bool(named.get(name))
        return name == main or (is_like and not _is_step(samples[main], samples[name]))

    return list(filter(is_kept, samples))


def _place(samples: Mapping[str, InputSample], name: str, rivals: list[str]) -> int:
    """How many of the rivals come before it in the life of one thing."""

    def comes_first(rival: InputSample, own: InputSample) -> bool:
        gaps = [
            own.records[rows[0]].position - rival.records[rival.ids[path][it][0]].position
            for path in own.ids
            if rival.is_unique(path)
            for it, rows in own.ids[path].items()
            if it in rival.ids[path]
        ]
        return bool(gaps) and median(gaps) > 0

    own = samples[name]
    steps = (samples[it] for it in rivals if it != name and _is_step(samples[it], own))
    return sum(comes_first(it, own) for it in steps)
