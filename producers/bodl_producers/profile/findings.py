"""A verdict on every field of a sample, and the warnings that follow from it."""

from collections.abc import Sequence
from typing import NamedTuple

from bodl_producers.errors import listed
from bodl_producers.profile.guess import GuessedKind, guess_kind
from bodl_producers.profile.leaks import Leak, LeakFinder
from bodl_producers.profile.sample import FieldSample, Sample
from bodl_schemas.decimals import about_base64_decimals
from bodl_schemas.fields import INSIDE, matches

FEWEST_VALUES = 200  # Before a warning that rests on how often values repeat.
_FEWEST_DISTINCT = 20  # Before one that rests on how they are spelled.

# What is wrong if a field of this kind is read with no option. `{}` is the fields.
_PROBLEMS = {
    "numbers-as-text": (
        "Numbers or times come as text in {}, so each value is a category of its own. If they are "
        "quantities, name those fields with --numeric, and the event's time with --time-field."
    ),
    "time-as-number": (
        "The time in {} is read as a quantity, so the model gets no hour or weekday from it. If it "
        "is the event's time, name it with --time-field."
    ),
    "ids-as-numbers": (
        "The whole numbers in {} look like ids or codes, but are read as quantities. Name ids that "
        "recur with --entity, codes with --categorical, and true quantities with --numeric."
    ),
    "codes-by-position": (
        "The arrays in {} vary in length and hold whole numbers, which are read by position. If "
        "they are sets of codes, such as tags, name them with --categorical."
    ),
    "row-id-as-feature": (
        "Nearly every record has its own value in {}, as with a record's id, so there is nothing "
        "to learn from it. Name it with --id-field, or --ignore it."
    ),
    "free-text": (
        "The text in {} hardly ever repeats a value, and each whole value is read as a category. "
        "To learn from its words, name it with --text."
    ),
    "never-repeats": (
        "The categories in {} hardly ever repeat a value, so the model learns little from them. "
        "Send quantities as plain numbers and times as ISO 8601. Otherwise name the field with "
        "--text or --entity, or --ignore it."
    ),
    "label-leak": (
        "The label can be told from {} alone. If that is not known when an event is predicted, "
        "the scores mislead: --ignore it."
    ),
}


class Finding(NamedTuple):
    name: str
    column: FieldSample
    kind: GuessedKind
    is_text: bool
    leak: Leak | None

    @property
    def problem(self) -> str | None:
        """The code of what goes wrong if no option names the field."""
        kind, values = self.kind, self.column.values
        if kind is GuessedKind.BASE64_DECIMAL:
            return "base64-decimals"
        if self.is_text and kind in (
            GuessedKind.NUMBER,
            GuessedKind.TIME,
            GuessedKind.DATE,
            GuessedKind.TIME_OF_DAY,
        ):
            return "numbers-as-text" if len(set(values)) >= _FEWEST_DISTINCT else None
        if kind is GuessedKind.TEXT:
            return "free-text"
        if len(values) < FEWEST_VALUES:
            return None
        if kind is GuessedKind.ROW_ID:
            return "row-id-as-feature"
        if self.is_text:
            return "never-repeats" if len(set(values)) > 0.7 * len(values) else None
        if kind is GuessedKind.TIME:
            return "time-as-number"
        return "ids-as-numbers" if kind in (GuessedKind.ENTITY, GuessedKind.CODE) else None


def examine(sample: Sample) -> list[Finding]:
    leaks = LeakFinder(sample.labels)
    findings = [
        Finding(name, column, *guess_kind(name, column, sample.labels), leaks.find(column))
        for name, column in sample.columns.items()
    ]
    # With nothing else to learn from, a field that settles the label is what the user meant.
    useless = (GuessedKind.EMPTY, GuessedKind.CONSTANT, GuessedKind.ROW_ID)
    if sum(finding.kind not in useless for finding in findings) < 2:
        return [finding._replace(leak=None) for finding in findings]
    return findings


def warnings_of(findings: Sequence[Finding], settled: Sequence[str] = ()) -> dict[str, str]:
    """A sentence by code. `settled` are the paths that the user has given a kind or --numeric."""
    names: dict[str, list[str]] = {}
    sentences = {}
    for finding in findings:
        name, problem = finding.name, finding.problem
        if finding.leak:
            names.setdefault("label-leak", []).append(name)
        if problem and matches(settled, name, INSIDE + name):
            # Whatever the user calls it, a category that never comes back teaches nothing.
            is_useless = finding.is_text and finding.kind is GuessedKind.ROW_ID
            problem = problem if is_useless else None
        if problem == "base64-decimals":
            examples = list(dict.fromkeys(finding.column.values))[:200]
            sentences[problem] = about_base64_decimals(name[:100], examples) or ""
        elif problem:
            names.setdefault(problem, []).append(name)
    if sets := [it for it in _arrays_of_codes(findings) if not matches(settled, it, INSIDE + it)]:
        names["codes-by-position"] = sets
    sentences |= {code: _PROBLEMS[code].format(listed(found)) for code, found in names.items()}
    return {code: sentence for code, sentence in sentences.items() if sentence}


def _arrays_of_codes(findings: Sequence[Finding]) -> list[str]:
    items: dict[str, list[FieldSample]] = {}
    for finding in findings:
        array, _, index = finding.name.rpartition(".")
        if array and index.isdigit():
            items.setdefault(array, []).append(finding.column)
    return [
        array
        for array, columns in items.items()
        if len(columns[0].values) >= max(FEWEST_VALUES, 2 * len(columns[-1].values))
        and all(not isinstance(it, str) and it % 1 == 0 for it in columns[0].values)
    ]
