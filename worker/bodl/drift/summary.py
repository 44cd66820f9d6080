"""An alert in plain sentences."""

from bodl.drift.alert import Alert, ClassChange, FeatureChange
from bodl.drift.watched import WITHHELD

_MOST_NAMED = 3
_LONGEST_CLASS = 80


def _percent(share: float) -> str:
    return f"{share:.2%}" if 0.00005 < share < 0.01 else f"{share:.1%}"


def _went(before: float, after: float, shown: tuple[str, str]) -> str:
    verb = "rose" if after > before else "fell" if after < before else "went"
    return f"{verb} from {shown[0]} to {shown[1]}"


def _rate_went(before: float, after: float) -> str:
    """With enough digits to tell the two apart, unless only rounding errors do."""
    usual = _percent(before), _percent(after)
    for shown in (usual, *((f"{before:.{n}%}", f"{after:.{n}%}") for n in range(2, 7))):
        if float(shown[0][:-1]) != float(shown[1][:-1]):
            return _went(before, after, shown)
    return f"stayed at {usual[1]}"


def _number_went(before: float, after: float) -> str:
    """With enough digits to tell the two apart, however large their common offset."""
    digits = next((n for n in range(3, 17) if f"{before:.{n - 1}g}" != f"{after:.{n - 1}g}"), 17)
    digits = max(digits, 4)
    return _went(before, after, (f"{before:.{digits}g}", f"{after:.{digits}g}"))


def _feature_clause(shift: FeatureChange) -> str:
    if shift.measure == "tail":
        went = _rate_went(shift.before, shift.after)
        return f"the share of {shift.name} {shift.category} {went}"
    if shift.measure != "share":
        went = _number_went(shift.before, shift.after)
        if shift.before == shift.after:  # They are rounded.
            went = f"{'rose' if shift.direction == 'up' else 'fell'} near {shift.after:.4g}"
        return f"the {shift.measure} of {shift.name} {went}"
    which = f"{shift.name} non-zero"
    if shift.category == WITHHELD:
        which = f"one value of {shift.name}"
    elif shift.category is not None:
        which = f"{shift.name} = {shift.category}"
    return f"the share of records with {which} {_rate_went(shift.before, shift.after)}"


def _class_name(label: str) -> str:
    return label if len(label) <= _LONGEST_CLASS else label[:_LONGEST_CLASS] + "…"


def _class_clause(shift: ClassChange) -> str:
    name = _class_name(shift.label)
    if shift.direction != "steady" or shift.error_before is None or shift.error_after is None:
        return f"the share of class {name} {_rate_went(shift.share_before, shift.share_after)}"
    return f"the error on class {name} {_rate_went(shift.error_before, shift.error_after)}"


def _sentence(clauses: list[str]) -> str:
    text = "; ".join(clauses[:_MOST_NAMED])
    return f"{text[0].upper()}{text[1:]}." if text else ""


def _action(alert: Alert) -> str:
    if alert.action == "bilevel_step":
        steps = f"{alert.bilevel_steps} bilevel steps" if alert.bilevel_steps > 1 else ""
        return f"The learner took {steps or 'a bilevel step'}."
    return {
        "kept_learning": "The learner kept learning as usual.",
        "added_class": "The learner added it.",
        "none": "The learner has not changed, as it is frozen or has had no labels.",
    }[alert.action]


def summarise(alert: Alert, *, is_of_numbers: bool = False) -> str:
    if alert.kind == "class":
        return f"A new class appeared: {_class_name(alert.classes[0].label)}. {_action(alert)}"
    error = ""
    if alert.error_before is not None and alert.error_after is not None:
        went = _number_went if is_of_numbers else _rate_went
        error = went(alert.error_before, alert.error_after)
    features = _sentence([_feature_clause(shift) for shift in alert.features])
    classes = _sentence([_class_clause(shift) for shift in alert.classes])
    if alert.kind == "error":
        count = alert.records_since_onset
        span = f"over the last {count:,} labelled records" if count > 1 else "at the last label"
        measure = "mean absolute error" if is_of_numbers else "error"
        parts = [f"The {measure} {error or 'rose'} {span}.", features or "No feature stands out."]
    else:
        parts = [f"The features shifted about {alert.records_since_onset:,} records ago.", features]
        parts.append(error and f"The error {error}.")
    return " ".join(part for part in [*parts, classes, _action(alert)] if part)
