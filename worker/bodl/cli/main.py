"""The `bodl` command."""

import codecs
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
from bodl.cli import groups, state
from bodl.cli.alerts import alerts
from bodl.cli.broker import broker
from bodl.cli.commands import FOUND, Caller, register
from bodl.cli.compare import compare
from bodl.cli.datasets import datasets
from bodl.cli.demo import demo
from bodl.cli.evaluate import evaluate
from bodl.cli.forget import forget
from bodl.cli.inspect import inspect
from bodl.cli.prepare import prepare
from bodl.cli.remembered import recalling, remembering
from bodl.cli.replay import replay
from bodl.cli.run import run
from bodl.cli.serve import serve
from bodl.cli.status import status
from bodl.cli.tail import tail
from bodl.errors import BodlError, SettingsError
from bodl.kafka.client.connection import explain
from bodl.text import printable
from bodl_producers import SourceError

COMMANDS = (
    demo,
    inspect,
    run,
    serve,
    replay,
    evaluate,
    tail,
    alerts,
    status,
    compare,
    forget,
    datasets,
    broker,
    prepare,
)
FAILED, MISUSED, INTERRUPTED = 1, 2, 130


def _serve(command: Callable[..., Any], values: dict[str, Any]) -> None:
    """A model file is served without Kafka, and so without an app."""
    (groups.call if values["model"] else recalling)(command, values)


# The commands that use what an app remembers. `replay` must not find a live input by itself.
_CALLERS: dict[Callable[..., Any], Caller] = {
    run: remembering,
    serve: _serve,
    status: recalling,
    forget: recalling,
    tail: partial(recalling, optional=True),
    alerts: partial(recalling, optional=True),
}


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


def build_app() -> typer.Typer:
    app = typer.Typer(add_completion=False, rich_markup_mode="markdown", callback=_root)
    for command in COMMANDS:
        register(app, command.__name__, command, _CALLERS.get(command, groups.call))
    register(app, "state", state.app, recalling)
    return app


def execute(arguments: Sequence[str]) -> int:
    """Run a command line and return its exit status. Only a fault of ours shows a traceback."""
    command = typer.main.get_command(build_app())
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
