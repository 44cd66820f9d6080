"""An alert's sentence shows two figures that differ as different."""

import pytest

from bodl.drift.alert import Alert
from bodl.drift.summary import summarise


@pytest.mark.parametrize(
    ("before", "after", "words"),
    [
        (0.1, 0.3, "rose from 10.0% to 30.0%"),
        (0.0, 0.005, "rose from 0.0% to 0.50%"),
        (0.00338, 0.00342, "rose from 0.338% to 0.342%"),
        (0.2504, 0.2501, "fell from 25.04% to 25.01%"),
        (0.00999, 0.01001, "rose from 0.999% to 1.001%"),
        (0.0, 0.00002, "rose from 0.000% to 0.002%"),
        (0.3, 0.1 + 0.2, "stayed at 30.0%"),
    ],
)
def test_rates_have_enough_digits_to_tell_them_apart(before, after, words):
    alert = Alert(
        step=0,
        model_step=9,
        kind="feature",
        summary="",
        records_since_onset=5,
        error_before=before,
        error_after=after,
        features=(),
        classes=(),
        action="kept_learning",
        bilevel_steps=0,
    )
    assert f"The error {words}." in summarise(alert)
