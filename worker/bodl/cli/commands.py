"""Turns plain functions into commands that share their settings' sources and their logging."""

import inspect
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

import structlog
import typer
from typer.core import TyperGroup, TyperOption

from bodl import logs
from bodl.cli import config, groups

FOUND = "bodl.found"  # In the context's `meta`: what the file and the variables gave.

Caller = Callable[[Callable[..., Any], dict[str, Any]], Any]
"""Calls a command with the values of its options."""

log = structlog.get_logger()


def register(
    app: typer.Typer,
    name: str,
    target: Callable[..., Any] | typer.Typer,
    call: Caller = groups.call,
) -> None:
    """Add a function as a command, or the commands of another app as a family."""
    if not isinstance(target, typer.Typer):
        app.command(name)(_as_command(target, call))
        return
    family = typer.Typer(help=target.info.help)
    for command in target.registered_commands:
        assert command.callback is not None
        register(family, command.name or command.callback.__name__, command.callback, call)
    app.add_typer(family, name=name)


def catalogue(root: Any) -> config.Catalogue:
    """The settings of every command under a built app."""
    return {
        path: [config.Setting.of(one) for one in command.params if isinstance(one, TyperOption)]
        for path, command in _leaves(root, ())
    }


def _leaves(command: Any, path: config.CommandPath) -> Iterator[tuple[config.CommandPath, Any]]:
    if isinstance(command, TyperGroup):
        for name, member in command.commands.items():
            yield from _leaves(member, (*path, name))
    else:
        yield path, command


def _read_sources(context: typer.Context, file: Path | None) -> Path | None:
    """Runs before the other options are read, and makes its findings their defaults."""
    root = context.find_root().command
    path = next(path for path, command in _leaves(root, ()) if command is context.command)
    found = config.gather(catalogue(root), path, file, os.environ)
    context.meta[FOUND] = found
    context.default_map = {parameter: entry.value for parameter, entry in found.items()}
    return file


def _start(
    context: typer.Context,
    config_file: Annotated[
        Path | None,
        typer.Option(
            "--config",
            help="A TOML file whose keys are these options' names.",
            envvar="BODL_CONFIG",
            show_envvar=False,
            is_eager=True,
            callback=_read_sources,
        ),
    ] = None,
    log_level: Annotated[logs.Level, typer.Option(help="The least that is logged.")] = "info",
    log_format: Annotated[
        logs.Format, typer.Option(help="auto is text on a terminal and JSON elsewhere.")
    ] = "auto",
) -> None:
    logs.configure(log_level, log_format)
    for name in config.check_variables(catalogue(context.find_root().command), os.environ):
        log.warning("This variable means nothing to bodl", variable=name)


def _as_command(function: Callable[..., Any], call: Caller) -> Callable[..., None]:
    def command(**values: Any) -> None:
        _add_configured_properties(values, values["context"].meta[FOUND])
        groups.call(_start, values)
        call(function, values)

    parameters = {**groups.flatten(function), **groups.flatten(_start, "Settings and logs")}
    command.__signature__ = inspect.Signature(list(parameters.values()))  # type: ignore[attr-defined]
    command.__annotations__ = {name: one.annotation for name, one in parameters.items()}
    command.__doc__ = function.__doc__
    return command


def _add_configured_properties(
    values: dict[str, Any], found: Mapping[str, config.GivenValue]
) -> None:
    """One -X on the command line must not drop the credentials that are kept in the file."""
    name = config.PROPERTY_OPTION
    if name in found and values[name] != found[name].value:
        values[name] = [*found[name].value, *(values[name] or ())]
