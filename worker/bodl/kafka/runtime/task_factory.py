"""How a worker makes its tasks: new, from a model file, or from a snapshot."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bodl.core.settings import StreamSettings
from bodl.core.side import joiner
from bodl.core.target import target_of
from bodl.errors import SettingsError, SnapshotError
from bodl.kafka.topics.names import TopicNames
from bodl.learner.presets import RECIPES
from bodl.learner.settings import ModelSettings
from bodl.learner.trees.booster import load_lightgbm
from bodl.read.codec.schema_source import SchemaSource
from bodl.sections import Section
from bodl.snapshot import unpack
from bodl.storage.blocks import BlockLost, BlockStore
from bodl.storage.model_file import open_model_file, read_model
from bodl.task import ModelTask, holds_task, warm_up


def read_model_file(path: Path) -> bytes:
    try:
        snapshot = read_model(path)
        unpack(snapshot)
    except OSError as error:
        raise SettingsError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except SnapshotError as error:
        raise type(error)(
            f"Cannot use {path}: {error}. Give a file that this release wrote, "
            "with `bodl evaluate --save` or `bodl state export`."
        ) from error
    return snapshot


def model_settings(snapshot: bytes) -> ModelSettings:
    return ModelSettings.from_facts(unpack(snapshot)["learner"].facts["settings"])


@contextlib.contextmanager
def exported_task(path: Path) -> Iterator[ModelTask]:
    """The whole task in a file that `read_model_file` has accepted."""
    try:
        with open_model_file(path) as (snapshot, blocks):
            if not holds_task(sections := unpack(snapshot)):
                raise SettingsError(
                    f"{path} holds only a model. Leave out --with-waiting, or give a file from "
                    "`bodl state export`."
                )
            yield ModelTask.from_state(sections, blocks=blocks)
    except BlockLost as error:
        raise SnapshotError(f"Cannot use {path}: {error}. Export it again.") from error


@dataclass(frozen=True)
class TaskFactory:
    model: ModelSettings = field(default_factory=ModelSettings)
    stream: StreamSettings = field(default_factory=StreamSettings)
    engine: str = "compiled"
    device: str = "cpu"
    schemas: SchemaSource | None = None
    initial_model: bytes | None = field(default=None, repr=False)  # For models without state.

    def __post_init__(self) -> None:
        target_of(self.model).check(self.stream)

    def warm_up(self, names: TopicNames) -> None:
        """Compile, and find out now if the initial model cannot be used."""
        warm_up(self.model, self.engine)
        if RECIPES[self.model.preset].refitted_trees or self.model.regression:
            load_lightgbm()  # Later, the import would hold predictions up.
        if self.stream.side_inputs:
            joiner.warm_up()
        if self.initial_model is not None:
            self.new(0, names)

    def new(self, number: int, names: TopicNames, blocks: BlockStore | None = None) -> ModelTask:
        if self.initial_model is None:
            options = self._options(names)
            task = ModelTask(number, self.model, self.stream, blocks=blocks, **options)
            task.watch.checks_fields = False  # The loop chooses one model for that.
            return task
        task = self.restored(number, names, unpack(self.initial_model), warm=True, blocks=blocks)
        if misfits := self.model.misfits(task.learner.settings):
            raise SettingsError(
                f"The model given to --init does not fit: {'; '.join(misfits)}. "
                "Run with the settings that it was trained with."
            )
        task.retune(self.model, self.stream)
        return task

    def restored(
        self,
        number: int,
        names: TopicNames,
        sections: dict[str, Section],
        *,
        warm: bool = False,
        blocks: BlockStore | None = None,
    ) -> ModelTask:
        """With the stored settings, which a replay must use. `warm` takes only the model."""
        task = ModelTask.from_state(
            sections, number, warm_start=warm, blocks=blocks, **self._options(names)
        )
        task.watch.checks_fields = False
        return task

    def _options(self, names: TopicNames) -> dict[str, Any]:
        topics = (names.events, names.labels)
        return {
            "engine": self.engine,
            "device": self.device,
            "topics": topics,
            "schemas": self.schemas,
        }
