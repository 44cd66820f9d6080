"""Small seeded streams, and ways to run a learner over them."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from bodl.learner.decision import decided
from bodl.learner.learner import Learner
from bodl.learner.settings import ModelSettings
from bodl.learner.state import votes_by_lane
from bodl.learner.steps import NONE, Steps
from bodl.read.batch import features_from_rows
from bodl.snapshot import pack, unpack


def learner_of(preset="default", engine="compiled", recipe=None, **settings):
    return Learner(ModelSettings(preset=preset, **settings), engine=engine, recipe=recipe)


def plane(count, seed=0, flip_at=None, classes=2):
    """Four numbers and a category. From `flip_at` on, every class stands for the next one."""
    random = np.random.default_rng(seed)
    points = random.normal(size=(count, 4))
    colours = random.choice(["red", "green", "blue"], count)
    scores = points @ [1.0, -1.0, 0.5, 0.0] + (colours == "red")
    labels = np.digitize(scores, np.linspace(-1, 1, classes + 1)[1:-1])
    if flip_at is not None:
        labels[flip_at:] = (labels[flip_at:] + 1) % classes
    rows = [
        dict(zip("abcd", point, strict=True), colour=colour)
        for point, colour in zip(points.tolist(), colours.tolist(), strict=True)
    ]
    return rows, [str(label) for label in labels]


def run(learner, rows, labels, weights=None):
    results = learner.process(Steps.in_order(features_from_rows(rows), labels, weights))[0]
    return decided(results, learner.classes, learner.settings)


def right(learner, rows, labels):
    results = run(learner, rows, labels)
    return results.predicted == results.labels


def delayed(rows, labels, delay):
    """Steps as (row or None, label or None, slot), with label i after prediction i + delay."""
    steps = []
    for index, row in enumerate(rows):
        steps.append((row, None, index % (delay + 1)))
        if index >= delay:
            steps.append((None, labels[index - delay], (index - delay) % (delay + 1)))
    return steps


def take(learner, steps, weights=None):
    rows, labels, slots = zip(*steps, strict=True)
    present = np.array([row is not None for row in rows])
    features = features_from_rows(row for row in rows if row is not None)
    numbers = np.where(present, present.cumsum() - 1, NONE)
    return learner.process(Steps(features, numbers, labels, np.array(slots), weights))[0]


def uncompiled(program, *arguments):
    """What a program prints when Numba compiles nothing."""
    done = subprocess.run(
        [sys.executable, "-W", "error::RuntimeWarning", "-c", program, *arguments],
        env=os.environ | {"NUMBA_DISABLE_JIT": "1"},
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def voter_weights(learner):
    model = learner.model
    votes = enumerate(votes_by_lane(model.networks, model.voters))
    return {vote.name: float(model.mixer.state[lane]) for lane, vote in votes if vote}


def snapshot(learner):
    return pack(learner.state())


def restored(learner, engine="compiled"):
    return Learner.from_state(unpack(snapshot(learner)), engine=engine)
