"""An inspection, for a person at a terminal."""

from datetime import UTC, datetime
from typing import Any

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from bodl.text import printable
from bodl_schemas.times import epoch_ms

_MOST_FIELDS = 60
_MOST_CLASSES = 8
_WARNINGS_TITLE = "With only the options that you gave"


def render_inspection(summary: dict[str, Any]) -> RenderableType:
    """All but the settings and the command, which must not be wrapped."""
    parts: list[RenderableType] = [_title(summary), "", _fields(summary["fields"])]
    if (rest := len(summary["fields"]) - _MOST_FIELDS) > 0:
        parts.append(Text(f"and {rest:,} more fields, which --json lists", "dim"))
    parts += "", _labels(summary["labels"], summary["events"])
    if summary["topic"]:
        parts.append(_rate(summary["topic"]))
    if summary["inputs"]:
        parts += "", _inputs(summary["inputs"])
    for title, sentences in (
        (_WARNINGS_TITLE, [it["message"] for it in summary["warnings"]]),
        ("To check", [it["message"] for it in summary["to_check"]]),
        ("There is no command to run yet", summary["not_found"]),
    ):
        table = Table.grid(padding=(0, 1))
        for sentence in sentences:
            table.add_row(Text("!", "yellow"), Text(printable(sentence)))
        parts += ("", Text(title, "bold"), table) if sentences else ()
    return Group(*parts)


def _inputs(inputs: list[dict[str, Any]]) -> Table:
    table = Table("Input", "Sampled", "Role", "Joins the events by", box=None, pad_edge=False)
    table.columns[0].overflow = table.columns[3].overflow = "fold"
    table.columns[1].justify = "right"
    for side in inputs:
        joins = (
            printable(f"{it['path']} = {it['event_path']} ({it['matches']:,} match)")
            for it in side["joins"]
        )
        role = (side["role"] or "none").replace("tables", "table")
        table.add_row(
            Text(printable(side["name"])), f"{side['records']:,}", role, Text("\n".join(joins))
        )
    return table


def _title(summary: dict[str, Any]) -> Text:
    end = "newest" if summary["topic"] else "first"
    return Text.assemble(
        (printable(summary["source"]), "bold"), f": the {end} {summary['events']:,} events"
    )


def _fields(fields: list[dict[str, Any]]) -> Table:
    table = Table(box=None, pad_edge=False)
    table.add_column("Field", overflow="fold")
    table.add_column("Examples", max_width=48, overflow="ellipsis")
    table.add_column("Missing", justify="right", no_wrap=True)
    table.add_column("Distinct", justify="right", no_wrap=True)
    table.add_column("Read as", no_wrap=True)
    table.add_column("Looks like")
    table.add_column("Option", no_wrap=True, style="bold")
    # Of a wide stream, those that need something come first.
    if len(fields) > _MOST_FIELDS:
        fields = sorted(fields, key=lambda it: not (it["option"] or it["gives_label_away"]))
    for field in fields[:_MOST_FIELDS]:
        table.add_row(
            Text(printable(field["name"], 60)),
            Text(_examples(field)),
            f"{field['missing']:.1%}" if field["missing"] else "0%",
            f"{field['distinct']:,}",
            field["read_as"],
            field["looks_like"] + ", gives the label away" * field["gives_label_away"],
            field["option"] or "",
        )
    return table


def _examples(field: dict[str, Any]) -> str:
    examples = field["examples"]
    if field["looks_like"] in ("time", "date") and not isinstance(examples[0], str):
        moment = datetime.fromtimestamp((epoch_ms(examples[0]) or 0) / 1000, UTC)
        return f"{examples[0]} ({moment:%Y-%m-%d %H:%M})"
    shown = [
        f'"{printable(it, 30)}"'
        if isinstance(it, str)
        else f"{it:.6g}"
        if type(it) is float
        else str(it)
        for it in examples
    ]
    return shown[0] if len(shown) > 1 and len(shown[0]) > 20 else ", ".join(shown)


def _labels(labels: dict[str, Any], events: int) -> Text:
    if not labels["count"]:
        return Text("Labels: none.")
    classes = list(labels["classes"].items())[:_MOST_CLASSES]
    shares = [f'"{printable(name, 40)}" {count / labels["count"]:.1%}' for name, count in classes]
    if (rest := labels["distinct"] - len(classes)) > 0:
        shares.append(f"and {rest:,} more")
    met = labels["labelled_events"]
    of_events = "" if met == events else f" {met:,} of these events have theirs."
    return Text(f"{labels['count']:,} labels: {', '.join(shares)}.{of_events}")


def _rate(topic: dict[str, Any]) -> Text:
    partitions = f"{topic['partitions']:,} partition{'s' * (topic['partitions'] > 1)}"
    if (rate := topic["records_per_s"]) is None:
        return Text(f"{partitions}. The messages have no timestamps, so their rate is unknown.")
    return Text(
        f"{partitions}, {rate:,.{0 if rate >= 10 else 2}f} records a second. Allow one model for "
        f"every {round(topic['records_per_s_per_model'], -2):,}."
    )
