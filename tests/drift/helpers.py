"""Feeds a monitor with steps whose outcome the test decides."""

import numpy as np

from bodl.drift import Monitor
from bodl.learner.steps import NONE, Results, Steps
from bodl.read.batch import Features, features_from_matrix

CLASSES = ["a", "b"]


def part_of(features, start, end):
    begin, stop = features.starts[start], features.starts[end]
    return Features(
        features.starts[start : end + 1] - begin,
        features.keys[begin:stop],
        features.values[begin:stop],
        features.spans[begin:stop],
        features.text,
    )


class Stream:
    """Records with given features, labels and mistakes. Without `wrong` there are no labels."""

    def __init__(self, features=None, wrong=None, labels=None, classes=CLASSES, adapted=()):
        self.count = len(wrong) if features is None else features.rows
        self.features = features or features_from_matrix(np.empty((self.count, 0)))
        self.classes, self.times_ms = classes, ()
        if wrong is None:
            wrong, labels = np.zeros(self.count, bool), np.full(self.count, NONE)
        elif labels is None:
            labels = np.arange(self.count) % 2
        labels = np.asarray(labels, np.int32)
        known = np.maximum.accumulate(np.r_[2, labels[:-1] + 1]).astype(np.int32)
        predicted = np.where(wrong | (labels >= known), labels == 0, labels).astype(np.int32)
        flags = np.zeros(self.count, bool)
        flags[list(adapted)] = True
        self.results = Results(
            predicted,
            known,
            np.eye(len(classes), dtype=np.float32)[predicted],
            np.cumsum(labels != NONE) - (labels != NONE),
            labels,
            flags,
            np.ones(self.count, np.float32),
        )
        self.names = np.array([*classes, None], object)[labels]

    def at(self, days):
        self.times_ms = (1.7e12 + days * 86_400_000).astype(np.int64)
        return self

    def feed(self, monitor, start, end, ddm=False):
        """The alerts of a stretch, each with its row in the whole stream."""
        steps = Steps.in_order(part_of(self.features, start, end), self.names[start:end])
        results = Results(*(array[start:end] for array in self.results))
        alerts = monitor.observe(
            steps, results, self.classes, results.adapted & ddm, self.times_ms[start:end]
        )
        return [(start + alert.step, alert) for alert in alerts]

    def alerts(self, detector="default"):
        return self.feed(Monitor(detector), 0, self.count, detector == "ddm")


def errors(seed, *stretches):
    """Independent mistakes, from pairs of a length and an error rate."""
    random = np.random.default_rng(seed)
    return np.concatenate([random.random(length) < rate for length, rate in stretches])
