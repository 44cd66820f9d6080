"""Recovery after a change, and retention of what went away, with and without the bilevel step."""

from collections.abc import Callable

import numpy as np

from benchmarks.support.report import Run, percent, table
from bodl.learner.learner import Learner
from bodl.learner.presets import RECIPES, Recipe
from bodl.learner.settings import ModelSettings
from harness.scoring import on_all_cores, prequential
from harness.streams import Stream, load

_PERIOD = 3000
_WINDOW = 1000
_NOISE = 0.02
_ORDERS = {"abrupt": [0, 1, 2, 3, 4, 5, 6], "recurring": [0, 1, 2, 0, 1, 2, 0]}
_SCORED_FROM = 3  # The first period in which a concept can be one that returns.
_FIRST_SEED = 100  # Lower seeds were used to design the step.

_DEFAULT = RECIPES["default"]
_VARIANTS = {
    "Without": _DEFAULT._replace(bilevel=False),
    "The paper's step": _DEFAULT._replace(recall=False),
    "`default`": _DEFAULT,
}

Family = Callable[[np.random.Generator, np.ndarray], tuple[np.ndarray, np.ndarray]]


def _planes(random: np.random.Generator, concepts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    points = random.uniform(-1, 1, (len(concepts), 10))
    return points, (points * random.normal(size=(7, 10))[concepts]).sum(axis=1) > 0


def _sea(random: np.random.Generator, concepts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    points = random.uniform(0, 10, (len(concepts), 3))
    return points, points[:, :2].sum(axis=1) > np.array([8, 9.5, 7, 9, 11, 8, 6.5])[concepts]


def _clusters(random: np.random.Generator, concepts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    clusters = random.integers(30, size=len(concepts))
    points = random.normal(size=(30, 8))[clusters] + 0.4 * random.normal(size=(len(concepts), 8))
    return points, random.integers(4, size=(7, 30))[concepts, clusters]


def _networks(random: np.random.Generator, concepts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    points = random.normal(size=(len(concepts), 5))
    hidden = np.tanh(np.einsum("rf,rfu->ru", points, random.normal(size=(7, 5, 6))[concepts]))
    return points, np.einsum("ru,ruc->rc", hidden, random.normal(size=(7, 6, 3))[concepts]).argmax(
        1
    )


_FAMILIES: dict[str, Family] = {
    "planes": _planes,
    "SEA": _sea,
    "clusters": _clusters,
    "random networks": _networks,
}


def _drifting(family: Family, order: list[int], seed: int) -> Stream:
    random = np.random.default_rng(seed)
    points, labels = family(random, np.repeat(order, _PERIOD))
    labels, noisy = labels.astype(int), random.random(len(labels)) < _NOISE
    labels[noisy] = random.integers(labels.max() + 1, size=noisy.sum())
    return Stream.of_numbers("drifting", points, labels)


def _wrong(recipe: Recipe, stream: Stream, seed: int) -> np.ndarray:
    return prequential(Learner(ModelSettings(seed=seed), recipe=recipe), stream).wrong


def _recovery(seeds: range) -> str:
    def errors(job: tuple[str, str]) -> np.ndarray:
        """[variant, seed]"""
        streams = {seed: _drifting(_FAMILIES[job[1]], _ORDERS[job[0]], seed) for seed in seeds}
        wrong = [[_wrong(each, streams[s], s) for s in seeds] for each in _VARIANTS.values()]
        periods = np.reshape(wrong, (len(_VARIANTS), len(seeds), -1, _PERIOD))
        return periods[:, :, _SCORED_FROM:, :_WINDOW].sum(axis=3).mean(axis=2)

    jobs = [(drift, family) for drift in _ORDERS for family in _FAMILIES]
    found = dict(zip(jobs, on_all_cores(errors, jobs), strict=True))
    for drift in _ORDERS:
        found[drift, "**all**"] = np.mean([found[drift, name] for name in _FAMILIES], axis=0)
    rows = [
        [
            *job,
            *(f"{variant.mean():.0f} ± {variant.std():.0f}" for variant in counts),
            f"{counts[-1].mean() / counts[0].mean() - 1:+.0%}",
        ]
        for job, counts in sorted(found.items(), key=lambda item: item[0][0])
    ]
    return table(["Drift", "Concepts", *_VARIANTS, "Change"], rows, text_columns=2)


def _retention(seeds: range, absence: int) -> str:
    digits = load("mnist")[: 5000 + absence + _WINDOW]

    def accuracies(seed: int) -> list[float]:
        rows = np.arange(len(digits))
        returning = digits.labels == str(seed % 10)
        kept = ~(returning & (rows >= 5000) & (rows < 5000 + absence))
        scored = (returning & (rows >= 5000 + absence))[kept]
        recipes = [*_VARIANTS.values(), _DEFAULT._replace(rare_replay=False)]
        return [1 - _wrong(recipe, digits[kept], seed)[scored].mean() for recipe in recipes]

    found = np.mean(on_all_cores(accuracies, seeds), axis=0)
    return table([*_VARIANTS, "`default`, rare classes not replayed"], [[*map(percent, found)]], 0)


def tables(run: Run) -> dict[str, str]:
    seeds = range(_FIRST_SEED, _FIRST_SEED + run.size(10, 1))
    retention = _retention(seeds[:10], run.size(15_000, 500))  # A seed for each digit.
    return {"bilevel": _recovery(seeds), "retention": retention}
