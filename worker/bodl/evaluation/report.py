"""An evaluation as one page that needs no network and runs no script."""

from collections.abc import Sequence

import jinja2

from bodl.evaluation import plots
from bodl.evaluation.outcome import Evaluation
from bodl.evaluation.terminal import describe_run
from bodl.text import printable, quantity

_MOST_FIELDS = 10
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("bodl.evaluation"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    # Escaping leaves control characters in. A macro's output is a subclass of str, and is safe.
    finalize=lambda value: printable(value) if type(value) is str else value,
)
_TEMPLATES.filters["as"] = format  # As in `accuracy|as(".1%")`.
_TEMPLATES.filters["quantity"] = quantity
_TEMPLATES.globals["plots"] = plots


def render_report(name: str, evaluation: Evaluation, change_points: Sequence[int] = ()) -> str:
    summary = evaluation.summary()
    positive = evaluation.class_names.get(summary.get("positive_class", ""))
    only = summary["positive_class"] if summary.get("is_rare") else None
    sampled, effects = evaluation.latest_rows.importance(evaluation.task.core, only)
    history = evaluation.task.core.deriver.history
    return _TEMPLATES.get_template("report.html").render(
        name=name,
        run=describe_run(summary),
        evaluation=evaluation,
        summary=summary,
        positive=positive,
        sampled=sampled,
        effects=list(effects.items())[:_MOST_FIELDS],
        kept=history.kept_features() if history else [],
        candidates=history.candidates[0] if history else 0,
        trend=None if positive is None else evaluation.trends.of(positive),
        alerts=evaluation.alerts[: plots.MOST_MARKS],
        change_points=change_points[: plots.MOST_MARKS],
    )
