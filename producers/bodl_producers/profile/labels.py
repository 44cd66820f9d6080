"""Noticing labels that are no classes, or not the classes that the options expect."""

import functools
from collections.abc import Collection, Iterable

from bodl_producers.profile.findings import listed

_MOST_NUMBERED = 100  # So many classes may well be numbered from 0 or from 1.
_NEGATIVES = {"1": "0", "true": "false", "yes": "no", "y": "n", "positive": "negative"}


def about_label_values(classes: Collection[str], labels: int) -> str | None:
    """`classes` are the different values among so many labels."""
    if len(classes) <= 10:
        return None
    numbers = [number for number in map(_number, classes) if number is not None]
    fractions = sum(not number.is_integer() for number in numbers)
    is_numbered = not fractions and all(0 <= number <= _MOST_NUMBERED for number in numbers)
    if fractions > min(20, labels / 2) or (len(numbers) > 30 and not is_numbered):
        cause = "a quantity"
    elif labels >= 50 and len(classes) > (0.7 if labels >= 1000 else 0.9) * labels:
        cause = "an id or free text"
    elif len(classes) >= 1000:
        cause = "an id or free text" if len(classes) > labels / 10 else ""
    else:
        cause = ""
    if not cause:
        return None
    examples = ", ".join(repr(name[:40]) for name in list(classes)[:3])
    return (
        f"The label looks like {cause}: {labels:,} labels have {len(classes):,} different values "
        f"({examples}, ...), and each becomes a class. bodl predicts classes. Name the class's "
        "field with --label-field, or group the values into classes before they are sent."
    )


@functools.lru_cache(maxsize=4096)
def _number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None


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
