"""When the trees for a number are refitted, and how they and their sample are stored.

A refit begins once so many labels have been offered, and takes effect after so many further events.
The learner waits there if it must, so no result depends on when a fit ends.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import numpy as np

from bodl.learner.numbers import fitting
from bodl.learner.numbers.forest import TERM, NumberForest, no_number_forest
from bodl.learner.numbers.sample import ROW, SIZES, NumberSample, is_full, new_sample, thinned
from bodl.learner.trees import forest as forests
from bodl.learner.trees.background import Fitter
from bodl.learner.trees.sample_log import TABLE, SampleLog
from bodl.native.arrays import Arrays, Keys, copied, from_fields
from bodl.native.signatures import owned_by
from bodl.sections import Section
from bodl.storage.blocks import BlockStore

TREES_SECTION = "number_trees"
FIRST_LABELS = 1000
_GROWTH, _LONGEST_INTERVAL = 0.25, 200_000
_LEAST_LEAD, _LONGEST_LEAD, _LEAD_PART = 128, 65_536, 32  # In events.


@dataclass
class _Schedule:
    due_offer: int = FIRST_LABELS
    begun: int = 0
    in_effect: int = 0  # Which fit the forest is from, from 1.
    # Of the refit under way. It has no rows if there is none.
    fit_rows: int = 0
    interval: float = 0.0
    effect_events: int = 0


def _lead(events: int) -> int:
    return min(max(events // _LEAD_PART, _LEAST_LEAD), _LONGEST_LEAD)


class NumberRefits:
    def __init__(self, seed: int) -> None:
        self.sample, self.forest = new_sample(), no_number_forest()
        self.events = np.zeros(1, np.int64)
        self.schedule, self._seed = _Schedule(), seed
        self.fitter = Fitter[NumberForest]()
        self._log = SampleLog()

    @property
    def block_names(self) -> list[str]:
        return self._log.block_names

    def forget_blocks(self) -> None:
        self._log = SampleLog()

    def records_without_waiting(self, _: object, waiting: int) -> int:
        self.resume()
        schedule, events = self.schedule, int(self.events[0])
        if self.fitter.is_running:
            return max(schedule.effect_events - events - 1, 0)
        labels = schedule.due_offer - int(self.sample.sizes[0]["offers"])
        return max(min(labels - waiting, FIRST_LABELS), 0) + _lead(events) - 1

    def resume(self) -> None:
        """Start the thread of the refit that is under way, unless it has one or needs none."""
        schedule = self.schedule
        if schedule.fit_rows and self.fitter.is_idle:
            rows, tags, values = (getattr(self.sample, it)[: schedule.fit_rows] for it in TABLE)
            seed = (self._seed + schedule.begun) % 2**31
            training = fitting.NumberTrainingSet(rows, tags, values, schedule.interval, seed)
            self.fitter.start(partial(fitting.fit, training), self.forest)

    def advance(self, interval: float) -> None:
        """Do what is due."""
        schedule, events = self.schedule, int(self.events[0])
        offers = int(self.sample.sizes[0]["offers"])
        if schedule.fit_rows and events >= schedule.effect_events:
            self.resume()
            self.forest, schedule.in_effect = self.fitter.result(), schedule.begun
            self._end()
        # Labels may fill the sample while no events come.
        if is_full(self.sample) or (not schedule.fit_rows and offers >= schedule.due_offer):
            self._end()
            if (sample := thinned(self.sample)) is not self.sample:
                self.sample = sample
                self._log.start_again()
            schedule.begun, schedule.fit_rows = schedule.begun + 1, int(sample.sizes[0]["rows"])
            schedule.interval, schedule.effect_events = interval, events + _lead(events)
            schedule.due_offer = offers + min(int(_GROWTH * offers), _LONGEST_INTERVAL)
            self.resume()

    def erase(self, entities: Keys) -> None:
        """Take their records out of the sample. A fit that is under way begins again without."""
        sample, count = self.sample, int(self.sample.sizes[0]["rows"])
        kept = np.flatnonzero(~owned_by(sample.rows["owners"][:count], entities))
        if len(kept) == count:
            return
        if (fit_rows := int(kept.searchsorted(self.schedule.fit_rows))) < self.schedule.fit_rows:
            self._end()
            self.schedule.fit_rows = fit_rows
        sample.sizes["rows"] = len(kept)
        self.sample = sample._replace(**{name: getattr(sample, name)[kept] for name in TABLE})
        self.forget_blocks()

    def _end(self) -> None:
        self.fitter.end()
        self.schedule.fit_rows = 0

    def state(self, blocks: BlockStore | None) -> Section:
        """Given blocks, a large sample goes to them, and a finished fit is stored too."""
        sample = self.sample
        facts, arrays = self._log.save(sample, blocks)
        facts |= {"schedule": asdict(self.schedule), "forests": {}}
        arrays |= {"events": self.events, "sizes": sample.sizes, "chance": sample.chance}
        stored = {"forest": self.forest, "fitted": self.fitter.finished if blocks else None}
        for name, forest in stored.items():
            if forest is not None:
                facts["forests"][name] = [forest.trees.depth, forest.unit]
                arrays |= {f"{name}.{it}": getattr(forest.trees, it) for it in forests.STORED}
                arrays |= {f"{name}.terms": forest.terms, f"{name}.starts": forest.starts}
        return Section(facts, copied(arrays))

    def restore(self, sections: Mapping[str, Section], blocks: BlockStore | None) -> None:
        """The sample's blocks are among the sections, or else in `blocks`."""
        facts, arrays = sections[TREES_SECTION]
        self.schedule, self.events = _Schedule(**facts["schedule"]), arrays["events"].copy()
        sizes = from_fields(arrays, "sizes", SIZES)
        table = self._log.load(sections, TREES_SECTION, ROW, int(sizes[0]["rows"]), blocks)
        self.sample = NumberSample(sizes, arrays["chance"].copy(), *table)
        found = {name: _read_forest(arrays, name, *its) for name, its in facts["forests"].items()}
        self.forest, self.fitter = found["forest"], Fitter(found.get("fitted"))


def _read_forest(arrays: Arrays, name: str, depth: int, unit: float) -> NumberForest:
    items: dict[str, Any] = forests.STORED
    parts = {it: from_fields(arrays, f"{name}.{it}", np.dtype(item)) for it, item in items.items()}
    terms, starts = from_fields(arrays, f"{name}.terms", TERM), arrays[f"{name}.starts"].copy()
    return NumberForest(forests.forest_of(depth, **parts), terms, starts, unit)
