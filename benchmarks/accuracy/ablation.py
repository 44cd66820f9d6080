"""What the default preset loses without each of its parts."""

import hashlib
import multiprocessing
import pickle
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any
from unittest import mock

import numpy as np

from benchmarks.accuracy.classic import DELAY
from benchmarks.support.event_streams import STREAMS, EventStream
from benchmarks.support.report import Run, percent, table
from bodl.learner.learner import Learner
from bodl.learner.presets import ABSENT, RECIPES, Recipe
from bodl.learner.trees import fitting
from bodl.learner.trees.forest import Forest
from harness.commands import bodl
from harness.scoring import prequential
from harness.streams import Stream, load

_FULL = RECIPES["default"]
_STREAMS = ("magic", "weather", "elec2", "covtype", "flights")
_REAL_STREAMS = ("ci_tests", "food_inspections", "football", "hotel", "incidents")


def _both_networks(**changes: float) -> Recipe:
    lead, steady = _FULL.lead._replace(**changes), _FULL.steady._replace(**changes)
    return _FULL._replace(lead=lead, steady=steady)


WITHOUT = {
    "the steady network": _FULL._replace(steady=ABSENT),
    "replay": _FULL._replace(replays=0),
    "replay of rare classes": _FULL._replace(rare_replay=False),
    "averaged weights": _FULL._replace(average_span=0.0),
    "skipping easy labels": _FULL._replace(easy_miss=0.0),
    "the trees": _FULL._replace(refitted_trees=False),
    "neighbours": _FULL._replace(neighbours=False),
    "label history": _FULL._replace(label_history=False),
    "the linear voters": _FULL._replace(sparse_linear=False),
    "bins": _FULL._replace(gains=_FULL.gains._replace(bins=0.0)),
    "changes": _FULL._replace(gains=_FULL.gains._replace(change=0.0)),
    "residuals": _FULL._replace(gains=_FULL.gains._replace(residual=0.0)),
    "uncentred zeros": _FULL._replace(sparse_zeros=False),
    "the bilevel step": _FULL._replace(bilevel=False),
    "the similarity term": _both_networks(similarity=0.0),
    "the hedge (equal heads)": _both_networks(hedge_rate=0.0),
}


def _accuracy(stream: Stream, delay: int, recipe: Recipe) -> float:
    return prequential(Learner(recipe=recipe), stream, delay).accuracy


def _average_precision(stream: EventStream, recipe: Recipe) -> float:
    def run(arguments: list[str]) -> None:
        with mock.patch.dict(RECIPES, default=recipe):
            if (outcome := bodl(*arguments)).code:
                raise RuntimeError(outcome.err)

    return stream.figures(stream.bodl_probabilities(run=run)).average_precision


def _column(score: Callable[[Recipe], float]) -> list[float]:
    """Most recipes give the trees the same samples, so each sample is fitted once."""
    forests: dict[bytes, Forest] = {}
    fit = fitting.fit

    def fit_once(training: fitting.TrainingSet, each_round: Callable[[Any], None]) -> Forest:
        rows = [np.array(training.rows[name]) for name in training.rows.dtype.names]
        key = hashlib.sha256(pickle.dumps(training._replace(rows=rows))).digest()
        if key not in forests:
            forests[key] = fit(training, each_round)
        return forests[key]

    with mock.patch.object(fitting, "fit", fit_once):
        return [score(recipe) for recipe in (_FULL, *WITHOUT.values())]


def _table(scores: dict[str, Callable[[Recipe], float]]) -> str:
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        full, *others = np.transpose([*pool.map(_column, scores.values())])
    rows = [["`default`", *map(percent, full), percent(full.mean())]]
    for name, reached in zip(WITHOUT, others, strict=True):
        changes = 100 * (reached - full)
        rows.append([f"without {name}", *(f"{each:+.2f}" for each in (*changes, changes.mean()))])
    return table(["", *scores, "Mean"], rows)


def tables(run: Run) -> dict[str, str]:
    streams = {name: load(name)[: run.size(None, 300)] for name in _STREAMS}
    classic = {
        name + ", late" * bool(delay): partial(_accuracy, stream, delay)
        for delay in (0, DELAY)
        for name, stream in streams.items()
    }
    events = run.size(
        [STREAMS[it] for it in _REAL_STREAMS], [replace(STREAMS["football"], limit=300)]
    )
    real = {stream.name: partial(_average_precision, stream) for stream in events}
    return {"ablation": _table(classic), "ablation-real": _table(real)}
