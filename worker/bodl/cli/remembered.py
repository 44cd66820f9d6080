"""Fills in the options that a command was not given from those that its app remembers.

Every option of `bodl run` is remembered, unless it is a path, has a secret's name, or is listed
here. A new option needs no code of its own for that.
"""

import inspect
import math
import re
import time
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, get_args

import msgspec
import structlog
from confluent_kafka import KafkaException

from bodl import logs
from bodl.cli import groups
from bodl.cli.options import connection_options, metrics_options, topic_options
from bodl.cli.signals import stop_requests
from bodl.cli.stream_options import FileText, split_commas
from bodl.errors import BodlError, SettingsError
from bodl.kafka.client.connection import Connection, ConnectionFailed, explain
from bodl.kafka.client.metadata import partitions_of
from bodl.kafka.client.reader import LogReader
from bodl.kafka.client.retry import Cancelled, Retry
from bodl.kafka.state.app_settings import (
    AppSettings,
    SettingsChanged,
    changed,
    file_reference,
    merged,
    shape_options,
    values_of,
)
from bodl.kafka.state.progress import Progress
from bodl.kafka.state.recall import StoredApp
from bodl.kafka.topics.names import TopicNames

Command = Callable[..., Any]
Values = dict[str, Any]

SETTINGS = "bodl.settings"  # In the context's `meta`: what the command is to store.

_NOT_REMEMBERED = {
    *groups.flatten(connection_options),
    *groups.flatten(metrics_options),
    *("registry_property", "app", "state_topic"),  # These too lead to the app.
    *("instance_id", "standby", "engine", "device"),  # Of one process.
    *("context", "stop_at_end", "on_gap", "accept_partitions", "unset"),  # Of one run.
}
# An address may hold a password, and credentials must go only where their owner sends them. So all
# that is stored is that the app has one.
_ASKED_FOR_AGAIN = ("registry_url",)
_KINDS = ("time_field", "entity", "same_entity", "categorical", "text")
_MOST_BYTES = 512 << 10  # Half of what a progress record may take.
_PATIENCE_S = 30

log = structlog.get_logger()


def remembered_options(command: Command) -> dict[str, inspect.Parameter]:
    return {
        name: parameter
        for name, parameter in groups.flatten(command).items()
        if name not in _NOT_REMEMBERED
        and not logs.is_secret(name)
        and Path not in (_type(parameter), *get_args(_type(parameter)))
    }


def remembering(command: Command, values: Values) -> None:
    """Call the worker's command, and again whenever another worker has changed the settings."""
    options, connection = remembered_options(command), groups.call(connection_options, values)
    given, names = _given(values, options), _names(values)
    given |= dict.fromkeys(_to_unset(values["unset"], options, given))
    settings: AppSettings | None = None
    while True:
        try:
            connection.check()
        except ConnectionFailed:
            groups.arguments(command, values)  # A bad option is the first thing to mend.
            raise
        with stop_requests() as stop, LogReader(connection, names.app) as reader:
            try:
                stored = StoredApp(reader, names, Retry(stop=stop))
                if stored.damage and not stored.records:
                    raise stored.damage
                if settings is None:
                    _check_outputs_named(stored, given)
                    implied = _implied(stored, given, values["init"])
                    _check_a_kind_stays(stored, implied | given)
                    settings = _change(stored, implied | given, options)
                settings = merged(settings, stored.settings)
                filled = _filled(values, options, settings, stored)
            except Cancelled:
                return
            except KafkaException as error:
                raise BodlError(explain(error, names)) from error
        if stop.is_set():
            return
        kept = {name: it for name, it in values_of(settings).items() if name not in given}
        _log_kept(kept)
        values["context"].meta[SETTINGS] = settings
        try:
            groups.call(command, filled, {connection_options: connection})
        except SettingsChanged as change:
            _log_changes(settings, change.settings, options, "Another worker has changed {}")
            settings = change.settings
        except SettingsError as error:
            raise _with_hint(error, kept) from error
        else:
            return


