"""An evaluation's summary, for a person at a terminal."""

from datetime import timedelta
from typing import Any

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from bodl.text import printable, quantity

_MOST_CLASSES = 12
_MOST_ALERTS = 5


def describe_run(summary: dict[str, Any]) -> str:
    """The size of the stream and the settings, as a phrase."""
    parts = [f"{summary['rows']:,} rows"]
    if summary["scored"] != summary["rows"]:
        parts.append(f"{summary['scored']:,} scored")
    if summary["rejected"]:
        parts.append(f"{summary['rejected']:,} rejected")
    if summary["before_score_from"]:
        parts.append(f"{summary['before_score_from']:,} from before --score-from left out")
    if summary["unpredicted"]:
        parts.append(f"{summary['unpredicted']:,} from before the first label left out")
    if summary["window_open"]:
        parts.append(f"the last {summary['window_open']:,} left out, as labels may yet come")
    if field := summary["label_time_field"]:
        parts.append(f"labels at {printable(field, 40)}")
    elif seconds := summary["label_delay_s"]:
        parts.append(f"labels {str(timedelta(seconds=seconds)).removesuffix(', 0:00:00')} late")
    elif summary["label_inputs"] and not summary["label_delay"]:
        parts.append("labels as their inputs bring them")
    else:
        delay = summary["label_delay"]
        parts.append(f"labels {delay:,} rows late" if delay else "labels at once")
    if (silent := summary["timeout_label"]) is not None:
        parts.append(
            f"none sent for {'' if 'interval' in summary else 'class '}{printable(silent, 40)}"
        )
    if summary["partitions"] > 1:
        models = summary["models"]
        parts.append(f"{models} model{'s' * (models > 1)} on {summary['partitions']} partitions")
    return ", ".join([*parts, f"preset {summary['preset']}", f"seed {summary['seed']}"])


def render_summary(name: str, summary: dict[str, Any]) -> RenderableType:
    title = Text.assemble((printable(name), "bold"), f": {describe_run(summary)}")
    shown = (_errors,) if "interval" in summary else (_figures, _classes, _live)
    parts = [part(summary) for part in (*shown, _alerts)]
    return Group(title, *(each for part in parts if part for each in ("", part)))


def _live(summary: dict[str, Any]) -> Text | None:
    live = summary["live_quality"]
    names = ("precision", "recall") if live["is_rare"] else ("accuracy",)
    estimates = [
        f"{name} {value:.1%}" for name in names if (value := live[f"estimated_{name}"]) is not None
    ]
    if not estimates:
        return None
    return Text(
        f"Estimated without labels, for the rows still waiting at the end: {', '.join(estimates)}."
    )


def _figures(summary: dict[str, Any]) -> Table:
    table = Table.grid(padding=(0, 2))
    table.add_column()
    table.add_column(justify="right")
    if is_rare := summary["is_rare"]:
        title = Text(f"Average precision, class {printable(summary['positive_class'], 40)}")
        table.add_row(title, f"{summary['average_precision']:.4f}", style="bold")
        table.add_row("Precision", f"{summary['precision']:.2%}")
        table.add_row("Recall", f"{summary['recall']:.2%}")
        table.add_row("Flagged", f"{summary['flagged_share']:.2%}")
        table.add_row("Calibration ratio", f"{summary['calibration_ratio']:.2f}")
        table.add_row()
    table.add_row("Accuracy", f"{summary['accuracy']:.2%}", style="" if is_rare else "bold")
    table.add_row("Repeating the last label", f"{summary['no_change_accuracy']:.2%}")
    table.add_row("Balanced accuracy", f"{summary['balanced_accuracy']:.2%}")
    table.add_row("Macro F1", f"{summary['f1_macro']:.2%}")
    table.add_row("PR-AUC", f"{summary['pr_auc']:.4f}")
    table.add_row("Log loss", f"{summary['log_loss']:.4f}")
    table.add_row("Calibration error", f"{summary['calibration_error']:.4f}")
    table.add_row("Time in the learner", f"{summary['learner_seconds']:.2f} s")
    return table


def _errors(summary: dict[str, Any]) -> Table:
    table = Table.grid(padding=(0, 2))
    table.add_column()
    table.add_column(justify="right")
    table.add_row("Mean absolute error", quantity(summary["mean_absolute_error"]), style="bold")
    table.add_row("With the recent median", quantity(summary["baseline_error"]))
    table.add_row("Root mean squared error", quantity(summary["root_mean_squared_error"]))
    table.add_row("Bias of the mean", quantity(summary["bias"]))
    held = f"Labels in the {100 * summary['interval']:g}% interval"
    table.add_row(held, f"{summary['interval_coverage']:.2%}")
    table.add_row("Its mean width", quantity(summary["interval_width"]))
    table.add_row("Interval score", quantity(summary["interval_score"]))
    table.add_row("Time in the learner", f"{summary['learner_seconds']:.2f} s")
    return table


def _classes(summary: dict[str, Any]) -> Table:
    table = Table("Class", box=None, pad_edge=False)
    for heading in ("Rows", "Precision", "Recall", "F1", "PR-AUC"):
        table.add_column(heading, justify="right")
    for name, score in list(summary["classes"].items())[:_MOST_CLASSES]:
        shares = (f"{score[key]:.2%}" for key in ("precision", "recall", "f1"))
        support = f"{score['support']:,}"
        table.add_row(Text(printable(name, 40)), support, *shares, f"{score['pr_auc']:.4f}")
    if (rest := len(summary["classes"]) - _MOST_CLASSES) > 0:
        table.add_row(f"and {rest} more", style="dim")
    return table


def _alerts(summary: dict[str, Any]) -> RenderableType:
    count = summary["alert_count"]
    if not count:
        return "No alerts."
    table = Table.grid(padding=(0, 2))
    table.add_column(justify="right", no_wrap=True)
    table.add_column(style="yellow", no_wrap=True)
    table.add_column()
    for alert in summary["alerts"][:_MOST_ALERTS]:
        table.add_row(f"row {alert['row']:,}", alert["kind"], Text(printable(alert["summary"])))
    title = f"{count:,} alert{'s' * (count > 1)}"
    if count > _MOST_ALERTS:
        title += f", of which the first {_MOST_ALERTS} (--report and --json have more)"
    return Group(Text(title, "bold"), table)
