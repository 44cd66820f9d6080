"""A reason in words, with the field's values. Each aggregate has the words for its features."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from bodl.core.features.history.aggregate import Detail, Told, number_in_words, shown
from bodl.core.features.history.aggregates import AGGREGATES
from bodl.core.reasons.contrast import Aspect, aspect_of, field_of
from bodl.core.reasons.event import LISTS, SIDE, Entry
from bodl.core.reasons.side_wording import SIDE_WORDS

_MOST_WORDS, _MOST_USUAL = 3, 2
_LEAST_SHARE = 0.25  # Of a field's effect, for its history to be told beside its value.


def is_of(entry: Entry, field: str) -> bool:
    return field_of(entry.field) == field


def tells_more(aspect: Aspect) -> bool:
    """Than the field's value does. A number is always told with the entities' usual ones."""
    is_usual_value = aspect.family == "numbers" and bool(aspect.partner)
    return aspect.family not in ("", LISTS) and not is_usual_value


class WordedEvent(NamedTuple):
    entries: Sequence[Entry]
    entity_ids: Mapping[str, str]
    new_entities: Sequence[str]

    def detail(
        self, field: str, effect: float, aspects: Mapping[Aspect, float], words: list[str] | None
    ) -> str:
        """`aspects` and a text's `words` have the strongest first."""
        own = [it for it in self.entries if is_of(it, field)]
        aspect = next(iter(aspects), None)
        if self.entity_ids.get(field):
            subject = self._entity(field)
            if field in self.new_entities:
                others = "".join(f", nor has this {shown(it)}" for it in self.new_entities[1:])
                return f"{subject}: it has not been seen before{others}"
            if aspect and aspect.field == field:
                return f"{subject}: {self._history(aspect)}"
        elif not own:
            return f"{shown(field)} is missing"
        elif words is not None:
            return _of_text(shown(field), words)
        else:
            subject = self._value(field, own)
            has_value = any(not tells_more(aspect_of(it)) for it in own)
            if aspect and has_value and aspects[aspect] < _LEAST_SHARE * effect:
                return subject
        if aspect is None:
            return subject
        whose = "" if aspect.field == field else f"{self._entity(aspect.field)}: "
        return f"{subject}{':' if subject == shown(field) else ';'} {whose}{self._history(aspect)}"

    def _entity(self, field: str) -> str:
        return f"{shown(field)} {shown(self.entity_ids.get(field, ''))}".rstrip()

    def _value(self, field: str, own: list[Entry]) -> str:
        name, by_detail = shown(field), {it.detail: it for it in own if it.field == field}
        if "hour" in by_detail:
            day = f" a {by_detail['weekday'].category}," if "weekday" in by_detail else ""
            return f"{name} is{day} in the hour from {by_detail['hour'].category}:00"
        if "" not in by_detail:
            return _of_list(name, [it for it in own if it.origin.family == LISTS])
        entry = by_detail[""]
        if entry.category is not None:
            return f"{name} is {shown(entry.category)}"
        usual = [
            f"{number_in_words(other.value)} for {self._entity(other.field)}"
            for other in self.entries
            if other.detail == f"{field} mean" and other.field in self.entity_ids
        ][:_MOST_USUAL]
        sentence = f"{name} is {number_in_words(entry.value)}"
        return f"{sentence}; the usual is {' and '.join(usual)}" if usual else sentence

    def _history(self, aspect: Aspect) -> str:
        own = [
            it
            for it in self.entries
            if it.origin.family == aspect.family and aspect_of(it) == aspect
        ]
        if aspect.family == SIDE:
            _, _, origin, category, value = own[0]
            return SIDE_WORDS[origin.template](shown(origin.operand), value, category)
        details = [Detail(it.origin.template, it.origin.label, it.category, it.value) for it in own]
        aggregate, operand = AGGREGATES[aspect.family], aspect.operand
        details.sort(key=lambda it: aggregate.details.index(it.template))
        numbers = (it for it in self.entries if it.category is None and not it.detail)
        number = next((it.value for it in numbers if it.field == operand), None)
        return aggregate.words(Told(shown(operand), details, number))


def _of_list(name: str, own: list[Entry]) -> str:
    if members := [shown(it.category) for it in own if it.category is not None]:
        return f"{name} includes {', '.join(members[:_MOST_WORDS])}"
    values = {entry.detail: number_in_words(entry.value) for entry in own}
    if "sum" in values:
        return f"{name} adds up to {values['sum']}"
    return f"{name} has a length of {values['count']}" if "count" in values else name


def _of_text(name: str, words: list[str]) -> str:
    named = ", ".join(f'"{shown(word)}"' for word in words[:_MOST_WORDS])
    return f"{name} contains {named}" if named else f"{name} lacks the usual words"