def recalling(command: Command, values: Values, *, optional: bool = False) -> None:
    """Call a command about an app. If it is `optional`, the command needs no ACL on the state."""
    connection = groups.call(connection_options, values)
    built = {connection_options: connection}
    groups.arguments(command, values, built)  # A bad option needs no broker.
    connection.check()
    options, names = remembered_options(command), _names(values)
    given = _given(values, options)
    with LogReader(connection, f"{names.app}.tail" if optional else names.app) as reader:
        try:
            stored = StoredApp(reader, names, Retry(_PATIENCE_S))
            settings = stored.settings
        except (BodlError, KafkaException) as error:
            if not optional:
                raise
            log.info("cannot read the app's settings, so topics need naming", cause=str(error))
        else:
            known = {name: it for name, it in options.items() if name in values_of(settings)}
            left_out = {name: it for name, it in known.items() if name not in given}
            values = _filled(values, left_out, settings, stored)
            if "editing" in inspect.signature(command).parameters:
                values["context"].meta[SETTINGS] = _edited(stored, given, options)
    groups.call(command, values, built)


def remembered_topics(connection: Connection, app: str, state_topic: str | None) -> TopicNames:
    names = TopicNames.of(app, state=state_topic)
    with LogReader(connection, app) as reader:
        kept = values_of(StoredApp(reader, names, Retry(_PATIENCE_S)).settings)
    chosen = {name: kept.get(name) for name in remembered_options(topic_options)}
    return topic_options(app, state_topic=state_topic, **chosen)


def _type(parameter: inspect.Parameter) -> Any:
    return (get_args(parameter.annotation) or [parameter.annotation])[0]


def _flag(name: str) -> str:
    return "--" + name.rstrip("_").replace("_", "-")


def _names(values: Values) -> TopicNames:
    return TopicNames.of(values["app"], state=values["state_topic"])


def _given(values: Values, options: Collection[str]) -> Values:
    """As they are stored. A flag, a variable and the file count alike."""
    source = values["context"].get_parameter_source
    return {it: _storable(it, values[it]) for it in options if source(it).name != "DEFAULT"}


def _storable(name: str, value: Any) -> Any:
    if name in _ASKED_FOR_AGAIN:
        return "given" if value else None
    if isinstance(value, FileText):
        return file_reference(value.path.name, value)
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)  # JSON has no such number.
    return (list(value) or None) if isinstance(value, list | tuple) else value


def _to_unset(texts: list[str] | None, options: Collection[str], given: Values) -> list[str]:
    names = [text.lstrip("-").replace("-", "_") for text in split_commas(texts)]
    names = [f"{it}_" if f"{it}_" in options else it for it in names]  # As --context is named.
    for name in names:
        if name not in options:
            raise SettingsError(
                f"--unset names {_flag(name)}, which is no option that an app remembers. "
                "Give a name such as timeout-label."
            )
        if given.get(name) is not None:
            raise SettingsError(
                f"{_flag(name)} is both given and unset. Take it off the command line, and out of "
                "the variables and the --config file."
            )
    return names


def _has_run(progress: Progress) -> bool:
    return bool(progress.snapshots and (any(progress.position) or progress.model_step))


def _check_outputs_named(stored: StoredApp, given: Values) -> None:
    """An older release did not store these names, and outputs must not move to a new topic."""
    records = stored.records
    if any(it.settings is not None for it in records) or not any(map(_has_run, records)):
        return
    for role in ("predictions", "alerts", "dead_letters"):
        option, usual = f"{role}_topic", getattr(stored.names, role)
        if option not in given and not partitions_of(
            stored.reader.admin, usual, stored.retry, "Write"
        ):
            raise SettingsError(
                f"The app has run before, but there is no topic {usual}, and its state does not "
                f"say which it wrote to. Name that with {_flag(option)}, this once."
            )


def _check_a_kind_stays(stored: StoredApp, changes: Values) -> None:
    """A model that is given no kinds keeps its own, and the app would no longer know of them."""
    before = values_of(stored.settings)
    had = _kinds_in(before) if any(it.snapshot for it in stored.records) else []
    if had and not _kinds_in(before | changes):
        raise SettingsError(
            f"A model cannot lose the last of its fields' kinds. Keep {_flag(had[0])}, or first "
            "start a new model with `bodl state reset`."
        )


def _kinds_in(values: Values) -> list[str]:
    texts = {it: values.get(it) for it in _KINDS}
    return [it for it, own in texts.items() if split_commas([own] if isinstance(own, str) else own)]


def _implied(stored: StoredApp, given: Values, init: Path | None) -> Values:
    """What the first models of an app take for granted."""
    implied = {}
    if init and not any(it.snapshot and _has_run(it) for it in stored.records):
        from bodl.kafka.runtime.task_factory import model_settings, read_model_file

        implied = shape_options(model_settings(read_model_file(init)))
    chosen = values_of(stored.settings) | implied | given
    is_new = not any(it.snapshots for it in stored.records)
    # Several models would each see only a part of an entity's history.
    has_entities = split_commas(chosen.get("entity")) or chosen.get("same_entity")
    if is_new and has_entities and not chosen.get("models"):
        implied["models"] = 1
    return implied


