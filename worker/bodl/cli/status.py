"""`bodl status`."""

import time
from collections.abc import Iterator
from typing import Annotated

import msgspec
from rich.console import Console
from rich.table import Table
from rich.text import Text
from typer import Option

from bodl.cli.options import ConnectionOptions, TopicOptions
from bodl.core.quality.label_warnings import time_text
from bodl.kafka.admin.status import ModelStatus, read_status
from bodl.text import printable, printable_json

_WORDS = ("Partitions", "Owner", "Class", "Last alert")


def status(
    *,
    connection: ConnectionOptions,
    topics: TopicOptions,
    json: Annotated[bool, Option("--json", help="Print an array of objects instead.")] = False,
) -> None:
    """Show each model's partitions, owner, lag, step, recent quality, last alert and snapshot."""
    connection.check()
    models = read_status(connection, topics)
    if json:
        print(printable_json(msgspec.json.encode(models).decode()))
        return
    table = Table(box=None, pad_edge=False)
    is_shared = any(len(model.partitions) > 1 for model in models)
    with_class = any(model.quality.is_rare for model in models)
    rows = [_cells(model, with_class=with_class) for model in models]
    titles = [title for title in rows[0] if is_shared or title != "Partitions"]
    for title in titles:
        table.add_column(title, justify="left" if title in _WORDS else "right", overflow="fold")
    for cells in rows:
        table.add_row(*(Text(printable(cells[title])) for title in titles))
    console = Console()
    if not console.is_terminal:
        console.width = 1000  # One line to a model, for grep.
    console.print(table)
    for model in models:
        for note in _notes(model):
            console.print(Text(printable(f"Model {model.model} {note}.")))


def _notes(row: ModelStatus) -> Iterator[str]:
    if row.stalled and row.owner:
        yield (
            f"has input to read, but its owner {row.owner} commits nothing. It may be restoring "
            "or waiting: see its log. If it has died, any running worker soon takes the model over"
        )
    elif row.stalled:
        yield "has input to read, but no owner. Start a worker or, if one is running, see its log"
    if (waiting := row.waiting) is None:
        return
    if waiting.first_close_ms is not None:
        closes = time_text(waiting.first_close_ms)
        yield f"has few labels, and its first label window closes at {closes} in event time"
    if waiting.held_events:
        yield (
            f"holds the windows of {waiting.held_events:,} events open past the timeout, because "
            "labels have not begun, or are far fewer than usual. Check the labels' producer"
        )
    if waiting.only_class is not None and waiting.events:
        yield (
            f"has learned only the class {waiting.only_class[:100]!r}, so its accuracy says "
            "nothing. If the other events get no label, name their class with --timeout-label"
        )
    if waiting.repeated_events or waiting.updated_events:
        yield (
            f"has had {waiting.repeated_events:,} repeats and {waiting.updated_events:,} updates "
            "of events, and has learned none of those events twice"
        )
    if waiting.reused_id_events:
        yield (
            f"has had {waiting.reused_id_events:,} events with the id of another, so a late label "
            "may go to the wrong one. Give --id-field a field that names one event"
        )
    if waiting.sampled_share < 1:
        yield (
            f"has room for {waiting.events:,} waiting events, and learns a sample of "
            f"{waiting.sampled_share:.1%}. Raise --max-pending and --max-pending-bytes to learn all"
        )


def _cells(row: ModelStatus, *, with_class: bool) -> dict[str, str]:
    quality, alert, snapshot_at_ms = row.quality, row.last_alert, row.snapshot_at_ms
    of_class = {
        "Class": printable(quality.positive_class or "-", 20),
        "AP": _figure(quality.average_precision, ".3f"),
        "Precision": _figure(quality.precision, ".1%", quality.estimated_precision),
        "Recall": _figure(quality.recall, ".1%", quality.estimated_recall),
        "Flagged": _figure(quality.flagged_share, ".2%"),
        "Calibration": _figure(quality.calibration_ratio, ".2f"),
    }
    return {
        "Model": str(row.model),
        "Partitions": _listed(row.partitions),
        "Owner": row.owner or "-",
        "Lag": _figure(row.lag, ","),
        "Model step": _figure(row.model_step, ","),
        **(of_class if with_class else {}),
        "Accuracy": _figure(row.accuracy, ".1%", quality.estimated_accuracy),
        "Last alert": "-" if alert is None else f"{alert.kind} at {alert.offset:,}",
        "Last snapshot": "-"
        if snapshot_at_ms is None
        else _age(time.time() - snapshot_at_ms / 1000),
    }


def _figure(value: float | None, form: str, estimate: float | None = None) -> str:
    shown = "-" if value is None else format(value, form)
    return shown if estimate is None else f"{shown} (est. {estimate:{form}})"


def _listed(partitions: list[int]) -> str:
    """Long lists are shortened, as they rise in equal steps."""
    shown = partitions if len(partitions) <= 4 else [*partitions[:2], "..", partitions[-1]]
    return ",".join(map(str, shown)) or "-"


def _age(seconds: float) -> str:
    for unit, length_s in (("d", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length_s:
            return f"{seconds // length_s:.0f} {unit} ago"
    return f"{max(seconds, 0):.0f} s ago"
