"""What deciding keeps from batch to batch. Fixed thresholds and class weights are the model's."""

from collections import Counter

import numpy as np

from bodl.core.decide.batch import BatchDecisions, usable_threshold
from bodl.core.decide.flag_rate import FlagRate
from bodl.core.reasons import TypicalEvents
from bodl.core.settings import AnswerSettings
from bodl.learner.learner import Learner
from bodl.learner.steps import Steps
from bodl.native.arrays import Int64s
from bodl.read.kinds import KindColumns
from bodl.sections import Section


class Decider:
    def __init__(self, decisions: type[BatchDecisions] = BatchDecisions) -> None:
        self._decisions = decisions
        self.flag_rates: dict[str, FlagRate] = {}
        self._class_counts: Counter[str] = Counter()  # Kept only if they choose what to explain.

    def configure(self, settings: AnswerSettings) -> None:
        self._reason_count, kept = settings.explain, self.flag_rates
        self.flag_rates = {
            name: kept[name] if name in kept and kept[name].share == share else FlagRate(share)
            for name, share in sorted(settings.flag_rates.items())
        }

    def begin(
        self,
        learner: Learner,
        typical: TypicalEvents,
        steps: Steps,
        columns: KindColumns | None,
        now_ms: Int64s,
    ) -> BatchDecisions | None:
        """None if every event is decided alike, and none is explained."""
        if not (self.flag_rates or self._reason_count):
            return None
        return self._decisions(
            learner,
            typical,
            steps,
            columns,
            now_ms,
            self.flag_rates,
            self._class_counts,
            self._reason_count,
        )

    def thresholds_at(self, now_ms: int) -> dict[str, float]:
        """Those of the flag rates, for the next event."""
        rates = self.flag_rates.items()
        return {name: usable_threshold(rate.threshold_at(now_ms)) for name, rate in rates}

    def state(self) -> Section:
        rates = {name: rate.state() for name, rate in self.flag_rates.items()}
        facts = {
            "flag_rates": {name: rate_facts for name, (rate_facts, _) in rates.items()},
            "class_counts": dict(self._class_counts),
        }
        scores = [counts for _, counts in rates.values()]
        return Section(facts, {"flag_scores": np.stack(scores)} if rates else {})

    def restore(self, section: Section) -> None:
        self._class_counts = Counter(section.facts["class_counts"])
        if rates := sorted(section.facts["flag_rates"].items()):
            stored = zip(rates, section.arrays["flag_scores"], strict=True)
            self.flag_rates = {
                name: FlagRate.from_state(it, counts) for (name, it), counts in stored
            }
