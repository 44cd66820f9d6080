"""A real learner's stream raises the alerts that its changes call for."""

import numpy as np
import pytest

from bodl.learner.learner import Learner
from harness.scoring import prequential, score
from harness.streams import Stream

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
    assert alert.action == "bilevel_step"


def test_late_labels_still_name_the_feature_that_moved():
    """The feature alert comes first, and the error alert repeats what it found."""
    random = np.random.default_rng(0)
    numbers = random.normal(size=(ROWS, 4))
    labels = numbers[:, 0] + 0.3 * random.normal(size=ROWS) > 0
    numbers[ONSET:, 0] += 3
    alerts = score(Stream.of_numbers("offset", numbers, labels), 1500).alerts
    assert [alert.kind for _, alert in alerts] == ["feature", "error"]
    assert [alert.features[0].name for _, alert in alerts] == ["x0", "x0"]


def test_a_frozen_model_is_not_said_to_have_learned():
    """Not even if the features shift at the very record where it is frozen."""
    numbers = np.random.default_rng(0).normal(size=(64 * 60, 2))
    labels = numbers[:, 0] > 0
    numbers[64 * 50 :, 1] += 5
    stream, learner = Stream.of_numbers("frozen", numbers, labels), Learner()
    prequential(learner, stream[: 64 * 50])
    [steps] = stream[64 * 50 :].batches()
    alerts = learner.process(steps, frozen=True)[1]
    assert "feature" in [alert.kind for alert in alerts]
    assert {alert.action for alert in alerts} == {"none"}


@pytest.mark.parametrize("seed", range(3))
def test_a_change_is_reported_however_quickly_the_learner_recovers(seed):
    """Repeated changes look like bursts, for which the detector alone would want more errors."""
    numbers = np.random.default_rng(seed).normal(size=(9000, 3))
    labels = (numbers[:, 0] + numbers[:, 1] > 0) != (np.arange(9000) // 1500 % 2 == 1)
    alerts = score(Stream.of_numbers("flips", numbers, labels)).alerts
    assert [row // 100 for row, _ in alerts] == [15, 30, 45, 60, 75]
