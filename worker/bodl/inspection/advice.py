"""From what was found about each field to the options that read it rightly."""

import glob
from collections.abc import Sequence

from bodl.inspection.observation import Observation
from bodl.read.settings import FieldKinds, FieldMapping
from bodl_producers.profile.findings import Finding
from bodl_producers.profile.guess import GuessedKind
from bodl_producers.profile.label_times import is_named_for_labels
from bodl_producers.profile.leaks import Leak
from bodl_producers.profile.names import Hint, hint_of
from bodl_schemas.fields import INSIDE, matches

Advice = dict[str, str]  # For each field that needs one, the option that should name it.

_ORDER = (
    "--id-field",
    "--time-field",
    "--label-time-field",
    "--entity",
    "--categorical",
    "--text",
    "--numeric",
    "--ignore",
)
_TAKE_PATTERNS = _ORDER[4:]
_BY_KIND = {
    GuessedKind.ENTITY: "--entity",
    GuessedKind.CODE: "--categorical",
    GuessedKind.TEXT: "--text",
    GuessedKind.ROW_ID: "--ignore",
}
_MOST_ENTITIES = 8  # Each adds dozens of features. Further ones are read as codes.


def given_option(name: str, kinds: FieldKinds, numeric: Sequence[str]) -> str | None:
    given = {
        "--time-field": [kinds.time_field] if kinds.time_field else [],
        "--entity": kinds.entities,
        "--text": kinds.text,
        "--categorical": kinds.categorical,
        "--numeric": numeric,
    }
    return next((it for it, paths in given.items() if matches(paths, name, INSIDE + name)), None)


def advise(findings: Sequence[Finding], observation: Observation, numeric: Sequence[str]) -> Advice:
    """Only for the fields that the user's own options leave open."""
    kinds, advice = observation.kinds, {}
    open_fields = [it for it in findings if it.name and not given_option(it.name, kinds, numeric)]
    for finding in open_fields:
        if finding.leak is Leak.RESTATES:
            advice[finding.name] = "--ignore"
        elif finding.kind in _BY_KIND:
            advice[finding.name] = _BY_KIND[finding.kind]
        elif finding.problem == "numbers-as-text":
            advice[finding.name] = "--numeric"
    usable = [it for it in open_fields if it.leak is not Leak.RESTATES]
    rows = observation.sample.rows
    complete = [it for it in usable if len(it.column.values) >= 0.9 * rows]
    times = [it for it in complete if it.kind is GuessedKind.TIME]
    times = times or [it for it in complete if it.kind is GuessedKind.TIME_OF_DAY]
    if not kinds.time_field and times:
        times = [it for it in times if not is_named_for_labels(it.name)] or times
        clock = max(times, key=lambda it: (len(it.column.values), hint_of(it.name) is Hint.TIME))
        advice[clock.name] = "--time-field"
    has_no_id = observation.mapping.id_field == FieldMapping.id_field and not any(observation.ids)
    if has_no_id and (ids := [it.name for it in complete if it.kind is GuessedKind.ROW_ID]):
        advice[max(ids, key=lambda name: hint_of(name) is Hint.ID)] = "--id-field"
    entities = [it.name for it in usable if it.kind is GuessedKind.ENTITY]
    entities.sort(key=lambda name: hint_of(name) is not Hint.ENTITY)
    for rank, name in enumerate(entities):
        if rank >= _MOST_ENTITIES or "," in name:  # --entity has no way to spell a comma.
            advice[name] = "--categorical"
    if all(advice.get(it.name) in ("--ignore", "--id-field") for it in findings):
        return {}  # It would leave nothing to learn from.
    return advice


def as_options(advice: Advice) -> list[str]:
    words: list[str] = []
    for option in _ORDER:
        if names := sorted(name for name in advice if advice[name] == option):
            words += (
                option,
                ",".join(map(_as_pattern, names) if option in _TAKE_PATTERNS else names),
            )
    return words


def _as_pattern(name: str) -> str:
    """A pattern that matches this name, with no comma to split it."""
    return glob.escape(name).replace(",", "?")
