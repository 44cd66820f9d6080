"""When the trees are refitted, and how their state is stored.

A refit begins once so many records have been offered to the sample. It takes effect with the first
offer after so many further events, and the learner waits there if it must. So no result depends on
when a fit ends.
"""

import sys
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from bodl.learner.state import ModelState
from bodl.learner.trees import fitting, standing
from bodl.learner.trees import forest as forests
from bodl.learner.trees.background import Fitter
from bodl.learner.trees.blend import WEIGHT, new_blend
from bodl.learner.trees.delays import Arrival, arrival_of
from bodl.learner.trees.fitting import TrainingSet
from bodl.learner.trees.forest import Forest
from bodl.learner.trees.generations import averaged, with_newest
from bodl.learner.trees.sample import ROW, SIZES, TreeSample, most_rows
from bodl.learner.trees.sample_log import TABLE, SampleLog
from bodl.learner.trees.silences import uncovered_events
from bodl.learner.trees.state import SCHEDULE, Trees, is_due, new_trees
from bodl.learner.trees.thinning import thinned
from bodl.native.arrays import Arrays, Keys, copied, from_fields
from bodl.native.signatures import owned_by
from bodl.sections import Section
from bodl.storage.blocks import BlockStore

TREES_SECTION = "trees"
FIRST_LABELS, FIRST_REPORTS = 4000, 32
# Between refits, the labels grow by a fifth at first, and by a half from `_LONG_STREAM` on.
_LEAST_GROWTH, _MOST_GROWTH, _LONG_STREAM, _LONGEST_INTERVAL = 0.2, 0.5, 250_000, 400_000
_USEFUL_WEIGHT, _IDLE_GROWTH = 0.1, 1.0  # Trees with hardly any say are not worth many fits.
_LEAST_LEAD, _LONGEST_LEAD, _LEAD_PART = 256, 65_536, 32  # In events.
_LEAST_LEANING_INTERVAL = 50_000
_LEAST_TRUSTED_WEIGHT = 0.25
_DOUBTED_LABELS = 2