def _edited(
    stored: StoredApp, given: Values, options: Mapping[str, inspect.Parameter]
) -> AppSettings:
    """A state command can change an app's topics and its number of models, and nothing else."""
    if stored.damage and not stored.records:
        log.warning(
            "The app's settings cannot be read. Give `bodl run` all its options once more.",
            problem="settings-lost",
        )
    layout = {"models", *groups.flatten(topic_options)}
    return _change(stored, {name: it for name, it in given.items() if name in layout}, options)


def _change(
    stored: StoredApp, changes: Values, options: Mapping[str, inspect.Parameter]
) -> AppSettings:
    before = values_of(stored.settings)
    changes = {name: it for name, it in changes.items() if not _is_same(it, before.get(name))}
    settings = changed(stored.settings, changes, int(time.time() * 1000))
    try:
        size = len(msgspec.json.encode(settings))
    except UnicodeEncodeError as error:
        raise SettingsError(f"The option {error.object!r} is not UTF-8 text. Retype it.") from error
    if size > _MOST_BYTES:
        raise SettingsError(
            f"The app's options take {size:,} bytes, and it can remember {_MOST_BYTES:,}. "
            "Name many fields with a pattern, such as pixel_*."
        )
    if stored.records:
        _log_changes(stored.settings, settings, options, "Changing {}")
    return settings


def _is_same(one: Any, other: Any) -> bool:
    if isinstance(one, dict) and isinstance(other, dict):  # A file may have been renamed.
        return one | {"file": ""} == other | {"file": ""}
    if isinstance(one, list) and isinstance(other, list):
        return _shown(one) == _shown(other)
    return bool(one == other)


def _filled(
    values: Values,
    options: Mapping[str, inspect.Parameter],
    settings: AppSettings,
    stored: StoredApp,
) -> Values:
    """`values`, with these options as the settings have them."""
    kept, filled = values_of(settings), dict(values)
    for name, parameter in options.items():
        value, flag = kept.get(name), _flag(name)
        remedy = f"Give {flag} again, or drop it with `bodl run --unset {flag[2:]}`."
        if value is None:
            filled[name] = parameter.default
        elif _is_same(value, _storable(name, values[name])):
            continue
        elif name in _ASKED_FOR_AGAIN:
            raise SettingsError(f"The app runs with {flag}, which is never stored. {remedy}")
        elif isinstance(value, dict) and "sha256" in value:
            filled[name] = stored.file_text(value)
            if filled[name] is None:
                raise SettingsError(f"No snapshot holds the file of {flag}. {remedy}")
        else:
            try:
                filled[name] = msgspec.convert(value, _type(parameter), strict=False)
            except msgspec.ValidationError as error:
                raise SettingsError(f"The stored {flag} is unusable ({error}). {remedy}") from error
    return filled


def _shown(value: Any) -> str:
    if isinstance(value, dict) and "sha256" in value:
        return f"{value['file']} (SHA-256 {value['sha256'][:8]})"
    if isinstance(value, list):
        return ",".join(map(str, value))
    if isinstance(value, bool):
        return "on" if value else "off"
    return "none" if value is None else str(value).removesuffix(".0" * isinstance(value, float))


def _log_changes(
    before: AppSettings,
    after: AppSettings,
    options: Mapping[str, inspect.Parameter],
    sentence: str,
) -> None:
    for name, parameter in options.items():
        old, new = (_shown(values_of(it).get(name, parameter.default)) for it in (before, after))
        if old != new:
            log.warning(
                sentence.format(f"{_flag(name)} from {old} to {new}"),
                problem="setting-changed",
                option=_flag(name),
                before=old,
                after=new,
            )


def _log_kept(kept: Values) -> None:
    if kept:
        shown = {_flag(name): _shown(value) for name, value in kept.items()}
        log.info("settings that the app remembers", settings=shown)
    if kept.get("frozen"):
        log.warning(
            "The app remembers --frozen, so it learns nothing. Give --no-frozen to end that.",
            problem="still-frozen",
        )


def _with_hint(error: SettingsError, kept: Values) -> SettingsError:
    """A message that says to leave an option out must also say how."""
    named = [it for it in map(_flag, kept) if re.search(rf"{it}(?![\w-])", str(error))]
    if not named:
        return error
    return SettingsError(
        f"{error} The app remembers {', '.join(named)}: --unset {named[0][2:]} drops it."
    )
