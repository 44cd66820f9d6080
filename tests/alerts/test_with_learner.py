"""A real learner's stream raises the alerts that its changes call for."""

import numpy as np
import pytest

from benchmarks.scoring import score
from benchmarks.streams import Stream

ROWS, ONSET = 9000, 6000


@pytest.mark.parametrize("delay", [0, 500])
def test_a_reversed_concept_raises_one_error_alert(delay):
    """The onset is found even when labels are late, and no feature is blamed."""
    random = np.random.default_rng(0)
    numbers = random.normal(size=(ROWS, 4))
    labels = (numbers[:, 0] + 0.3 * random.normal(size=ROWS) > 0) != (np.arange(ROWS) >= ONSET)
    [(row, alert)] = score(Stream.of_numbers("reversed", numbers, labels), delay).alerts
    assert alert.kind == "error"
    assert row - delay - alert.records_since_onset == pytest.approx(ONSET, abs=15)
    assert alert.error_before < 0.15 < 0.5 < alert.error_after
    assert alert.features == ()


def test_late_labels_still_name_the_feature_that_moved():
    """The feature alert comes first, and the error alert repeats what it found."""
    random = np.random.default_rng(0)
    numbers = random.normal(size=(ROWS, 4))
    labels = numbers[:, 0] + 0.3 * random.normal(size=ROWS) > 0
    numbers[ONSET:, 0] += 3
    alerts = score(Stream.of_numbers("offset", numbers, labels), 1500).alerts
    assert [alert.kind for _, alert in alerts] == ["feature", "error"]
    assert [alert.features[0].name for _, alert in alerts] == ["x0", "x0"]
