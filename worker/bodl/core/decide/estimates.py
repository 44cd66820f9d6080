"""The reasons for one batch's estimates. There is no class to decide, and every event gets them."""

from bodl.core.decide.batch import BatchDecisions
from bodl.core.reasons.numbers import NumberExplainer
from bodl.learner.numbers.estimates import VALUE
from bodl.learner.numbers.regressor import Regressor
from bodl.learner.steps import Results


class EstimateReasons(BatchDecisions):
    _learner: Regressor

    def paused(self, results: Results, step: int) -> None:
        if self._learner.model_step:
            self._typical.reach(step)
            event = self._steps.features, self._columns, int(self._steps.rows[step]), VALUE
            explainer = NumberExplainer(self._learner, self._typical, *event)
            self.reasons[step] = explainer.reasons(self._reason_count)

    def finish(self, results: Results) -> Results:
        return results
