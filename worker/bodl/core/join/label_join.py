"""The label join: from records in order of arrival to the learner's steps.

Memory holds only an index of the waiting events. What the core keeps for each is in the event log.
A batch recalls the events that it needs into slots. `store` logs those that still wait.
"""

import functools
import math
import operator
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from bodl.core.join import clock, cohorts, coverage, tables
from bodl.core.join.answers import AnswerLog, FirstAnswers
from bodl.core.join.arrivals import arrivals_of
from bodl.core.join.closing import BURST_BYTES, CLOSED_PER_RECORD, tally_from
from bodl.core.join.event_log import EventLog
from bodl.core.join.fingerprints import fingerprints_of
from bodl.core.join.label_texts import LabelTexts, NumberTexts
from bodl.core.join.layout import (
    COUNTERS,
    ENTRY_BYTES,
    SETTLED_IDS,
    SLOT,
    STEP,
    TOTALS,
    Job,
    Join,
    Rules,
    Work,
)
from bodl.core.join.plan import Plan, Recalled
from bodl.core.join.same_id import find_first_answers
from bodl.core.join.sampling import id_key
from bodl.core.join.tables import BARE, EARLY_LABEL, EVENT, LEARNED, SETTLED_ID
from bodl.core.join.walk import walk
from bodl.core.join.windows import Windows, windows_of
from bodl.core.settings import JoinSettings
from bodl.learner.numbers.estimates import COLUMNS
from bodl.learner.steps import NONE, OpenWindows, Results, Steps
from bodl.native.arrays import Flags, Floats, Int64s, Keys, Structs, filled, grown
from bodl.native.binding import Bound, contents
from bodl.native.byte_rows import ByteRows, from_structs, to_structs
from bodl.native.index import NO_ROW
from bodl.native.jit import kernel
from bodl.read.inputs import Inputs, Rejection, RejectionCause
from bodl.storage.blocks import BlockStore
from bodl.storage.row_log import RowLog

MOST_EARLY_LABELS = 200_000  # They are written with every snapshot.
OWN_PART = "join"
# The join's own part of an event's record. A model or a history is known by a serial number.
ORIGIN = np.dtype(
    [("partition", np.int32), ("weight", np.float32), ("model", np.int32), ("history", np.int32)]
)
OWN_PARTITION = -1  # As stored: that which has the model's number.
NO_LOCK = nullcontext()
_FOR_EVER_S = 1e12
_MOST_CLASSES = 60_000  # A row holds a class in 16 bits.
_SPARE_TEXTS = 4096


def _milliseconds(seconds: float) -> int:
    return max(round(min(seconds, _FOR_EVER_S) * 1000), 1)


