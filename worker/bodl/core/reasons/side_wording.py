"""The features that context and tables derive from a field, in words."""

import math
from collections.abc import Callable

from bodl.core.features.history.aggregate import number_in_words, shown, times_in_words

_Words = Callable[[str, float, str | None], str]  # Of the operand, the value and the category.


def _difference(signed_log: float) -> str:
    size = number_in_words(math.expm1(abs(signed_log)))
    return f"{size} {'less' if signed_log < 0 else 'more'}"


def _last_equal(operand: str, _: float, age: str | None) -> str:
    if age == "never":
        return f"none of its latest values is this {operand}"
    return f"its latest record with this {operand} is {age}"


SIDE_WORDS: dict[str, _Words] = {
    "in {operand}": lambda span, value, _: f"about {number_in_words(round(value, 1))} in {span}",
    "mean of {operand}": lambda span, value, _: f"its mean over {span} is {number_in_words(value)}",
    "latest": lambda _, value, text: f"its latest is {shown(text or number_in_words(value))}",
    "change": lambda _, value, __: f"its latest is {_difference(value)} than the one before",
    "less {operand}": lambda other, value, _: f"it is {_difference(value)} than {other}",
    "over {operand}": lambda other, value, _: f"it is about {times_in_words(value)} {other}",
    "same as {operand}": lambda other, value, _: f"it is {'' if value else 'not '}this {other}",
    "last equal to {operand}": _last_equal,
}
