"""From the labels that a program gives to the names of classes, as a topic has them."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from bodl.errors import BodlError
from bodl.library.values import is_null, is_sequence, warn_caller
from bodl_schemas import canonical_class
from bodl_schemas.fields import WORDS

Label = Any  # Text, a boolean or a finite number.


def class_name(label: Label) -> str:
    try:
        return canonical_class(label)
    except ValueError as error:
        raise BodlError(f"Cannot use this label: {error}. Give text or a finite number.") from None


def is_no_label(label: Label) -> bool:
    """A program has None for that, so "N/A" is a class here, as it is not on a topic."""
    if isinstance(label, str):
        return not label
    return is_null(label) or (isinstance(label, float | np.floating) and math.isnan(label))


def warn_of_missing_words(new_classes: Iterable[str | None]) -> None:
    for name in new_classes:
        if name and WORDS.get(name.lower(), name) is None:
            warn_caller(
                f"The label {name!r} is learned as a class, but in a file or on a topic it means "
                "that there is none. Give None if it means that here, or else another name."
            )


def listed_labels(y: Any) -> list[Label]:
    if hasattr(y, "columns") or not is_sequence(y):  # A data frame would give its column names.
        raise BodlError(
            f"y is of type {type(y).__name__}. Give a list, an array or one column, with a label "
            "per record."
        )
    return list(y)
