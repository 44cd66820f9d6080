"""From the labels that a program gives to the names of classes, as a topic has them."""

from typing import Any

from bodl.errors import BodlError
from bodl.library.values import is_sequence
from bodl_schemas import canonical_class

Label = Any  # Text, a boolean or a finite number.


def class_name(label: Label) -> str:
    try:
        if "\0" in (name := canonical_class(label)):
            raise ValueError("it holds a NUL")
        return name
    except ValueError as error:
        raise BodlError(f"Cannot use this label: {error}. Give text or a finite number.") from None


def listed_labels(y: Any) -> list[Label]:
    if hasattr(y, "columns") or not is_sequence(y):  # A data frame would give its column names.
        raise BodlError(
            f"y is of type {type(y).__name__}. Give a list, an array or one column, with a label "
            "per record."
        )
    return list(y.to_pylist() if hasattr(y, "to_pylist") else y)  # Arrow wraps each item.
