"""How bodl's own events are told from other people's records, on a topic and in a file alike."""

from collections.abc import Iterable

ENVELOPE = "features"  # Our own events keep their features in this field.
INSIDE = ENVELOPE + "."
OUR_FIELDS = frozenset({"id", ENVELOPE, "label"})


def foreign_fields(named: Iterable[str]) -> set[str]:
    """The fields that hold a label or an id at these paths, and that our own events lack."""
    return {field for path in named for field in (path, path.partition(".")[0])} - OUR_FIELDS


def holds_features(value: object) -> bool:
    """Whether a `features` field is a map or a vector. Tags and line items are neither."""
    if isinstance(value, list):
        return not all(isinstance(item, str | dict) for item in value)
    return isinstance(value, dict)
