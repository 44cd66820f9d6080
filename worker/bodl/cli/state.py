"""`bodl state`: list, export, import, roll back, reset and rescale the stored models."""

import json
import re
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer
from rich.console import Console
from rich.table import Table
from typer import Argument, Option

from bodl.cli.groups import Group
from bodl.cli.options import ConnectionOptions, TopicOptions
from bodl.cli.remembered import SETTINGS
from bodl.cli.run import ManageTopicsOption, SnapshotOptions
from bodl.cli.stream_options import RegistryOptions
from bodl.errors import BodlError, SettingsError, SnapshotError
from bodl.kafka.client.connection import Connection
from bodl.kafka.client.registry import Registry, RegistrySettings
from bodl.kafka.settings import ResetInput, ResetTarget, WorkerSettings
from bodl.kafka.state.app_settings import AppSettings
from bodl.kafka.state.progress import Progress, SnapshotRef
from bodl.kafka.state.state_topic import read_progress
from bodl.kafka.topics.layout import model_fields
from bodl.kafka.topics.names import TopicNames
from bodl.text import printable

if TYPE_CHECKING:
    from bodl.kafka.admin.editor import Editor

app = typer.Typer(help="List, export, import, roll back, reset and rescale the stored models.")

YesOption = Annotated[bool, Option("--yes", help="Do not ask first.")]
# BODL_MODEL is left free for commands that take a model's file.
_MODEL_VARIABLE: dict[str, Any] = {"envvar": "BODL_STATE_MODEL", "show_envvar": False}
ModelsOption = Annotated[
    list[int] | None,
    Option("--model", metavar="N", help="Only this model.", show_default="all", **_MODEL_VARIABLE),
]
PartitionsOption = Annotated[
    list[int] | None, Option(metavar="N", help="Only the model that reads this partition.")
]
SnapshotOption = Annotated[
    int | None, Option(metavar="NUMBER", help="A snapshot's number, from `bodl state list`.")
]
HistoryOption = Annotated[
    bool, Option("--with-history", help="Also take its entity history, in place of the app's.")
]

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}


class Editing(NamedTuple):
    connection: Connection
    names: TopicNames
    settings: WorkerSettings
    registry: RegistrySettings | None  # For replaying what a crashed worker had not snapshotted.
    yes: bool
    remembered: AppSettings

    @contextmanager
    def after_asking(self, question: str, *, rescaling: bool = False) -> Iterator["Editor"]:
        from bodl.kafka.admin.editor import open_editor, refuse_if_running
        from bodl.kafka.runtime.task_factory import TaskFactory

        refuse_if_running(self.connection, self.names.app)
        confirm(question, self.yes)
        with ExitStack() as stack:
            schemas = Registry(self.registry, self.names) if self.registry else None
            if schemas:
                stack.callback(schemas.close)
            factory = TaskFactory(schemas=schemas)
            yield stack.enter_context(
                open_editor(
                    self.connection,
                    self.names,
                    factory,
                    self.settings,
                    self.remembered,
                    rescaling=rescaling,
                )
            )


def editing_options(
    context: typer.Context,
    *,
    yes: YesOption = False,
    models: Annotated[
        int | None,
        Option(metavar="K", help="How many models the app has.", show_default="as in its state"),
    ] = None,
    connection: ConnectionOptions,
    topics: TopicOptions,
    manage_topics: ManageTopicsOption = True,
    snapshots: SnapshotOptions,
    registry: RegistryOptions,
) -> Editing:
    settings = WorkerSettings(models=models, snapshots=snapshots, manage_topics=manage_topics)
    return Editing(connection, topics, settings, registry, yes, context.meta.get(SETTINGS, {}))


EditingOptions = Annotated[Editing, Group(editing_options)]


@app.command("list")
def list_snapshots(
    *,
    as_json: Annotated[bool, Option("--json", help="Print an array of objects instead.")] = False,
    connection: ConnectionOptions,
    topics: TopicOptions,
) -> None:
    """Show the snapshots that are kept, newest first."""
    rows: list[dict[str, Any]] = [
        {
            **model_fields(model),
            "snapshot": ref.number,
            "taken_at_ms": ref.taken_at_ms,
            "model_step": ref.model_step,
            "accuracy": ref.accuracy,
            "bytes": ref.size_bytes,
            "in_use": ref == progress.snapshot,
        }
        for model, progress in _stored(connection, topics).items()
        for ref in progress.snapshots
    ]
    if as_json:
        print(json.dumps(rows))
        return
    table = Table("Model", "Snapshot", "Taken", "Model step", "Accuracy", "Bytes", "", box=None)
    table.columns[2].no_wrap = True
    for row in rows:
        del row["partition"]
        row["taken_at_ms"] = _taken_at(row["taken_at_ms"])
        row["accuracy"] = "" if row["accuracy"] is None else f"{row['accuracy']:.1%}"
        row["in_use"] = "in use" if row["in_use"] else ""
        table.add_row(*map(str, row.values()))
    Console(width=None if sys.stdout.isatty() else 120).print(table)


