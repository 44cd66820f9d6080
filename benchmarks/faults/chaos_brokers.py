"""Brokers that are killed, restarted and frozen, and how soon the workers have caught up."""

from collections.abc import Sequence

from benchmarks.faults.chaos_fleet import Fleet
from benchmarks.faults.chaos_trial import SEED, Fault, trial
from benchmarks.support.report import Run, table

_FAULTS = {  # By the number of brokers. The `chaos` section also kills a single broker.
    1: (Fleet.freeze_broker, Fleet.kill_broker_in_commit),
    3: (
        Fleet.restart_broker,
        Fleet.freeze_broker,
        Fleet.kill_broker_in_commit,
        Fleet.kill_broker_in_restore,
    ),
}
_RECORDS_PER_S = 1200


def _rows(brokers: int, faults: Sequence[Fault]) -> tuple[list[list[object]], list[object]]:
    found = trial(faults, _RECORDS_PER_S, brokers)
    waits = zip(found.faults, found.catch_up_s, strict=True)
    totals = (*map(sum, zip(*found.verdicts.values(), strict=True)), found.wrong_states)
    return (
        [[fault, brokers, f"{seconds:.1f}"] for fault, seconds in waits],
        [brokers, *(f"{it:,}" for it in totals)],
    )


def tables(run: Run) -> dict[str, str]:
    found = [_rows(brokers, faults[run.size(0, -1) :]) for brokers, faults in _FAULTS.items()]
    waits = table(("Fault", "Brokers", "Catching up, s"), [it for rows, _ in found for it in rows])
    header = ("Brokers", "Outputs", "Lost", "Duplicated", "Differing", "Wrong final state")
    outputs = table(header, [row for _, row in found], 0)
    return {"chaos-brokers": f"{waits}\n\n{outputs}\n\nThe seed was {SEED}."}
