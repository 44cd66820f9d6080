"""What the records of an input of labels mean: the field that holds their class, or one class."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from bodl_producers.profile.guess import GuessedKind
from bodl_producers.profile.input_sample import InputSample
from bodl_producers.profile.labels import is_negative
from bodl_producers.profile.names import Hint, hint_of, stems_of, words_of
from bodl_schemas import canonical_class
from bodl_schemas.layout import is_beside_value

_MOST_CLASSES = 100
_USUAL_LABEL = re.compile(r"(.*\.)?(class|target|y|(.*_)?label)")
_LABEL_WORDS = frozenset({"label", "class", "target", "y", "verdict", "truth"})
_OUTCOME_WORDS = frozenset({"outcome", "result", "decision", "resolution"})
_FRAUD = frozenset({"fraud", "fraudulent", "dispute", "chargeback"})
_OUTCOMES = frozenset(
    "label outcome verdict feedback review report complaint conversion subscription purchase "  # noqa: SIM905
    "cancellation churn default refund return click".split()
)
_TRUTHS = {"true": "1", "false": "0"}


def own_label_field(events: InputSample) -> str | None:
    """Any field of an event might be a feature, so only a usual name will do."""
    named = [it for it in events.filled if _USUAL_LABEL.fullmatch("_".join(it.lower().split()))]
    # With many values, `y` is likelier a coordinate, and text an address.
    fitting = (
        it
        for it in named
        if len(values := set(events.values(it)) - {None}) <= _MOST_CLASSES
        or (words_of(it)[-1] != "y" and not any(isinstance(value, str) for value in values))
    )
    return events.spelling("label") or next(fitting, None)


def tells_of_outcomes(name: str) -> bool:
    return not stems_of(name).isdisjoint(_FRAUD | _OUTCOMES)


def few_valued(side: InputSample, joined: Collection[str]) -> list[str]:
    """The fields that could hold a class."""
    return [
        path
        for path, finding in side.findings.items()
        if path not in joined and not is_beside_value(path) and not side.is_time(path)
        if side.filled[path] >= 0.9 * len(side) and finding.kind is not GuessedKind.ROW_ID
        if len(set(finding.column.values)) <= min(_MOST_CLASSES, max(len(side) / 2, 2))
    ]


def label_field_of(side: InputSample, joined: Collection[str], is_for_most: bool) -> str | None:
    """None if being there is all that a record says. That cannot be so if most events have one.

    A dispute's `reason_code` has few values too, and its `outcome` says who won it.
    """
    is_report = not stems_of(side.name).isdisjoint(_FRAUD)
    if "" in side.filled:  # A value that stands alone.
        return ""
    if named := side.spelling("label"):
        return named

    def likelihood(path: str) -> tuple[int, bool, int]:
        words, values = words_of(path) or [""], set(side.findings[path].column.values)
        is_flag = values <= {0, 1} or words[0] == "is"
        says_fraud = any(not _FRAUD.isdisjoint(words_of(str(it))) for it in values)
        is_named = words[-1] in _LABEL_WORDS or (is_flag and not _FRAUD.isdisjoint(words))
        is_outcome = not is_report and (is_flag or says_fraud or words[-1] in _OUTCOME_WORDS)
        is_class = len(values) > 1 and hint_of(path) is not Hint.QUANTITY
        return 2 if is_named else int(is_outcome), is_class, -len(values)

    best = max(few_valued(side, joined), key=likelihood, default=None)
    if best is not None and (likelihood(best)[0] or (is_for_most and likelihood(best)[1])):
        return best
    numbers = [
        path
        for path, finding in side.findings.items()
        if finding.kind is GuessedKind.NUMBER and path not in joined and not side.is_time(path)
    ]
    named_numbers = [it for it in numbers if not _LABEL_WORDS.isdisjoint(words_of(it))]
    numbers = named_numbers or (numbers if is_for_most else [])
    return numbers[0] if len(numbers) == 1 else None


def classes_in(side: InputSample, path: str) -> list[str | None]:
    """One for each record."""
    return [None if it is None or it == "" else _class_of(it) for it in side.values(path)]


def _class_of(value: object) -> str | None:
    try:
        return canonical_class(value)
    except ValueError:
        return None


def are_alike(classes: Collection[str], others: Collection[str]) -> bool:
    own, theirs = ({_TRUTHS.get(it.lower(), it) for it in each} for each in (classes, others))
    return 2 * len(own & theirs) >= min(len(own), len(theirs)) > 0


def class_meant_by(name: str, field: str, classes: Counter[str]) -> str | None:
    """Which of another input's classes in `field` the records of the input `name` report."""

    def is_meant(words: Sequence[str]) -> bool:
        stems = stems_of(name)
        if not _FRAUD.isdisjoint(stems) and not _FRAUD.isdisjoint(words):
            return True
        return any(len(stem) > 3 and word.startswith(stem) for stem in stems for word in words)

    positive = [it for it in classes if not is_negative(it)]
    if found := [it for it in positive if is_meant(words_of(it))]:
        return min(found, key=len)  # `fraud`, and not `not_fraud`.
    is_flag = len(positive) == 1 and positive[0].lower() in ("1", "true", "yes", "y")
    return positive[0] if is_flag and is_meant(words_of(field)) else None
