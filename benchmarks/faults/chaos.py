"""Random faults, most of them a worker's, on apps that use every feature.

A seed takes about ten minutes. If CHAOS_RESULTS names a folder, each seed's outcome is kept there,
and a seed that has one is not run again. CHAOS_SEEDS, such as 0,2,3, chooses the seeds, and
`python -m benchmarks.faults.chaos SEED...` runs some without publishing anything.
"""

import os
import sys
from collections import Counter
from pathlib import Path

import msgspec

from benchmarks.faults.chaos_fleet import Fleet
from benchmarks.faults.chaos_trial import PARTITIONS, App, Outcome, trial
from benchmarks.support.report import Run, table

DISK_FAULTS = (Fleet.lose_disk, Fleet.delete_cache, Fleet.damage_cache, Fleet.block_cache)
FAULTS = {  # For each seed.
    Fleet.kill_in_commit: 42,
    Fleet.kill_anywhere: 11,
    Fleet.kill_in_refit: 3,
    Fleet.kill_in_restore: 6,
    Fleet.kill_for_good: 4,
    Fleet.freeze_until_replaced: 6,
    Fleet.freeze_for_a_while: 6,
    Fleet.restart: 8,
    Fleet.scale: 12,
    Fleet.lose_disk: 11,
    Fleet.delete_cache: 6,
    Fleet.damage_cache: 6,
    Fleet.block_cache: 3,
    Fleet.kill_broker: 1,
}
APPS = (  # The seeds go round these.
    App(1, labels=2, raw=True, timeout_label="0", sampled=True),
    App(2, labels=PARTITIONS, raw=True, timeout_label="0", standby=True),
    App(3, labels=PARTITIONS, raw=True, sampled=True),
    App(1, labels=2, raw=True),
    App(2, labels=PARTITIONS, raw=True, timeout_label="0", sampled=True),
    App(None, raw=True, timeout_label="0", sampled=True),
    App(1, labels=1, raw=True, timeout_label="0"),
    App(2, labels=PARTITIONS, raw=True),
    App(1, labels=2, raw=True, timeout_label="0", side_inputs=True),
    App(3, raw=True, timeout_label="0", standby=True, side_inputs=True),
)
_RECORDS_PER_S = 120


def _outcome(seed: int, *, quick: bool = False) -> Outcome:
    folder = None if quick else os.environ.get("CHAOS_RESULTS")
    if folder and (path := Path(folder, f"{seed}.json")).exists():
        return msgspec.json.decode(path.read_bytes(), type=Outcome)
    faults = [*FAULTS] if quick else [*Counter(FAULTS).elements()]
    found = trial(faults, _RECORDS_PER_S, app=APPS[seed % len(APPS)], seed=seed)
    if folder:
        path.write_bytes(msgspec.json.encode(found))
    return found


def _row(seed: int, found: Outcome) -> list[object]:
    app = APPS[seed % len(APPS)]
    options = {"timeout label": app.timeout_label, "sampling": app.sampled, "standby": app.standby}
    options["side inputs"] = app.side_inputs
    counts = (app.models or PARTITIONS, int(app.labels), len(found.faults), found.records)
    return [
        seed,
        ", ".join(name for name, is_on in options.items() if is_on),
        *(f"{it:,}" for it in (*counts, found.restores, found.mismatches, found.wrong_states)),
    ]


def tables(run: Run) -> dict[str, str]:
    given = [int(it) for it in os.environ.get("CHAOS_SEEDS", "").split(",") if it]
    seeds = given or range(run.size(len(APPS), 1))
    found = [_outcome(seed, quick=run.quick) for seed in seeds]
    header = (
        *("Seed", "Further options", "Models", "Label partitions", "Faults", "Records"),
        *("Restores", "Other digest", "Wrong final state"),
    )
    by_topic = {topic: [it.verdicts[topic] for it in found] for topic in found[0].verdicts}
    outputs = [
        (topic.partition(".")[2], *(f"{sum(it):,}" for it in zip(*verdicts, strict=True)))
        for topic, verdicts in by_topic.items()
    ]
    faults = Counter(fault for it in found for fault in it.faults)
    joins = sum((Counter(it.joins) for it in found), Counter())
    parts = (
        table(header, map(_row, seeds, found), 2),
        f"Over all {faults.total():,} faults:",
        table(("Topic", "Expected", "Lost", "Duplicated", "Differing"), outputs),
        table(("Fault", "Count"), faults.most_common()),
        f"The joins counted {', '.join(f'{count:,} `{name}`' for name, count in joins.items())}.",
    )
    return {"chaos": "\n\n".join(parts)}


if __name__ == "__main__":
    for chosen in map(int, sys.argv[1:]):
        outcome = _outcome(chosen)
        print(_row(chosen, outcome), outcome.verdicts, flush=True)
