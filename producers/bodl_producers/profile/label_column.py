"""Reading the label column, and noticing when it is not fit to be learned."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

from bodl_producers.cells.numerals import read_numeral
from bodl_producers.errors import SourceError, Warn, listed, quoted
from bodl_producers.options import SourceOptions
from bodl_producers.profile.labels import Misfit, misfit_of
from bodl_producers.runs import EventRun
from bodl_schemas import Event, canonical_class
from bodl_schemas.classes import BooleanSpellings
from bodl_schemas.fields import WORDS, folded
from bodl_schemas.shapes import UNAVAILABLE

_NO_LABEL = frozenset({"", "?"})
_SCIENTIFIC = re.compile(r"-?\d\.\d+[eE][-+]\d\d")  # As numpy.savetxt writes every number.
_WITH_COMMA = re.compile(r"-?[\d.]*,[\d.,]+")
_PLACE = re.compile(r"(?!OK)[A-Z]{2}|EMEA|APAC|APJ|LATAM|ASIA|MEA|MENA|ANZ|EUR|ROW")
_NA_IS_CLASS = "It counts as a class, like the other codes. If not, pass --na-is-missing."
_NA_IS_MISSING = "Such rows count as unlabelled. If it is a class, pass --na-is-class."
_MOST_REMEMBERED = 10_000

Rows = TypeVar("Rows", bound=Event | EventRun)


class Labels:
    """Turns cells into canonical classes, or the text of numbers."""

    def __init__(
        self,
        name: str,
        sample: Sequence[str],
        mark: str | None,
        options: SourceOptions,
        warn: Warn,
        *,
        is_declared: bool = False,
    ) -> None:
        self._mark, self._are_numbers = mark, options.regression
        na_is_class = options.na_is_class
        self._na_is_guessed = na_is_class is None and not is_declared
        self._na_is_class = (
            is_declared or _are_places(sample) if na_is_class is None else na_is_class
        )
        self._warn = warn
        self._booleans = BooleanSpellings()
        self._classes: dict[str, str | None] = {}
        self._spellings: dict[str, str] = {}
        classes = [label for cell in sample if (label := self._class_of(cell)) is not None]
        if options.check_labels and options.regression:
            _check_for_numbers(name, classes)
        elif options.check_labels and not is_declared:
            _check_for_classes(name, classes, warn)

    def read(self, cell: str, unit: str, number: int) -> str | None:
        try:
            return self._classes[cell]
        except KeyError:
            label = self._class_of(cell)
        if len(self._classes) < _MOST_REMEMBERED:
            self._classes[cell] = label
            self._look_at(cell.strip(), label, f"{unit} {number}")
        return label

    def read_known(self, cells: Sequence[str]) -> list[str | None] | None:
        """None unless each of these has been read before."""
        try:
            return list(map(self._classes.__getitem__, cells))
        except KeyError:
            return None

    def _class_of(self, cell: str) -> str | None:
        if not self._are_numbers:
            return self._booleans.of(self._spelled(cell.strip()))
        number = (numeral := read_numeral(cell.strip())) and (
            numeral.with_comma if "," in (numeral.mark, self._mark) else numeral.with_point
        )
        is_finite = number is not None and math.isfinite(number)
        return canonical_class(number) if is_finite else self._spelled(cell.strip())

    def _spelled(self, cell: str) -> str | None:
        if cell in UNAVAILABLE:
            return None
        if cell.lower() in WORDS or (cell.lower() == "na" and not self._na_is_class):
            meant = WORDS.get(cell.lower())
            return None if meant is None else canonical_class(meant)
        if _SCIENTIFIC.fullmatch(cell):
            return canonical_class(float(cell))
        if _WITH_COMMA.fullmatch(cell) and (numeral := read_numeral(cell)):
            value = numeral.with_comma if "," in (numeral.mark, self._mark) else numeral.with_point
            return canonical_class(cell if value is None else value)
        return canonical_class(cell)

    def _look_at(self, cell: str, label: str | None, place: str) -> None:
        if cell.lower() == "na":
            if self._na_is_guessed:
                outcome = _NA_IS_CLASS if label else _NA_IS_MISSING
                self._warn(f"{place} has the label {quoted(cell)}. {outcome}")
        elif label is None:
            if cell not in _NO_LABEL:
                self._warn(f"{place} has the label {quoted(cell)}. Such rows count as unlabelled.")
        elif self._are_numbers:
            return
        elif (first := self._spellings.setdefault(folded(label).rstrip("."), label)) != label:
            self._warn(
                f"{place} has the label {quoted(label)}, and an earlier one has {quoted(first)}. "
                "They count as two classes: spell them alike if they are one."
            )


def _are_places(cells: Sequence[str]) -> bool:
    """Whether `NA` would be North America or Namibia. Beside `SPAM` and `HAM` it is no label."""
    others = {cell.strip() for cell in cells} - _NO_LABEL - {"NA"}
    return bool(others) and all(map(_PLACE.fullmatch, others))


def _check_for_numbers(name: str, labels: list[str]) -> None:
    """A few others may stand for an unknown outcome. The model refuses the rest one by one."""
    if labels and not any(map(read_numeral, labels)):
        raise SourceError(
            f"the label column {quoted(name)} holds no numbers "
            f"({listed(list(dict.fromkeys(labels))[:3])}). Name another with --label-field, or "
            "leave out --regression."
        )


def _check_for_classes(name: str, labels: list[str], warn: Warn) -> None:
    distinct = list(dict.fromkeys(labels))
    if not (misfit := misfit_of(distinct, len(labels))):
        return
    if misfit is Misfit.MANY_NUMBERS:
        warn(
            f"the label column {quoted(name)} holds {len(distinct):,} or more different "
            "numbers, each of which becomes a class. If it is a quantity, give --regression, or "
            "name the class column with --label-field."
        )
        return
    reason = "looks like an id" if misfit is Misfit.ID else "looks continuous"
    remedy = "" if misfit is Misfit.ID else " To estimate it as a number, give --regression."
    raise SourceError(
        f"the label column {quoted(name)} {reason}: its first {len(labels):,} values include "
        f"{len(distinct):,} different ones ({listed(distinct[:3])}, ...), too many for classes."
        f"{remedy} If it is the wrong column, name the right one with --label-field."
    )


def warn_if_sorted(events: Iterable[Rows], warn: Warn) -> Iterator[Rows]:
    """Pass the events on, and warn at their end if no class ever came back."""
    runs: Counter[str] = Counter()
    previous = None
    events = iter(events)
    for event in events:
        yield event
        for label in event.labels if isinstance(event, EventRun) else [event["label"]]:
            if label is None:
                continue
            if label != previous and (label in runs or len(runs) == _MOST_REMEMBERED):
                yield from events
                return
            runs[label] += 1
            previous = label
    if sum(rows >= 5 for rows in runs.values()) > 1:
        warn(
            "its rows are sorted by class, so repeating the last label is nearly always right "
            "and the score means little. Pass --shuffle 1 to mix them."
        )
    elif len(runs) == 1 and runs.total() >= 50:
        warn(
            f"all {runs.total():,} labels read are {listed(runs)}. If the other classes are rare, "
            "read more rows. If it is sorted by class, pass --shuffle 1; if that is the wrong "
            "column, pass --label-field."
        )
