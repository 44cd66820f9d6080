"""How the learner's cost grows with features and classes, and what sparse inputs cost."""

from dataclasses import replace
from statistics import median

import numpy as np

from benchmarks.support.plots import bar_panels
from benchmarks.support.report import Run, table
from benchmarks.support.rig import spread
from bodl.learner.learner import warm_up
from harness.scoring import score
from harness.streams import Stream

PRESETS = ("default", "paper")
_FIELDS, _CATEGORIES = 8, 98  # As one-hot columns, 784 with 8 set.


def _labels(numbers: np.ndarray, classes: int) -> np.ndarray:
    random = np.random.default_rng(1)
    scores = numbers @ random.normal(size=(numbers.shape[1], classes))
    return (scores + 0.3 * scores.std() * random.normal(size=scores.shape)).argmax(axis=1)


def dense(rows: int, features: int = 8, classes: int = 2) -> Stream:
    numbers = np.random.default_rng(0).normal(size=(rows, features))
    return Stream.of_numbers("dense", numbers, _labels(numbers, classes))


def sparse(rows: int) -> tuple[Stream, Stream]:
    """The same records as categories, and as one-hot numbers with their zeros written out."""
    codes = np.random.default_rng(0).integers(_CATEGORIES, size=(rows, _FIELDS))
    codes += _CATEGORIES * np.arange(_FIELDS)
    one_hot = np.zeros((rows, _FIELDS * _CATEGORIES), np.uint8)
    np.put_along_axis(one_hot, codes, 1, axis=1)
    written_out = Stream.of_numbers("one-hot", one_hot, _labels(one_hot, 2))
    categories = [(f"x{code // _CATEGORIES}", str(code)) for code in range(one_hot.shape[1])]
    no_numbers = {"number_names": [], "numbers": np.empty((rows, 0))}
    return replace(written_out, categories=categories, codes=codes, **no_numbers), written_out


def tables(run: Run) -> dict[str, str]:
    rows = run.size(20_000, 500)
    as_categories, as_one_hot = sparse(rows)
    streams = {
        "Dense features": {str(count): dense(rows, features=count) for count in (8, 128, 784)},
        "784 inputs, 8 of them set": {"categories": as_categories, "zeros written": as_one_hot},
        "Classes": {str(count): dense(rows, classes=count) for count in (2, 10, 100)},
    }
    cases = [(title, case) for title, each in streams.items() for case in each]
    runs = {(*case, preset): [] for case in cases for preset in PRESETS}
    warm_up()
    for _ in range(run.size(3, 1)):
        for (title, case, preset), found in runs.items():
            scores = score(streams[title][case], preset=preset)
            found.append((scores.cpu_microseconds, scores.records_per_second))
    panels, lines = {title: {} for title in streams}, []
    for title, case in cases:
        lines.append([title, case])
        for preset in PRESETS:
            times, rates = zip(*runs[title, case, preset], strict=True)
            panels[title].setdefault(case, {})[preset] = median(times)
            lines[-1] += [spread(times, ".1f"), f"{median(rates):,.0f}"]
    bar_panels(run.plots / "shapes.svg", "CPU µs a record", panels)
    figures = [f"`{preset}`, {unit}" for preset in PRESETS for unit in ("CPU µs", "records/s")]
    return {"shapes": table(["What varies", "Case", *figures], lines, 2)}
