"""An evaluation as one page that needs no network and runs no script."""

from collections.abc import Iterable, Sequence
from importlib.resources import files
from typing import Any

from bodl.evaluation import plots
from bodl.evaluation.outcome import Evaluation
from bodl.evaluation.plots import MOST_MARKED_ALERTS, as_text
from bodl.evaluation.terminal import describe_run

_PAGE = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{name}: bodl evaluation</title>
<style>{style}</style>
</head>
<body>
<header><h1>{name}</h1><p>Each row was predicted before its label was learned: {run}.</p></header>
{body}
</body>
</html>
"""


def render_report(name: str, evaluation: Evaluation, change_points: Sequence[int] = ()) -> str:
    summary = evaluation.summary()
    warnings = "".join(f"<p>{as_text(sentence)}</p>" for sentence in evaluation.warnings())
    parts = (
        _figures(summary),
        f'<section class="warning">{warnings}</section>' if warnings else "",
        _accuracy(evaluation, change_points),
        f'<div class="pair">{_hedge(evaluation)}{_calibration(evaluation)}</div>',
        _classes(evaluation),
        _alerts(summary),
    )
    style = files("bodl.evaluation").joinpath("report.css").read_text(encoding="utf-8")
    run = as_text(describe_run(summary))
    return _PAGE.format(name=as_text(name), style=style, run=run, body="\n".join(parts))


def _section(title: str, note: str, content: str, style: str = "") -> str:
    return f'<section class="{style}"><h2>{title}</h2><p class="note">{note}</p>{content}</section>'


def _key(label: str, style: str = "", colour: str = "") -> str:
    painted = f' style="--colour: {colour}"' if colour else ""
    return f'<span class="key {style}"{painted}><i></i>{label}</span> '


def _table(headings: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    head = "".join(f"<th>{heading}</th>" for heading in headings)
    body = "".join(f"<tr>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>" for row in rows)
    return f"<table><tr>{head}</tr>{body}</table>"


def _figures(summary: dict[str, Any]) -> str:
    baseline = summary["no_change_accuracy"]
    points = 100 * (summary["accuracy"] - baseline)
    lead = f"{abs(points):.2f} points {'behind' if points < 0 else 'ahead'}"
    whose = "of the rarer class" if len(summary["classes"]) == 2 else "mean over classes"
    figures = (
        ("Accuracy", f"{summary['accuracy']:.2%}", lead),
        ("No change", f"{baseline:.2%}", "repeats the last label"),
        ("Balanced accuracy", f"{summary['balanced_accuracy']:.2%}", "mean recall"),
        ("Macro F1", f"{summary['f1_macro']:.2%}", f"over {len(summary['classes']):,} classes"),
        ("PR-AUC", f"{summary['pr_auc']:.3f}", whose),
        ("Log loss", f"{summary['log_loss']:.3f}", "lower is better"),
    )
    cards = "".join(
        f"<div><dt>{title}</dt><dd><b>{value}</b><small>{note}</small></dd></div>"
        for title, value, note in figures
    )
    return f'<dl class="figures">{cards}</dl>'


def _accuracy(evaluation: Evaluation, change_points: Sequence[int]) -> str:
    history = evaluation.history
    kinds = dict.fromkeys(alert["kind"] for alert in evaluation.alerts)
    note = _key("bodl", "model") + _key("no change", "baseline")
    note += "".join(_key(f"{kind} alert", kind) for kind in kinds)
    note += "Dashed lines are the true changes." if change_points else ""
    plot = plots.accuracy_plot(history, evaluation.rows, evaluation.alerts, change_points)
    window = plots.window_spans(history) * history.span_rows
    return _section(f"Accuracy over the last {window:,} rows", note, plot, "wide")


def _hedge(evaluation: Evaluation) -> str:
    depths = len(evaluation.history.weights[-1][1])
    note = "".join(
        _key(f"depth {index + 1}", colour=plots.depth_colour(index, depths))
        for index in (range(depths) if depths <= 5 else (0, depths // 2, depths - 1))
    )
    plot = plots.hedge_plot(evaluation.history, evaluation.rows)
    return _section("Hedge weights by depth", note + "A wider band has more say.", plot)


def _calibration(evaluation: Evaluation) -> str:
    scores = evaluation.scores
    note = f"Accuracy by confidence. Expected error {scores.calibration_error:.4f}."
    return _section("Calibration", note, plots.calibration_plot(scores.calibration()))


def _classes(evaluation: Evaluation) -> str:
    def cell(share: float, form: str = ".1%") -> str:
        return f'{share:{form}}<span class="bar" style="--share: {share:.0%}"></span>'

    rows = (
        (
            as_text(name),
            f"{score.support:,}",
            *map(cell, (score.precision, score.recall, score.f1)),
            cell(score.pr_auc, ".3f"),
        )
        for name, score in evaluation.classes().items()
    )
    table = _table(("Class", "Rows", "Precision", "Recall", "F1", "PR-AUC"), rows)
    return _section("Classes", "Each against all the others, the commonest first.", table)


def _alerts(summary: dict[str, Any]) -> str:
    count, shown = summary["alert_count"], summary["alerts"][:MOST_MARKED_ALERTS]
    note = f"{count:,} fired." if count else "None fired."
    if count > len(shown):
        note += f" The first {len(shown)} are shown."
    articles = "".join(
        f'<article id="alert-{number}" class="{alert["kind"]}">'
        f"<h3>Row {alert['row']:,}: {alert['kind']} alert</h3>"
        f"<p>{as_text(alert['summary'])}</p>{_what_moved(alert)}</article>"
        for number, alert in enumerate(shown, 1)
    )
    return _section("Alerts", note, articles)


def _what_moved(alert: dict[str, Any]) -> str:
    rows = []
    for shift in alert["features"]:
        name = shift["name"] + ("" if shift["category"] is None else f" = {shift['category']}")
        form = ".1%" if shift["measure"] == "share" else ".4g"
        rows.append(
            (name, shift["measure"], f"{shift['before']:{form}}", f"{shift['after']:{form}}")
        )
    for shift in alert["classes"]:
        for measure in ("share", "error"):
            before, after = shift[f"{measure}_before"], shift[f"{measure}_after"]
            if before is not None and after is not None:
                rows.append((f"class {shift['label']}", measure, f"{before:.1%}", f"{after:.1%}"))
    if not rows:
        return ""
    table = _table(("What", "Measure", "Before", "After"), (map(as_text, row) for row in rows))
    return f"<details><summary>What moved</summary>{table}</details>"