class LabelJoin:
    def __init__(
        self,
        settings: JoinSettings,
        blocks: BlockStore,
        model_number: int = 0,
        texts: LabelTexts | None = None,
    ) -> None:
        self.settings, self.model_number = settings, model_number
        self.texts = texts or LabelTexts()
        self.has_numbers = isinstance(texts, NumberTexts)
        self.log = EventLog(blocks)
        self.index_log = RowLog(blocks)
        self.answer_log = AnswerLog(blocks)
        self.has_time_field = False
        self.lasting_parts: set[str] = set()  # Still kept of an event that is BARE.
        self.parts = [OWN_PART]  # The names of a record's parts, in order. It only ever grows.
        self.model = self.history = 0  # The serial numbers of the present ones.
        totals = np.zeros(1, TOTALS)
        totals["share"], totals["burst_bytes"], totals["first_waiting"] = 1, BURST_BYTES, NO_ROW
        self.join = Join(
            totals=totals,
            clock=clock.new_clock(),
            cohorts=cohorts.new_cohorts(),
            coverage=coverage.new_coverage(),
            events=tables.new_table(EVENT),
            early=tables.new_table(EARLY_LABEL),
            settled=tables.new_table(SETTLED_ID),
            classes=np.zeros(0, np.uint64),
            block_events=self.log.live,
            answers=self.answer_log.answers,
            numbers=np.zeros(0, np.uint64),
        )
        self._work = _new_work(np.zeros(0, STEP), np.zeros(0, SLOT), np.zeros(0, ORIGIN), 0)
        # As the kernels last had them. Binding them anew would be most of a small batch's cost.
        self._join_as_bound: Bound[Join] | None = None
        self._job: Bound[Job] | None = None
        self._known_classes = 0  # How many of the learner's are among the join's.

    @property
    def counters(self) -> dict[str, int]:
        return {name: int(self.join.totals[0][name]) for name in COUNTERS}

    @property
    def pending(self) -> int:
        """Events that wait for their labels, or for their windows to close."""
        return int(self.join.totals[0]["waiting"])

    @property
    def unmatched(self) -> int:
        """Labels that wait for their events."""
        return int(self.join.early.sizes[0]["count"])

    @property
    def share(self) -> float:
        """Of the events that would wait, how many the bounds have room for."""
        return float(self.join.totals[0]["share"])

    @property
    def now_ms(self) -> int:
        return int(self.join.clock.state[0]["now_ms"])

    @property
    def slots(self) -> int:
        """How many are in use."""
        return int(self.join.totals[0]["slots"])

    def holds(self, identifier: str) -> bool:
        """Whether a label with this id would find its event."""
        return _holds(self._bound_join(), np.uint64(id_key(identifier)))

    @property
    def windows(self) -> Windows:
        join, totals = self.join, self.join.totals[0]
        oldest = int(join.events.rows[totals["first_waiting"]]["number"]) if self.pending else None
        timeout_ms = _milliseconds(self.settings.label_timeout_s)
        return windows_of(join.coverage[0], join.cohorts, oldest, timeout_ms)

    @property
    def block_names(self) -> list[str]:
        return self.log.block_names + self.index_log.block_names + self.answer_log.block_names

    def plan(
        self,
        inputs: Inputs,
        times_ms: Sequence[int],
        timestamps_ms: Sequence[int],
        partitions: Int64s | None,
        classes: Sequence[str],
        max_classes: int,
        lock: AbstractContextManager[Any] = NO_LOCK,
    ) -> Plan:
        """Take the records in, and say what must be done about them. `answer` must follow.

        `classes` are the learner's columns. `max_classes` is 0 where a label adds no class.
        `lock` is held while anything changes that `first_answers` reads.
        """
        if len(classes) > self._known_classes and not self.has_numbers:
            self.add_classes(classes[self._known_classes :])
            self._known_classes = len(classes)
        count, first_slot, rules = len(inputs.ids), self.slots, self._rules(max_classes)
        if partitions is None:
            partitions = filled(count, self.model_number)
        knows_ids = self.join.events.sizes.item()[0] or self.join.settled.sizes.item()[0]
        batch = arrivals_of(
            inputs,
            self.texts.keys(inputs.labels),
            times_ms,
            timestamps_ms if self.has_time_field else None,
            partitions,
            bool(rules.timeout_class or rules.corrections or knows_ids),
        )
        job = self._make_space(count, rules)
        with lock:
            most_classes = rules.estimate_columns or min(len(self.texts), len(self.join.classes))
            answers = self.answer_log.make_space(count, most_classes)
            if answers is not self.join.answers:
                self.join = self.join._replace(answers=answers)
            step_count, slot_count = walk(self._bound_join(), job, batch)

        work, recalled, rejected = self._work, None, inputs.rejected
        is_recalling, is_refusing, is_withholding = _after_walk(
            job, step_count, first_slot, slot_count, partitions, self.model
        )
        if is_recalling:
            recalled = self._recall(slice(first_slot, slot_count))
        if is_refusing:
            rejected = rejected | {
                position: _too_many_classes(inputs.labels[position] or "", rules.max_classes)
                for position in work.refused[:count].nonzero()[0].tolist()
            }
        steps = work.steps[:step_count]
        noted, positions, places, scored = self._steps(inputs, steps, "noted")
        learned = noted
        if rules.timeout_class or is_withholding:
            is_kept = (steps["row"] != NONE) | (steps["learned"] != 0)
            windows = self._open_windows(steps, noted, is_kept)
            learned, positions, places, scored = self._steps(inputs, steps[is_kept], "learned")
            learned = learned._replace(open_windows=windows)
        if recalled and recalled.other_model.any():
            scored &= ~np.isin(learned.slots, recalled.slots[recalled.other_model])
        self._forget_texts()
        answers_plan = work.now_ms[:count], places, work.first_answers[:count]
        return Plan(learned, positions, scored, noted, rejected, recalled, *answers_plan)

    def _bound_join(self) -> Bound[Join]:
        if self._join_as_bound is None or self._join_as_bound.value is not self.join:
            self._join_as_bound = Bound(self.join)
        return self._join_as_bound

    def answer(
        self, plan: Plan, results: Results, classes: Sequence[str], owners: Keys | None = None
    ) -> list[FirstAnswers]:
        """Keep the answers that the plan's events got, and give those for its repeats."""
        self.answer_log.fill(plan.new_answers, results, classes, owners)
        return self.answer_log.read(plan.first_answers)

    def first_answers(self, inputs: Inputs) -> list[FirstAnswers]:
        """For those of these records that would be repeats. Nothing changes."""
        if not any(inputs.ids) or not self.answer_log.may_repeat(inputs.ids):
            return []
        fingerprints = fingerprints_of(inputs, self.has_time_field)
        places = np.empty(len(fingerprints), np.int64)
        find_first_answers(self.answer_log.answers, fingerprints, places)
        return self.answer_log.read(places)

    def waiting_slots(self) -> Int64s:
        """Those of the events that must go (back) to the log."""
        return np.flatnonzero(self._work.slots["row"][: self.slots] != NO_ROW)

    def store(self, parts: Mapping[str, ByteRows]) -> None:
        """Log what the core keeps for the `waiting_slots`. Then no slot is in use."""
        chosen = self.waiting_slots()
        slots, origins = self._work.slots[chosen], self._work.origins[chosen]
        origins["weight"] = np.where(np.isnan(slots["weight"]), origins["weight"], slots["weight"])
        origins["history"], self.join.totals["slots"] = self.history, 0
        self.append(np.ascontiguousarray(slots["row"]), origins, parts)

    def origins_in(self, parts: Mapping[str, ByteRows]) -> Structs:
        origins = to_structs(parts[OWN_PART], ORIGIN)
        origins["partition"][origins["partition"] == OWN_PARTITION] = self.model_number
        return origins

    def append(self, rows: Int64s, origins: Structs, parts: Mapping[str, ByteRows]) -> None:
        self.parts += [name for name in parts if name not in self.parts]
        if not len(rows):
            return
        known = _parts_or_empty(len(rows), {**parts, OWN_PART: from_structs(origins)})
        is_whole = self.join.events.rows["flags"][rows] & BARE == 0
        if not is_whole.all():
            for name in parts.keys() - {OWN_PART} - self.lasting_parts:
                known[name] = known[name]._replace(lengths=known[name].lengths * is_whole)
        self.log.append(self.join.events, rows, [known[name] for name in self.parts])

    def read(self, keys: Keys, blocks: Int64s, words: Int64s) -> dict[str, ByteRows]:
        parts = self.log.read(keys, blocks, words, len(self.parts))
        return _parts_or_empty(len(keys), dict(zip(self.parts, parts, strict=True)))

    def _rules(self, max_classes: int) -> Rules:
        settings, timeout_class = self.settings, 0
        if settings.timeout_label is not None:
            [timeout_class] = self.add_classes([settings.timeout_label])
        limits = settings.max_pending, settings.max_pending_bytes, max_classes
        times_s = settings.label_timeout_s, settings.grace_s
        switches = settings.corrections, bool(self.lasting_parts), self.has_numbers
        return _rules_for(MOST_EARLY_LABELS, *limits, *times_s, timeout_class, *switches)

    def add_classes(self, names: Sequence[str]) -> list[int]:
        """The place of each, from 1."""
        known, places = self.join.classes[: self.join.totals[0]["class_end"]].tolist(), []
        for key in self.texts.keys(names).tolist():
            if key not in known:
                known += [0] * (0 not in known)
                known[known.index(0)] = key
                self.set_classes(np.array(known, np.uint64))
            places.append(known.index(key) + 1)
        return places

    def set_classes(self, keys: Keys) -> None:
        self.join = self.join._replace(classes=keys)
        self.join.totals["class_end"] = len(keys)
        self.join.totals["classes"] = np.count_nonzero(keys)

    def _make_space(self, records: int, rules: Rules) -> Bound[Job]:
        join, classes = self.join, self.join.classes
        if len(classes) < rules.max_classes:
            classes = grown(classes, rules.max_classes)
        roomy = (
            tables.with_space(join.events, records, rules.max_events),
            tables.with_space(join.early, records, rules.max_early),
            tables.with_space(join.settled, SETTLED_IDS, SETTLED_IDS),
            classes,
            self.log.live,
        )
        if not all(map(operator.is_, roomy, join[4:])):
            self.join = Join._make((*join[:4], *roomy, join.answers, join.numbers))
        if self.has_numbers and len(join.numbers) < (rows := len(self.join.events.rows)):
            self.join = self.join._replace(numbers=grown(join.numbers, rows))
        # A refill is less than twice an event's least size.
        closing = 2 * CLOSED_PER_RECORD * records + BURST_BYTES // ENTRY_BYTES
        most_steps = 2 * records + min(closing, self.pending + records)
        most_slots, (steps, slots, origins, now_ms, *_) = most_steps + self.slots, self._work
        if most_steps > len(steps) or most_slots > len(slots) or records > len(now_ms):
            if most_steps > len(steps):
                steps = np.zeros(2 * most_steps, STEP)
            if most_slots > len(slots):
                slots, origins = grown(slots, 2 * most_slots), grown(origins, 2 * most_slots)
            self._work = _new_work(steps, slots, origins, max(2 * records, len(now_ms)))
        job = self._job
        if job is None or job.value.work is not self._work or job.value.rules != rules:
            job = self._job = Bound(Job(rules, self._work))
        return job

    def _recall(self, new: slice) -> Recalled:
        slots, origins = self._work.slots[new], self._work.origins[new]
        chosen = slots["block"].nonzero()[0]
        parts = self.read(*(slots[name][chosen] for name in ("key", "block", "word")))
        stored = origins[chosen] = self.origins_in(parts)
        others = stored["model"] != self.model, stored["history"] != self.history
        return Recalled(new.start + chosen, parts, *others)

    def _steps(
        self, inputs: Inputs, steps: Structs, label: str
    ) -> tuple[Steps, Int64s, Int64s, Flags]:
        """With their `Plan.positions`, `new_answers` and `scored`."""
        count, work = len(steps), self._work
        columns, weights = np.empty((4, count), np.int64), np.empty(count, np.float32)
        scored = np.empty(count, np.bool_)
        has_weights = _fill_columns(steps, work.origins, work.new_answers, columns, weights, scored)
        labels = self.texts.texts(steps[label])
        given: Any = weights if has_weights else None
        taken = Steps(inputs.features, columns[0], labels, columns[1], given, keeps_slots=True)
        return taken, columns[2], columns[3], scored

    def _open_windows(self, steps: Structs, noted: Steps, is_kept: Flags) -> OpenWindows | None:
        if (timeout_label := self.settings.timeout_label) is None:
            return None
        [silent] = self.texts.keys([timeout_label])
        is_news = (steps["noted"] != silent) | (steps["row"] == NONE)
        heard = np.flatnonzero((steps["noted"] != 0) & (steps["learned"] == 0) & is_news)
        labels = self.texts.texts(steps["noted"][heard])
        weights = None if noted.weights is None else noted.weights[heard]
        before = is_kept.cumsum()[heard]
        return OpenWindows(timeout_label, before, labels, noted.slots[heard], weights)

    def _forget_texts(self) -> None:
        count = len(self.texts) - _SPARE_TEXTS
        if count > 0 and count > 2 * (self.unmatched + self.join.totals[0]["classes"]):
            early = self.join.early.rows
            used = early["label"][early["key"] != 0].tolist() + self.join.classes.tolist()
            self.texts.keep_only(used)

    def change_model(self) -> None:
        """Another model has taken over. Waiting events stay, to be predicted afresh."""
        self.model += 1
        self.answer_log.change_model()
        self._known_classes = 0
        used = np.zeros(len(self.join.classes) + 1, np.bool_)
        used[self.join.events.rows["label"]] = True
        self.set_classes(np.trim_zeros(self.join.classes * used[1:], "b"))

    def forget_events(self) -> None:
        """Give up on every waiting event."""
        self.join.totals["evicted_events"] += self.pending
        self.set_events(np.zeros(0, EVENT), np.zeros(0, np.uint64))

    def numbers_of(self, events: Structs) -> Keys:
        """The labels of these copies of its rows. Empty unless labels are numbers."""
        rows = np.empty(len(events) * self.has_numbers, np.int64)
        tables.find_rows(self.join.events, events["key"][: len(rows)].copy(), rows)
        return self.join.numbers[rows]

    def set_events(self, rows: Structs, numbers: Keys) -> None:
        """Take these rows over, in place of the table of events."""
        self.index_log.clear()
        self.join = self.join._replace(events=tables.table_of(rows), numbers=numbers)
        self.count_events()
        self.log.count_live(self.join.events)

    def count_events(self) -> None:
        rows, totals = self.join.events.rows, self.join.totals
        is_waiting = (rows["key"] != 0) & (rows["flags"] & LEARNED == 0)
        totals["waiting"], totals["first_waiting"] = np.count_nonzero(is_waiting), NO_ROW
        totals["waiting_bytes"] = rows["size"].sum(where=is_waiting, dtype=np.int64)
        totals["learned_bytes"] = rows["size"].sum(where=~is_waiting, dtype=np.int64)
        self.join.cohorts.rows["events"] = self.join.cohorts.rows["labels"] = 0
        tally_from(self.join, 0, 1)
        if is_waiting.any():
            first = rows["number"].min(where=is_waiting, initial=np.iinfo(np.int64).max)
            totals["first_waiting"] = (rows["number"] == first).argmax()

    def set_early_labels(self, rows: Structs) -> None:
        self.join = self.join._replace(early=tables.table_of(rows))
        self.join.totals["early_bytes"] = rows["size"].sum()


