"""Noticing labels that are no classes, or not the classes that the options expect."""

import functools
from collections.abc import Collection, Iterable
from enum import Enum, auto

from bodl_producers.cells.numerals import read_numeral
from bodl_producers.errors import listed

_MOST_NUMBERED = 100  # So many classes may well be numbered from 0 or from 1.
_NEGATIVES = {"1": "0", "true": "false", "yes": "no", "y": "n", "positive": "negative"}


class Misfit(Enum):
    """Why labels seem to be no classes."""

    CONTINUOUS = auto()
    ID = auto()
    MANY_NUMBERS = auto()  # Perhaps a quantity, such as an age.


def misfit_of(classes: Collection[str], labels: int) -> Misfit | None:
    """`classes` are the different values among so many labels."""
    numbers = [number for number in map(_number, classes) if number is not None]
    fractions = sum(number % 1 > 0 for number in numbers)
    if fractions > min(20, max(5, labels / 2)):
        return Misfit.CONTINUOUS
    most_different = 0.1 if len(classes) >= 1000 else 0.7 if labels >= 1000 else 0.9
    if labels >= 50 and len(classes) > most_different * labels:
        return Misfit.CONTINUOUS if 2 * len(numbers) > len(classes) else Misfit.ID
    if len(numbers) <= 30:
        return None
    first = 1 if labels >= 5 * len(classes) else _MOST_NUMBERED  # Or 0 and 1 may be yet to come.
    is_numbered = not fractions and 0 <= min(numbers) <= first and max(numbers) <= _MOST_NUMBERED
    return None if is_numbered else Misfit.MANY_NUMBERS


def about_label_values(classes: Collection[str], labels: int) -> str | None:
    """A stream has more labels to come, so its first ten classes prove nothing."""
    if len(classes) <= 10 or not (misfit := misfit_of(classes, labels)):
        return None
    cause = "an id or free text" if misfit is Misfit.ID else "a quantity"
    remedy = "" if misfit is Misfit.ID else " To estimate it, start a new app with --regression."
    examples = ", ".join(repr(name[:40]) for name in list(classes)[:3])
    return (
        f"The label looks like {cause}: {labels:,} labels have {len(classes):,} different values "
        f"({examples}, ...), and each becomes a class.{remedy} If it is the wrong field, name the "
        "right one with --label-field."
    )


@functools.lru_cache(maxsize=4096)
def _number(text: str) -> float | None:
    numeral = read_numeral(text)
    return numeral and (numeral.with_comma if numeral.mark == "," else numeral.with_point)


def about_one_class(classes: Collection[str], labels: int, labelled_share: float) -> str | None:
    """Where most events get a label, a rare class is given longer to turn up."""
    if len(classes) != 1 or labels < (20 if labelled_share < 0.5 else 1000):
        return None
    (name,) = classes
    return (
        f"All {labels:,} labels so far are {name[:100]!r}, so the model predicts that class for "
        "every event. If only that class is ever reported, name the class of the other events "
        f"with --timeout-label, such as --timeout-label {other_class(name)[:100]}, and give the "
        "longest wait for a label with --label-timeout-s. Otherwise check --label-field."
    )


def other_class(name: str) -> str:
    """A name for the events that are not of this class."""
    opposites = _NEGATIVES | {negative: positive for positive, negative in _NEGATIVES.items()}
    return opposites.get(name.lower(), "other" if name != "other" else "none")


def is_negative(name: str) -> bool:
    return name.lower() in _NEGATIVES.values()


def about_unknown_classes(
    named: Iterable[str], classes: Collection[str], labels: int
) -> str | None:
    """`named` are the classes in the options. A rare one is given some time to turn up."""
    unknown = sorted(set(named).difference(classes))
    if not unknown or labels < (20 if len(classes) > 1 else 1000):
        return None
    return (
        f"--threshold or --class-weight names {listed(unknown)}, but none of {labels:,} labels is "
        f"of that class, so the option has no effect. The classes are {listed(classes)}."
    )
