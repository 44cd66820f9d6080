"""A comparison, for people."""

from rich.console import Console
from rich.table import Table
from rich.text import Text

from bodl.comparison.figures import METRICS
from bodl.comparison.verdict import Comparison, describe_counts, describe_time
from bodl.text import printable

_ABOUT_EARLY = (
    "An early reading follows. It counts open windows by the labels that have come so far, so both "
    "apps' precision is too low, and it cannot see cases that are slow to be reported."
)


def show(comparison: Comparison) -> None:
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = 1000
    _show(console, comparison, "labelled events")
    if comparison.early:
        console.print()
        console.print(_ABOUT_EARLY, style="yellow")
        _show(console, comparison.early, "events")


def _show(console: Console, comparison: Comparison, events: str) -> None:
    def say(line: str, style: str = "") -> None:
        console.print(Text(printable(line), style))

    counts, positive = comparison.events, comparison.positive_class
    if comparison.first_ms is None or comparison.last_ms is None:
        say(f"{comparison.summary.removesuffix('.')} ({describe_counts(counts)}).", "bold")
        return
    first, last = describe_time(comparison.first_ms), describe_time(comparison.last_ms)
    say(f"{counts['paired']:,} {events}, {first} to {last} ({describe_counts(counts)}).")
    if positive is not None:
        say(f"{comparison.positives:,} are of class {positive}, whose figures lead.")
    table = Table(box=None, pad_edge=False)
    table.add_column("")
    for title in (*comparison.apps, "Difference", "95% interval", "Latest quarter"):
        table.add_column(Text(title), justify="right", overflow="fold")
    table.add_column("Better", overflow="fold")
    for row in comparison.metrics:
        table.add_row(
            METRICS[row.metric].title,
            f"{row.a:.4f}",
            f"{row.b:.4f}",
            f"{row.difference:+.4f}",
            f"{row.interval[0]:+.4f} to {row.interval[1]:+.4f}" if row.interval else "-",
            f"{row.latest_difference:+.4f}",
            row.better or "-",
        )
    console.print("", table, "")
    say(comparison.summary, "bold")