@functools.lru_cache(maxsize=64)
def _rules_for(
    max_early: int,
    max_pending: int,
    max_bytes: int,
    max_classes: int,
    timeout_s: float,
    grace_s: float,
    timeout_class: int,
    corrections: bool,
    has_history: bool,
    has_numbers: bool,
) -> Rules:
    return Rules(
        max_events=min(max_pending, 2**30),
        max_bytes=min(max_bytes, 2**60),
        max_early=min(max_pending, max_early),
        max_classes=0 if has_numbers else min(max_classes, _MOST_CLASSES),
        timeout_ms=_milliseconds(timeout_s),
        kept_ms=_milliseconds(timeout_s + grace_s),
        timeout_class=timeout_class,
        corrections=corrections,
        has_history=has_history,
        estimate_columns=len(COLUMNS) * has_numbers,
        keeps_labels=max_classes > 0,
    )


@kernel
def _holds(join: Bound[Join], key: np.uint64) -> bool:
    return tables.row_of(contents(join).events, key) != NO_ROW


@kernel
def _after_walk(
    job: Bound[Job], steps: int, first_slot: int, slots: int, partitions: Int64s, model: int
) -> tuple[bool, bool, bool]:
    """Note the new slots' origins.

    Says whether an event is to be recalled, a label is refused, and one is withheld from a stage.
    """
    work, is_recalling, is_refusing, is_withholding = contents(job).work, False, False, False
    for at in range(first_slot, slots):
        slot, origin = work.slots[at], work.origins[at]
        origin["partition"], origin["model"] = partitions[slot["position"]], model
        origin["weight"] = np.nan
        is_recalling |= slot["block"] != 0
    for position in range(len(partitions)):
        is_refusing |= work.refused[position]
    for at in range(steps):
        is_withholding |= work.steps[at]["noted"] != work.steps[at]["learned"]
    return is_recalling, is_refusing, is_withholding


