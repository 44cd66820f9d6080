"""A field's effect is how much it adds to the log odds of a class, beside a typical value.

The whole model predicts the event again with that field from a typical event, so every voter and
the mixer count. Predicting changes no state, and so neither does explaining.
"""

from functools import partial

import numpy as np

from bodl.core.reasons import wording
from bodl.core.reasons.contrast import Aspect, Contrast, Score
from bodl.core.reasons.event import entries_of
from bodl.core.reasons.typical import TypicalEvents
from bodl.learner.learner import Learner
from bodl.learner.steps import Steps
from bodl.native.arrays import Doubles, Int64s, filled
from bodl.read.batch import Features
from bodl.read.kinds import KindColumns
from bodl_schemas import Reason

_MOST_TRIED = 64  # Of more fields or words than this, groups are tried first.
_FIRST_LOOK = 2  # Typical events that every field is tried with. The strongest get all of them.
_RUNNERS_UP = 3
# A model gives noise small effects too. A reason must add this much, and this share of the first's.
_LEAST_EFFECT, _LEAST_SHARE = 0.25, 0.25
_LEAST_PROBABILITY = 1e-7


def _log_odds(learner: Learner, label: int, variants: Features) -> Doubles:
    results = learner.predict(Steps.in_order(variants, [None] * variants.rows))
    chances = results.probabilities[:, : results.known_classes[0]]
    own = chances[:, label].astype(np.float64)
    # Summed apart, because 1 - p has no digits left where p is nearly 1.
    chances[:, label] = 0
    others = chances.sum(axis=1, dtype=np.float64)
    log_odds: Doubles = np.log((own + _LEAST_PROBABILITY) / (others + _LEAST_PROBABILITY))
    return log_odds


