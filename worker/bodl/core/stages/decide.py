"""The decide stage: each record's outcome, a class or a dead letter, and the account of those."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from bodl.core.decide.batch import BatchDecisions
from bodl.core.decide.flag_rate import FlagRate
from bodl.core.join.answers import FirstAnswers
from bodl.core.join.plan import Plan, Recalled
from bodl.core.quality.diagnostics import about_dead_letters
from bodl.core.quality.scoreboard import Scoreboard
from bodl.core.settings import StreamSettings
from bodl.core.stages.stage import Stage
from bodl.drift import Alert
from bodl.learner.learner import Learner
from bodl.learner.steps import NONE, Results, Steps
from bodl.native.arrays import Flags, Int32s, Int64s, grown
from bodl.native.byte_rows import ByteRows, from_structs, to_structs
from bodl.native.jit import kernel
from bodl.read.batch import Features
from bodl.read.inputs import Inputs, Rejection
from bodl.sections import Section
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
    repeats: Sequence[FirstAnswers] = ()

    @property
    def repeated(self) -> Int64s:
        """The positions of the repeats."""
        return np.concatenate([np.zeros(0, np.int64), *(it.positions for it in self.repeats)])

    @property
    def is_new_event(self) -> Flags:
        """By step: whether it predicted an event that is no repeat."""
        is_new: Flags = (self.steps.rows != NONE) & ~np.isin(self.positions, self.repeated)
        return is_new

    def with_repeats(self, repeats: Sequence[FirstAnswers]) -> "Processed":
        """Each repeat gets a step, whose result is the first answer if this model gave that."""
        if not repeats:
            return self
        whole = self._replace(repeats=repeats)
        positions = np.concatenate([self.positions, whole.repeated])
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
            np.concatenate([self.steps.rows, whole.repeated])[order],
            [labels[step] for step in order.tolist()],
            np.concatenate([self.steps.slots, np.full(count, NONE)])[order],
        )
        columns: Iterable[tuple[Any, Any]] = zip(self.results, added, strict=True)
        return whole._replace(
            steps=steps,
            results=Results._make(np.concatenate(pair)[order] for pair in columns),
            alerts=[dataclasses.replace(it, step=moved[it.step]) for it in self.alerts],
            positions=positions[order],
            reasons={moved[step]: reasons for step, reasons in self.reasons.items()},
        )


@kernel
def _recall_emitted(rows: Int64s, slots: Int64s, predicted: Int32s, waiting: Int32s) -> None:
    """A late label is scored against the class that was emitted: the threshold has moved."""
    for step, slot in enumerate(slots):
        if slot == NONE:
            continue
        if rows[step] != NONE:
            waiting[slot] = predicted[step] + 1
        elif waiting[slot]:
            predicted[step] = waiting[slot] - 1


class DecideStage(Stage):
    """Fixed thresholds and class weights are stored with the model, and not here."""

    section = "decide"
    setting_names = ("answers",)

    def __init__(self) -> None:
        self.scoreboard = Scoreboard()
        self.rejections: Counter[str] = Counter()  # Dead letters by reason.
        self._last_rejection = ""
        self.flag_rates: dict[str, FlagRate] = {}
        self._class_counts: Counter[str] = Counter()  # Kept only if they choose what to explain.
        self._explanations = 0
        self._waiting: Int32s = np.zeros(0, np.int32)  # By slot: 1 + the class emitted, or 0.

    def configure(self, settings: StreamSettings) -> None:
        self._reason_count = settings.answers.explain
        kept = self.flag_rates
        self.flag_rates = {
            name: kept[name] if name in kept and kept[name].share == share else FlagRate(share)
            for name, share in sorted(settings.answers.flag_rates.items())
        }

    def begin(
        self, learner: Learner, inputs: Inputs, steps: Steps, times_ms: Sequence[int]
    ) -> BatchDecisions:
        times = np.array(times_ms if self.flag_rates else (), np.int64)
        return BatchDecisions(
            learner,
            steps,
            inputs.kinds,
            times,
            self.flag_rates,
            self._class_counts,
            self._reason_count,
        )

    def decide(
        self,
        inputs: Inputs,
        plan: Plan,
        steps: Steps,
        results: Results,
        alerts: list[Alert],
        decisions: BatchDecisions,
    ) -> Processed:
        if self.flag_rates:
            self._waiting = grown(self._waiting, plan.slots)
            _recall_emitted(steps.rows, steps.slots, results.predicted, self._waiting)
        self._explanations += len(decisions.reasons)
        rejected = dict(sorted(plan.rejected.items()))
        scored = results._replace(labels=np.where(plan.scored, results.labels, np.int32(NONE)))
        self.scoreboard.record(plan.steps.rows, scored, len(inputs.ids), list(rejected))
        for rejection in rejected.values():
            self.rejections[rejection.reason.value] += 1
            self._last_rejection = f"{rejection.reason.value}: {rejection.message}"
        return Processed(
            inputs,
            plan.steps,
            results,
            alerts,
            plan.positions,
            rejected,
            decisions.reasons,
            steps.features,
        )

    def load_waiting(self, recalled: Recalled) -> None:
        if self.flag_rates:
            emitted = to_structs(recalled.parts["emitted"], self._waiting.dtype)
            self._waiting = grown(self._waiting, int(recalled.slots.max()) + 1)
            self._waiting[recalled.slots] = emitted * ~recalled.other_model

    def export_waiting(self, slots: Int64s) -> dict[str, ByteRows]:
        return {"emitted": from_structs(self._waiting[slots])} if self.flag_rates else {}

    def clear_waiting(self, slots: int) -> None:
        self._waiting = self._waiting[:0]

    def state(self) -> Section:
        facts, arrays = self.scoreboard.state()
        own = {"rejections": dict(self.rejections), "last_rejection": self._last_rejection}
        rates = {name: rate.state() for name, rate in self.flag_rates.items()}
        facts |= {
            "flag_rates": {name: rate_facts for name, (rate_facts, _) in rates.items()},
            "class_counts": dict(self._class_counts),
            "explanations": self._explanations,
        }
        if rates:
            arrays["flag_scores"] = np.stack([counts for _, counts in rates.values()])
        return Section(facts | own, arrays)

    def restore(self, section: Section) -> None:
        self.scoreboard = Scoreboard.from_state(section)
        self.rejections = Counter(section.facts["rejections"])
        self._last_rejection = section.facts["last_rejection"]
        self._class_counts = Counter(section.facts["class_counts"])
        self._explanations = section.facts["explanations"]
        if rates := sorted(section.facts["flag_rates"].items()):
            stored = zip(rates, section.arrays["flag_scores"], strict=True)
            self.flag_rates = {
                name: FlagRate.from_state(it, counts) for (name, it), counts in stored
            }

    @property
    def counters(self) -> dict[str, int]:
        return self.scoreboard.counters | {
            "dead_letters": self.rejections.total(),
            "explanations": self._explanations,
        }

    def warnings(self) -> dict[str, str | None]:
        recent = self.scoreboard.recent_rejections
        return {"mostly-dead-letters": about_dead_letters(*recent, self._last_rejection)}
