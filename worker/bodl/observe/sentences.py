"""Output records as single lines for people to read."""

from bodl.text import printable, quantity
from bodl_schemas import (
    DeadLetter,
    DriftAlert,
    Estimate,
    EstimateExplanation,
    Explanation,
    LoggedFeatures,
    Prediction,
)

_LONGEST_NAME = 80
_LONGEST_SENTENCE = 2000


def describe_alert(alert: DriftAlert) -> str:
    return (
        f"{alert['kind'].capitalize()} alert in model {alert['partition']} "
        f"at offset {alert['offset']}: {printable(alert['summary'], _LONGEST_SENTENCE)}"
    )


def _place(
    record: Prediction | Explanation | Estimate | EstimateExplanation | LoggedFeatures,
) -> str:
    line = f"{record['partition']}:{record['offset']}"
    return line if record["id"] is None else f"{line}  id {printable(record['id'], _LONGEST_NAME)}"


def describe_explanation(record: Explanation) -> str:
    chosen = f"predicted {printable(record['prediction'], _LONGEST_NAME)}"
    reasons = " | ".join(f"{it['effect']:+.1f} {it['detail']}" for it in record["reasons"])
    said = printable(reasons, _LONGEST_SENTENCE) or "no field stands out"
    return f"{_place(record)}  {chosen} ({record['probability']:.1%})  {said}"


def describe_features(record: LoggedFeatures) -> str:
    pairs = [
        f"{name} = {value:.15g}" if isinstance(value, float) else f"{name} = {value!r}"
        for name, value in record["features"].items()
    ]
    rest = ["and more, too large to log"] * record["truncated"]
    return f"{_place(record)}  {printable(' | '.join(pairs + rest))}"


def describe_prediction(record: Prediction) -> str:
    line = _place(record)
    if (chosen := record["prediction"]) is None:
        line += "  no class known yet"
    else:
        probability = record["probabilities"].get(chosen, 0.0)
        line += f"  predicted {printable(chosen, _LONGEST_NAME)} ({probability:.1%})"
    if record["label"] is not None:
        line += f"  label {printable(record['label'], _LONGEST_NAME)}"
    return line


def describe_estimate(record: Estimate) -> str:
    value, lower, upper, label = record["value"], record["lower"], record["upper"], record["label"]
    if value is None or lower is None or upper is None:
        said = "no label learned yet"
    else:
        said = f"estimated {quantity(value)} ({quantity(lower)} to {quantity(upper)})"
    return f"{_place(record)}  {said}" + ("" if label is None else f"  label {quantity(label)}")


def describe_estimate_explanation(record: EstimateExplanation) -> str:
    reasons = " | ".join(
        f"{'+' * (it['effect'] >= 0)}{quantity(it['effect'])} {it['detail']}"
        for it in record["reasons"]
    )
    said = printable(reasons, _LONGEST_SENTENCE)
    return f"{_place(record)}  estimated {quantity(record['value'])}  {said}"


def describe_dead_letter(letter: DeadLetter) -> str:
    return printable(
        f"{letter['topic']} {letter['partition']}:{letter['offset']}  "
        f"{letter['reason']}: {letter['message']}",
        _LONGEST_SENTENCE,
    )
