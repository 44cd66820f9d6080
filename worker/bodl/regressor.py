"""`bodl.BODLRegressor`: the library's model for a label that is a number."""

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from bodl.core.target import number_in
from bodl.errors import BodlError
from bodl.learner.numbers.estimates import FIELDS, VALUE, estimates_in, named
from bodl.learner.settings import ModelSettings
from bodl.learner.steps import Results
from bodl.library.labels import Label
from bodl.model import Model
from bodl.native.arrays import Doubles
from bodl.read.batch import FeatureRow
from bodl_schemas import Reason, canonical_class

if TYPE_CHECKING:
    _Regressor = object
else:
    try:  # River's metrics accept only its own subclasses.
        from river.base import Regressor as _Regressor
    except ImportError:
        _Regressor = object


class BODLRegressor(Model, _Regressor):
    """A regressor that learns one record at a time, and gives an interval with each estimate.

    >>> model = BODLRegressor()
    >>> for km in range(500):
    ...     model.learn_one({"km": km % 20}, 4 + 2 * (km % 20))
    >>> 20 < model.predict_one({"km": 10}) < 28
    True
    """

    _regression = True

    def __init__(
        self,
        *,
        interval: float = ModelSettings.interval,
        seed: int = ModelSettings.seed,
        engine: str = "compiled",
        device: str = "cpu",
        learning_rate: float | None = None,
        max_inputs: int = ModelSettings.max_inputs,
        max_pending: int = 200_000,
        label_timeout_s: float | None = None,
        timeout_label: float | None = None,
        corrections: bool = False,
        time_field: str | None = None,
        entities: Sequence[str] | None = None,
        same_entities: Sequence[Sequence[str]] | None = None,
        categorical: Sequence[str] | None = None,
        text: Sequence[str] | None = None,
        numeric: Sequence[str] | None = None,
        max_entities: int = ModelSettings.max_entities,
    ) -> None:
        given = locals()
        shared = {name: given[name] for name in given.keys() - {"self", "interval", "__class__"}}
        self.interval = interval
        super().__init__(**shared)

    def predict_one(self, x: FeatureRow, *, id: Hashable | None = None) -> float:
        """The median, or 0.0 before any label. An id holds the record for `learn_one`."""
        return self.estimate_one(x, id=id)["value"] or 0.0

    def estimate_one(self, x: FeatureRow, *, id: Hashable | None = None) -> dict[str, float | None]:
        """`value`, `mean`, `lower` and `upper`. They are None before any label."""
        with self._lock:
            return named(estimates_in(self._predict(x, id))[-1].tolist())

    def estimate_many(self, X: Any) -> Doubles:
        """A row per record, and those four columns."""
        with self._lock:
            found = (estimates_in(self._core.peek(it).results) for it in self._batches(X))
            return np.concatenate([np.zeros((0, len(FIELDS))), *found])

    def explain_one(self, x: FeatureRow, n: int = 3) -> list[Reason]:
        """The `n` fields that move the value furthest, either way. Changes nothing."""
        return self._explain(x, n, None)

    def _predictions(self, results: Results) -> list[Label]:
        return [named(it)[FIELDS[VALUE]] or 0.0 for it in estimates_in(results).tolist()]

    def _is_new_class(self, name: str) -> bool:
        return False

    def _class_name(self, label: Label) -> str | None:
        if self._reader.is_no_label(label):
            return None
        if (number := number_in(str(label))) is None:
            raise BodlError(
                f"The label {label!r:.60} is not a number between -1e30 and 1e30. For classes, use "
                "bodl.BODL."
            )
        return canonical_class(number)

    def _class_names(self, labels: list[Label]) -> list[str | None]:
        return list(map(self._class_name, labels))
