"""Scores one task's predictions against the source's labels."""

from collections import OrderedDict, deque
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np

from bodl.core.processed import Processed
from bodl.evaluation.batches import SentBatch
from bodl.evaluation.feature_table import FeatureTable
from bodl.evaluation.outcome import MOST_ALERTS, Evaluation
from bodl.learner.steps import NONE
from bodl.native.arrays import Flags, Floats, Int32s, Int64s
from bodl.task import ModelTask
from bodl.write.predictions import Predictions
from bodl_schemas.ids import folded_ids

_SETTLED_AT_ONCE = 4096


class _Guess(NamedTuple):
    """A prediction that waits for a later record of the source to give its label."""

    row: int
    counts: bool  # In the figures.
    predicted: int
    no_change: Any
    probabilities: Floats


class _Waiting(NamedTuple):
    sent_ms: int
    guess: _Guess
    truth: float | None = None  # Once its label has come.


class Guesses(NamedTuple):
    """For some events. `numbers.py` has numbers, baselines and estimates in their places."""

    truth: Any
    is_known: Flags
    predicted: Int32s
    no_change: Any
    probabilities: Any


class Scorer:
    """A row that has a label is scored when it is predicted, whether or not the model learns it.

    With a timeout label, a row that the source never labels is of that class. Rows that may yet
    get a label when the source ends are left out, and so are their peers that have got one.
    """

    def __init__(self, evaluation: Evaluation, task: ModelTask, table: FeatureTable | None) -> None:
        self._evaluation, self._task, self._table = evaluation, task, table
        self._last_label, self._has_new_rows = NONE, False
        self._waiting: OrderedDict[str, _Waiting] = OrderedDict()
        self._labelled: deque[_Waiting] = deque()  # Their windows may prove to be open.

    def read_live_quality(self) -> None:
        """Only just after a row: after the last one, every label is sent at once."""
        if self._has_new_rows and self._task is self._evaluation.task:
            self._evaluation.live_quality = self._task.accounts.live_quality()
        self._has_new_rows = False

    def take(self, batch: SentBatch, *, with_predictions: bool) -> list[dict[str, Any]]:
        evaluation, has_rows = self._evaluation, bool(batch.is_row.any())
        if not has_rows:
            self.read_live_quality()
        self._has_new_rows = has_rows
        processed = self._task.step(batch.merged)
        if processed.origins is not None:
            batch = batch.taken(processed.origins)
        rows = np.maximum(batch.rows, 0)
        sent_ms, kinds = np.array(batch.records.timestamps, np.int64), processed.inputs.kinds
        counts = evaluation.score_from.counts(rows, kinds.times_ms if kinds else sent_ms, sent_ms)
        if self._table:
            new = processed.is_new_event
            numbers = rows[processed.positions[new]]
            self._table.add(numbers, processed.features, processed.steps.rows[new])
        self._score(processed, rows, counts, batch)
        if self._task is evaluation.task:
            evaluation.latest_rows.add(processed)
        for alert in processed.alerts[: MOST_ALERTS - len(evaluation.alerts)]:
            row = int(rows[processed.positions[alert.step]])
            evaluation.alerts.append({"row": row} | alert.record())
        if processed.rejected and evaluation.first_rejection is None:
            position, rejection = next(iter(processed.rejected.items()))
            place = f"at row {rows[position]:,}"
            if name := self._task.writer.side_topics.get(int(batch.sides[position])):
                place = f"in {name}"
            evaluation.first_rejection = f"{place}: {rejection.message}"
        return self._prediction_rows(processed, batch) if with_predictions else []

    def _truth_of(self, label: Any) -> float | None:
        index = self._evaluation.truth_index(label)
        return None if index == NONE else index

    def _guesses(self, processed: Processed, steps: Int64s, truths: list[Any]) -> Guesses:
        evaluation, results = self._evaluation, processed.results
        # Each task numbers the classes in the order in which it met them. NONE stays NONE.
        own = self._task.learner.classes
        shared = np.array([*map(evaluation.class_index, own), NONE], np.int32)
        labels = shared[np.minimum(results.labels, len(own))]
        no_change = self._last_labels(labels)[steps]
        truth = evaluation.truth_indices(truths)
        truth = np.where(truth == NONE, labels[steps], truth)  # Its label came before it.
        probabilities = np.zeros((len(steps), len(evaluation.class_names)), np.float32)
        probabilities[:, shared[:-1]] = results.probabilities[steps]
        predicted = shared[results.predicted[steps]]
        return Guesses(truth, truth != NONE, predicted, no_change, probabilities)

    def _score(self, processed: Processed, rows: Int64s, counts: Flags, batch: SentBatch) -> None:
        evaluation, inputs, truths = self._evaluation, processed.inputs, batch.truths
        horizon, join, sent_ms = (
            evaluation.horizon,
            self._task.stream.join,
            batch.records.timestamps,
        )
        steps = np.flatnonzero(processed.is_new_event)
        positions = processed.positions[steps]
        truth, known, *said = self._guesses(
            processed, steps, [truths[it] for it in positions.tolist()]
        )
        guesses: tuple[Any, ...] = rows[positions], counts[positions], *said
        self._add(truth[known], *(column[known] for column in guesses))
        if len(positions):
            horizon.end_ms = max(horizon.end_ms, sent_ms[positions[-1]])
        if known.all() and not self._waiting:
            return

        unknown = dict(zip(positions[~known].tolist(), np.flatnonzero(~known), strict=True))
        settled, repeated = [], set(processed.repeated.tolist())
        for position, (identifier, label) in enumerate(
            zip(folded_ids(inputs.ids), inputs.labels, strict=True)
        ):
            if position in unknown:
                if evaluation.is_unknown(truths[position]):
                    continue
                made = _Waiting(
                    sent_ms[position], _Guess(*(it[unknown[position]] for it in guesses))
                )
                if not identifier:
                    settled.append(made)
                    continue
                self._waiting[identifier] = made
                if len(self._waiting) > join.max_pending:
                    settled.append(self._waiting.popitem(last=False)[1])
            elif label is not None and (waiting := self._waiting.pop(identifier, None)):
                is_scored = inputs.has_features[position] and position not in repeated
                if not is_scored and (late := self._truth_of(label)) is not None:
                    horizon.note_label(waiting.sent_ms, sent_ms[position])
                    self._labelled.append(waiting._replace(truth=late))
        most_held = 0 if join.timeout_label is None else join.max_pending
        settled += (self._labelled.popleft() for _ in range(len(self._labelled) - most_held))
        self._settle(settled)

    def finish(self) -> None:
        """The source has ended, so no more labels will come."""
        evaluation, join = self._evaluation, self._task.stream.join
        held = chain(self._labelled, self._waiting.values())
        while join.timeout_label is not None and (some := list(islice(held, _SETTLED_AT_ONCE))):
            closed = []
            for it in some:
                if not evaluation.horizon.is_open(it.sent_ms, join.label_timeout_s):
                    closed.append(it)
                    continue
                evaluation.window_open += bool(it.guess.counts)
                if self._table and it.truth is not None:
                    self._table.label(np.array([it.guess.row]), it.truth)
            self._settle(closed)
        self._waiting.clear()
        self._labelled.clear()

    def _settle(self, rows: list[_Waiting]) -> None:
        """One with no label is of the timeout label's class, or else is not scored."""
        silent, timeout_label = None, self._task.stream.join.timeout_label
        if timeout_label is not None and any(it.truth is None for it in rows):
            silent = self._truth_of(timeout_label)
        truths = ((silent if it.truth is None else it.truth, *it.guess) for it in rows)
        if settled := [it for it in truths if it[0] is not None]:
            *columns, ragged = zip(*settled, strict=True)
            self._add(*map(np.array, columns), self._stacked(ragged))  # type: ignore[call-arg]

    def _stacked(self, answers: Any) -> Any:
        stacked = np.zeros((len(answers), len(self._evaluation.class_names)), np.float32)
        for row, each in enumerate(answers):
            stacked[row, : len(each)] = each
        return stacked

    def _last_labels(self, labels: Int32s) -> Int32s:
        """For each step, the last label that was known before it."""
        labels = np.concatenate(([self._last_label], labels), dtype=np.int32)
        latest = labels[np.maximum.accumulate(np.where(labels != NONE, np.arange(len(labels)), 0))]
        self._last_label = int(latest[-1])
        return latest[:-1]

    def _add(
        self,
        truth: Int32s,
        rows: Int64s,
        counts: Flags,
        predicted: Int32s,
        no_change: Int32s,
        chances: Floats,
    ) -> None:
        if self._table:
            self._table.label(rows, truth)
        evaluation, made = self._evaluation, counts & (predicted != NONE)
        if not made.all():
            evaluation.before_score_from += int(np.count_nonzero(~counts))
            evaluation.unpredicted += int(np.count_nonzero(counts & ~made))
            truth, rows, predicted = truth[made], rows[made], predicted[made]
            no_change, chances = no_change[made], chances[made]
        self._count(truth, rows, predicted, no_change, chances)

    def _count(
        self, truth: Any, rows: Int64s, predicted: Int32s, no_change: Any, chances: Any
    ) -> None:
        evaluation = self._evaluation
        evaluation.scores.add(truth, predicted, chances)
        evaluation.trends.add(rows, truth, predicted, chances)
        evaluation.right_by_no_change += int(np.count_nonzero(no_change == truth))
        evaluation.history.add(rows, predicted == truth, no_change == truth)

    def _prediction_rows(self, processed: Processed, batch: SentBatch) -> list[dict[str, Any]]:
        inputs, results = processed.inputs, processed.results
        steps = np.flatnonzero(processed.steps.rows != NONE)
        positions = processed.positions[steps].tolist()
        numbers, partitions = batch.rows.tolist(), batch.partitions.tolist()
        columns = Predictions(
            np.zeros(len(positions), np.int64),
            self._task.learner.columns,
            [inputs.ids[at] for at in positions],
            [inputs.labels[at] for at in positions],
            [batch.records.offsets[at] for at in positions],
            results.predicted[steps],
            results.known_classes[steps],
            results.probabilities[steps],
            results.model_steps[steps],
            self._task.core.target,
        )
        rows: list[dict[str, Any]] = [
            {"row": numbers[at], **columns.record(index), "partition": partitions[at]}
            for index, at in enumerate(positions)
        ]
        for step, reasons in processed.reasons.items():
            rows[steps.searchsorted(step)]["reasons"] = reasons
        for at, rejection in processed.rejected.items():
            if batch.is_row[at]:
                offset = batch.records.offsets[at]
                place = {"row": numbers[at], "partition": partitions[at], "offset": offset}
                nothing = self._task.core.target.answer(NONE, [], ())
                rows.append(place | nothing | {"rejected": rejection.message})
        return rows