def _lead(events: int) -> int:
    return min(max(events // _LEAD_PART, _LEAST_LEAD), _LONGEST_LEAD)


def _interval(labels: int, trees: Trees) -> int:
    growth = min(max(_MOST_GROWTH * labels / _LONG_STREAM, _LEAST_GROWTH), _MOST_GROWTH)
    if len(trees.forest.classes) and trees.blend.weight[0]["trees"] < _USEFUL_WEIGHT:
        growth = _IDLE_GROWTH
    return min(int(growth * max(labels, FIRST_LABELS)), _LONGEST_INTERVAL)


def _offers(model: ModelState) -> int:
    return int(model.trees.sample.sizes[0]["offers"])


def start(model: ModelState) -> None:
    model.trees.schedule["due_offer"] = FIRST_LABELS
    model.trees.schedule["due_report"] = FIRST_REPORTS
    model.trees.blend.weight[0] = (*standing.FIRST_WEIGHT, FIRST_LABELS)


def give_way(model: ModelState, *, is_new_concept: bool) -> None:
    """Prompt labels have shown a drift. After a new concept, the trees must earn a weight again."""
    schedule, weight = model.trees.schedule[0], model.trees.blend.weight[0]
    weight["variance"] = weight["first_variance"]
    if is_new_concept:
        weight["trees"] = 0
        drifted = model.counters[0]["step"] - model.memory.counters[0]["concept_step"]
        schedule["changed_offer"] = max(_offers(model) - drifted, 0)
        schedule["due_offer"] = schedule["changed_offer"] + FIRST_LABELS


def _arrival(trees: Trees) -> Arrival:
    """Of the rows of the refit under way."""
    schedule = trees.schedule[0]
    rows, was_uneven = trees.sample.rows[: schedule["fit_rows"]], standing.is_uneven(trees)
    return arrival_of(rows, was_uneven=was_uneven, leaned=bool(schedule["fair_step"]))


class Refits:
    """One learner's."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self.fitter = Fitter[Forest]()
        self._generations: list[Forest] = []
        self._log = SampleLog()
        self._heard: dict[str, int] = {}  # By class: its first few labels in open windows.

    def believed(self, label: str | None) -> str | None:
        """None for a class's first labels in open windows, which may yet be corrected."""
        if label is None or self._heard.get(label, 0) >= _DOUBTED_LABELS:
            return label
        self._heard[label] = self._heard.get(label, 0) + 1
        return None

    @property
    def block_names(self) -> list[str]:
        return self._log.block_names

    def forget_blocks(self) -> None:
        """The next save writes the whole sample."""
        self._log = SampleLog()

    def records_without_waiting(self, model: ModelState, waiting: int) -> int:
        """How many more records surely reach no unfinished fit, if so many events wait."""
        if not model.recipe.refitted_trees:
            return sys.maxsize
        self.resume(model)
        schedule, sizes = model.trees.schedule[0], model.trees.sample.sizes[0]
        events = int(schedule["events"])
        if self.fitter.is_running:
            return max(int(schedule["effect_events"]) - events - 1, 0)
        labels = min(
            schedule["due_offer"] - _offers(model), most_rows(sizes["width"]) - sizes["rows"]
        )
        # A record may be offered twice: as it comes, and as it is learned.
        records = (labels - waiting) // 2
        if not events or _offers(model) > model.counters[0]["step"]:  # There may be open windows.
            records = min(records, schedule["due_report"] - schedule["reports"])
        return max(int(records), 0) + _lead(events) - 1

    def resume(self, model: ModelState) -> None:
        """Start the thread of the refit that is under way, unless it has one or needs none."""
        trees = model.trees
        schedule = trees.schedule[0]
        if not self.fitter.is_idle or not (count := int(schedule["fit_rows"])):
            return
        rows, tags, values = (getattr(trees.sample, name)[:count] for name in TABLE)
        first, offers, events = schedule[["first_offer", "fit_offer", "fit_events"]].tolist()
        seed = (self._seed + int(schedule["fits"])) % 2**31
        training = TrainingSet(rows, tags, values, first, offers, events, seed, _arrival(trees))
        present = self._generations[0] if self._generations else forests.no_forest()
        self.fitter.start(partial(fitting.fit, training), present)

    def advance(self, model: ModelState) -> ModelState:
        """Do what is due."""
        schedule, sizes = model.trees.schedule[0], model.trees.sample.sizes[0]
        if schedule["fit_rows"] and schedule["events"] >= schedule["effect_events"]:
            self.resume(model)
            self._generations = with_newest(self._generations, self.fitter.result())
            forest = averaged(self._generations)
            # The other voters are young only while they have learned less than the trees have seen.
            model.trees.blend.weight["young_steps"] = np.clip(
                schedule["fit_events"], 1, FIRST_LABELS
            )
            standing.allow_for_runs(model)
            model = model._replace(trees=model.trees._replace(forest=forest))
            standing.allow_for_order(model, arrival := _arrival(model.trees))
            if schedule["fair_step"]:  # The networks then learn only rows that a fit has had.
                interval = max(arrival.disorder // 2, _LEAST_LEANING_INTERVAL)
                schedule["due_offer"] = min(schedule["due_offer"], _offers(model) + interval)
            # They may know a class from open windows alone.
            counters = model.counters[0]
            counters["classes"] = max(counters["classes"], forest.classes.max(initial=-1) + 1)
            self._end(model)
        is_full = sizes["rows"] >= most_rows(sizes["width"])
        if is_full or (not schedule["fit_rows"] and is_due(model.trees)):
            self._end(model)  # Labels may fill the sample while no events come.
            model = self._begin(model)
        return model

    def _end(self, model: ModelState) -> None:
        self.fitter.end()
        model.trees.schedule["fit_rows"] = 0

    def _begin(self, model: ModelState) -> ModelState:
        trees, offers = model.trees, _offers(model)
        schedule, sample = trees.schedule[0], trees.sample
        if schedule["changed_offer"] and trees.blend.weight[0]["trees"] < _LEAST_TRUSTED_WEIGHT:
            schedule["first_offer"] = schedule["changed_offer"]
            sample = sample._replace(chances=np.zeros(0, np.float32))
            self._generations = []
            trees = trees._replace(forest=forests.no_forest())
            schedule["fair_step"] = 0
        sample = thinned(sample, int(schedule["first_offer"]), int(schedule["closed_events"]))
        if sample.rows is not trees.sample.rows:
            self._log.start_again()
        schedule["changed_offer"], schedule["fits"] = 0, schedule["fits"] + 1
        schedule["fit_rows"], schedule["fit_offer"] = sample.sizes[0]["rows"], offers
        schedule["fit_events"] = events = int(schedule["events"])
        schedule["effect_events"] = events + _lead(events)
        uncovered = uncovered_events(sample.rows[: schedule["fit_rows"]], events)
        # Those from before the sample's first offer are among the uncovered.
        ignored = max(int(schedule["first_offer"]), uncovered)
        schedule["due_offer"] = offers + _interval(offers - ignored, trees)
        schedule["due_report"] = max(2 * int(schedule["reports"]), FIRST_REPORTS)
        model = model._replace(trees=trees._replace(sample=sample))
        self.resume(model)
        return model

    def erase(self, model: ModelState, entities: Keys) -> ModelState:
        """Take their records out of the sample. A fit that is under way begins again without."""
        sample, schedule = model.trees.sample, model.trees.schedule[0]
        count = int(sample.sizes[0]["rows"])
        kept = np.flatnonzero(~owned_by(sample.rows["owners"][:count], entities))
        if len(kept) == count:
            return model
        if (fit_rows := kept.searchsorted(schedule["fit_rows"])) < schedule["fit_rows"]:
            self._end(model)
            schedule["fit_rows"] = fit_rows
        sample.sizes["rows"] = len(kept)
        sample = sample._replace(**{name: getattr(sample, name)[kept] for name in TABLE})
        self.forget_blocks()
        return model._replace(trees=model.trees._replace(sample=sample))

    def state(self, trees: Trees, blocks: BlockStore | None = None) -> Section:
        """Given blocks, a large sample goes to them, as far as it has changed.

        A finished fit that has not taken effect is then stored too, to spare a recovery the work.
        Without blocks, equal state gives equal bytes.
        """
        sample = trees.sample
        facts, arrays = self._log.save(sample, blocks)
        facts |= {"depths": {}, "heard": dict(self._heard)}
        arrays |= {"schedule": trees.schedule, "weight": trees.blend.weight}
        arrays |= {name: getattr(sample, name) for name in ("sizes", "generator", "chances")}
        stored: dict[str, Forest | None] = {"fitted": self.fitter.finished if blocks else None}
        stored |= {f"forest{age}": it for age, it in enumerate(self._generations)}
        for name, forest in stored.items():
            if forest is not None:
                facts["depths"][name] = forest.depth
                arrays |= {f"{name}.{part}": getattr(forest, part) for part in forests.STORED}
        return Section(facts, copied(arrays))

    def restore(self, sections: Mapping[str, Section], blocks: BlockStore | None) -> Trees:
        """The sample's blocks are among the sections, or else in `blocks`.

        An unfinished fit is not started again before the learner goes on learning.
        """
        facts, arrays = sections[TREES_SECTION]
        sizes, self._heard = from_fields(arrays, "sizes", SIZES), dict(facts["heard"])
        parts = self._log.load(sections, TREES_SECTION, ROW, int(sizes[0]["rows"]), blocks)
        if "fitted" in facts["depths"]:
            self.fitter = Fitter(_read_forest(arrays, "fitted", facts["depths"]["fitted"]))
        depths = ((it, depth) for it, depth in sorted(facts["depths"].items()) if it != "fitted")
        self._generations = [_read_forest(arrays, *it) for it in depths]
        return new_trees(0)._replace(
            schedule=from_fields(arrays, "schedule", SCHEDULE),
            sample=TreeSample(sizes, arrays["generator"].copy(), arrays["chances"].copy(), *parts),
            forest=averaged(self._generations),
            blend=new_blend(from_fields(arrays, "weight", WEIGHT)),
        )


def _read_forest(arrays: Arrays, name: str, depth: int) -> Forest:
    parts: Iterable[tuple[str, Any]] = forests.STORED.items()
    stored = {part: from_fields(arrays, f"{name}.{part}", np.dtype(item)) for part, item in parts}
    return forests.forest_of(depth, **stored)
