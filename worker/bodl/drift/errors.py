"""The default error detector: the test for a rise, made stricter where errors come in bursts."""

import math

import numpy as np

from bodl.drift.triggers import records_since_rise, restart_rise, rise_length
from bodl.native.arrays import Struct, Structs, struct_of
from bodl.native.jit import kernel

BURSTS = struct_of(
    np.float64,
    "records",  # Of the open block.
    "errors",
    "last_errors",  # Of the block before.
    "blocks",  # Behind `dispersion`.
    "dispersion",  # The variance of errors per block, over what independent errors would give.
    "surplus",  # The part of it above 1 that chance does not explain.
    "baseline_records",  # Behind the test's error rate, up to and with the last record.
    "baseline_errors",
    "quiet",  # Records left before another alert may fire.
)

_THRESHOLD = 14.0  # Log evidence: a false alert in about two million independent records.
_BLOCK_RECORDS = 64.0
_MEMORY_BLOCKS = 1024.0
_FURTHEST_BLOCK = 8.0  # Times the dispersion so far, so a real change barely counts as a burst.
_MOST_SURPLUS = 7.0
_QUIET_RECORDS = 300.0
_FRESH_BASELINE_RECORDS = 500.0  # Few, as the usual rate is pulled down by the lull within it.


def new_bursts() -> Structs:
    bursts = np.zeros(1, BURSTS)
    bursts["quiet"] = _QUIET_RECORDS  # A new model's first errors are no news.
    return bursts


@kernel
def _close_block(bursts: Struct) -> None:
    # Neighbouring blocks are compared with each other, so the level of the errors plays no part.
    pair = bursts.errors + bursts.last_errors
    variance = pair * (2.0 * _BLOCK_RECORDS - pair) / (2.0 * _BLOCK_RECORDS - 1.0)
    if variance > 0.0:
        difference = bursts.errors - bursts.last_errors
        seen = min(difference * difference / variance, _FURTHEST_BLOCK * (1.0 + bursts.surplus))
        bursts.blocks = min(bursts.blocks + 1.0, _MEMORY_BLOCKS)
        bursts.dispersion += (seen - bursts.dispersion) / bursts.blocks
        chance = 2.0 * math.sqrt(3.0 / bursts.blocks)
        bursts.surplus = min(max(bursts.dispersion - 1.0 - chance, 0.0), _MOST_SURPLUS)
    bursts.last_errors = bursts.errors
    bursts.records = bursts.errors = 0.0


@kernel
def alerting_rise(rise: Structs, bursts: Struct, wrong: bool, new_concept: bool) -> int:
    """0, or the records since the onset of a rise that deserves an alert."""
    bursts.baseline_records = rise[0]["records"] + 1.0
    bursts.baseline_errors = rise[0]["errors"] + wrong
    length = rise_length(rise, wrong, _THRESHOLD * (1.0 + bursts.surplus))
    if new_concept and not length:
        # The learner has put an end to the errors, so no further evidence will come.
        length = records_since_rise(rise)
        restart_rise(rise)
    bursts.records += 1.0
    bursts.errors += wrong
    if bursts.records == _BLOCK_RECORDS:
        _close_block(bursts)
    if bursts.quiet:
        bursts.quiet -= 1.0
        return 0
    if length:
        bursts.quiet = _QUIET_RECORDS
    return length


def keep_watching(rise: Structs, bursts: Struct, usual_rate: float) -> None:
    """Take back a firing that raised no alert. If the errors climb on, they must not go unseen."""
    rise["records"], rise["errors"] = _FRESH_BASELINE_RECORDS, _FRESH_BASELINE_RECORDS * usual_rate
    bursts.quiet = 0.0
