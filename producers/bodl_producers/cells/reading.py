"""How a file's column was read, in a form that a model can store."""

from typing import Literal, NamedTuple

# `numbers or dates` is for a field of which no more is known than that it became a number.
Kind = Literal[
    "categories", "text", "numbers", "undecided", "booleans", "dates", "numbers or dates"
]


class Reading(NamedTuple):
    """Its fields are part of the snapshot format."""

    kind: Kind
    mark: str | None = None  # The decimal mark.
    unit: str = ""
    day_first: bool | None = None  # None where dates are only counts of days, or have a pattern.
    pattern: str | None = None
    any_number: bool = False  # Counts days, and not only one that gives a usual year.
    words: tuple[str, ...] = ()  # These stay categories.
    spells_numbers: bool = False  # A table has no types, so its code 7 is the text "7".
    keeps_offset: bool = False  # The event's time gives the local hour.
