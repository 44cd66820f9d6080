"""The tasks of an app that changes its number of models."""

from collections.abc import Mapping

import structlog

from bodl.administration import take_history, take_side_inputs, take_waiting
from bodl.errors import SettingsError
from bodl.kafka.runtime.task_factory import TaskFactory
from bodl.kafka.topics.layout import Layout, model_fields
from bodl.storage.blocks import BlockStore
from bodl.task import ModelTask

log = structlog.get_logger()


def predecessors(
    model: int, layout: Layout, before: Layout, tasks: Mapping[int, ModelTask]
) -> list[int]:
    """The former models that have state and read its partitions. The best trained is first."""
    numbers = {source.partition % before.model_count for source in layout.own_sources(model)}
    return sorted(numbers & tasks.keys(), key=lambda it: (-tasks[it].learner.model_step, it))


def successor(
    model: int,
    layout: Layout,
    before: Layout,
    tasks: Mapping[int, ModelTask],
    factory: TaskFactory,
    blocks: BlockStore,
) -> ModelTask | None:
    """A new model, from the `tasks` that read its partitions `before`. None if none has state."""
    partitions = {source.partition for source in layout.own_sources(model)}
    if not (ranked := predecessors(model, layout, before, tasks)):
        return None
    best, numbers = ranked[0], sorted(ranked)
    settings = tasks[best].learner.settings
    task = factory.restored(
        model, layout.names, tasks[best].model_state(), warm=True, blocks=blocks
    )
    task.retune(settings, tasks[best].stream)
    take_side_inputs(task, [tasks[number] for number in ranked])
    for number in numbers:
        if tasks[number].learner.settings.kinds != settings.kinds:
            raise SettingsError(
                f"Models {best} and {number} give their fields different kinds, so they cannot be "
                "put together, and nothing was changed. Replace one with `bodl state import`."
            )
        if number != best:
            take_history(task, tasks[number])
    history = task.core.deriver.history
    if history and before.model_count % layout.model_count:
        history.note_split()
    for number in numbers:
        take_waiting(task, tasks[number], partitions)
    if (pending := int(task.accounts.quality()["pending"])) > task.stream.join.max_pending:
        log.warning(
            f"The model now has {pending:,} events that wait for labels, and its bound was "
            f"{task.stream.join.max_pending:,}. Give it a higher --max-pending to keep them all.",
            problem="pending-over-bound",
            **model_fields(model),
        )
    return task
