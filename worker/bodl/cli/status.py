"""`bodl status`."""

import time
from collections import defaultdict
from collections.abc import Iterator
from typing import Annotated

import msgspec
from rich.console import Console
from rich.table import Table
from rich.text import Text
from typer import Option

from bodl.cli.options import ConnectionOptions, TopicOptions
from bodl.core.quality.figures import Period, Quality
from bodl.core.quality.label_warnings import time_text
from bodl.kafka.admin.status import ModelStatus, read_status
from bodl.text import printable, printable_json, quantity

_WORDS = ("Partitions", "Owner", "Class", "Last alert", "Figures", "Cover the events from", "To")
_Figures = dict[str, tuple[str, str]]  # By title: the field of Quality, and its form.
_OF_CLASS = {
    "AP": ("average_precision", ".3f"),
    "Precision": ("precision", ".1%"),
    "Recall": ("recall", ".1%"),
    "Flagged": ("flagged_share", ".2%"),
    "Calibration": ("calibration_ratio", ".2f"),
}
_OF_ALL = {"Accuracy": ("latest_accuracy", ".1%")}
_OF_NUMBERS = {
    "Mean abs. error": ("mean_absolute_error", ""),
    "In interval": ("interval_coverage", ".1%"),
    "Width": ("interval_width", ""),
}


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
    with_class = any(model.quality.is_rare for model in models)
    shown = (_OF_CLASS if with_class else {}) | _OF_ALL
    if any(model.quality.mean_absolute_error is not None for model in models):
        shown = _OF_NUMBERS
    rows = [_cells(model, shown, with_class=with_class) for model in models]
    if all(len(model.partitions) <= 1 for model in models):
        for cells in rows:
            del cells["Partitions"]
    console = Console()
    if not console.is_terminal:
        console.width = 1000  # One line to a model, for grep.
    console.print(_table(rows))
    if periods := [cells for model in models for cells in _periods(model, shown)]:
        console.print("", _table(periods))
    for model in models:
        for note in _notes(model):
            console.print(Text(printable(f"Model {model.model} {note}.")))


def _table(rows: list[dict[str, str]]) -> Table:
    table = Table(box=None, pad_edge=False)
    for title in rows[0]:
        table.add_column(title, justify="left" if title in _WORDS else "right", overflow="fold")
    for cells in rows:
        table.add_row(*(Text(printable(cell)) for cell in cells.values()))
    return table


def _periods(row: ModelStatus, shown: _Figures) -> Iterator[dict[str, str]]:
    """Figures of the same events share a line."""
    quality, lines = row.quality, defaultdict[Period, dict[str, str]](dict)
    names = [(title, name) for title, (name, _) in shown.items()]
    for title, name in [*names, *(("Estimates", _estimate_of(name)) for _, name in names)]:
        if name in quality.periods:
            lines[quality.periods[name]][title] = name
    for ends, figures in lines.items():
        first, last = ("-" if it is None else time_text(it) for it in ends)
        age_s = quality.age_s(next(iter(figures.values())))
        yield {
            "Model": str(row.model),
            "Figures": ", ".join(figures),
            "Cover the events from": first,
            "To": last,
            "Behind the latest event": "-" if age_s is None else _duration(age_s),
        }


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


def _cells(row: ModelStatus, shown: _Figures, *, with_class: bool) -> dict[str, str]:
    quality, alert, snapshot_at_ms = row.quality, row.last_alert, row.snapshot_at_ms
    if quality.latest_accuracy is None:  # An older release has written the record.
        quality = msgspec.structs.replace(quality, latest_accuracy=row.accuracy)
    return {
        "Model": str(row.model),
        "Partitions": _listed(row.partitions),
        "Owner": row.owner or "-",
        "Lag": _count(row.lag),
        "Model step": _count(row.model_step),
        **({"Class": printable(quality.positive_class or "-", 20)} if with_class else {}),
        **{title: _figure(quality, *it) for title, it in shown.items()},
        "Last alert": "-" if alert is None else f"{alert.kind} at {alert.offset:,}",
        "Last snapshot": "-"
        if snapshot_at_ms is None
        else f"{_duration(time.time() - snapshot_at_ms / 1000)} ago",
    }


def _count(value: int | None) -> str:
    return "-" if value is None else f"{value:,}"


def _estimate_of(name: str) -> str:
    return f"estimated_{name.removeprefix('latest_')}"


def _figure(quality: Quality, name: str, form: str) -> str:
    """With no form, it is in the label's units."""
    written = f"{{:{form}}}".format if form else quantity
    if (value := getattr(quality, name)) is None:
        shown = "-"
    elif name in quality.intervals:
        low, high = quality.intervals[name]
        shown = f"{written(value)} ±{written(max(value - low, high - value))}"
    else:
        shown = written(value)
    if getattr(quality, estimate := _estimate_of(name), None) is None:
        return shown
    return f"{shown} (est. {_figure(quality, estimate, form)})"


def _listed(partitions: list[int]) -> str:
    """Long lists are shortened, as they rise in equal steps."""
    shown = partitions if len(partitions) <= 4 else [*partitions[:2], "..", partitions[-1]]
    return ",".join(map(str, shown)) or "-"


def _duration(seconds: float) -> str:
    for unit, length_s in (("d", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length_s:
            return f"{seconds // length_s:.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"
