"""`bodl demo`."""

import signal
from typing import Annotated

import structlog
from rich.console import Console
from typer import Argument, Option

from bodl.cli.options import ConnectionOptions, ModelOptions
from bodl.cli.source_options import SOURCE_HELP, ReadingOptions, ScheduleOptions
from bodl.cli.stream_options import JoinOptions
from bodl.core.settings import StreamSettings
from bodl.demo.scenario import (
    FRAUD_PARTITIONS,
    FRAUD_SOURCE,
    FRAUD_STORY,
    DemoSettings,
    as_fraud_demo,
    next_steps,
)
from bodl.errors import SettingsError
from bodl.read.settings import FieldMapping
from bodl_producers import open_source

log = structlog.get_logger()
_SOURCE_DURATION_S = 30


def demo(
    source: Annotated[
        str | None, Argument(metavar="[SOURCE]", help=SOURCE_HELP, show_default=FRAUD_SOURCE)
    ] = None,
    *,
    partitions: Annotated[
        int | None,
        Option(
            min=1,
            help="With a SOURCE, each has its own model.",
            show_default="3, or 1 with a SOURCE",
        ),
    ] = None,
    rate: Annotated[float, Option(min=1, help="Rows a second, at most.")] = 5000,
    duration_s: Annotated[
        float | None,
        Option(
            min=0,
            help="Stop the replay after this long; 0 is never.",
            show_default=f"{_SOURCE_DURATION_S} with a SOURCE, else 0",
        ),
    ] = None,
    bootstrap: Annotated[
        str | None,
        Option(
            metavar="HOST:PORT",
            envvar="BODL_DEMO_BOOTSTRAP",
            help="Use this cluster. The demo's topics are deleted at the end.",
            show_default="a throwaway broker",
            rich_help_panel="Kafka",
        ),
    ] = None,
    connection: ConnectionOptions,
    reading: ReadingOptions,
    schedule: ScheduleOptions,
    model: ModelOptions,
    join: JoinOptions,
) -> None:
    """Watch a worker learn: a broker, a replay and an alert subscriber, all started for you."""
    from bodl.demo.board import Board
    from bodl.demo.show import Show
    from bodl.demo.views import open_view, summary

    if model.regression:
        raise SettingsError("The demo shows classes. Try --regression with `bodl evaluate`.")
    if duration_s is None:  # The built-in story is short, and its point comes near its end.
        duration_s = _SOURCE_DURATION_S if source else 0
    settings = DemoSettings(
        model=model,
        partitions=partitions or (1 if source else FRAUD_PARTITIONS),
        rate=rate,
        duration_s=duration_s,
        cluster=connection if bootstrap else None,
        stream=StreamSettings(fields=FieldMapping(weight_field=reading.weight_field), join=join),
        schedule=schedule,
    )
    board = Board(open_source(source or FRAUD_SOURCE, reading, warn=log.warning))
    if source is None:
        settings, board.story = as_fraud_demo(settings), FRAUD_STORY
    console = Console(highlight=False)
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with open_view(board, console) as view:
            Show(board, view, settings).run()
    except KeyboardInterrupt:
        board.ending = "interrupted"
        if board.report.records:
            console.print(summary(board))
        raise
    finally:
        signal.signal(signal.SIGTERM, before)
    console.print(summary(board))
    if board.model_file and board.last_event:
        print(next_steps(board.model_file, board.last_event))
