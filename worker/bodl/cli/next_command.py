"""What `bodl inspect` proposes, with the user's own options, as a command and as a TOML file."""

import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from bodl import logs
from bodl.cli import groups
from bodl.cli.config import Setting
from bodl.cli.evaluate import evaluate
from bodl.cli.file_app import file_app
from bodl.cli.options import connection_options, topic_options
from bodl.cli.run import run
from bodl.cli.source_options import source_options
from bodl.cli.stream_options import field_options, kind_options, limit_options, registry_options
from bodl.errors import SettingsError
from bodl.kafka.client.properties import read_text
from bodl.read.side_inputs import KEYS
from bodl.text import printable_json
from bodl_producers import SourceError, open_source

if TYPE_CHECKING:
    from bodl.inspection.app import App

_SIDES = {"labels": "labels", "context": "context_", "tables": "tables"}  # Their parameters.
_OF_LABELS = {"labels_topic", "label_field", "label_id_field", "label_value", "label_time_field"}
_NUMBERS = ("models", "label-timeout-s", "shuffle")
_WITH_COMMAS = ("entity", "categorical", "text", "numeric", "ignore", "features", "excel-dates")


def _origin(context: typer.Context, parameter: str) -> str:
    origin = context.get_parameter_source(parameter)
    return origin.name if origin else "DEFAULT"


def is_set(context: typer.Context, parameter: str) -> bool:
    return _origin(context, parameter) != "DEFAULT"


def is_typed(context: typer.Context, parameter: str) -> bool:
    return _origin(context, parameter) == "COMMANDLINE"


class NextCommand:
    """Only typed options are repeated, as the next command reads the variables itself."""

    def __init__(self, context: typer.Context, source: str | None, app: "App") -> None:
        self._context, self._source, self._app = context, source, app
        self._name = "run" if source is None else "evaluate"
        self._command: Any = context.find_root().command.commands[self._name]  # type: ignore[attr-defined]
        self._access: list[str] = []  # It may hold passwords, and so stays out of the file.
        self._places: list[str] = []
        if source is None:
            self._access = list(map(logs.redact, self._typed(connection_options, registry_options)))
            self._places = self._typed(topic_options)
            if not is_set(context, "app") and app.name.endswith(".events"):
                self._places[:0] = "--app", app.name.removesuffix(".events")
            given = self._typed(field_options, kind_options, limit_options, "label_time_field")
            given += self._typed("models", "regression")
        else:
            given = self._typed(source_options, limit_options) + self._typed("label_delay")
        given += self._typed("label_timeout_s") + self._typed("timeout_label")
        self._flat = [*given, *app.options]
        self._sides = self._side_tables()
        self.options = [*self._flat]
        for role, table in self._sides:
            self.options += f"--{role}", _inline(table).as_string()

    def _typed(self, *wanted: Callable[..., Any] | str) -> list[str]:
        """These options or groups of options, as they were typed."""
        names = {
            name for it in wanted for name in ([it] if isinstance(it, str) else groups.flatten(it))
        }
        names -= {"limit", *_SIDES.values(), *(_OF_LABELS if self._app.takes_label_options else ())}
        return [
            word
            for option in self._context.command.params
            if option.name in names and is_typed(self._context, option.name)
            for word in _words(option, self._context.params[option.name])
        ]

    def _side_tables(self) -> list[tuple[str, dict[str, Any]]]:
        """An option replaces all the file's inputs of its role, so those are then repeated."""
        tables = []
        for role, parameter in _SIDES.items():
            ours = [it for it in self._app.tables if it[0] == role]
            if ours or is_typed(self._context, parameter):
                given = self._context.params[parameter] or ()
                tables += [*((role, json.loads(it)) for it in given), *ours]
        return tables

    def words(self, config: Path | None) -> list[str]:
        """`config` is where `as_toml` has been written."""
        start = ["bodl", self._name, *filter(None, [self._source]), *self._access]
        if config:
            return [*start, "--config", str(config)]
        return [*start, *self._places, *self._typed("config_file"), *self.options]

    def refusals(self) -> list[str]:
        """What the command would say before it starts. It is asked, so the two cannot differ."""
        arguments = self.words(None)[2:]
        try:
            with self._command.make_context(self._name, arguments, self._context.parent) as context:
                values = context.params | {"context": context}
                built = groups.arguments(run if self._source is None else evaluate, values)
            if self._source is None:
                built["model"].kinds.check_against(built["stream"].fields)
            else:
                app = file_app(built["side_inputs"], built["reading"], built["model"].kinds)
                if os.path.isfile(self._source):
                    next(iter(open_source(self._source, app.reading, warn=lambda _: None)), None)
        except (SettingsError, SourceError, typer.TyperException) as error:
            return [f"`bodl {self._name}` would refuse these settings: {error}"]
        return []

    def as_toml(self) -> str:
        """The user's own file, if they gave one, with all that has been added to it."""
        import tomlkit  # Few commands need it, and all would wait for it to load.

        file = self._context.params["config_file"]
        settings: dict[str, Any] = tomlkit.parse(read_text(file)).unwrap() if file else {}
        settings = {key.replace("_", "-"): it for key, it in settings.items()}
        if self._app.takes_label_options:
            settings = {
                k: it for k, it in settings.items() if k.replace("-", "_") not in _OF_LABELS
            }
        for setting, value in self._parsed([*self._places, *self._flat]).items():
            table = settings if setting.shared else settings.setdefault(self._name, {})
            table[setting.key] = value
        for role in {role for role, _ in self._sides}:
            settings[role] = [table for own, table in self._sides if own == role]
        document = tomlkit.document()
        document.update({key: it for key, it in settings.items() if key not in KEYS})
        for role in (it for it in KEYS if it in settings):
            tables = settings[role] if isinstance(settings[role], list) else [settings[role]]
            document[role] = [
                {key: _inline(it) if isinstance(it, dict) else it for key, it in table.items()}
                for table in tables
            ]
        # JSON's escapes are TOML's too.
        return "\n".join(map(printable_json, document.as_string().split("\n")))

    def _parsed(self, words: list[str]) -> dict[Setting, Any]:
        options = {
            flag: it for it in self._command.params for flag in (*it.opts, *it.secondary_opts)
        }
        found: dict[Setting, Any] = {}
        rest = iter(words)
        for flag in rest:
            setting = Setting.of(option := options[flag])
            if setting.switch:
                found[setting] = flag in option.opts
            elif setting.repeatable:
                value = next(rest)
                values = value.split(",") if setting.key in _WITH_COMMAS else [value]
                found.setdefault(setting, []).extend(values)
            else:
                value = next(rest)
                is_number = setting.key.startswith("max-") or setting.key in _NUMBERS
                found[setting] = json.loads(value) if is_number else value
        return found


def _inline(table: dict[str, Any]) -> Any:
    import tomlkit

    inline = tomlkit.inline_table()
    inline.update({key: _inline(it) if isinstance(it, dict) else it for key, it in table.items()})
    return inline


def _words(option: Any, value: Any) -> Iterator[str]:
    flag = max(option.opts, key=len)
    if isinstance(value, bool):
        yield flag if value else option.secondary_opts[0]
    else:
        for each in value if option.multiple else [value]:
            text = str(getattr(each, "path", each))  # A schema is given as its file.
            yield from (flag, text.removesuffix(".0") if type(each) is float else text)
