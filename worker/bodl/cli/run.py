"""`bodl run`: the worker."""

import gc
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Annotated, Literal

from typer import Context, Option

from bodl.cli.groups import Group
from bodl.cli.options import (
    ConnectionOptions,
    DeviceOption,
    EngineOption,
    MetricsOptions,
    ModelOptions,
    TopicOptions,
)
from bodl.cli.remembered import SETTINGS
from bodl.cli.signals import stop_requests
from bodl.cli.stream_options import RegistryOptions, StreamOptions
from bodl.kafka.settings import OutputTimestamp, SnapshotSettings, WorkerSettings
from bodl.kafka.state.app_settings import SettingsChanged, SettingsInForce

_START_GRACE_S, _RELAY_S = 2.0, 0.5
# More than a batch makes and frees again, so that the garbage collector never visits those.
_YOUNG_OBJECTS = 50_000

ManageTopicsOption = Annotated[
    bool,
    Option(help="Create missing topics and check existing ones. Off for locked-down clusters."),
]


def snapshot_options(
    snapshot_interval_s: Annotated[
        float | None,
        Option(
            help="The longest that a change goes without a snapshot.",
            show_default="60, or up to 6 hours for a small change",
        ),
    ] = SnapshotSettings.interval_s,
    snapshots_kept: Annotated[
        int, Option(help="Snapshots kept for each model.")
    ] = SnapshotSettings.kept,
    snapshot_spacing_s: Annotated[
        float, Option(help="Older snapshots are thinned until they lie this far apart.")
    ] = SnapshotSettings.spacing_s,
) -> SnapshotSettings:
    return SnapshotSettings(
        interval_s=snapshot_interval_s, kept=snapshots_kept, spacing_s=snapshot_spacing_s
    )


SnapshotOptions = Annotated[SnapshotSettings, Group(snapshot_options, "Snapshots")]


def worker_options(
    *,
    instance_id: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="This worker's identity: the same after a restart, and no other worker's.",
            show_default="HOST-0, HOST-1, ...",
        ),
    ] = None,
    models: Annotated[
        int | None,
        Option(
            metavar="K",
            help="How many models share the partitions. Model m reads each p with p % K = m.",
            show_default="1 with --entity, else one for each partition",
        ),
    ] = None,
    merge_wait_s: Annotated[
        float, Option(help="How long a model waits for a partition whose backlog does not arrive.")
    ] = WorkerSettings.merge_wait_s,
    commit_interval_ms: Annotated[
        int, Option(help="Outputs become visible at each commit.")
    ] = WorkerSettings.commit_interval_ms,
    stop_at_end: Annotated[
        bool, Option("--stop-at-end", help="Exit once all input is committed.")
    ] = False,
    standby: Annotated[
        bool, Option("--standby", help="Follow other workers' models, to take them over at once.")
    ] = False,
    manage_topics: ManageTopicsOption = True,
    on_gap: Annotated[
        Literal["stop", "skip"], Option(help="If retention has removed input that is still needed.")
    ] = "stop",
    output_timestamp: Annotated[
        OutputTimestamp,
        Option(help="What outputs carry. auto is the input's, or the present if that is old."),
    ] = WorkerSettings.output_timestamp,
    accept_partitions: Annotated[
        int | None,
        Option(metavar="N", help="Go on although the input's partition count has changed to N."),
    ] = None,
    state_dir: Annotated[
        Path | None,
        Option(
            metavar="DIR",
            help="A local cache of waiting events and history. Losing it loses nothing.",
            show_default="state in bodl's cache folder",
        ),
    ] = None,
    snapshots: SnapshotOptions,
) -> WorkerSettings:
    return WorkerSettings(
        instance_id=instance_id,
        models=models,
        merge_wait_s=merge_wait_s,
        commit_interval_ms=commit_interval_ms,
        state_dir=state_dir,
        snapshots=snapshots,
        stop_at_end=stop_at_end,
        standby=standby,
        manage_topics=manage_topics,
        on_gap=on_gap,
        output_timestamp=output_timestamp,
        accept_partitions=accept_partitions,
    )


@contextmanager
def _unless_stopped(stop: threading.Event) -> Iterator[None]:
    """A change of settings starts the worker again, which a request to stop must prevent."""
    try:
        yield
    except SettingsChanged:
        if not stop.is_set():
            raise


def run(
    context: Context,
    *,
    unset: Annotated[
        list[str] | None,
        Option(metavar="OPTIONS", help="Put these remembered options back to their defaults."),
    ] = None,
    connection: ConnectionOptions,
    topics: TopicOptions,
    settings: Annotated[WorkerSettings, Group(worker_options, "Worker")],
    model: ModelOptions,
    init: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="A saved model, to start from if there is no state.",
            rich_help_panel="Model",
        ),
    ] = None,
    engine: EngineOption = "compiled",
    device: DeviceOption = "cpu",
    stream: StreamOptions,
    registry: RegistryOptions,
    metrics: MetricsOptions,
) -> None:
    """Run the worker: predict every event, learn from every label, exactly once.

    The app remembers its options. One that is left out keeps its value from the last start.
    """
    with stop_requests() as stop, _unless_stopped(stop), ExitStack() as stack:
        from bodl.kafka.runtime.task_factory import TaskFactory, read_model_file
        from bodl.kafka.runtime.worker import Worker

        schemas = None
        if registry is not None:
            from bodl.kafka.client.registry import Registry

            schemas = Registry(registry, topics)
            stack.callback(schemas.close)
            schemas.check()
        initial_model = read_model_file(init) if init else None
        factory = TaskFactory(model, stream, engine, device, schemas, initial_model)
        in_force = SettingsInForce(context.meta[SETTINGS])
        worker = Worker(connection, topics, factory, settings, in_force=in_force)
        if metrics.port is not None:
            from bodl.observe.server import serve

            stack.enter_context(serve(metrics.host, metrics.port, worker.report))

        finished = threading.Event()

        def relay_stop() -> None:
            while not stop.wait(_RELAY_S):
                if finished.is_set():
                    return
            worker.stop()
            # The compiler cannot be interrupted, and a worker that has not joined holds nothing.
            if not finished.wait(_START_GRACE_S) and worker.report().phase == "starting":
                os._exit(0)

        threading.Thread(target=relay_stop, daemon=True).start()
        stack.callback(finished.set)
        gc.freeze()  # A full collection over all that was imported would hold a commit up.
        stack.callback(gc.unfreeze)
        stack.callback(gc.set_threshold, *gc.get_threshold())
        gc.set_threshold(_YOUNG_OBJECTS)
        worker.run()
