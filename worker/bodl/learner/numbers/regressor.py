"""The learner for a label that is a number.

Its networks and voters are a classifier's, whose classes are the bins of `bins.py`. Its trees learn
the number itself, and `blend.py` makes one estimate of the two. Steps are taken in runs, each of
which ends where the labels' spread is renewed. Only there do bins, trees and blend change.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from bodl.drift import Alert
from bodl.learner.learner import Learner
from bodl.learner.numbers import blend as blending
from bodl.learner.numbers.alerts import ErrorSizes
from bodl.learner.numbers.bins import BIN_NAMES, BINS, bins_of
from bodl.learner.numbers.blend import NOTE, OUTCOME, TUNING, NumberBlend
from bodl.learner.numbers.estimates import COLUMNS, numbers_of
from bodl.learner.numbers.loop import NumberSteps, Parts, new_scratch, take_run
from bodl.learner.numbers.refits import TREES_SECTION, NumberRefits
from bodl.learner.numbers.sample import with_room_for
from bodl.learner.numbers.spread import Spread, limits_of
from bodl.learner.presets import recipe_for
from bodl.learner.settings import ModelSettings
from bodl.learner.steps import NONE, Pauses, Results, Steps
from bodl.learner.weighting import checked_weights
from bodl.native.arrays import Doubles, Flags, Keys, copied, from_fields
from bodl.native.binding import Bound
from bodl.native.signatures import WORDS
from bodl.native.slot_table import SlotTable
from bodl.read.batch import Features
from bodl.sections import Section
from bodl.storage.blocks import BlockStore

_SECTION = "numbers"
_NO_OWNERS = np.zeros((0, WORDS), np.uint64)
_BIN_LABELS = np.array([*BIN_NAMES, None], object)


class Regressor(Learner):
    """Its labels are numbers as text, and `estimates.py` reads its results.

    Steps must keep their slots, and a late label must bring its event's weight, as the join's do.
    """

    def __init__(self, settings: ModelSettings, **options: Any) -> None:
        recipe = options.pop("recipe", None) or recipe_for(settings.preset, settings.learning_rate)
        super().__init__(settings, recipe=recipe._replace(refitted_trees=False), **options)
        for name in BIN_NAMES:
            self._add_class(name)
        self._labels, self._errors = Spread(), ErrorSizes()
        self._trees, self._blend = NumberRefits(settings.seed), blending.new_blend()
        self._bins, self._notes = bins_of(self._labels.ordered), SlotTable(NOTE)
        self._parts: Bound[Parts] | None = None

    @property
    def columns(self) -> Sequence[str]:
        return COLUMNS

    @property
    def fits(self) -> NumberRefits:
        return self._trees

    @property
    def slot_tables(self) -> dict[str, SlotTable]:
        return {"estimate": self._notes}

    @property
    def label_deviation(self) -> float:
        """The mean distance of the latest labels from their median."""
        ordered = self._labels.ordered
        return float(np.abs(ordered.clip(*limits_of(ordered)) - self._labels.median).mean())

    def process(
        self,
        steps: Steps,
        *,
        frozen: bool = False,
        watched: Features | None = None,
        pauses: Pauses | None = None,
        times_ms: Sequence[int] = (),
    ) -> tuple[Results, list[Alert]]:
        """It pauses before every event."""
        if not frozen:
            self._trees.resume()
        numbers = numbers_of(steps.labels)
        results, drifted = self._estimate(steps, numbers, frozen, pauses)
        steps = steps if watched is None else steps._replace(features=watched)
        alerts = self._errors.alerts(self._monitor, steps, numbers, results, drifted, times_ms)
        return results, alerts

    def predict(self, steps: Steps) -> Results:
        return self._estimate(steps, np.full(len(steps.rows), np.nan), True, None)[0]

    def predict_one(self, features: Features) -> Results:
        return self.predict(Steps.in_order(features, [None]))

    def learn_one(
        self, features: Features, label: str | None, weights: Doubles | None = None
    ) -> list[Alert]:
        return self.process(Steps.in_order(features, [label], weights))[1]

    def _estimate(
        self, steps: Steps, numbers: Doubles, frozen: bool, pauses: Pauses | None
    ) -> tuple[Results, Flags]:
        count = len(steps.rows)
        is_labelled = ~np.isnan(numbers) & (checked_weights(steps.weights, count) != 0)
        results = Results.blank(np.where(is_labelled, 0, NONE).astype(np.int32), len(COLUMNS))
        drifted, first = np.zeros(count, np.bool_), 0
        learned = np.flatnonzero(is_labelled & (not frozen))
        events = np.flatnonzero((steps.rows != NONE) & (pauses is not None))
        self._notes.make_room(int(steps.slots.max(initial=-1)) + 1)
        while first < count:
            end, last = count, learned.searchsorted(first) + self._labels.until_renewal - 1
            if last < len(learned):
                end = int(learned[last]) + 1
            if pauses and steps.rows[first] != NONE:
                pauses.paused(results, first)
            if (following := events.searchsorted(first, "right")) < len(events):
                end = min(end, int(events[following]))
            run = slice(first, end)
            part = Results._make(column[run] for column in results)
            drifted[run] = self._take_run(_part_of(steps, run), numbers[run], frozen, part)
            first = end
        return results, drifted

    def _take_run(self, steps: Steps, numbers: Doubles, frozen: bool, out: Results) -> Flags:
        labels, trees, bins = self._labels, self._trees, out.labels.copy()
        spread, is_labelled = labels.ordered, bins != NONE
        if not frozen:
            bins[is_labelled] = labels.take(numbers[is_labelled]).parts(BINS)
        by_bin, drifted = self._take(steps._replace(labels=_BIN_LABELS[bins].tolist()), frozen)
        out.model_steps[:], out.weights[:] = by_bin.model_steps, by_bin.weights
        out.adapted[:] = by_bin.adapted
        features, pending = steps.features, self.model.pending
        if not frozen:
            waited = pending.keys.lengths[steps.slots[steps.rows == NONE]].max(initial=0)
            width = int(np.diff(features.starts).max(initial=waited))
            trees.sample = with_room_for(trees.sample, int(is_labelled.sum()), width)
        records = features.starts, features.keys, features.values, pending.keys, pending.values
        owners = _NO_OWNERS if steps.owners is None else steps.owners
        run = NumberSteps(*records, steps.rows, steps.slots, numbers, owners, frozen)
        take_run(self._bound_parts(), run, by_bin, out)
        if labels.ordered is not spread:
            self._bins = bins_of(labels.ordered)
            trees.advance(self.settings.interval)
            blending.retune(self._blend, labels, trees.schedule.in_effect, self.settings.interval)
        return drifted

    def _bound_parts(self) -> Bound[Parts]:
        trees = self._trees
        held: tuple[Any, ...] = (
            trees.events,
            self._bins,
            trees.forest,
            trees.sample,
            self._blend,
            self._notes.rows,
        )
        plain, parts = (self.settings.interval, trees.schedule.in_effect), self._parts
        if (
            parts is None
            or parts.value[:2] != plain
            or any(new is not old for new, old in zip(held, parts.value[2:], strict=False))
        ):
            parts = self._parts = Bound(Parts._make((*plain, *held, *new_scratch())))
        return parts

    def erase_from_sample(self, entities: Keys) -> None:
        self._trees.erase(entities)

    def retune(self, settings: ModelSettings) -> None:
        super().retune(settings)
        if settings.interval != self.settings.interval:
            self.settings = dataclasses.replace(self.settings, interval=settings.interval)
            self._blend.tuning["extra_share"] = 0
            if self._labels.count:
                fit = self._trees.schedule.in_effect
                blending.retune(self._blend, self._labels, fit, settings.interval)

    def state(self, blocks: BlockStore | None = None) -> dict[str, Section]:
        tuning, notes, outcomes = self._blend
        count = int(tuning[0]["judged"])
        arrays = copied({"tuning": tuning, "notes": notes[:count], "outcomes": outcomes[:count]})
        arrays |= self._labels.stored("labels") | self._errors.stored()
        own = {_SECTION: Section({}, arrays), TREES_SECTION: self._trees.state(blocks)}
        return super().state(blocks) | own

    @classmethod
    def from_state(cls, sections: Mapping[str, Section], **options: Any) -> Self:
        learner, arrays = super().from_state(sections, **options), sections[_SECTION].arrays
        learner._labels.restore("labels", arrays)
        learner._errors.restore(arrays)
        learner._trees.restore(sections, options.get("blocks"))
        learner._bins = bins_of(learner._labels.ordered)
        items = TUNING, NOTE, OUTCOME
        for name, array, item in zip(NumberBlend._fields, learner._blend, items, strict=True):
            stored = from_fields(arrays, name, item)
            array[: len(stored)] = stored
        return learner


def _part_of(steps: Steps, run: slice) -> Steps:
    """With only its own rows of the features, as the learner puts all that it gets in order."""
    rows, features = steps.rows[run], steps.features
    events = rows[rows != NONE]
    first, end = (int(events.min()), int(events.max()) + 1) if len(events) else (0, 0)
    starts = features.starts[first : end + 1]
    own = slice(starts[0], starts[-1])
    entries = features.keys[own], features.values[own], features.spans[own]
    return Steps(
        Features(starts - starts[0], *entries, features.text),
        np.where(rows == NONE, NONE, rows - first),
        (),
        steps.slots[run],
        None if steps.weights is None else steps.weights[run],
        keeps_slots=True,
        owners=None if steps.owners is None else steps.owners[run],
    )