@app.command("export")
def export_snapshot(
    file: Annotated[Path, Argument(help="Where to write it.")],
    *,
    model: Annotated[
        int | None,
        Option(metavar="N", help="Which; needed if there are several.", **_MODEL_VARIABLE),
    ] = None,
    partition: Annotated[
        int | None, Option(metavar="N", help="The model that reads this partition.")
    ] = None,
    snapshot: SnapshotOption = None,
    yes: YesOption = False,
    connection: ConnectionOptions,
    topics: TopicOptions,
) -> None:
    """Write a model's newest snapshot to a file, for --init, import or bodl.BODL.load."""
    from bodl.kafka.state.snapshots import fetch_snapshot, write_snapshot

    if model is None:
        partitions = None if partition is None else [partition]
        model = _only(_chosen(_stored(connection, topics), None, partitions))
    ref, data = fetch_snapshot(connection, topics, model, snapshot)
    if file.exists():
        confirm(f"Overwrite {file}?", yes)
    write_snapshot(connection, topics, model, ref, data, file)
    print(printable(f"Wrote {_describe(model, ref)} to {file}."))


@app.command("import")
def import_model(
    file: Annotated[Path, Argument(help="From `bodl state export` or `bodl evaluate --save`.")],
    *,
    model: ModelsOption = None,
    partition: PartitionsOption = None,
    with_history: HistoryOption = False,
    with_waiting: Annotated[
        bool,
        Option("--with-waiting", help="Also take its history, and add the events that wait in it."),
    ] = False,
    editing: EditingOptions,
) -> None:
    """Replace the models with the one in a file. Positions stay, so nothing is emitted again."""
    from bodl.kafka.runtime.task_factory import exported_task, model_settings, read_model_file

    snapshot = read_model_file(file)
    is_new = False
    with suppress(SnapshotError):  # An import is the remedy for a damaged progress record.
        is_new = not (editing.settings.models or read_progress(editing.connection, editing.names))
    if is_new and model_settings(snapshot).kinds.entities:  # As with `run --init`.
        editing = editing._replace(settings=replace(editing.settings, models=1))
    question = f"Replace {_which(editing.names, model, partition)} with {file}?"
    with ExitStack() as stack:
        waiting = stack.enter_context(exported_task(file)) if with_waiting else None
        editor = stack.enter_context(editing.after_asking(question))
        models, with_history = (
            model or editor.models_of(partition or ()),
            with_history or with_waiting,
        )
        _print_outcome(
            editor.import_model(snapshot, models, with_history=with_history, waiting=waiting)
        )


@app.command()
def rollback(
    *,
    before: Annotated[
        str | None,
        Option(
            metavar="WHEN",
            help="A time (2026-03-01T14:00, UTC by default), or an age (90m, 2h, 1d).",
        ),
    ] = None,
    snapshot: SnapshotOption = None,
    model: ModelsOption = None,
    partition: PartitionsOption = None,
    with_history: HistoryOption = False,
    editing: EditingOptions,
) -> None:
    """Go back to an older model, one further back each time. Nothing is emitted again."""
    from bodl.kafka.state.snapshots import (
        newest_before,
        newest_is_sound,
        no_state,
        numbered,
        previous,
    )

    if before is not None and snapshot is not None:
        raise SettingsError("--before and --snapshot both choose the snapshot. Give one of them.")
    before_ms = None if before is None else moment_ms(before, "--before")
    stored = _stored(editing.connection, editing.names)
    chosen = _chosen(stored, model, partition)
    for missing in set(chosen) - stored.keys():
        raise no_state(editing.names, missing)
    if snapshot is not None:
        targets = {_only(chosen): numbered(stored[chosen[0]], snapshot)}
    elif before_ms is not None:
        targets = {number: newest_before(stored[number], before_ms) for number in chosen}
    else:
        is_sound = partial(newest_is_sound, editing.connection, editing.names)
        targets = {number: previous(stored[number], is_sound) for number in chosen}
    plan = "".join(f"  {_describe(number, ref)}\n" for number, ref in targets.items())
    question = (
        f"{plan}Go back to the above, and discard what {editing.names.app} has learned since?"
    )
    with editing.after_asking(question) as editor:
        _print_outcome(
            editor.roll_back(
                {number: ref.number for number, ref in targets.items()}, with_history=with_history
            )
        )


