"""`[[labels]]`, `[[context]]` and `[[tables]]`. Each is an option, whose value is one table."""

import base64
import json
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from bodl.cli.groups import Group
from bodl.errors import SettingsError
from bodl.kafka.client.properties import read_bytes, read_text
from bodl.read.codec.schema_files import schema_files
from bodl.read.side_inputs import KEYS, SideInput, check_side_inputs

_READERS: dict[str, Callable[[Path], str]] = {
    "avro-schema": read_text,
    "protobuf-descriptor": lambda path: base64.b64encode(read_bytes(path)).decode(),
}


def _parsed(text: str) -> dict[str, Any]:
    try:
        table = json.loads(text) if text.startswith('{"') else tomllib.loads(f"it = {text}")["it"]
    except ValueError:
        table = None
    if not isinstance(table, dict):
        raise SettingsError(
            f'{text!r:.100} does not describe an input. Give one such as {{ topic = "logins" }}.'
        )
    return {key.replace("_", "-"): value for key, value in table.items()}


def _as_stored(texts: list[str] | None) -> list[str] | None:
    """An app remembers the text of a schema, and not its path."""
    tables = [_parsed(text) for text in texts or ()]
    for table in tables:
        for key in table.keys() & _READERS.keys():
            table[key] = _READERS[key](Path(str(table[key])))
    return [json.dumps(table, sort_keys=True, default=str) for table in tables] or None


def _option(role: str, help: str) -> object:
    return Option(
        f"--{role}",
        metavar="TABLE",
        help=f"{help} In the file, [[{role}]].",
        callback=_as_stored,
        rich_help_panel="Side inputs",
    )


LabelsOption = Annotated[list[str] | None, _option("labels", "Labels in a layout of their own.")]
ContextOption = Annotated[list[str] | None, _option("context", "Records that enter history.")]
TablesOption = Annotated[list[str] | None, _option("tables", "Rows whose fields join an event's.")]


def side_options(
    labels: LabelsOption = None, context_: ContextOption = None, tables: TablesOption = None
) -> tuple[SideInput, ...]:
    given = zip(KEYS, (labels, context_, tables), strict=True)
    inputs = tuple(SideInput.of(role, json.loads(it)) for role, its in given for it in its or ())
    check_side_inputs(inputs)
    for side in inputs:
        try:
            schema_files(side.encoding)
        except SettingsError as error:
            raise SettingsError(f"In {side.title}: {str(error).replace('--', '')}") from error
    return inputs


SideOptions = Annotated[tuple[SideInput, ...], Group(side_options)]
