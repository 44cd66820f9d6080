"""`bodl inspect`."""

import json
import shlex
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.text import Text
from typer import Argument, Option

from bodl.cli.groups import Group
from bodl.cli.next_command import NextCommand, is_set, is_typed
from bodl.cli.options import ConnectionOptions, TopicOptions
from bodl.cli.side_options import SideOptions
from bodl.cli.source_options import (
    SOURCE_HELP,
    Bars,
    LabelDelayOption,
    ReadingOptions,
    checking_settings,
)
from bodl.cli.stream_options import (
    KindOptions,
    LimitOptions,
    RegistryOptions,
    TimeoutLabelOption,
    field_options,
    split_commas,
)
from bodl.errors import BodlError, SettingsError
from bodl.files import write_whole
from bodl.read.settings import FieldMapping
from bodl.text import printable, printable_json
from bodl_producers.replay.schedule import parse_delay

_SETTINGS_TITLE = "The settings, which --write-config FILE saves"


def inspect(
    context: typer.Context,
    sources: Annotated[
        list[str] | None,
        Argument(metavar="[SOURCE [FILE]...]", help=f"{SOURCE_HELP} Then any files to join to it."),
    ] = None,
    *,
    side_topic: Annotated[
        list[str] | None,
        Option(metavar="TOPICS", help="Topics to join to the events, whatever their roles."),
    ] = None,
    write_config: Annotated[
        Path | None, Option(metavar="FILE", help="Write the proposed settings to a new TOML file.")
    ] = None,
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
    side_inputs: SideOptions,
) -> None:
    """Say what each field of a file or a topic is, find how others join it, and propose the app.

    Give a SOURCE, or `--events-topic`. Nothing is sent, and no consumer group is joined.
    """
    if not (sources or is_set(context, "events_topic") or is_set(context, "app")):
        raise SettingsError("There is nothing to inspect. Name a file, or give --events-topic.")
    if sources and any(is_typed(context, it) for it in ("events_topic", "side_topic")):
        raise SettingsError("Both a source and topics are given. Inspect one kind at a time.")
    if write_config and write_config.exists():
        raise SettingsError(f"{write_config} exists. Give --write-config a new name, or remove it.")
    with checking_settings():
        parse_delay(label_delay or "0")
    from bodl.inspection.app import Asked
    from bodl.inspection.observation import DEFAULT_ROWS

    asked = Asked(
        rows=limit or DEFAULT_ROWS,
        kinds=kinds,
        limits=limits,
        inputs=side_inputs,
        id_field=fields.id_field if is_set(context, "id_field") else None,
        label_field=fields.label_field if is_set(context, "label_field") else None,
        label_id_field=fields.label_id_field,
        label_value=fields.label_value,
        label_time_field=reading.label_time_field,
        where=fields.where,
        label_delay=label_delay,
        timeout_s=label_timeout_s,
        timeout_label=timeout_label,
        models=models,
        regression=reading.regression,
    )
    if sources:
        from bodl.inspection.file import inspect_files

        # A file's label and id are guessed, unless they are named.
        id_field = asked.id_field and reading.id_field
        reading = replace(reading, label_field=asked.label_field, id_field=id_field)
        with Bars() as bars:
            app = inspect_files(sources, reading, asked, bars.open_source)
    else:
        from bodl.inspection.topic import inspect_topics
        from bodl.kafka.client.registry import Registry

        kinds.check_against(fields)
        connection.check()
        with ExitStack() as stack:
            schemas = Registry(registry, topics) if registry else None
            if schemas:
                stack.callback(schemas.close)
                schemas.check()
            others = split_commas(side_topic)
            app = inspect_topics(connection, topics, others, fields, asked, schemas)
    command = NextCommand(context, sources[0] if sources else None, app)
    not_found = app.not_found or command.refusals()
    summary: dict[str, Any] = {"source": app.name, **app.report.summary(), "not_found": not_found}
    summary |= {"options": command.options, "config": None, "command": None}
    if not not_found:
        summary["config"] = command.as_toml()
        if write_config:
            write_whole(write_config, summary["config"].encode())
        summary["command"] = shlex.join(command.words(write_config))
    if as_json:
        print(printable_json(json.dumps(summary, allow_nan=False)))
    else:
        _show(summary, shows_config=bool(app.tables), written=write_config)
    if write_config and not_found:
        raise BodlError(f"{write_config} is not written, as the app would not work.")


def _show(summary: dict[str, Any], shows_config: bool, written: Path | None) -> None:
    from bodl.inspection.terminal import render_inspection

    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = 120
    console.print(render_inspection(summary))
    if (command := summary["command"]) is None:
        return
    # Escaped for the terminal, the command would name other fields than it should.
    is_showable = printable(command) == command
    if shows_config or written or not is_showable:
        title = f"Written to {printable(str(written))}" if written else _SETTINGS_TITLE
        console.print("", Text(title, "bold"), sep="\n")
        print(summary["config"], end="")
    if is_showable:
        console.print("", Text("Next", "bold"), sep="\n")
        print(command)
