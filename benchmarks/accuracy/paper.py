"""The paper's Table 2, reproduced with the paper presets and set beside its printed figures."""

import itertools

import numpy as np

from benchmarks.support.report import Run, table
from harness.scoring import no_change, on_all_cores, score
from harness.streams import load

DATASETS = ("mnist", "magic", "pima", "weather", "kddcup")
PRESETS = {"BODL-2": "paper", "BODL-1": "paper-1", "BODL-Base": "paper-base"}
RATES = (0.01, 0.001)
MEASURES = ("accuracy", "precision", "recall", "f1")

# Han et al., "Bilevel Online Deep Learning in Non-stationary Environment", arXiv:2201.10236.
PRINTED = {
    "accuracy": {
        "BODL-2": (92.00, 78.73, 74.36, 74.90, 99.68),
        "BODL-1": (91.99, 78.49, 73.84, 73.28, 99.44),
        "BODL-Base": (90.80, 78.31, 71.69, 72.34, 99.35),
        "Perceptron": (84.77, 70.60, 64.45, 65.85, 99.31),
        "ROMMA": (83.22, 66.67, 64.45, 65.63, 99.34),
        "OGD": (90.10, 78.72, 72.78, 72.70, 99.61),
        "SCW": (88.98, 78.64, 70.31, 76.12, 99.75),
        "AROW": (89.04, 78.71, 72.14, 75.15, 99.58),
        "CW": (86.88, 67.90, 63.41, 36.81, 99.62),
        "PA": (85.68, 70.13, 66.41, 65.74, 99.41),
    },
    "precision": {
        "BODL-2": (91.91, 74.65, 54.83, 77.35, 98.55),
        "BODL-1": (91.89, 73.96, 54.38, 75.76, 97.46),
        "BODL-Base": (90.70, 73.80, 51.88, 76.06, 96.99),
    },
    "recall": {},
    "f1": {
        "BODL-2": (91.97, 65.81, 60.83, 82.62, 99.21),
        "BODL-1": (91.97, 65.73, 63.30, 81.80, 98.61),
        "BODL-Base": (90.78, 65.70, 59.66, 81.69, 98.38),
    },
}


def _measures(scores) -> dict[str, float]:
    shares = scores.accuracy, scores.precisions.mean(), scores.recalls.mean(), scores.f1s.mean()
    return {measure: 100 * share for measure, share in zip(MEASURES, shares, strict=True)}


def tables(run: Run) -> dict[str, str]:
    streams = {name: load(name)[: run.size(None, 500)] for name in DATASETS}
    seeds = range(run.size(5, 2))

    def measure_job(job: tuple[str, str, float, int]) -> dict[str, float]:
        name, method, rate, seed = job
        return _measures(
            score(streams[name], preset=PRESETS[method], learning_rate=rate, seed=seed)
        )

    jobs = list(itertools.product(DATASETS, PRESETS, RATES, seeds))
    ours = dict(zip(jobs, on_all_cores(measure_job, jobs), strict=True))
    baseline = [_measures(no_change(stream)) for stream in streams.values()]

    def cell(measure: str, *job: object) -> str:
        figures = [ours[*job, seed][measure] for seed in seeds]
        return f"{np.mean(figures):.2f} ± {np.std(figures, ddof=1):.2f}"

    def one_table(measure: str) -> str:
        rows = []
        for method in PRESETS | PRINTED[measure]:
            if printed := PRINTED[measure].get(method):
                rows.append([method, "printed", *(f"{figure:.2f}" for figure in printed)])
            for rate in RATES if method in PRESETS else ():
                cells = [cell(measure, name, method, rate) for name in DATASETS]
                rows.append([method, f"ours, rate {rate}", *cells])
        rows.append(["No change", "ours", *(f"{one[measure]:.2f}" for one in baseline)])
        return table(["Method", "Source", *DATASETS], rows, 2)

    return {f"paper-{measure}": one_table(measure) for measure in MEASURES}
