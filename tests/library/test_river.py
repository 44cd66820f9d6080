"""River's own checks of a classifier and of a regressor, none of them skipped."""

import pytest
from river import checks

from bodl import BODL, BODLRegressor


@pytest.mark.parametrize("make", [BODL, lambda: BODL("paper"), BODLRegressor])
def test_rivers_whole_suite_passes(make):
    model = make()
    assert not model._unit_test_skips()
    checks.check_estimator(model)
