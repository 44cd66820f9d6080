"""`bodl inspect`."""

import json
import shlex
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.console import Console
from typer import Argument, Option

from bodl import logs
from bodl.cli import groups
from bodl.cli.groups import Group
from bodl.cli.options import ConnectionOptions, TopicOptions, connection_options, topic_options
from bodl.cli.source_options import (
    SOURCE_HELP,
    Bars,
    LabelDelayOption,
    ReadingOptions,
    checking_settings,
    source_options,
)
from bodl.cli.stream_options import (
    KindOptions,
    LimitOptions,
    RegistryOptions,
    TimeoutLabelOption,
    field_options,
    kind_options,
    limit_options,
    registry_options,
)
from bodl.core.settings import StreamSettings
from bodl.errors import SettingsError
from bodl.read.settings import FieldKinds, FieldMapping, Limits
from bodl.text import printable, printable_json
from bodl_producers import SourceOptions
from bodl_producers.replay.schedule import parse_delay

if TYPE_CHECKING:
    from bodl.inspection.report import Report


def inspect(
    context: typer.Context,
    source: Annotated[str | None, Argument(metavar="[SOURCE]", help=SOURCE_HELP)] = None,
    *,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
    limit: Annotated[
        int | None,
        Option(metavar="ROWS", min=1, help="Look at this many events.", show_default="50,000"),
    ] = None,
    models: Annotated[
        int | None, Option(metavar="K", min=1, help="How many models you mean to run.")
    ] = None,
    label_delay: LabelDelayOption = None,
    label_timeout_s: Annotated[
        float | None, Option(help="How long you mean an event to wait for its label.")
    ] = None,
    timeout_label: TimeoutLabelOption = None,
    connection: ConnectionOptions,
    topics: TopicOptions,
    fields: Annotated[FieldMapping, Group(field_options, "Records")],
    kinds: KindOptions,
    reading: ReadingOptions,
    limits: LimitOptions,
    registry: RegistryOptions,
) -> None:
    """Say what each field of a file or a topic is, and print the command to run.

    Give a SOURCE, or `--events-topic`. Nothing is written, and no consumer group is joined.
    """
    if source is None and not (_is_set(context, "events_topic") or _is_set(context, "app")):
        raise SettingsError("There is nothing to inspect. Name a file, or give --events-topic.")
    if source is not None and _is_typed(context, "events_topic"):
        raise SettingsError("Both a source and --events-topic are given. Inspect one at a time.")
    with checking_settings():
        parse_delay(label_delay or "0")
    from bodl.inspection.observation import DEFAULT_ROWS
    from bodl.inspection.report import Report
    from bodl.inspection.terminal import render_inspection

    rows = limit or DEFAULT_ROWS
    if source is not None:
        # A file's label and id are guessed, unless they are named.
        unnamed = {it: None for it in ("label_field", "id_field") if not _is_set(context, it)}
        name, report = _inspect_source(source, replace(reading, **unnamed), kinds, limits, rows)  # type: ignore[arg-type]
        command = ["bodl", "evaluate", source]
        given = _typed(context, source_options, limit_options)
        given += _typed_options(context, {"label_delay"})
        report.add_label_timing(label_delay, label_timeout_s, timeout_label)
    else:
        from bodl.inspection.topic import observe_topics
        from bodl.kafka.client.registry import Registry

        kinds.check_against(fields)
        connection.check()
        with ExitStack() as stack:
            schemas = Registry(registry, topics) if registry else None
            if schemas:
                stack.callback(schemas.close)
                schemas.check()
            stream = StreamSettings(fields=fields, limits=limits)
            observation, sampled = observe_topics(connection, topics, stream, kinds, schemas, rows)
        name, report = topics.events, Report(observation, fields.numeric)
        report.add_topics(sampled, fields, models)
        places = _typed(context, connection_options, topic_options, registry_options)
        command = ["bodl", "run", *map(logs.redact, places)]
        given = _typed(context, field_options, kind_options, limit_options)
        given += ["--models", str(models)] if models else []
    given += _typed_options(context, {"label_timeout_s"})
    if timeout_label is None:
        report.add_timeout_label()
    else:
        given += "--timeout-label", timeout_label
        report.warnings.pop("one-class", None)
    options = [*given, *report.options]
    line = shlex.join([*command, *options])
    summary = {"source": name, **report.summary(), "options": options, "command": line}
    if as_json:
        print(printable_json(json.dumps(summary, allow_nan=False)))
        return
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = 120
    console.print(render_inspection(summary))
    print(printable(line))


def _inspect_source(
    source: str, reading: SourceOptions, kinds: FieldKinds, limits: Limits, rows: int
) -> tuple[str, "Report"]:
    from bodl.inspection.file import observe_events
    from bodl.inspection.report import Report

    with Bars() as bars:
        events = bars.open_source(source, replace(reading, check_labels=False, limit=None))
        observation = observe_events(events, kinds, limits, rows)
    return events.name, Report(observation, reading.numeric, reading.label_time_field)


def _origin(context: typer.Context, parameter: str) -> str:
    origin = context.get_parameter_source(parameter)
    return origin.name if origin else "DEFAULT"


def _is_set(context: typer.Context, parameter: str) -> bool:
    return _origin(context, parameter) != "DEFAULT"


def _is_typed(context: typer.Context, parameter: str) -> bool:
    return _origin(context, parameter) == "COMMANDLINE"


def _typed(context: typer.Context, *builders: Callable[..., Any]) -> list[str]:
    """These groups' options, as they were typed. The next command reads the variables itself."""
    names = {name for builder in builders for name in groups.flatten(builder)} - {"limit"}
    if connection_options in builders or source_options in builders:
        names.add("config_file")
    return _typed_options(context, names)


def _typed_options(context: typer.Context, names: set[str]) -> list[str]:
    return [
        word
        for option in context.command.params
        if option.name in names and _is_typed(context, option.name)
        for word in _words(option, context.params[option.name])
    ]


def _words(option: Any, value: Any) -> Iterator[str]:
    flag = max(option.opts, key=len)
    if isinstance(value, bool):
        yield flag if value else option.secondary_opts[0]
    else:
        for each in value if option.multiple else [value]:
            yield from (flag, str(each).removesuffix(".0") if type(each) is float else str(each))