@app.command()
def reset(
    *,
    to: Annotated[
        ResetTarget,
        Option(
            help="Go on from the state's position, the group's offsets, or an end of the input."
        ),
    ] = "state",
    inputs: Annotated[
        ResetInput,
        Option(
            "--input",
            metavar="ROLE|TOPIC",
            help="Where --to applies: all, events, labels, context, tables, a topic, or replaced, "
            "which is any that is not the topic it was.",
        ),
    ] = "all",
    keep_model: Annotated[bool, Option("--keep-model", help="Change only the position.")] = False,
    model: ModelsOption = None,
    partition: PartitionsOption = None,
    editing: EditingOptions,
) -> None:
    """Start new models, or move the position in the input, or both."""
    which = {"all": "every input", "replaced": "each replaced input"}.get(inputs, f"the {inputs}")
    consequence = {
        "state": "from where it stands",
        "group": f"from the group's offsets in {which}, which may repeat or skip records",
        "earliest": f"from the start of {which}, even what was answered before",
        "latest": f"from the end of {which}, skipping what is unread",
    }[to]
    if partition and to != "state":
        consequence = f"in partition {_listed(partition)} {consequence}"
    action = "Keep" if keep_model else "Discard"
    question = f"{action} {_which(editing.names, model, partition)}, and go on {consequence}?"
    with editing.after_asking(question) as editor:
        chosen = model or editor.models_of(partition or ())
        _print_outcome(
            editor.reset(chosen, to, keep_model=keep_model, inputs=inputs, partitions=partition)
        )


@app.command()
def rescale(context: typer.Context, *, editing: EditingOptions) -> None:
    """Change the number of models to --models. Positions, history and waiting events stay."""
    app, wanted = editing.names.app, editing.settings.models
    source = context.get_parameter_source("models")
    if source and source.name == "DEFAULT":
        raise SettingsError("The new number of models is missing. Give --models K.")
    before = next(iter(_stored(editing.connection, editing.names).values())).model_count
    if wanted == before:
        print(f"The app {app} already has that many models, and nothing was changed.")
        return
    question = (
        f"Change the number of models of {app} from {before} to {wanted}? Each starts from the "
        "best-trained model among its partitions, and what the others have learned is discarded."
    )
    with editing.after_asking(question, rescaling=True) as editor:
        _print_outcome(editor.rescale(before))


def _stored(connection: Connection, names: TopicNames) -> dict[int, Progress]:
    from bodl.kafka.state.snapshots import no_state

    if stored := read_progress(connection, names):
        return stored
    raise no_state(names)


def _chosen(
    stored: dict[int, Progress], models: list[int] | None, partitions: list[int] | None
) -> list[int]:
    if models or not partitions:
        return models or list(stored)
    progress = next(iter(stored.values()))
    count = max(topic.partitions for topic in progress.inputs)
    return sorted({it % progress.model_count if 0 <= it < count else it for it in partitions})


def _only(models: list[int]) -> int:
    if len(models) != 1:
        raise SettingsError(
            "Each model has snapshots of its own. Choose one with --model or --partition."
        )
    return models[0]


def confirm(question: str, yes: bool) -> None:
    if not yes:
        lines = "\n".join(map(printable, question.splitlines()))
        print(f"{lines} [y/N] ", end="", file=sys.stderr, flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise BodlError("Nothing was changed. Answer y to go ahead, or give --yes.")


def moment_ms(text: str, option: str, *, end_of_second: bool = True) -> float:
    if age := re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhd])", text.strip()):
        return (time.time() - float(age[1]) * _SECONDS[age[2]]) * 1000
    try:
        moment = datetime.fromisoformat(text.strip())
        # `list` shows whole seconds of UTC, and a time copied from it must reach that snapshot.
        rest_of_second_ms = 999 if end_of_second and not moment.microsecond else 0
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1000 + rest_of_second_ms
    except (ValueError, OverflowError):
        raise SettingsError(
            f"{option} is {text!r}. Give a time such as 2026-03-01T14:00Z, or an age such as 90m."
        ) from None


def _taken_at(time_ms: int) -> str:
    return f"{datetime.fromtimestamp(time_ms / 1000, UTC):%Y-%m-%dT%H:%M:%SZ}"


def _describe(model: int, ref: SnapshotRef) -> str:
    return (
        f"snapshot {ref.number} of model {model} "
        f"(taken {_taken_at(ref.taken_at_ms)}, model step {ref.model_step})"
    )


def _which(names: TopicNames, models: list[int] | None, partitions: list[int] | None) -> str:
    if partitions and not models:
        return f"the model of {names.app} that reads partition {_listed(partitions)}"
    return f"model {_listed(models)} of {names.app}" if models else f"every model of {names.app}"


def _listed(numbers: Iterable[int]) -> str:
    return ", ".join(map(str, numbers))


def _print_outcome(records: Iterable[Progress]) -> None:
    for progress in records:
        offsets = progress.offsets.items()
        events, *others = (
            _listed(offset for source, offset in offsets if source.side == side)
            for side in range(len(progress.inputs))
        )
        names = (it.topic if it.role else "labels" for it in progress.inputs[1:])
        rest = "; ".join(map("{}: {}".format, names, others))
        place = f"offset {events}" + (f" ({rest})" if rest else "")
        learned = f"at step {progress.model_step}" if progress.snapshot else "as a new model"
        print(f"Model {progress.model} goes on from {place}, {learned}.")
