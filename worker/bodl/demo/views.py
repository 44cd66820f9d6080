"""The demo on a terminal, the demo in a log, and its summary."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.padding import Padding
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from bodl.demo.board import Board
from bodl.kafka.runtime.stats import ModelReport
from bodl.observe.sentences import describe_alert, describe_explanation
from bodl.text import printable
from bodl_schemas import DriftAlert, Explanation

_BLOCKS, _PLAIN_BLOCKS = "▁▂▃▄▅▆▇█", "_.-~=+*#"
_KIND_STYLES = {"error": "red", "feature": "yellow", "class": "magenta"}
_LINE_INTERVAL_S = 2.0
_MOST_PARTITIONS = 8


class View(Protocol):
    def changed(self) -> None: ...
    def alerted(self, alert: DriftAlert) -> None: ...


@contextmanager
def open_view(board: Board, console: Console) -> Iterator[View]:
    if not console.is_interactive:
        yield _Lines(board)
        return
    view = _Screen(board, console)
    with Live(console=console, get_renderable=view.render, refresh_per_second=5):
        try:
            yield view
        finally:
            board.doing = ""


class _Lines:
    """A line for each stage, for each alert, and every few seconds."""

    def __init__(self, board: Board) -> None:
        self._board = board
        self._doing = self._broker = ""
        self._next_line_at = 0.0

    def changed(self) -> None:
        board = self._board
        if board.broker != self._broker:
            _say(f"The broker is {printable(board.broker)}")
            if board.story:
                _say(board.story)
        if board.doing and board.doing != self._doing:
            _say(f"{board.doing}...")
        self._doing, self._broker = board.doing, board.broker
        if board.report.records and time.monotonic() >= self._next_line_at:
            self._next_line_at = time.monotonic() + _LINE_INTERVAL_S
            latest = " ".join(f"{trend[-1]:.1%}" for trend in board.trends.values())
            latest = latest and f"rolling accuracy by partition: {latest}"
            quality = _on_fraud(board) if board.story else latest
            _say(
                f"{board.elapsed_s:3.0f} s  {board.report.predictions:>7,} predictions  "
                f"{board.records_per_s:>6,.0f} records/s  {quality}"
            )
            for one in board.flagged[-1:]:
                _say(f"       flagged {describe_explanation(one)}")

    def alerted(self, alert: DriftAlert) -> None:
        _say(describe_alert(alert))


def _on_takeover(one: Explanation) -> str:
    details = "; ".join(printable(it["detail"]) for it in one["reasons"])
    return f"payment {printable(one['id'] or '', 20)}, {one['probability']:.0%} fraud: {details}"


def _shares(model: ModelReport) -> list[str]:
    found = (model.quality.get(name) for name in ("precision", "recall"))
    return ["" if share is None else f"{share:.0%}" for share in found]


def _on_fraud(board: Board) -> str:
    known = [shares for shares in map(_shares, board.report.models) if all(shares)]
    phrases = (f"precision {precision}, recall {recall}" for precision, recall in known)
    return "; ".join(phrases) or "waiting for the first labels"


def _say(line: str) -> None:
    print(line + "\n", end="", flush=True)  # In one piece: two threads write.


class _Screen:
    """Redrawn from the board several times a second, so it needs no telling."""

    def __init__(self, board: Board, console: Console) -> None:
        self._board = board
        self._console = console
        self._spinner = Spinner("line" if console.options.ascii_only else "dots")

    def changed(self) -> None:
        pass

    def alerted(self, alert: DriftAlert) -> None:
        pass

    def render(self) -> RenderableType:
        board = self._board
        parts: list[RenderableType] = [
            Text.assemble(("bodl demo", "bold"), "  ", printable(board.source.name, 60))
        ]
        if board.broker:
            style = "yellow" if board.simulated else "dim"
            parts.append(Text(f"The broker is {printable(board.broker)}", style))
        if board.story:
            parts.append(Text(board.story, "dim"))
        if board.report.models:
            parts += ["", self._throughput(), "", self._models(), "", *self._flagged()]
            used = len(self._console.render_lines(Group(*parts)))
            parts += self._alerts(self._console.height - used - 3)
        if board.doing:
            self._spinner.update(text=Text(board.doing))
            parts.append(self._spinner)
        return Padding(Group(*parts), (0, 1))

    def _throughput(self) -> Table:
        board, share = self._board, self._board.source.share_done()
        row = Table.grid(padding=(0, 2), expand=True)
        row.add_column(no_wrap=True)
        row.add_column(no_wrap=True)
        row.add_column(ratio=1)
        row.add_row(
            Text.assemble((f"{board.records_per_s:>6,.0f}", "bold cyan"), " records/s"),
            Text.assemble((f"{board.report.predictions:>7,}", "bold"), " predictions committed"),
            ProgressBar(None if share is None else 1, share or 0, complete_style="cyan"),
        )
        return row

    def _flagged(self) -> list[RenderableType]:
        lines: list[RenderableType] = []
        for one in self._board.flagged:
            title = f"payment {printable(one['id'] or '', 20)}, {one['probability']:.0%} fraud"
            lines.append(Text.assemble(("flagged ", "bold red"), (title, "bold")))
            details = (f"  {printable(it['detail'])}" for it in one["reasons"])
            lines += [Text(detail, no_wrap=True, overflow="ellipsis") for detail in details]
        if one_taken := self._board.latest_takeover:
            caught = ("takeover ", "bold red"), _on_takeover(one_taken)
            lines.append(Text.assemble(*caught, no_wrap=True, overflow="ellipsis"))
        return [*lines, ""] if lines else []

    def _models(self) -> Table:
        table, story = Table(box=None, pad_edge=False, header_style="dim"), self._board.story
        by_accuracy = ("Partition", "Learned", "Accuracy")
        for heading in ("Model", "Learned", "Precision", "Recall") if story else by_accuracy:
            table.add_column(heading, justify="right", no_wrap=True)
        table.add_column(
            "recall over time" if story else "over the last 1,000 labels", no_wrap=True
        )
        trends = self._board.trends
        # The first readings rest on a handful of labels, so they do not set the scale.
        lowest = min((min(trend[3:] or trend) for trend in trends.values()), default=0.0)
        for one in self._board.report.models[:_MOST_PARTITIONS]:
            trend = trends.get(one.model, ())
            figures = _shares(one) if story else [f"{trend[-1]:.1%}" if trend else ""]
            cells = (Text(figure, "bold") for figure in figures)
            spark = Text(self._sparkline(trend, min(lowest, 0.9)), "green")
            table.add_row(str(one.model), f"{one.model_step:,}", *cells, spark)
        return table

    def _sparkline(self, trend: Sequence[float], lowest: float) -> str:
        blocks = _PLAIN_BLOCKS if self._console.options.ascii_only else _BLOCKS
        step = 1 + len(trend) // max(self._console.width - 38, 8)
        lows = (min(trend[start : start + step]) for start in range(0, len(trend), step))
        return "".join(blocks[int(max(0, low - lowest) / (1 - lowest) * 7.99)] for low in lows)

    def _alerts(self, lines: int) -> list[RenderableType]:
        """The latest that fit."""
        shown: list[RenderableType] = []
        for alert in reversed(self._board.alerts):
            text = Text.assemble(
                (f"{alert['kind']} alert", f"bold {_KIND_STYLES[alert['kind']]}"),
                (f" partition {alert['partition']}, offset {alert['offset']:,}  ", "dim"),
                printable(alert["summary"]),
            )
            lines -= len(text.wrap(self._console, max(self._console.width - 2, 1)))
            if shown and lines < 0:
                break
            shown.insert(0, text)
        return shown or [Text("No alerts yet.", "dim")]


def summary(board: Board) -> RenderableType:
    report, scored = board.report, board.total("scored")
    table = Table.grid(padding=(0, 2))
    rate = report.records / max(board.elapsed_s, 1e-3)
    table.add_row(
        "Predictions", f"{report.predictions:,} in {board.elapsed_s:.1f} s, {rate:,.0f} records/s"
    )
    if board.story:
        table.add_row("Flagged", f"{report.explanations:,} payments, each with its reasons")
        table.add_row("Lately", _on_fraud(board))
        caught = f"{board.caught_takeovers:,} of {len(board.takeovers):,} flagged"
        table.add_row("Takeovers", f"{caught}. Only the logins tell them from honest payments")
        if board.latest_takeover:
            table.add_row("", Text(_on_takeover(board.latest_takeover)))
    elif board.flatters_history:
        remedy = "with --entity it depends on when labels come: give --label-delay"
        table.add_row("Accuracy", remedy)
    elif scored:
        accuracy = board.total("correct") / scored
        table.add_row("Accuracy", f"{accuracy:.2%}, each row predicted before it was learned")
    kinds = ", ".join(f"{count} {kind}" for kind, count in sorted(board.alert_counts.items()))
    table.add_row("Alerts", kinds or "none")
    if changes := sum(row < report.predictions for row in board.source.change_points):
        table.add_row("True changes", f"{changes}, each of which reaches every partition")
    table.add_row("Dead letters", f"{report.dead_letters:,}")
    if board.simulated:
        table.add_row("Broker", "a simulation, without the exactly-once guarantee")
    else:
        table.add_row("Transactions", f"{report.commits.count:,} committed")
    title = Text.assemble(("Summary", "bold"), f" ({board.ending})" if board.ending else "")
    return Group("", title, table)
