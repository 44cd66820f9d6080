"""From what was found about each field to the options that read it rightly."""

import glob
import re
from collections.abc import Collection, Sequence

from bodl.inspection.observation import Observation
from bodl.read.settings import FieldKinds, FieldMapping
from bodl_producers.profile.entities import find_entities
from bodl_producers.profile.findings import FEWEST_VALUES, Finding
from bodl_producers.profile.guess import GuessedKind
from bodl_producers.profile.label_times import Times, later_times, likeliest_clock, times_in
from bodl_producers.profile.leaks import Leak
from bodl_producers.profile.names import POSITION, Hint, hint_of, is_in_a_list
from bodl_schemas.fields import INSIDE, matches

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
    GuessedKind.CODE: "--categorical",
    GuessedKind.TEXT: "--text",
    GuessedKind.ROW_ID: "--ignore",
}
_ADDRESS = re.compile(r"[^@\s]+@[^@\s]+\.\w+")
_MOST_ENTITIES = 8  # Each adds dozens of features. Further ones are read as codes.


def given_option(name: str, kinds: FieldKinds, numeric: Sequence[str]) -> str | None:
    given = {
        "--time-field": [kinds.time_field] if kinds.time_field else [],
        "--entity": kinds.entity_paths,
        "--text": kinds.text,
        "--categorical": kinds.categorical,
        "--numeric": numeric,
    }
    return next((it for it, paths in given.items() if matches(paths, name, INSIDE + name)), None)


class Advice:
    """Only for the fields that the user's own options leave open."""

    def __init__(
        self,
        findings: Sequence[Finding],
        observation: Observation,
        numeric: Sequence[str],
        label_times: Times,
        joined: Collection[str],
    ) -> None:
        """`joined` are the paths that other inputs show to be entities."""
        self._findings, self._observation, self._joined = findings, observation, joined
        self._given = {
            it.name: given_option(it.name, observation.kinds, numeric) for it in findings
        }
        self._composite: list[str] = []
        self._shared: list[list[str]] = []
        self._nameable = observation.nameable or self._given.keys()
        open_fields = [
            it
            for it in findings
            if it.name and not self._given[it.name] and it.name in self._nameable
        ]
        # The option that should name it.
        self.by_field = {it.name: option for it in open_fields if (option := _by_itself(it))}
        self._advise_roles(open_fields)
        self.later_times = later_times(
            [it for it in open_fields if self.by_field.get(it.name) != "--time-field"],
            observation.sample,
            self.clock(),
            label_times,
            in_hindsight=observation.has_labels_in_events,
        )
        if observation.has_labels_in_events:
            self.by_field |= {it.name: "--ignore" for it in self.later_times}
        self._advise_entities()
        if all(self.by_field.get(it.name) in ("--ignore", "--id-field") for it in findings):
            self.by_field = {}  # It would leave nothing to learn from.

    def option_of(self, name: str) -> str | None:
        """The user's, or else ours."""
        return self._given[name] or self.by_field.get(name)

    def clock(self) -> Times:
        named = (it for it in self._findings if self.option_of(it.name) == "--time-field")
        return next((times_in(it.column) for it in named), {})

    def _advise_roles(self, open_fields: Sequence[Finding]) -> None:
        observation = self._observation
        complete = [
            it
            for it in open_fields
            if len(it.column.values) >= 0.9 * observation.sample.rows
            and it.leak is not Leak.RESTATES
            and not is_in_a_list(it.name)
        ]
        times = {it.name: it.column for it in complete if it.kind is GuessedKind.TIME}
        times = times or {
            it.name: it.column for it in complete if it.kind is GuessedKind.TIME_OF_DAY
        }
        if times and not observation.kinds.time_field:
            self.by_field[likeliest_clock(times)] = "--time-field"
        is_id_named = observation.mapping.id_field != FieldMapping.id_field
        ids = [it.name for it in complete if it.kind is GuessedKind.ROW_ID]
        if ids and not (is_id_named or any(observation.ids)):
            self.by_field[max(ids, key=lambda name: hint_of(name) is Hint.ID)] = "--id-field"

    def _advise_entities(self) -> None:
        given = {name for name, option in self._given.items() if option == "--entity"}
        others = {
            name
            for name in self._given.keys() - given
            if self._given[name]
            or (name not in self._joined and self.by_field.get(name) == "--ignore")
            or self.by_field.get(name) in ("--id-field", "--time-field")
            or not (name and name.isprintable() and name in self._nameable)
            or {",", "+"} & set(name)  # --entity has no way to spell these.
        }
        rows = self._observation.sample.rows
        known = given | (set(self._joined) - others)
        found = find_entities(self._findings, rows, self.clock(), known, others)
        places = max(_MOST_ENTITIES - len(self._observation.kinds.entities), 0)
        composite = ["+".join(sorted(it)) for it in found.composite if given.isdisjoint(it)]
        self._composite = composite[:places]
        chosen = [it for it in found.fields if it not in given][: places - len(self._composite)]
        self.by_field |= dict.fromkeys(chosen, "--entity")
        self.by_field |= dict.fromkeys(found.measures, "--numeric")
        groups = ([it for it in group if it in (*given, *chosen)] for group in found.shared)
        self._shared = [it for it in groups if len(it) > 1 and not given.issuperset(it)]

    def options(self) -> list[str]:
        words: list[str] = []
        patterns = self._patterns()
        for option in _ORDER:
            names = [name for name, its_own in self.by_field.items() if its_own == option]
            if option in _TAKE_PATTERNS:
                names = [patterns[name] for name in names]
            elif option == "--entity":
                names += self._composite
            if names:
                words += option, ",".join(sorted(set(names)))
            if option == "--entity":
                for group in self._shared:
                    words += "--same-entity", ",".join(sorted(group))
        return words

    def _patterns(self) -> dict[str, str]:
        """One stands for all the positions of a list, if its well-filled ones are of one kind."""
        exact = {
            name: "".join(it if it.isprintable() and it != "," else "?" for it in glob.escape(name))
            for name in self._given
        }
        wide = {name: POSITION.sub("*", pattern) for name, pattern in exact.items()}
        options: dict[str, set[str | None]] = {}
        for finding in self._findings:
            if len(finding.column.values) >= FEWEST_VALUES:
                options.setdefault(wide[finding.name], set()).add(self.option_of(finding.name))
        return {
            name: pattern if options.get(pattern) == {self.by_field.get(name)} else exact[name]
            for name, pattern in wide.items()
        }


def _by_itself(finding: Finding) -> str | None:
    if finding.leak is Leak.RESTATES:
        return "--ignore"
    if _holds_addresses(finding):  # An address is new each time, but its domain is not.
        return "--text"
    if finding.kind is GuessedKind.ENTITY:  # Unless it is chosen as one.
        return None if finding.is_text else "--categorical"
    return _BY_KIND.get(finding.kind, "--numeric" if finding.problem == "numbers-as-text" else None)


def _holds_addresses(finding: Finding) -> bool:
    values = finding.column.values[:100]
    is_many = finding.kind in (GuessedKind.ENTITY, GuessedKind.ROW_ID)
    return is_many and sum(bool(_ADDRESS.fullmatch(str(it))) for it in values) > 0.9 * len(values)
