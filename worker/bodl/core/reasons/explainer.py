"""A field's effect is how far the log odds of a class fall when the field is taken away.

The whole model predicts the event again without the field, so every voter and the mixer count.
Predicting changes no state, and so neither does explaining.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from itertools import chain, islice, pairwise

import numpy as np

from bodl.core.reasons import wording
from bodl.core.reasons.event import Entry, entries_of
from bodl.learner.learner import Learner
from bodl.learner.steps import Steps
from bodl.read.batch import Features
from bodl.read.kinds import KindColumns
from bodl_schemas import Reason

_MOST_TRIED = 32  # Of more fields or words than this, groups are tried first.
_LEAST_PROBABILITY = 1e-7
_OF_BOTH = ("{operand} distance", "{operand} change")

_Groups = Mapping[str, list[int]]  # By name, the entries that are taken away together.
_Effects = Callable[[list[list[int]]], list[float]]


class Explainer:
    def __init__(self, learner: Learner) -> None:
        self._learner = learner

    def field_effects(self, features: Features, row: int, label: int) -> dict[str, float]:
        """The strongest first. Of a wide record, only the fields that may be among those."""
        entries = entries_of(features, row, self._learner.settings.kinds)
        [effects] = _strongest([_by_field(entries)], self._measure(features, row, label))
        return effects

    def reasons(
        self, features: Features, columns: KindColumns | None, row: int, label: int, count: int
    ) -> list[Reason]:
        """`features` are those that the learner gets, and `label` is a class's index."""
        kinds = self._learner.settings.kinds
        entries = entries_of(features, row, kinds)
        measure = self._measure(features, row, label)
        ids = entries_of(columns.entity_ids, row, kinds) if columns else []
        entity_ids = {entry.field: entry.category or "" for entry in ids}
        numbers = {entry.field: entry.value for entry in entries if _is_number(entry)}
        with_history = (*entity_ids, *(it.field for it in entries if wording.has_history(it)))
        aspects: dict[str, dict[str, list[int]]] = {field: {} for field in with_history}
        for at, entry in enumerate(entries):
            if entry.field in entity_ids or wording.has_history(entry):
                aspects[entry.field].setdefault(wording.aspect_of(entry), []).append(at)
        # A call to the model costs far more than one more variant of the event does.
        fields = _by_field(entries)
        effects, *of_aspects = _strongest([fields, *aspects.values()], measure)
        aspect_effects = dict(zip(aspects, of_aspects, strict=True))
        reasons: list[Reason] = []
        for field, effect in islice(effects.items(), count):
            own = {at: entries[at] for at in fields[field] if entries[at].field == field}
            if field in entity_ids:
                aspect = next(iter(aspect_effects[field]))
                detail = wording.of_entity(
                    field, entity_ids[field], aspect, [*own.values()], numbers
                )
            elif any(map(_is_token, own.values())):
                by_word = _grouped(own, lambda entry: entry.category or "")
                [words] = _strongest([by_word], measure)
                detail = wording.of_text(field, words)
            else:
                detail = wording.of_value(field, own.values(), entries, entity_ids)
                for aspect in islice(aspect_effects.get(field, ()), 1):
                    detail += f"; {wording.of_history(aspect, own.values(), numbers)}"
            reasons.append({"field": field, "detail": detail, "effect": effect})
        return reasons

    def _measure(self, features: Features, row: int, label: int) -> _Effects:
        start, end = features.starts[row : row + 2]

        def effects(removals: list[list[int]]) -> list[float]:
            kept = np.ones((len(removals) + 1, end - start), np.bool_)  # The last is the whole.
            of_variant = [variant for variant, removed in enumerate(removals) for _ in removed]
            kept[of_variant, list(chain.from_iterable(removals))] = False
            chosen = kept.nonzero()[1] + start
            starts = np.zeros(len(kept) + 1, np.int64)
            kept.sum(axis=1).cumsum(out=starts[1:])
            keys, values, spans = (column.take(chosen, axis=0) for column in features[1:4])
            variants = Features(starts, keys, values, spans, features.text)
            results = self._learner.predict(Steps.in_order(variants, [None] * len(kept)))
            chances = results.probabilities[:, : results.known_classes[0]]
            own = chances[:, label].astype(np.float64)
            # Summed apart, because 1 - p has no digits left where p is nearly 1.
            chances[:, label] = 0
            others = chances.sum(axis=1, dtype=np.float64)
            log_odds = np.log((own + _LEAST_PROBABILITY) / (others + _LEAST_PROBABILITY))
            found: list[float] = (log_odds[-1] - log_odds[:-1]).round(4).tolist()
            return found

        return effects


def _is_token(entry: Entry) -> bool:
    return entry.category is not None and entry.value < 0


def _is_number(entry: Entry) -> bool:
    return entry.category is None and not entry.detail


def _grouped(entries: Mapping[int, Entry], name_of: Callable[[Entry], str]) -> _Groups:
    groups = defaultdict(list)
    for at, entry in entries.items():
        groups[name_of(entry)].append(at)
    return groups


def _by_field(entries: list[Entry]) -> _Groups:
    """A number's distance from an entity's mean, or from its last, goes with either of them."""
    groups = dict(_grouped(dict(enumerate(entries)), lambda entry: entry.field))
    for at, entry in enumerate(entries):
        number = entry.origin.operand
        if entry.origin.template in _OF_BOTH and number in groups and number != entry.field:
            groups[number].append(at)
    return groups


def _strongest(groupings: list[_Groups], measure: _Effects) -> list[dict[str, float]]:
    """For each grouping, the effects by name, in falling order."""
    tried = [_narrowed(groups, measure) for groups in groupings]
    effects = iter(measure([removed for groups in tried for removed in groups.values()]))
    found = ([(name, next(effects)) for name in groups] for groups in tried)
    return [dict(sorted(pairs, key=lambda pair: -pair[1])) for pairs in found]


def _narrowed(groups: _Groups, measure: _Effects) -> _Groups:
    """The groups in the order of their names. Too many are narrowed down a quarter at a time."""
    names = sorted(groups)
    while len(names) > _MOST_TRIED:
        bounds = np.linspace(0, len(names), _MOST_TRIED + 1).astype(int).tolist()
        parts = [names[first:last] for first, last in pairwise(bounds)]
        effects = measure([[at for name in part for at in groups[name]] for part in parts])
        best = sorted(range(len(parts)), key=lambda part: -effects[part])
        enough = max(_MOST_TRIED // 4, _MOST_TRIED // len(max(parts, key=len)))
        names = sorted(name for part in best[:enough] for name in parts[part])
    return {name: groups[name] for name in names}
