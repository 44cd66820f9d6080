"""One spelling for each class, however a producer typed it."""

import math
import numbers
import re
from collections.abc import Iterable

_WHOLE_NUMBER = re.compile(r"(-?(?:0|[1-9][0-9]*))(?:\.0+)?")
_TRUTHS = {"0": False, "false": False, "1": True, "true": True}


def canonical_class(label: object) -> str:
    """`1`, `1.0`, `"1"` and `"1.0"` give `"1"`, and `True` gives `"true"`. Other text is kept.

    Raises ValueError for anything but text, a boolean or a finite number.
    """
    if isinstance(label, str):
        whole = _WHOLE_NUMBER.fullmatch(label)
        return label if whole is None else "0" if whole[1] == "-0" else whole[1]
    if isinstance(label, bool):
        return "true" if label else "false"
    if isinstance(label, int | numbers.Integral):
        return str(int(label))
    if isinstance(label, numbers.Real):
        number = float(label)
        if not math.isfinite(number):
            raise ValueError(f"{number} cannot name a class")
        return str(int(number)) if number.is_integer() else repr(number)
    if getattr(label, "shape", None) == () and hasattr(label, "item"):  # NumPy's booleans.
        return canonical_class(label.item())
    raise ValueError(f"a {type(label).__name__} cannot name a class")


def canonical_id(identifier: object) -> str:
    """Text as it is, and a number as `canonical_class` spells it, so that 7 joins with "7"."""
    return identifier if isinstance(identifier, str) else canonical_class(identifier)


class BooleanSpellings:
    """`1`, `true` and `True` are one class, under the spelling that came first. So for `0`."""

    def __init__(self, classes: Iterable[str | None] = ()) -> None:
        self.names: dict[bool, str] = {}
        for name in classes:
            self.of(name)

    def of(self, name: str | None) -> str | None:
        if name is None or (truth := _TRUTHS.get(name.lower())) is None:
            return name
        return self.names.setdefault(truth, name)