@kernel
def _fill_columns(
    steps: Structs,
    origins: Structs,
    answers: Int64s,
    columns: Int64s,
    weights: Floats,
    scored: Flags,
) -> bool:
    """A label with no weight gets its event's. Says whether any step has one."""
    has_weights = False
    for at in range(len(steps)):
        step = steps[at]
        row, slot, position, weight = step["row"], step["slot"], step["position"], step["weight"]
        if slot != NONE and row != NONE:
            origins[slot]["weight"] = weight
        elif slot != NONE and math.isnan(weight):
            weight = origins[slot]["weight"]
        has_weights |= not math.isnan(weight)
        columns[0, at], columns[1, at], columns[2, at] = row, slot, position
        columns[3, at] = NONE if row == NONE else answers[position]
        weights[at], scored[at] = weight, not step["is_repeat"]
    return has_weights


def _new_work(steps: Structs, slots: Structs, origins: Structs, records: int) -> Work:
    now_ms, new_answers, first_answers = np.empty((3, records), np.int64)
    refused = np.empty(records, np.bool_)
    return Work(steps, slots, origins, now_ms, refused, new_answers, first_answers)


def _parts_or_empty(count: int, parts: dict[str, ByteRows]) -> dict[str, Any]:
    nothing = np.zeros(count, np.int64)
    return defaultdict(lambda: ByteRows(nothing, nothing, np.zeros(0, np.uint8)), parts)


def _too_many_classes(label: str, limit: int) -> Rejection:
    return Rejection(
        RejectionCause.TOO_MANY_CLASSES,
        f"The label {label[:100]!r} is new, and the model is at its limit of {limit} classes. "
        "Check that --label-field names a class and not a quantity, or raise --max-classes.",
    )
