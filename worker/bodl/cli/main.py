"""The `bodl` command."""

import codecs
import importlib
import io
import json
import os
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Annotated, Any

import structlog
import typer
from confluent_kafka import KafkaException

import bodl
from bodl import logs
from bodl.cli import config, groups
from bodl.cli.commands import FOUND, Caller, register
from bodl.cli.importing import without_collections
from bodl.errors import BodlError, SettingsError
from bodl.kafka.client.connection import explain
from bodl.text import printable
from bodl_producers import SourceError

# Each has a module of its name here, which is imported only when it is needed.
COMMANDS = (
    *("demo", "inspect", "run", "serve", "replay", "evaluate", "tail", "alerts", "status"),
    *("compare", "forget", "datasets", "broker", "prepare", "state"),
)
FAILED, MISUSED, INTERRUPTED = 1, 2, 130


def _caller(name: str) -> Caller:
    """Some commands use what an app remembers. `replay` must not find a live input by itself."""
    if name not in ("run", "serve", "tail", "alerts", "status", "forget", "state"):
        return groups.call
    from bodl.cli.remembered import recalling, remembering

    def serve(command: Callable[..., Any], values: dict[str, Any]) -> None:
        """A model file is served without Kafka, and so without an app."""
        (groups.call if values["model"] else recalling)(command, values)

    if name in ("tail", "alerts"):
        return partial(recalling, optional=True)
    return remembering if name == "run" else serve if name == "serve" else recalling


def _show_version(asked: bool) -> None:
    if asked:
        print(f"bodl {bodl.__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version)
    ] = False,
) -> None:
    """A Kafka worker that learns while it serves. Try `bodl demo`.

    Every option is also a variable (`--app` is `BODL_APP`) and a key of the `--config` file.
    """


def build_app(names: Sequence[str] = COMMANDS) -> typer.Typer:
    app = typer.Typer(add_completion=False, rich_markup_mode="markdown", callback=_root)
    with without_collections():
        for name in names:
            module = importlib.import_module(f"bodl.cli.{name}")
            register(app, name, getattr(module, "app" if name == "state" else name), _caller(name))
    return app


def _needed(arguments: Sequence[str]) -> Sequence[str]:
    """The command that is named, unless a file or a variable must be checked against them all.

    `inspect` tries out the command that it proposes.
    """
    is_alone = bool(arguments) and arguments[0] in COMMANDS and arguments[0] != "inspect"
    return arguments[:1] if is_alone and not config.is_used(arguments, os.environ) else COMMANDS


def execute(arguments: Sequence[str]) -> int:
    """Run a command line and return its exit status. Only a fault of ours shows a traceback."""
    command = typer.main.get_command(build_app(_needed(arguments)))
    try:
        status = command.main(list(arguments) or ["--help"], "bodl", standalone_mode=False)
        sys.stdout.flush()
    except typer.TyperException as error:
        return _complain(_usage_message(error), error.exit_code)
    except SettingsError as error:
        return _complain(str(error), MISUSED)
    except (BodlError, SourceError) as error:
        return _complain(str(error), FAILED)
    except KafkaException as error:
        return _complain(explain(error), FAILED)
    except typer.Abort:
        return _complain("Cancelled.", FAILED)
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        # The reader has gone, as `head` does. Python would try to flush again on leaving.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return FAILED
    except OSError as error:
        subject = f"Cannot use {error.filename}" if error.filename else "The system refuses"
        return _complain(f"{subject}: {error.strerror or error}.", FAILED)
    except Exception:
        structlog.get_logger().exception("bodl failed unexpectedly")
        return FAILED
    return status if isinstance(status, int) else 0


def _usage_message(error: typer.TyperException) -> str:
    context, parameter = getattr(error, "ctx", None), getattr(error, "param", None)
    message = " ".join(error.format_message().split())
    message += "" if message.endswith((".", "?")) else "."
    if context is None:
        return message
    source = context.get_parameter_source(parameter.name) if parameter else None
    if parameter and source and source.name == "DEFAULT_MAP":
        return f"{message} The value comes from {context.meta[FOUND][parameter.name].origin}."
    return f"{message} See `{context.command_path} --help`."


def _complain(message: str, status: int) -> int:
    print("bodl:", printable(logs.redact(message)), file=sys.stderr)
    return status


def _as_json_escapes(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    return json.dumps(error.object[error.start : error.end])[1:-1], error.end


def main() -> None:
    # What the locale cannot encode is escaped, in a way that leaves JSON output valid.
    codecs.register_error("bodl-escape", _as_json_escapes)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="bodl-escape")
    sys.exit(execute(sys.argv[1:]))
