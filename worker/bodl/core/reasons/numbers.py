"""For an estimate, a field's effect is how far it moves the value, in the label's units."""

from functools import partial
from typing import Any

from bodl.core.reasons.explainer import Explainer
from bodl.learner.numbers.estimates import VALUE, estimates_in
from bodl.learner.numbers.regressor import Regressor
from bodl.learner.steps import Steps
from bodl.native.arrays import Doubles
from bodl.read.batch import Features
from bodl_schemas import Reason

# Of the labels' deviation. It stands for 1 in log odds, where an effect is told from noise.
_UNIT = 0.2


def _values(learner: Regressor, unit: float, variants: Features) -> Doubles:
    results = learner.predict(Steps.in_order(variants, [None] * variants.rows))
    return estimates_in(results)[:, VALUE] / unit


class NumberExplainer(Explainer):
    """It asks what raises the value, and then what lowers it."""

    def __init__(self, learner: Regressor, *event: Any) -> None:
        super().__init__(learner, *event)
        self._learner, unit = learner, _UNIT * learner.label_deviation
        self._units = (unit, -unit) if unit else ()

    def field_effects(self, count: int) -> dict[str, float]:
        """Their sizes."""
        sizes: dict[str, float] = {}
        for unit in self._units:
            self._score = partial(_values, self._learner, unit)
            effects = super().field_effects(count).items()
            sizes |= {field: effect * abs(unit) for field, effect in effects if effect > 0}
        return sizes

    def reasons(self, count: int) -> list[Reason]:
        found: list[Reason] = []
        for unit in self._units:
            self._score = partial(_values, self._learner, unit)
            for reason in self._reasons_for(super().field_effects(count), count):
                found.append(reason | {"effect": float(f"{reason['effect'] * unit:.4g}")})
        return sorted(found, key=lambda it: -abs(it["effect"]))[:count]
