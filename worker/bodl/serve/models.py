"""The models that a server answers with: one from a file, or the copies that a follower keeps."""

import contextlib
import dataclasses
import gc
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, Protocol

from bodl.core.peek import Answer
from bodl.core.side import joiner
from bodl.errors import BodlError
from bodl.kafka.client.reader import LogReader
from bodl.kafka.client.retry import Cancelled
from bodl.kafka.follow.follower import ROUND_S, Follower
from bodl.kafka.follow.replica import Replaying
from bodl.kafka.runtime.task_factory import TaskFactory, read_model_file
from bodl.kafka.settings import WorkerSettings
from bodl.kafka.topics.names import TopicNames
from bodl.learner.trees.booster import load_lightgbm
from bodl.read.codec.schema_source import SchemaSource
from bodl.read.inputs import Rejection
from bodl.read.records import Records
from bodl.read.settings import FieldMapping
from bodl.serve.turns import TurnLock, Turns
from bodl.snapshot import unpack
from bodl.storage.model_file import open_model_file
from bodl.task import ModelTask, warm_up


class ServedModel(Protocol):
    def peek(self, events: Records, reason_count: int = 0) -> list[Answer | Rejection]: ...


class Served(NamedTuple):
    scorers: Mapping[int, ServedModel]
    model_count: int = 1
    partition_count: int = 1
    steps: Mapping[int, int] = {}


class Models:
    """Models that never change. `lock` is held while any of them is used."""

    def __init__(self, served: Served) -> None:
        self.lock = TurnLock()
        self._served = served

    def served(self) -> Served:
        return self._served

    def stale_s(self, number: int) -> float | None:
        """How long ago the model was last known to be the newest. None if it follows nothing."""
        return None

    @property
    def problem(self) -> str | None:
        return None

    @property
    def loads(self) -> int:
        return 1

    def run(self, stop: threading.Event) -> None:
        """Keep the models up to date, until told to stop."""
        stop.wait()


def _prepare(task: ModelTask) -> None:
    """Compile now what the first request would wait for."""
    warm_up(task.learner.settings)
    if task.stream.side_inputs:
        joiner.warm_up()
    task.peek(Records([0], [0], [b"0"], [b'{"id": 0, "x": 1}']), 1)


def from_file(path: Path, fields: FieldMapping) -> Models:
    """`fields` replace the stored ones, unless they are the defaults."""
    sections = unpack(read_model_file(path))
    # An export's index and answers are in its blocks. Once it is loaded, `peek` reads none.
    with open_model_file(path) as (_, blocks):
        task = ModelTask.from_state(sections, blocks=blocks)
    if fields != FieldMapping():
        task.retune(task.learner.settings, dataclasses.replace(task.stream, fields=fields))
    _prepare(task)
    return Models(Served({0: task}, steps={0: task.learner.model_step}))


class FollowedModels(Models):
    def __init__(
        self,
        reader: LogReader,
        names: TopicNames,
        schemas: SchemaSource | None,
        stop: threading.Event,
        state_dir: Path | None = None,
    ) -> None:
        super().__init__(Served({}))
        self._prepared: set[str] = set()
        replaying = Replaying(Turns(self.lock).replay, self._prepare_copy, may_take_over=False)
        factory, settings = TaskFactory(schemas=schemas), WorkerSettings(state_dir=state_dir)
        self.follower = Follower(reader, names, factory, settings, replaying, stop=stop)
        self._no_state = f"The app {names.app} has stored no model yet. Check that `bodl run` runs."

    def served(self) -> Served:
        replicas, model_count, partition_count = self.follower.followed
        tasks = {number: replica.task for number, replica in replicas.items()}
        steps = {number: replica.progress.model_step for number, replica in replicas.items()}
        return Served(tasks, model_count, partition_count, steps)

    def stale_s(self, number: int) -> float | None:
        now = time.monotonic()
        return round(now - self.follower.current_at.get(number, now), 3)

    @property
    def problem(self) -> str | None:
        follower = self.follower
        is_empty = follower.current_at and not follower.followed.replicas
        return follower.problem or (self._no_state if is_empty else None)

    @property
    def loads(self) -> int:
        return self.follower.loads

    def run(self, stop: threading.Event) -> None:
        with contextlib.suppress(Cancelled):
            while not stop.wait(ROUND_S):
                self.follower.catch_up()

    def _prepare_copy(self, task: ModelTask) -> None:
        # Its worker checks the fields, and gives the reasons for the topic's events.
        task.watch.checks_fields, settings, stream = False, task.learner.settings, task.stream
        if stream.answers.explain:
            answers = dataclasses.replace(stream.answers, explain=0)
            task.core.configure(dataclasses.replace(stream, answers=answers))
        design = repr((settings.preset, settings.kinds, bool(task.stream.side_inputs)))
        if design not in self._prepared:
            _prepare(task)
            if task.learner.model.recipe.refitted_trees:
                with contextlib.suppress(BodlError):  # The first fit will report it.
                    load_lightgbm()  # The import would hold requests up for a second.
            gc.collect()  # Or the first one to come would look through all that was loaded.
            self._prepared.add(design)
