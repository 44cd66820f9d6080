"""One seed's schedule: an app's shape, its input, a few seconds of faults, and then calm."""

import contextlib
import functools
import random
from typing import NamedTuple
from unittest import mock

import structlog

from bodl.kafka.client import deadline
from bodl.kafka.commit import transactions
from bodl.kafka.runtime import batch_limits
from bodl.kafka.runtime.heap import Heap
from bodl.kafka.settings import SnapshotSettings, WorkerSettings
from bodl.kafka.state import state_topic
from bodl.kafka.topics.names import TopicNames
from harness.commands import logging_restored
from harness.simulation import judge
from harness.simulation.clients import Cluster
from harness.simulation.fleet import NAMES, Fleet
from harness.simulation.scheduler import EPOCH_MS, Scheduler

_FAULTS_S, _INPUT_S, _LONGEST_CALM_S = 2.5, 3.5, 30.0
_CHUNK_BYTES = 160


class Shape(NamedTuple):
    partitions: int
    label_partitions: int
    models: int | None

    def __str__(self):
        labels = f", labels in {self.label_partitions}" if self.label_partitions else ""
        models = f", `--models {self.models}`" if self.models else ""
        return f"Events in {self.partitions} partition{'s' * (self.partitions > 1)}{labels}{models}"


SHAPES = (Shape(1, 0, None), Shape(2, 0, None), Shape(2, 2, None), Shape(3, 1, 1), Shape(4, 2, 2))


class Outcome(NamedTuple):
    seed: int
    shape: Shape
    failure: str | None
    faults: int
    lost_answers: int
    commits: int
    restores: int
    events: list

    @property
    def trace(self):
        return [f"{time:7.3f} {' '.join(map(str, words))}" for time, *words in self.events]


class Schedule:
    def __init__(self, seed):
        self._seed, self._rng = seed, (rng := random.Random(seed))
        self._shape = shape = SHAPES[seed % len(SHAPES)]
        self._model_count = shape.models or shape.partitions
        self._names = names = TopicNames.of("app", labels=shape.label_partitions and "app.labels")
        counts = dict.fromkeys((names.events, *names.outputs), shape.partitions)
        counts |= dict.fromkeys(names.inputs[1:], shape.label_partitions)
        counts |= dict.fromkeys((names.state, names.ownership(shape.models)), self._model_count)
        self.scheduler = Scheduler(rng)
        self._cluster = Cluster(self.scheduler, counts)
        self._inputs = [it for it in self._cluster.partitions.values() if it.topic in names.inputs]
        snapshots = SnapshotSettings(interval_s=rng.choice((0.2, 1, 60)), kept=rng.choice((2, 3)))
        settings = functools.partial(
            WorkerSettings,
            models=shape.models,
            commit_interval_ms=rng.choice((30, 200)),
            merge_wait_s=rng.choice((0.1, 10)),
            snapshots=snapshots,
        )
        timeouts_s = (rng.choice((0.3, 0.8)), rng.choice((1, 3)))
        self._fleet = Fleet(self._cluster, names, settings, *timeouts_s)
        self.scheduler.note(shape, settings.keywords, "session and transaction:", timeouts_s)

    def run(self):
        try:
            self._disturb()
            failure = self._calm_down()
        finally:
            events = list(self.scheduler.trace)
            for process in self._fleet.workers:
                process.unwind()
        reports = [worker.report() for worker in self._fleet.workers.values()]
        if any(it.replay_mismatches for it in reports):
            failure = failure or "A replay gave another digest than was committed."
        return Outcome(
            self._seed,
            self._shape,
            failure,
            self._fleet.faults,
            self._cluster.lost_answers,
            sum(it.commits.count for it in reports),
            sum(it.restores.count for it in reports),
            events,
        )

    def _disturb(self):
        rng, after = self._rng, self.scheduler.after
        self._cluster.loss_rate = rng.choice((0, 0.01, 0.04))
        for name in rng.sample(NAMES, rng.choice((1, 2))):
            self._fleet.start(name)
        for _ in range(30):
            after(max(0, rng.uniform(-0.2, _INPUT_S)), self._feed)
        for _ in range(rng.randint(2, 6)):
            after(rng.uniform(0.2, _FAULTS_S), self._fleet.strike)
        for _ in range(rng.randrange(8)):
            after(rng.uniform(0, _INPUT_S), self._compact)
        self.scheduler.run(_INPUT_S)

    def _calm_down(self):
        """With no more faults, the workers must get to the end, and then stop when told to."""
        fleet, cluster, names = self._fleet, self._cluster, self._names
        cluster.loss_rate = 0
        for process in fleet.alive:
            process.tripwire = None
        while not (fleet.failure or judge.is_caught_up(cluster, names)):
            if self.scheduler.time > _INPUT_S + _LONGEST_CALM_S:
                return judge.violation(cluster, names, self._model_count)
            if not fleet.alive:
                fleet.start(NAMES[0])
            self.scheduler.run(self.scheduler.time + 0.2)
        give_up_at = self.scheduler.time + _LONGEST_CALM_S
        while not fleet.failure and (fleet.alive or not cluster.is_settled):
            if self.scheduler.time > give_up_at:
                return "A worker does not stop when it is told to."
            for process in fleet.alive:
                fleet.workers[process].stop()
            self.scheduler.run(self.scheduler.time + 0.2)
        return fleet.failure or judge.violation(cluster, names, self._model_count)

    def _feed(self):
        """Timestamps tie and fall, and a transactional producer's markers take offsets."""
        rng = self._rng
        for _ in range(rng.randrange(1, 6)):
            partition = rng.choice(self._inputs)
            value = f"{partition.topic} {partition.number} {partition.end}".encode()
            timestamp = EPOCH_MS + 50 * (int(self.scheduler.time * 20) - rng.randrange(3))
            partition.append(None, value, timestamp)
            if rng.random() < 0.1:
                partition.write_marker()

    def _compact(self):
        for model in range(self._model_count):
            self._cluster.partitions[self._names.state, model].compact()


def simulate(seeds):
    """The outcome of each seed's schedule."""

    def record(logger, level, entry):
        scheduler = schedule.scheduler
        scheduler.note(scheduler.process.name, entry.pop("event"), entry)
        raise structlog.DropEvent

    def at_once(limit_s, what, call):
        return call()  # A simulated call times out by itself.

    with contextlib.ExitStack() as stack:
        stack.enter_context(logging_restored())
        structlog.configure(processors=[record], wrapper_class=structlog.BoundLogger)
        for owner, name, value in (
            (deadline, "close", lambda it: it.close()),
            (transactions, "within", at_once),
            (state_topic, "CHUNK_BYTES", _CHUNK_BYTES),
            (Heap, "trim", lambda _: None),
            (Heap, "trim_if_grown", lambda _: None),
        ):
            stack.enter_context(mock.patch.object(owner, name, value))
        for seed in seeds:
            schedule = Schedule(seed)
            # A batch that fills its limit is learned beside the next poll.
            limit = 1 + seed % 3 if seed % 2 else batch_limits.MOST_RECORDS
            with mock.patch.multiple(batch_limits, FIRST_RECORDS=limit, MOST_RECORDS=limit):
                outcome = schedule.run()
            yield outcome