class Explainer:
    """Of one event. `features` are those that the learner gets, and `label` is a class's index."""

    def __init__(
        self,
        learner: Learner,
        typical: TypicalEvents,
        features: Features,
        columns: KindColumns | None,
        row: int,
        label: int,
    ) -> None:
        kinds = learner.settings.kinds
        keys = columns.entity_keys[row] if columns else np.zeros(0, np.uint64)
        ids = entries_of(columns.entity_ids, row, kinds) if columns else []
        self._entity_ids = {entry.field: entry.category or "" for entry in ids}
        self._contrast = Contrast(features, row, keys, typical, kinds)
        self._owners = list(map(self._contrast.owners, self._contrast.aspects))
        self._score: Score = partial(_log_odds, learner, label)

    def field_effects(self, count: int) -> dict[str, float]:
        """The strongest first: about `count` of them, and none of a constant field."""
        contrast, names = self._contrast, sorted({it for own in self._owners for it in own})
        places = {name: at for at, name in enumerate(names)}
        ends = [[places[own[0]], places[own[-1]]] if own else [-1, -1] for own in self._owners]
        groups = np.array(ends, np.int64).reshape(-1, 2).T[:, contrast.aspect_of_entry]
        everyone, new = range(contrast.typical_events), contrast.new_entities
        tried, effects = np.arange(len(names)), np.zeros((0, len(names)))
        shares = np.array([1 / len(new) if [it] == new[:1] else 1.0 for it in names])
        if len(names) > count + _RUNNERS_UP:
            tried, effects = self._first_look(groups, len(names), everyone[:_FIRST_LOOK])
            best = np.argsort(-effects.sum(axis=0) * shares[tried], kind="stable")[
                : count + _RUNNERS_UP
            ]
            tried, effects = tried[best], effects[:, best]
        if rest := everyone[len(effects) :]:
            effects = np.concatenate((effects, self._each_swapped(groups, len(names), tried, rest)))
        means = zip(
            tried.tolist(), (_means(effects) * shares[tried]).round(4).tolist(), strict=True
        )
        return {names[at]: effect for at, effect in sorted(means, key=lambda it: (-it[1], it[0]))}

    def reasons(self, count: int) -> list[Reason]:
        return self._reasons_for(self.field_effects(count), count)

    def _reasons_for(self, effects: dict[str, float], count: int) -> list[Reason]:
        effects = _that_matter(effects, _LEAST_EFFECT)
        fields, contrast = list(effects)[:count], self._contrast
        aspects = self._aspect_effects(fields)
        told = wording.WordedEvent(contrast.entries, self._entity_ids, contrast.new_entities)
        return [
            {
                "field": field,
                "detail": told.detail(field, effects[field], aspects[field], self._words(field)),
                "effect": effects[field],
            }
            for field in fields
        ]

    def _aspect_effects(self, fields: list[str]) -> dict[str, dict[Aspect, float]]:
        """For each field, those parts of history that the event has, the strongest first."""
        contrast, found = self._contrast, {field: dict[Aspect, float]() for field in fields}
        wanted = set(fields).difference(contrast.new_entities)
        tried = sorted(
            (contrast.aspects[at], at)
            for at in contrast.own_aspects
            if wording.tells_more(contrast.aspects[at]) and wanted.intersection(self._owners[at])
        )
        if tried:
            chosen, typical = [at for _, at in tried], range(contrast.typical_events)[:_FIRST_LOOK]
            groups, size = contrast.aspect_of_entry[None], len(contrast.aspects)
            effects = _means(self._each_swapped(groups, size, chosen, typical)).tolist()
            for effect, (aspect, at) in sorted(
                zip(effects, tried, strict=True), key=lambda it: -it[0]
            ):
                for field in wanted.intersection(self._owners[at]):
                    found[field][aspect] = effect
        return found

    def _words(self, field: str) -> list[str] | None:
        """Those of a text that count, the strongest first. Each is taken away in turn."""
        contrast = self._contrast
        tokens = [
            at for at, it in enumerate(contrast.entries) if it.is_token and wording.is_of(it, field)
        ]
        if not tokens:
            return None
        words = {at: contrast.entries[at].category or "" for at in tokens}
        is_usual = contrast.is_usual(np.array(tokens))
        words = {
            at: word
            for (at, word), usual in zip(words.items(), is_usual, strict=True)
            if word and not usual
        }
        if not (names := sorted(set(words.values()))):
            return []
        groups = np.full((1, len(contrast.aspect_of_entry)), -1)
        groups[0, list(words)] = [names.index(it) for it in words.values()]
        tried, [effects] = self._first_look(groups, len(names), range(1))
        ranked = np.argsort(-effects, kind="stable").tolist()
        return list(_that_matter({names[tried[at]]: effects[at] for at in ranked}, 1e-4))

    def _first_look(self, groups: Int64s, size: int, typical: range) -> tuple[Int64s, Doubles]:
        """The groups that were tried, and their effects. Too many are narrowed down in steps."""
        tried = np.arange(size)
        while len(tried) > _MOST_TRIED:
            parts = np.array_split(tried, _MOST_TRIED)
            best = np.argsort(
                -self._swapped(groups, size, parts, typical).sum(axis=0), kind="stable"
            )
            enough = max(_MOST_TRIED // 4, _MOST_TRIED // 2 // len(parts[0]))
            tried = np.sort(np.concatenate([parts[at] for at in best[:enough]]))
        return tried, self._each_swapped(groups, size, tried, typical)

    def _each_swapped(
        self, groups: Int64s, size: int, chosen: list[int] | Int64s, typical: range
    ) -> Doubles:
        part_of = filled(size + 1, -1)
        part_of[chosen] = np.arange(len(chosen))
        return self._contrast.swapped(self._score, part_of[groups], len(chosen), typical)

    def _swapped(self, groups: Int64s, size: int, parts: list[Int64s], typical: range) -> Doubles:
        """Each part is some of the `size` groups, which are swapped together."""
        part_of = np.full(size + 1, -1)  # The last is for the entries of no group.
        for number, part in enumerate(parts):
            part_of[part] = number
        return self._contrast.swapped(self._score, part_of[groups], len(parts), typical)


def _means(effects: Doubles) -> Doubles:
    """As `mean(axis=0)`, at a third of its cost."""
    means: Doubles = np.add.reduce(effects) / len(effects)
    return means


def _that_matter(effects: dict[str, float], least: float) -> dict[str, float]:
    least = max(least, _LEAST_SHARE * max(effects.values(), default=0))
    return {name: effect for name, effect in effects.items() if effect >= least}
