"""False alarms and delays of the error detectors, on streams of independent errors."""

import functools

import numba
import numpy as np

from benchmarks.support import peer
from benchmarks.support.report import Run, table
from bodl.drift import Monitor
from bodl.drift.triggers import ddm_fires, new_ddm
from bodl.learner.steps import Results, Steps
from bodl.read.batch import features_from_matrix
from harness.scoring import on_all_cores

STEADY_RATES = (0.002, 0.02, 0.1, 0.35)
SHIFTS = ((0.1, 0.3), (0.1, 0.15), (0.01, 0.05))
STEADY, HORIZON = 20_000, 6000
_MILLION = 1_000_000


@numba.njit(nogil=True)
def _ddm_rows(state, wrong):
    return [row for row in range(len(wrong)) if ddm_fires(state, wrong[row])]


def _monitor_rows(wrong: np.ndarray) -> list[int]:
    """Show the monitor a model that always predicts class 0, with the label 1 where it is wrong."""
    count = len(wrong)
    never, zeros = np.zeros(count, bool), np.zeros(count, np.int32)
    steps = Steps.in_order(features_from_matrix(np.empty((count, 0))), ["0"] * count)
    probabilities = np.zeros((count, 2), np.float32)
    ones = np.ones(count, np.float32)
    results = Results(zeros, zeros + 2, probabilities, steps.rows, zeros + wrong, never, ones)
    return [alert.step for alert in Monitor().observe(steps, results, ["0", "1"], never)]


def _default(streams: list[np.ndarray]) -> list[list[int]]:
    return list(map(_monitor_rows, streams))


def _ddm(streams: list[np.ndarray]) -> list[list[int]]:
    return [_ddm_rows(new_ddm(), wrong) for wrong in streams]


DETECTORS = {
    "bodl, `default`": _default,
    "bodl, `paper` (DDM)": _ddm,
    "River ADWIN": functools.partial(peer.detect, "adwin"),
    "River DDM": functools.partial(peer.detect, "ddm"),
}


def _errors(seed: int, *stretches: tuple[int, float]) -> np.ndarray:
    random = np.random.default_rng(seed)
    return np.concatenate([random.random(length) < rate for length, rate in stretches])


def _delay(alarms: list[int], onset: int) -> float:
    return next((row + 1 - onset for row in alarms if row >= onset), np.inf)


def tables(run: Run) -> dict[str, str]:
    runs = run.size(224, 5)
    # ADWIN looks every 32 records, so the onsets take each phase of its clock equally often.
    onsets = [STEADY + seed % 32 for seed in range(runs)]
    shifted = [
        [_errors(seed, (onset, before), (HORIZON, after)) for seed, onset in enumerate(onsets)]
        for before, after in SHIFTS
    ]

    def measure(name: str) -> tuple[int, list[float], np.ndarray]:
        detect = DETECTORS[name]
        millions = run.size(2 if name.startswith("River") else 30, 1)
        alarms = [
            np.mean([len(detect([_errors(seed, (_MILLION, rate))])[0]) for seed in range(millions)])
            for rate in STEADY_RATES
        ]
        delays = [list(map(_delay, detect(streams), onsets)) for streams in shifted]
        return millions, alarms, np.array(delays)

    measured = dict(zip(DETECTORS, on_all_cores(measure, DETECTORS), strict=True))
    means = {name: np.median(it[2], axis=1).prod() ** (1 / 3) for name, it in measured.items()}
    alarm_rows, delay_rows = [], []
    for name, (millions, alarms, delays) in measured.items():
        alarm_rows.append([name, f"{millions} million", *(f"{rate:.2f}" for rate in alarms)])
        ratio = means[name] / means["River ADWIN"]
        delay_rows.append([name, *map(_delay_cell, delays), f"{ratio:.2f}"])
    alarm_header = ["Detector", "Records each", *(f"Error {100 * it:g}%" for it in STEADY_RATES)]
    shift_names = [f"{before:.0%} → {after:.0%}" for before, after in SHIFTS]
    delay_header = ["Detector", *shift_names, "Geometric mean, over ADWIN's"]
    return {
        "false-alarms": table(alarm_header, alarm_rows),
        "delays": f"{table(delay_header, delay_rows)}\n\n{peer.versions('river')}.",
    }


def _delay_cell(delays: np.ndarray) -> str:
    median, undetected = np.median(delays), np.isinf(delays).sum()
    cell = f"{median:,.0f}" if np.isfinite(median) else f"over {HORIZON:,}"
    return f"{cell} ({undetected} undetected)" if undetected else cell
