"""The least time that the networks' work for one record could take, from the weights it touches."""

import re
from pathlib import Path

import numpy as np

from benchmarks.support.report import table
from benchmarks.support.rig import spread
from bodl.learner.learner import Learner
from bodl.learner.network.adam import DORMANT_AFTER
from bodl.learner.network.weights import Network
from bodl.learner.settings import ModelSettings
from bodl.native.simd import LANES
from harness.streams import Stream

_VECTOR_BYTES = 4 * LANES
_BYTES_PER_CYCLE = 32  # Between the first two levels of cache.
_ADAM_OPERATIONS = 9


def _work(network: Network, inputs: float, classes: int, trainings: int) -> np.ndarray:
    """Vector operations, and vectors moved, for a forward pass and any further trainings."""
    depth, per_row = network.design.depth, network.width // LANES
    hidden = network.active_counts[: max(depth - 1, 0)].sum()
    always = depth * (1 + classes)
    read = (inputs + hidden + always) * per_row if depth else 0
    if network.design.adam:
        awake = np.count_nonzero(network.idle[: network.classes_row] < DORMANT_AFTER) - depth
        stepped = (inputs + awake + always) * per_row
        return np.array([read + _ADAM_OPERATIONS * stepped, read + 6 * stepped])
    forwards = max(trainings, 1) * read
    return np.array(
        [forwards + trainings * (read + hidden * per_row), forwards + 2 * trainings * read]
    )


def _mean_work(stream: Stream, preset: str) -> np.ndarray:
    learner, samples = Learner(ModelSettings(preset=preset)), []
    for steps in stream.batches():
        learner.process(steps)
        model = learner.model
        inputs = model.memory.inputs.lengths[model.memory.inputs.lengths > 0].mean()
        trainings = [
            (model.networks.lead, 1),
            (model.networks.lead_average, 0),
            (model.networks.steady, 1 + model.recipe.replays),
            (model.networks.steady_average, 0),
        ]
        samples.append(sum(_work(it, inputs, len(learner.classes), n) for it, n in trainings))
    return np.mean(samples, axis=0)


def floor_table(stream: Stream, microseconds: dict[str, list[float]]) -> str:
    cpuinfo = Path("/proc/cpuinfo")
    clock = re.search(r"cpu MHz\s*: ([\d.]+)", cpuinfo.read_text() if cpuinfo.exists() else "")
    megahertz = float(clock[1]) if clock else 3000.0
    rows = []
    for preset, times in microseconds.items():
        operations, moved = _mean_work(stream, preset)
        size = moved * _VECTOR_BYTES
        floors = operations / megahertz, size / _BYTES_PER_CYCLE / megahertz
        figures = (
            f"{operations:,.0f}",
            f"{floors[0]:.1f}",
            f"{size / 1000:,.0f}",
            f"{floors[1]:.1f}",
        )
        rows.append([f"`{preset}`", *figures, spread([it / max(floors) for it in times], ".2f")])
    header = [
        *("Preset", "Vector operations", "µs to compute"),
        *("KB moved", "µs to move", "Time over floor"),
    ]
    return f"{table(header, rows)}\n\nAt {megahertz / 1000:.1f} GHz."
