"""Gives every option a BODL_* variable and a key in the TOML file.

The command line beats a variable, and a variable beats the file. Values from all three go through
typer's conversion, so they are checked alike. pydantic-settings would need a second declaration of
each option.
"""

import difflib
import json
import re
import tomllib
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from typer.core import TyperOption

from bodl.errors import SettingsError
from bodl.kafka.client.properties import read_text
from bodl.read.side_inputs import KEYS

CommandPath = tuple[str, ...]

OTHER_VARIABLES = ("BODL_CACHE_DIR", "BODL_DATA_DIR", "BODL_TEST_BOOTSTRAP")
PROPERTY_OPTION = "kafka_property"  # The one option whose sources add up.
PROPERTY_PREFIX = "BODL_X_"
_KUBERNETES_LINK = re.compile(r"\w*_SERVICE_(HOST|PORT\w*)=|\w*_PORT_\d+_|\w*_PORT=(tcp|udp)://")


@dataclass(frozen=True)
class Setting:
    parameter: str
    key: str
    variable: str
    repeatable: bool
    switch: bool
    integer: bool  # Told by the metavar N, as typer has no public way to ask.
    shared: bool  # Whether a key at the top of the file sets it.

    @classmethod
    def of(cls, option: TyperOption) -> "Setting":
        key = max(option.opts, key=len).lstrip("-")
        usual = "BODL_" + key.upper().replace("-", "_")
        variable = option.envvar if isinstance(option.envvar, str) else usual
        integer, shared = option.metavar == "N", variable == usual
        return cls(option.name, key, variable, option.multiple, option.is_flag, integer, shared)


Catalogue = Mapping[CommandPath, Collection[Setting]]


class GivenValue(NamedTuple):
    value: Any
    origin: str


def is_used(arguments: Iterable[str], environment: Iterable[str]) -> bool:
    """Whether any setting may come from a file or a variable."""
    return any(it.startswith("--config") for it in arguments) or any(
        it.startswith("BODL_") and it not in OTHER_VARIABLES for it in environment
    )


def gather(
    catalogue: Catalogue, command: CommandPath, file: Path | None, environment: Mapping[str, str]
) -> dict[str, GivenValue]:
    """What the file and the variables say about a command's parameters."""
    entries = list(_entries(catalogue, _load(file), (), file)) if file else []
    entries.sort(key=lambda entry: len(entry[0]))
    found = {}
    for setting in catalogue[command]:
        layers = [
            _from_file(setting, value, f"{key} in {file}")
            for table, key, value in entries
            if key == setting.key and command[: len(table)] == table and (table or setting.shared)
        ]
        if text := environment.get(setting.variable):
            layers.append(_from_variable(setting, text))
        if setting.parameter == PROPERTY_OPTION:
            given = [text for layer in layers for text in layer.value]
            layers = [GivenValue([*given, *_single_properties(environment)], setting.variable)]
        if layers:
            found[setting.parameter] = layers[-1]
    return found


def check_variables(catalogue: Catalogue, environment: Mapping[str, str]) -> list[str]:
    """Refuse a misspelt BODL_* variable. Return the other unknown ones."""
    known = {setting.variable for settings in catalogue.values() for setting in settings}
    suffixes = {name.removeprefix("BODL_") for name in (*known, *OTHER_VARIABLES)}
    strangers = []
    for name, value in sorted(environment.items()):
        suffix = name.removeprefix("BODL_")
        if suffix == name or suffix in suffixes or name.startswith(PROPERTY_PREFIX):
            continue
        if _KUBERNETES_LINK.match(f"{name}={value}"):
            continue
        if nearest := _nearest(suffix.upper(), suffixes, 0.75):
            raise SettingsError(f"There is no variable {name}. Did you mean BODL_{nearest}?")
        strangers.append(name)
    return strangers


def _nearest(word: str, known: Collection[str], cutoff: float) -> str | None:
    close = difflib.get_close_matches(word, sorted(known), n=1, cutoff=cutoff)
    # Such as bootstrap-servers for bootstrap.
    stems = [name for name in known if len(name) > 5 and word.startswith(name)]
    return close[0] if close else max(stems, key=len, default=None)


def _load(file: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(file))
    except tomllib.TOMLDecodeError as error:
        raise SettingsError(f"{file} is not valid TOML: {error}. Correct that line.") from error


def _entries(
    catalogue: Catalogue, content: dict[str, Any], table: CommandPath, file: Path
) -> Iterator[tuple[CommandPath, str, Any]]:
    """Every key of the file with its table. Keys meant for other commands are checked too."""
    below = [path for path in catalogue if path[: len(table)] == table]
    tables = {path[len(table)] for path in below if path != table}
    keys = {setting.key for path in below for setting in catalogue[path]} - {"config"}
    for written, value in content.items():
        key = written.replace("_", "-")
        if key in tables and isinstance(value, dict):
            yield from _entries(catalogue, value, (*table, key), file)
        elif key in keys:
            yield table, key, value
        else:
            place = f"[{'.'.join(table)}] of {file}" if table else str(file)
            nearest = _nearest(key.lower(), (keys | tables) - {key}, 0.6)
            remedy = f"Did you mean {nearest}?" if nearest else "Keys are the options' long names."
            raise SettingsError(f"The key {written!r} in {place} is unknown. {remedy}")


def _from_variable(setting: Setting, text: str) -> GivenValue:
    if not setting.repeatable:
        return GivenValue(text, setting.variable)
    # A lone comma must be refused, not taken for an empty list, which means all.
    values = re.split(r"\s*,\s*|\s+", text.strip()) if setting.integer else _split(text)
    return GivenValue(values, setting.variable)


def _from_file(setting: Setting, value: Any, origin: str) -> GivenValue:
    if setting.key in KEYS:  # Each value is a whole table.
        tables = value if isinstance(value, list) else [value]
        return GivenValue([json.dumps(it, default=str) for it in tables], origin)
    if setting.repeatable and isinstance(value, dict):
        return GivenValue(list(_pairs(value)), origin)
    if setting.repeatable:
        return GivenValue(
            list(map(_as_text, value if isinstance(value, list) else [value])), origin
        )
    if isinstance(value, dict | list):
        raise SettingsError(f"The key {origin} takes one value, not several.")
    if isinstance(value, bool) and not setting.switch:
        raise SettingsError(f"The key {origin} is not a switch. Give it a value.")
    return GivenValue(_as_text(value), origin)


def _pairs(table: dict[str, Any], prefix: str = "") -> Iterator[str]:
    for name, value in table.items():
        if isinstance(value, dict):  # TOML reads an unquoted a.b as nested tables.
            yield from _pairs(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}={_as_text(value)}"


def _as_text(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _split(text: str) -> list[str]:
    """A variable's values: one on each line, or pairs on a single line with spaces between."""
    items = text.splitlines()
    pairs = re.split(r"\s+(?=[\w.-]+=[^=\s])", text.strip())  # Base64's padding is no pair.
    if "\n" not in text and all("=" in pair for pair in pairs):
        items = pairs
    return [item.strip() for item in items if item.strip()]


def _single_properties(environment: Mapping[str, str]) -> list[str]:
    return [
        f"{name.removeprefix(PROPERTY_PREFIX).lower().replace('_', '.')}={value}"
        for name, value in sorted(environment.items())
        if name.startswith(PROPERTY_PREFIX) and value
    ]
