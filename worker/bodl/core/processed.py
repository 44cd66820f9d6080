"""What the core gives for a batch."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from bodl.core.join.answers import FirstAnswers
from bodl.drift import Alert
from bodl.learner.steps import NONE, Results, Steps
from bodl.native.arrays import Flags, Int64s
from bodl.read.batch import NO_TIME, Features
from bodl.read.inputs import Inputs, Rejection
from bodl_schemas import Reason


class Processed(NamedTuple):
    """What became of a batch, before any of it is encoded."""

    inputs: Inputs
    steps: Steps
    results: Results
    alerts: list[Alert]
    positions: Int64s  # Of the input behind each step.
    rejected: dict[int, Rejection]  # By ascending position.
    reasons: dict[int, list[Reason]]  # By ascending step.
    features: Features  # The rows as the learner got them, with the derived features.
    scored: Flags  # By step: whether its label is the first to judge a prediction of this model.
    repeats: Sequence[FirstAnswers]
    event_times_ms: Int64s  # By step: the time of the event that it predicted or learned.
    # If some record has become several labels: for each position here, its own in the batch.
    origins: Int64s | None = None

    @property
    def repeated(self) -> Int64s:
        """The positions of the repeats."""
        return np.concatenate([np.zeros(0, np.int64), *(it.positions for it in self.repeats)])

    @property
    def is_new_event(self) -> Flags:
        """By step: whether it predicted an event that is no repeat."""
        is_new: Flags = (self.steps.rows != NONE) & ~np.isin(self.positions, self.repeated)
        return is_new

    def with_steps_for_repeats(self) -> "Processed":
        """Each repeat gets a step, whose result is the first answer if this model gave that."""
        if not (repeats := self.repeats):
            return self
        positions = np.concatenate([self.positions, self.repeated])
        order, count = np.argsort(positions, kind="stable"), len(positions) - len(self.positions)
        moved = np.argsort(order).tolist()
        added = Results.blank(np.full(count, NONE, np.int32), self.results.probabilities.shape[1])
        added.predicted[:], added.known_classes[:], added.model_steps[:] = NONE, 0, 0
        added.weights[:] = 1
        if repeats[-1].is_current:
            pairs: Iterable[tuple[Any, Any]] = zip(added, repeats[-1].results, strict=True)
            for column, values in pairs:
                column[-len(values) :] = values
        labels = [*self.steps.labels, *[None] * count]
        steps = Steps(
            self.steps.features,
            np.concatenate([self.steps.rows, self.repeated])[order],
            [labels[step] for step in order.tolist()],
            np.concatenate([self.steps.slots, np.full(count, NONE)])[order],
        )
        columns: Iterable[tuple[Any, Any]] = zip(self.results, added, strict=True)
        return self._replace(
            steps=steps,
            results=Results._make(np.concatenate(pair)[order] for pair in columns),
            alerts=[dataclasses.replace(it, step=moved[it.step]) for it in self.alerts],
            positions=positions[order],
            scored=np.append(self.scored, np.zeros(count, np.bool_))[order],
            event_times_ms=np.append(self.event_times_ms, np.full(count, NO_TIME))[order],
            reasons={moved[step]: reasons for step, reasons in self.reasons.items()},
        )
