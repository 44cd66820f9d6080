"""The networks skip most labels that they foresaw, and lose nothing by it."""

import numpy as np
import pytest

from bodl.learner.learner import Learner
from bodl.learner.network.weights import STEPS
from bodl.learner.presets import RECIPES
from harness.scoring import prequential
from harness.streams import Stream

TREELESS = RECIPES["default"]._replace(refitted_trees=False)


def gaussians(share, count=20_000):
    random = np.random.default_rng(0)
    labels = (random.random(count) < share).astype(int)
    return Stream.of_numbers("gaussians", random.normal(size=(count, 8)) + labels[:, None], labels)


def trained(recipe, stream):
    """The lead network's share of the labels, the average precision and the mean probability."""
    scores, positive = (
        prequential(learner := Learner(recipe=recipe), stream),
        stream.classes.index("1"),
    )
    share = learner.model.networks.lead.clock[STEPS] / len(stream)
    return share, scores.average_precision(positive), scores.probabilities[5000:, positive].mean()


def test_with_a_rare_class_they_train_on_few_labels_and_rank_and_rate_as_well():
    stream = gaussians(0.01)
    (share, precision, level), every = (
        trained(it, stream) for it in (TREELESS, TREELESS._replace(easy_miss=0.0))
    )
    assert share < 0.4 < 1 <= every[0]
    assert precision > every[1] - 0.02 and level == pytest.approx(every[2], rel=0.15)


def test_the_papers_network_trains_on_every_label():
    assert trained(RECIPES["paper-base"], gaussians(0.01, 5100))[0] == 1
