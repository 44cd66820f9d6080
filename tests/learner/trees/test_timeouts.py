"""What a timeout label promises, with the refits scheduled as they are for users."""

import numpy as np

from harness.scoring import average_precision
from tests.core.helpers import new_task
from tests.learner.trees.test_open_windows import fraud_scores, payments


def test_a_new_app_ranks_once_50_positives_have_come():
    task, (records, is_fraud) = new_task(timeout_label="0", label_timeout_s=86_400), payments(1500)
    scores = fraud_scores(task.process(records))
    came = np.flatnonzero(is_fraud)[50] + 150  # The usual delay.
    assert task.learner.model_step == 0 and came < 1200
    assert average_precision(is_fraud[came:], scores[came:]) > 0.7


def test_a_longer_timeout_scores_no_worse():
    """The first is too short for half of the labels, and the last outlasts the stream.

    With about 220 frauds, the standard error of a score is 0.025.
    """
    (records, is_fraud), scores = payments(5000, noise=0.5), []
    for timeout_s in (150, 400, 2500, 86_400):
        task = new_task(timeout_label="0", label_timeout_s=timeout_s)
        found = fraud_scores(task.process(records))
        scores.append(average_precision(is_fraud[2500:], found[2500:]))
    assert min(scores) > 0.6 and (np.maximum.accumulate(scores) - scores).max() < 0.05
