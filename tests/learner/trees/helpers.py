"""Early, quick refits, and a stream that trees learn sooner than networks do."""

import threading

import numpy as np

from bodl.learner.trees import fitting, refits, sample
from bodl.learner.trees.offers import offer_learned
from bodl.learner.trees.state import new_trees

FIRST_LABELS = 600


def hurry(monkeypatch):
    monkeypatch.setattr(refits, "FIRST_LABELS", FIRST_LABELS)
    monkeypatch.setattr(refits, "_LEAST_LEAD", 50)
    monkeypatch.setattr(fitting, "_ROUNDS", 30)
    monkeypatch.setattr(fitting, "_MOST_TREES", 60)


class HeldFits:
    """No fit ends until `gate` is set."""

    def __init__(self, monkeypatch):
        self.gate, self.steps, fit = threading.Event(), [], fitting.fit

        def held(training, each_round):
            self.steps.append(training.offers)
            assert self.gate.wait(120)
            return fit(training, each_round)

        monkeypatch.setattr(fitting, "fit", held)


def corners(count, seed=0, flip_at=None):
    """Two of 30 heavy-tailed numbers decide the class, by thresholds close to their medians."""
    points = np.exp(4 * np.random.default_rng(seed).normal(size=(count, 30)))
    labels = (points[:, 0] > 0.5) & (points[:, 1] > 0.1)
    if flip_at is not None:
        labels[flip_at:] = ~labels[flip_at:]
    rows = [{f"x{place}": value for place, value in enumerate(row)} for row in points.tolist()]
    return rows, [str(int(label)) for label in labels]


def sample_of(labels, width=1):
    """A sample that was offered these classes in turn. Each value is its row's number."""
    trees, keys = new_trees(0), np.arange(1, width + 1, dtype=np.uint64) << np.uint64(34)
    trees = trees._replace(sample=sample.with_shape(trees.sample, len(labels), width))
    for number, label in enumerate(labels):
        offer_learned(trees, keys, np.full(width, float(number)), number, label, 1.0)
    return trees.sample
