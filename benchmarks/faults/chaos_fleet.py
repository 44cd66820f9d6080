"""Workers on a local cluster, and the faults that can befall either."""

import contextlib
import os
import random
import shutil
import time
from collections.abc import Iterator, Sequence
from signal import SIGCONT, SIGKILL, SIGSTOP

from bodl.broker import LocalCluster
from harness.processes import WorkerProcess, eventually
from harness.rig import Rig
from harness.tripwire import AMID_FIT, COMMIT_STEPS

_NAMES = "abc"
_BETWEEN_REFITS_S = 1200
_OPTIONS = (
    *("-X", "transaction.timeout.ms=3000", "-X", "heartbeat.interval.ms=400"),
    *("-X", "fetch.wait.max.ms=120"),
    *("--snapshot-interval-s", 2, "--commit-interval-ms", 100),
)


class Fleet:
    """Each fault is a method, named in the report by its docstring."""

    def __init__(self, cluster: LocalCluster, rig: Rig, options: Sequence[str] = ()) -> None:
        self._options = (*_OPTIONS, *options)
        self._cluster = cluster
        self._rig = rig
        self.workers: dict[str, WorkerProcess] = {}
        self._start(_NAMES[0])

    def kill_in_commit(self, rng: random.Random) -> None:
        """SIGKILL at a step of the commit"""
        name = self._trip(rng, rng.choice(COMMIT_STEPS), SIGKILL)
        self.workers[name].wait()
        self._start(name)

    def kill_anywhere(self, rng: random.Random) -> None:
        """SIGKILL at a random moment"""
        name = self._victim(rng)
        time.sleep(rng.uniform(0, 0.2))
        self.workers[name].kill()
        self._start(name)

    def kill_in_refit(self, rng: random.Random) -> None:
        """SIGKILL while the trees are being refitted"""
        name = self._trip(rng, AMID_FIT, SIGKILL, _BETWEEN_REFITS_S)
        self.workers[name].wait()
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
        self.workers.pop(self._trip(rng, rng.choice(COMMIT_STEPS), SIGKILL)).wait()

    def freeze_until_replaced(self, rng: random.Random) -> None:
        """SIGSTOP in a commit, woken after a takeover"""
        self._ensure_two()
        step = rng.choice(("begun", "before-offsets", "after-offsets"))
        worker = self.workers[self._trip(rng, step, SIGSTOP)]
        time.sleep(0.5)
        self._rig.await_end()
        worker.signal(SIGCONT)

    def freeze_for_a_while(self, rng: random.Random) -> None:
        """SIGSTOP in a commit, for up to 3 s"""
        worker = self.workers[self._trip(rng, rng.choice(COMMIT_STEPS), SIGSTOP)]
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

    def lose_disk(self, rng: random.Random) -> None:
        """SIGKILL, and a restart with an empty disk"""
        name = self._victim(rng)
        self.workers[name].kill()
        shutil.rmtree(self._rig.state_dir(name), ignore_errors=True)
        self._start(name)

    def delete_cache(self, rng: random.Random) -> None:
        """The cache deleted under a running worker"""
        shutil.rmtree(self._rig.state_dir(self._victim(rng)), ignore_errors=True)
        time.sleep(1)

    def damage_cache(self, rng: random.Random) -> None:
        """Cached blocks overwritten in part, or cut short"""
        for path in sorted(self._rig.state_dir(self._victim(rng)).glob("*/*/*"))[::3]:
            with contextlib.suppress(OSError), path.open("r+b") as file:
                file.seek(rng.randrange(2000))
                file.write(rng.randbytes(8)) if rng.random() < 0.7 else file.truncate()
        time.sleep(1)

    def block_cache(self, rng: random.Random) -> None:
        """The cache unusable for 2 s"""
        folder = self._rig.state_dir(self._victim(rng))
        folder.parent.mkdir(exist_ok=True)
        while not folder.is_file():  # A file in its place fails every read and write.
            shutil.rmtree(folder, ignore_errors=True)
            with contextlib.suppress(OSError):
                folder.touch()
        time.sleep(2)
        folder.unlink()

    def kill_broker(self, rng: random.Random) -> None:
        """A broker killed and restarted"""
        with self._broker_down(rng):
            pass

    def restart_broker(self, rng: random.Random) -> None:
        """A broker stopped in good order and restarted"""
        self._cluster.restart(rng.choice(self._cluster.nodes))

    def freeze_broker(self, rng: random.Random) -> None:
        """A broker frozen for up to 8 s"""
        pid = self._cluster.pid(rng.choice(self._cluster.nodes))
        os.kill(pid, SIGSTOP)
        time.sleep(rng.uniform(1, 8))
        os.kill(pid, SIGCONT)

    def kill_broker_in_commit(self, rng: random.Random) -> None:
        """A broker killed at a step of a worker's commit"""
        worker = self.workers[self._trip(rng, rng.choice(COMMIT_STEPS), SIGSTOP)]
        with self._broker_down(rng):
            worker.signal(SIGCONT)

    def kill_broker_in_restore(self, rng: random.Random) -> None:
        """A worker killed, and a broker as it restores"""
        name = self._victim(rng)
        self.workers[name].kill()
        self._start(name, until="assigned")
        self.kill_broker(rng)

    def check(self) -> None:
        for worker in self.workers.values():
            if not worker.alive:
                raise RuntimeError(f"A worker has exited by itself:\n{worker.text[-3000:]}")

    @contextlib.contextmanager
    def _broker_down(self, rng: random.Random) -> Iterator[None]:
        node = rng.choice(self._cluster.nodes)
        self._cluster.kill(node)
        yield
        self._cluster.restart(node)

    def _victim(self, rng: random.Random) -> str:
        """A worker that has models. With fewer models than workers, some are spares."""
        return rng.choice(eventually(self._owners, "a worker to be assigned a model"))

    def _owners(self) -> list[str]:
        return sorted(name for name, worker in self.workers.items() if worker.models)

    def _trip(self, rng: random.Random, step: str, signal: int, timeout_s: float = 120) -> str:
        """Have a worker send itself the signal at that step, and say which did."""
        while True:
            name = self._victim(rng)
            if self.workers[name].trip_while_owner(step, signal, timeout_s):
                return name

    def _ensure_two(self) -> None:
        if len(self.workers) < 2:
            self._start(next(name for name in _NAMES if name not in self.workers))

    def _start(self, name: str, until: str = "serving") -> None:
        self.workers[name] = self._rig.spawn(*self._options, name=name)
        self.workers[name].await_log("assigned")
        worker = self.workers[name]
        eventually(lambda: not worker.models or worker.logged(until), f"{name} to log {until}")
