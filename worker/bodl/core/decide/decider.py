"""What deciding keeps from batch to batch. Fixed thresholds and class weights are the model's."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from bodl.core.decide.batch import BatchDecisions, usable_threshold
from bodl.core.decide.flag_rate import FlagRate
from bodl.core.settings import AnswerSettings
from bodl.learner.decision import decided
from bodl.learner.learner import Learner
from bodl.learner.steps import Results, Steps
from bodl.read.kinds import KindColumns
from bodl.sections import Section


class Decider:
    def __init__(self) -> None:
        self.flag_rates: dict[str, FlagRate] = {}
        self._class_counts: Counter[str] = Counter()  # Kept only if they choose what to explain.

    def configure(self, settings: AnswerSettings) -> None:
        self._reason_count, kept = settings.explain, self.flag_rates
        self.flag_rates = {
            name: kept[name] if name in kept and kept[name].share == share else FlagRate(share)
            for name, share in sorted(settings.flag_rates.items())
        }

    def begin(
        self, learner: Learner, steps: Steps, columns: KindColumns | None, times_ms: Sequence[int]
    ) -> BatchDecisions:
        times = np.array(times_ms if self.flag_rates else (), np.int64)
        return BatchDecisions(
            learner, steps, columns, times, self.flag_rates, self._class_counts, self._reason_count
        )

    def peek(self, learner: Learner, results: Results, times_ms: Sequence[int]) -> Results:
        """An event may begin a flag rate's next period, so its threshold depends on its time."""
        settings, rates = learner.settings, self.flag_rates
        if not rates:
            return decided(results, learner.classes, settings)
        by_time = {
            time_ms: tuple(usable_threshold(it.threshold_at(time_ms)) for it in rates.values())
            for time_ms in set(times_ms)
        }
        chosen = {}
        for moving in set(by_time.values()):
            thresholds = {**settings.thresholds, **dict(zip(rates, moving, strict=True))}
            chosen[moving] = decided(results, learner.classes, settings, thresholds).predicted
        predicted = [chosen[by_time[time_ms]][row] for row, time_ms in enumerate(times_ms)]
        return results._replace(predicted=np.array(predicted, np.int32))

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
