"""Real workers in simulated processes, and the faults that befall them."""

import traceback

from bodl.errors import BodlError
from bodl.kafka.runtime.worker import Worker
from harness.simulation.clients import COMMIT_STEPS, RESTORE_STEPS, SimulatedConnection
from harness.simulation.scheduler import Process
from harness.simulation.task import ChainFactory

NAMES = "abc"
_STEPS = (*COMMIT_STEPS, *COMMIT_STEPS, *RESTORE_STEPS, *[None] * 6)  # None is any moment.


class Fleet:
    def __init__(self, cluster, names, settings, session_s, transaction_s):
        self._cluster, self._names, self._settings = cluster, names, settings
        self._scheduler, self._rng = cluster.scheduler, cluster.scheduler.rng
        self._session_s = session_s
        self._properties = {
            "session.timeout.ms": str(int(session_s * 1000)),
            "transaction.timeout.ms": str(int(transaction_s * 1000)),
        }
        self.workers = {}  # By process, the dead ones too.
        self.failure = None
        self.faults = 0  # Those that have struck.
        self._twinned = set()

    @property
    def alive(self):
        return [process for process in self.workers if not process.dead]

    def start(self, name):
        process = Process(self._scheduler, name)
        connection = SimulatedConnection("simulated", self._properties, self._cluster, process)
        factory, settings = ChainFactory(process=process), self._settings(instance_id=name)
        worker = self.workers[process] = Worker(connection, self._names, factory, settings, process)

        def run():
            try:
                worker.run()
            except Exception as error:
                is_twin = name in self._twinned and "--instance-id of its own" in str(error)
                if not (is_twin or process.dead):
                    text = error if isinstance(error, BodlError) else traceback.format_exc()
                    self.failure = self.failure or f"Worker {name} stopped by itself: {text}"
            process.dead = True
            self._cluster.group.expect_silence(process, self._session_s)

        self._scheduler.note(name, "starts")
        process.spawn(run)

    def start_if_missing(self, name):
        if not any(process.name == name for process in self.alive):
            self.start(name)

    def strike(self):
        """One fault, at once or when its victim next reaches some step."""
        fault, step = self._rng.choice(_FAULTS), self._rng.choice(_STEPS)
        if not self.alive:
            self.start(self._rng.choice(NAMES))
            return
        owners = [it for it in self.alive if self.workers[it].report().models]
        victim = self._rng.choice(owners or self.alive)

        def happen():
            self.faults += 1
            self._scheduler.note(victim.name, "FAULT:", fault.__doc__)
            fault(self, victim)

        if step:
            victim.tripwire = (step, happen)
        else:
            happen()

    def kill(self, victim):
        """Killed, and restarted sooner or later"""
        victim.dead = True
        self._cluster.group.expect_silence(victim, self._session_s)
        self._soon(self._session_s * self._rng.choice((0.2, 2)), self.start_if_missing, victim.name)

    def kill_unnoticed(self, victim):
        """Killed, and kept in the group by a coordinator that has lost its session timer"""
        victim.dead = True
        self._soon(0.3, self.start_if_missing, self._rng.choice(NAMES))

    def freeze(self, victim):
        """Frozen, often until another worker has taken over"""
        victim.frozen_until = self._scheduler.time + self._rng.uniform(0, 2 * self._session_s + 0.5)
        self._cluster.group.expect_silence(victim, self._session_s)
        self._soon(0.3, self.start_if_missing, self._rng.choice(NAMES))

    def replace_while_frozen(self, victim):
        """Frozen, and woken after a worker with its instance id has started"""
        self._twinned.add(victim.name)
        self.freeze(victim)
        self.start(victim.name)

    def cut_off(self, victim):
        """Removed from the group while it runs on"""
        self.start_if_missing(self._rng.choice(NAMES))
        if consumer := self._cluster.group.members.get(victim.name):
            self._cluster.group.remove(consumer)

    def restart(self, victim):
        """Stopped in good order, and restarted unless it is slow to go"""
        self.workers[victim].stop()
        self._soon(1.0, self.start_if_missing, victim.name)

    def rebalance(self, victim):
        """A rebalance, perhaps with a new worker"""
        self.start_if_missing(self._rng.choice(NAMES))
        self._cluster.group.rebalance()

    def _soon(self, within_s, action, *arguments):
        self._scheduler.after(self._rng.random() * within_s, action, *arguments)


_FAULTS = (
    *[Fleet.kill] * 4,
    *[Fleet.freeze] * 3,
    Fleet.replace_while_frozen,
    Fleet.kill_unnoticed,
    Fleet.cut_off,
    Fleet.restart,
    Fleet.rebalance,
)
