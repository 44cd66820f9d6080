"""What the default preset loses without each of its parts."""

import numpy as np

from benchmarks.accuracy.classic import DELAY
from benchmarks.support.report import Run, percent, table
from bodl.learner.learner import Learner
from bodl.learner.presets import ABSENT, RECIPES, Recipe
from harness.scoring import on_all_cores, prequential
from harness.streams import load

_FULL = RECIPES["default"]
_STREAMS = ("magic", "weather", "elec2", "covtype", "flights")


def _both_networks(**changes: float) -> Recipe:
    lead, steady = _FULL.lead._replace(**changes), _FULL.steady._replace(**changes)
    return _FULL._replace(lead=lead, steady=steady)


WITHOUT = {
    "the steady network": _FULL._replace(steady=ABSENT),
    "replay": _FULL._replace(replays=0),
    "replay of rare classes": _FULL._replace(rare_replay=False),
    "averaged weights": _FULL._replace(average_span=0.0),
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


def tables(run: Run) -> dict[str, str]:
    streams = {name: load(name)[: run.size(None, 300)] for name in _STREAMS}
    columns = [(name, delay) for delay in (0, DELAY) for name in _STREAMS]

    def accuracies(recipe: Recipe) -> np.ndarray:
        runs = [prequential(Learner(recipe=recipe), streams[name], d) for name, d in columns]
        return np.array([each.accuracy for each in runs])

    full, *others = on_all_cores(accuracies, [_FULL, *WITHOUT.values()])
    rows = [["`default`", *map(percent, full), percent(full.mean())]]
    for name, reached in zip(WITHOUT, others, strict=True):
        changes = 100 * (reached - full)
        rows.append([f"without {name}", *(f"{each:+.2f}" for each in (*changes, changes.mean()))])
    header = [name + (", late" if delay == DELAY else "") for name, delay in columns]
    return {"ablation": table(["", *header, "Mean"], rows)}
