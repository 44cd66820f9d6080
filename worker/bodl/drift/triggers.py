"""Two tests for a rise in the error rate, each a kernel over an array of one struct."""

import math

import numpy as np

from bodl.native.arrays import Structs, struct_of
from bodl.native.jit import kernel

# Both tests count records and errors since their last restart.
DDM = struct_of(np.float64, "records", "errors", "lowest_rate", "lowest_deviation")
_DDM_WARM_UP = 30


def new_ddm() -> Structs:
    return np.array([(0.0, 0.0, 1.0, 1.0)], DDM)


@kernel
def ddm_fires(state: Structs, wrong: bool) -> bool:
    """The paper's rule: p + sd > p_min + 3 sd_min, with no warning phase. Restarts on firing."""
    test = state[0]
    test["records"] += 1.0
    test["errors"] += wrong
    if test["records"] <= _DDM_WARM_UP:
        return False
    rate = test["errors"] / test["records"]
    deviation = math.sqrt(rate * (1.0 - rate) / test["records"])
    if rate + deviation <= test["lowest_rate"] + test["lowest_deviation"]:
        test["lowest_rate"], test["lowest_deviation"] = rate, deviation
    if rate + deviation <= test["lowest_rate"] + 3.0 * test["lowest_deviation"]:
        return False
    test["records"] = test["errors"] = 0.0
    test["lowest_rate"] = test["lowest_deviation"] = 1.0
    return True


# The default test is Shiryaev and Roberts's: the likelihood ratio of "the odds of an error were
# multiplied at record t" against "nothing changed", summed over every t and a few multipliers.
# On a steady stream that sum grows by 1 a record on average, whatever the error rate, so a
# threshold of h gives about one false alarm in e^h records or fewer.
_ODDS = np.array([1.25, 1.6, 4.2, 20.0, 0.6, 0.2])
_PRIORS = np.array([0.01, 0.35, 0.63, 0.01, 0.5, 0.5])
_RISES = 4  # The other multipliers are falls, which only make the baseline start again.
_CHANGES = len(_ODDS)
RISE = np.dtype(
    [
        ("records", np.float64),
        ("errors", np.float64),
        ("evidence", np.float64, _CHANGES),
        ("aged_evidence", np.float64, _CHANGES),  # Each term times the records since its t.
    ]
)
_BASELINE_RECORDS = 50_000.0
_LEAST_EVIDENCE_OF_FALL = 300_000.0
_MOST_EVIDENCE = 1e200


def new_rise() -> Structs:
    return np.zeros(1, RISE)


@kernel
def restart_rise(state: Structs) -> None:
    test = state[0]
    test["records"] = test["errors"] = 0.0
    for change in range(_CHANGES):
        test["evidence"][change] = test["aged_evidence"][change] = 0.0


@kernel
def records_since_rise(state: Structs) -> int:
    """If the error rate has risen, the expected number of records since it did."""
    test, evidence, aged = state[0], 0.0, 0.0
    for change in range(_RISES):
        evidence += test["evidence"][change]
        aged += test["aged_evidence"][change]
    return int(aged / evidence + 0.5) if evidence > 0.0 else 1


@kernel
def _passes(evidence: float, threshold: float) -> bool:
    return evidence > _MOST_EVIDENCE or math.log(evidence) > threshold


@kernel
def rise_length(state: Structs, wrong: bool, threshold: float) -> int:
    """0, or the records since a rise began once its log evidence passes `threshold`.

    It then restarts, and takes the new error rate as normal.
    """
    test = state[0]
    rate = (test["errors"] + 0.5) / (test["records"] + 1.0)
    rise = fall = 0.0
    for change in range(_CHANGES):
        ratio = (_ODDS[change] if wrong else 1.0) / (1.0 + rate * (_ODDS[change] - 1.0))
        evidence = (test["evidence"][change] + _PRIORS[change]) * ratio
        test["evidence"][change] = evidence
        test["aged_evidence"][change] = test["aged_evidence"][change] * ratio + evidence
        if change < _RISES:
            rise += evidence
        else:
            fall += evidence

    test["errors"] += wrong
    if test["records"] < _BASELINE_RECORDS:
        test["records"] += 1.0
    else:
        test["errors"] *= _BASELINE_RECORDS / (_BASELINE_RECORDS + 1.0)

    if wrong and _passes(rise, threshold):
        length = records_since_rise(state)
        restart_rise(state)
        return length
    if fall > _LEAST_EVIDENCE_OF_FALL and _passes(fall, 0.9 * threshold):
        restart_rise(state)
    return 0
