"""Random faults under load, and everything that a subscriber saw against an undisturbed run.

The seed, CHAOS_SEED, fixes the input and the sequence of faults. Timing decides where they land.
"""

import os
import random
import sys
import time
from collections import Counter
from signal import SIGCONT, SIGKILL, SIGSTOP

from benchmarks.chaos_judge import judge
from benchmarks.chaos_rig import local_app
from benchmarks.report import Run, table
from bodl.broker import LocalCluster
from tests.kafka.processes import FORKS, WorkerProcess, eventually
from tests.kafka.rig import Rig
from tests.kafka.tripwire import COMMIT_STEPS

_PARTITIONS = 6
_NAMES = "abc"
_RECORDS_PER_S = 13_000
_OPTIONS = ("-X", "transaction.timeout.ms=3000", "--snapshot-interval-s", 1)
_COMPACTED_OFTEN = {"cleanup.policy": "compact", "segment.ms": "5000"}


class Fleet:
    """Each fault is a method, named in the report by its docstring."""

    def __init__(self, cluster: LocalCluster, rig: Rig) -> None:
        self._cluster = cluster
        self._rig = rig
        self.workers: dict[str, WorkerProcess] = {}
        self._start(_NAMES[0])

    def kill_in_commit(self, rng: random.Random) -> None:
        """SIGKILL at a step of the commit"""
        name = self._victim(rng)
        self.workers[name].trip(rng.choice(COMMIT_STEPS), SIGKILL)
        self.workers[name].wait()
        self._start(name)

    def kill_anywhere(self, rng: random.Random) -> None:
        """SIGKILL at a random moment"""
        name = self._victim(rng)
        time.sleep(rng.uniform(0, 0.2))
        self.workers[name].kill()
        self._start(name)

    def kill_in_restore(self, rng: random.Random) -> None:
        """SIGKILL, and again during the restore"""
        name = self._victim(rng)
        self.workers[name].kill()
        self._start(name, until="assigned")
        time.sleep(rng.uniform(0, 0.1))
        self.workers[name].kill()
        self._start(name)

    def kill_for_good(self, rng: random.Random) -> None:
        """SIGKILL, with another worker taking over"""
        self._ensure_two()
        worker = self.workers.pop(self._victim(rng))
        worker.trip(rng.choice(COMMIT_STEPS), SIGKILL)
        worker.wait()

    def freeze_until_replaced(self, rng: random.Random) -> None:
        """SIGSTOP in a commit, woken after a takeover"""
        self._ensure_two()
        worker = self.workers[self._victim(rng)]
        worker.trip(rng.choice(("begun", "before-offsets", "after-offsets")), SIGSTOP)
        time.sleep(0.5)
        self._rig.await_end()
        worker.signal(SIGCONT)

    def freeze_for_a_while(self, rng: random.Random) -> None:
        """SIGSTOP in a commit, for up to 3 s"""
        worker = self.workers[self._victim(rng)]
        worker.trip(rng.choice(COMMIT_STEPS), SIGSTOP)
        time.sleep(rng.uniform(0.2, 3))
        worker.signal(SIGCONT)

    def restart(self, rng: random.Random) -> None:
        """SIGTERM and restart"""
        name = self._victim(rng)
        self.workers[name].stop()
        self._start(name)

    def scale(self, rng: random.Random) -> None:
        """A worker added or removed"""
        name = rng.choice(_NAMES)
        if name not in self.workers:
            self._start(name)
        elif len(self.workers) == 1:
            self._ensure_two()
        else:
            self.workers.pop(name).stop()

    def kill_broker(self, _: random.Random) -> None:
        """The broker killed and restarted"""
        self._cluster.kill()
        self._cluster.restart()

    def check(self) -> None:
        for worker in self.workers.values():
            if not worker.alive:
                raise RuntimeError(f"A worker has exited by itself:\n{worker.text[-3000:]}")

    def _victim(self, rng: random.Random) -> str:
        return rng.choice(sorted(self.workers))

    def _ensure_two(self) -> None:
        if len(self.workers) < 2:
            self._start(next(name for name in _NAMES if name not in self.workers))

    def _start(self, name: str, until: str = "serving") -> None:
        self.workers[name] = self._rig.spawn(*_OPTIONS, name=name)
        self.workers[name].await_log(until)


_SHARES = {
    Fleet.kill_in_commit: 42,
    Fleet.kill_anywhere: 14,
    Fleet.kill_in_restore: 6,
    Fleet.kill_for_good: 4,
    Fleet.freeze_until_replaced: 7,
    Fleet.freeze_for_a_while: 6,
    Fleet.restart: 8,
    Fleet.scale: 12,
    Fleet.kill_broker: 1,
}


def tables(run: Run) -> dict[str, str]:
    seed = int(os.environ.get("CHAOS_SEED", "0"))
    rng = random.Random(seed)
    faults = run.size(
        [fault for fault, share in _SHARES.items() for _ in range(2 * share)], [*_SHARES]
    )
    records = run.size(5_000_000, 100_000)
    rng.shuffle(faults)
    began = time.monotonic()
    with local_app() as (cluster, rig):
        rig.create(_PARTITIONS, period=20_000)
        rig.create_topic(rig.names.state, _PARTITIONS, _COMPACTED_OFTEN)
        ours, theirs = FORKS.Pipe()
        arguments = (cluster.bootstrap, rig.names.app, _PARTITIONS, theirs)
        FORKS.Process(target=judge, args=arguments, daemon=True).start()
        theirs.close()
        fleet = Fleet(cluster, rig)
        with rig.load(run.size(_RECORDS_PER_S, 3000) // _PARTITIONS):
            for count, fault in enumerate(faults, 1):
                fault(fleet, rng)
                rig.await_end(120)
                fleet.check()
                print(
                    f"{time.monotonic() - began:4.0f} s {count:4} {fault.__doc__}", file=sys.stderr
                )
        while (missing := records - sum(rig.offsets(rig.names.events))) > 0:
            rig.feed(min(missing // _PARTITIONS + 1, 10_000))
        rig.await_end(600)
        ends = rig.offsets(rig.names.events)
        for worker in fleet.workers.values():
            worker.stop()
        ours.send(ends)
        eventually(ours.poll, "the verdict", 1200)
        verdicts = ours.recv()
        mismatches = sum(len(worker.logged("the replay gave other")) for worker in rig.workers)
        restores = sum(len(worker.logged("serving")) for worker in rig.workers)

    summary = (
        f"{len(faults)} faults (seed {seed}) over {sum(ends):,} records in {_PARTITIONS} "
        "partitions, with one to three workers and the state topic being compacted. They caused "
        f"{restores:,} restores, of which {mismatches} replayed to another digest."
    )
    outcome = table(
        ("Topic", "Expected", "Lost", "Duplicated", "Differing"),
        [(topic.partition(".")[2], *(f"{n:,}" for n in it)) for topic, it in verdicts.items()],
    )
    mix = table(("Fault", "Count"), Counter(fault.__doc__ for fault in faults).most_common())
    return {"chaos": f"{summary}\n\n{outcome}\n\n{mix}"}
