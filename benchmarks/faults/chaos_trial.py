"""Faults under load, and everything that a subscriber saw against an undisturbed run.

The seed, CHAOS_SEED, fixes the input and the sequence of faults. Timing decides where they land.
"""

import os
import random
import sys
import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from benchmarks.faults.chaos_fleet import Fleet
from benchmarks.faults.chaos_judge import Verdict, join_counts, judge, wrong_states
from benchmarks.faults.chaos_rig import local_app
from harness.rig import Rig

SEED = int(os.environ.get("CHAOS_SEED", "0"))
PARTITIONS = 6
_COMPACTED_OFTEN = {"cleanup.policy": "compact", "segment.ms": "15000"}
_TIMEOUT_ROWS, _ROWS_PER_EVENT_S = 500, 100  # In each partition.
_FEED_S = 0.5

Fault = Callable[[Fleet, random.Random], None]


class Outcome(NamedTuple):
    faults: list[str]
    records: int
    verdicts: dict[str, Verdict]  # By topic.
    restores: int
    mismatches: int
    wrong_states: int
    catch_up_s: list[float]  # From the end of each fault until the input so far was committed.
    joins: dict[str, int]  # The outcomes of the label join.


class App(NamedTuple):
    models: int | None = None
    labels: bool | int = False  # Whether there is a labels topic, or else its partition count.
    raw: bool = False  # Events with every kind of field, and every option that keeps state.
    timeout_label: str | None = None
    sampled: bool = False  # Whether more events come than can wait.
    standby: bool = False
    side_inputs: bool = False  # Of every role, with a table that is compacted all the time.


def _create(rig: Rig, app: App, seed: int) -> None:
    rig.create(PARTITIONS, labels=app.labels, models=app.models, period=20_000, seed=seed)
    rig.log_batches().create_topic(rig.names.state, rig.model_count, _COMPACTED_OFTEN)
    if app.raw:
        waiting = _TIMEOUT_ROWS * PARTITIONS // rig.model_count
        rig.send_reports(
            timeout_s=_TIMEOUT_ROWS / _ROWS_PER_EVENT_S,
            max_pending=waiting // 2 if app.sampled else 10 * waiting,
            timeout_label=app.timeout_label,
            latest=5 * _TIMEOUT_ROWS // 2,  # Some come in the grace period, and some after it.
            seed=seed,
            block_bytes=16 << 10,
        )
    if app.side_inputs:
        rig.add_side_inputs()


def trial(
    faults: Sequence[Fault],
    records_per_s: int,
    brokers: int = 1,
    app: App = App(),  # noqa: B008
    seed: int = SEED,
) -> Outcome:
    """The faults come in a random order."""
    rng = random.Random(seed)
    faults = rng.sample(faults, len(faults))
    began, catch_up_s = time.monotonic(), []
    with local_app(brokers) as (cluster, rig):
        _create(rig, app, seed)
        rig.feed(_TIMEOUT_ROWS)  # So that the first faults find blocks and closed windows.
        fleet = Fleet(cluster, rig, ["--standby"] * app.standby)
        with rig.load(records_per_s // PARTITIONS, every_s=_FEED_S):
            for count, fault in enumerate(faults, 1):
                fault(fleet, rng)
                ended = time.monotonic()
                rig.await_end(300, every_s=0.1)
                catch_up_s.append(time.monotonic() - ended)
                fleet.check()
                print(
                    f"{ended - began:4.0f} s {count:4} {fault.__doc__}: {catch_up_s[-1]:.1f} s",
                    file=sys.stderr,
                )
        rig.await_end(600)
        for worker in fleet.workers.values():
            worker.stop()
        return Outcome(
            [str(fault.__doc__) for fault in faults],
            sum(sum(rig.offsets(topic)) for topic in rig.names.inputs),
            judge(rig),
            sum(len(worker.logged("serving")) for worker in rig.workers),
            sum(len(worker.logged("replay-mismatch")) for worker in rig.workers),
            wrong_states(rig),
            catch_up_s,
            sum(map(join_counts, rig.undisturbed_tasks.values()), Counter()),
        )
