"""How one input is laid out: where its ids and labels are, and which of its records count."""

import functools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from bodl_schemas.classes import canonical_class
from bodl_schemas.fields import INSIDE, WORDS, folded
from bodl_schemas.ids import folded_id
from bodl_schemas.times import TimeReading, reading_of

KEY_AS_ID = "@key"
HEADER_AS_ID = "@header:"  # Before a header's name.
_LONGEST_REMEMBERED = 100


def is_beside_value(id_field: str | None) -> bool:
    """Whether the id is in the message's key or in a header."""
    return id_field is not None and (id_field == KEY_AS_ID or id_field.startswith(HEADER_AS_ID))


def value_at(leaves: Mapping[str, Any], path: str) -> Any:
    """Of a flattened record. The path may leave out `features.`, and differ in letter case."""
    if path in leaves:
        return leaves[path]
    if INSIDE + path in leaves:
        return leaves[INSIDE + path]
    wanted = (folded(path), folded(INSIDE + path))
    return next((value for name, value in leaves.items() if folded(name) in wanted), None)


def first_time(leaves: Mapping[str, Any], paths: Iterable[str]) -> TimeReading | None:
    """From the first of these paths that holds one."""
    for path in paths:
        if reading := reading_of(value_at(leaves, path)):
            return reading
    return None


def _compared(value: Any) -> str | None:
    """`7`, `7.0` and `"7"` are alike. So are `true`, `True` and `1`, and all kinds of null."""
    if type(value) is str:
        value = WORDS.get(value.strip().lower(), folded_id(value))
    try:
        return canonical_class(int(value) if type(value) is bool else value)
    except ValueError:
        return None


_compared_word = functools.lru_cache(256)(_compared)  # A condition's field has few values.


@dataclass(frozen=True, kw_only=True)
class InputLayout:
    id_field: str = "id"  # A path, KEY_AS_ID, or HEADER_AS_ID and a name.
    label_field: str = "label"
    label_value: str | None = None  # The class that every record means.
    where: tuple[str, ...] = ()  # PATH=VALUE. A record needs one of each path's values.
    ignore: tuple[str, ...] = ()

    @functools.cached_property
    def conditions(self) -> dict[str, set[str | None]]:
        """Those on a record's own fields. Raises ValueError."""
        return {path: it for path, it in self._wanted.items() if not is_beside_value(path)}

    @functools.cached_property
    def beside_conditions(self) -> list[str]:
        """The paths of those on its message's key and headers."""
        return list(filter(is_beside_value, self._wanted))

    @functools.cached_property
    def _wanted(self) -> dict[str, set[str | None]]:
        values: dict[str, set[str | None]] = {}
        for condition in self.where:
            path, equals, value = condition.partition("=")
            is_named = path.strip() not in ("", HEADER_AS_ID)
            if not (is_named and equals) or path.endswith("!") or value.startswith("="):
                raise ValueError(f"--where is {condition!r}. Give PATH=VALUE, as in type=payment.")
            values.setdefault(path.strip(), set()).add(_compared(value))
        return values

    def allows(self, path: str, value: Any) -> bool:
        is_word = type(value) is str and len(value) <= _LONGEST_REMEMBERED
        return (_compared_word if is_word else _compared)(value) in self._wanted[path]

    def admits(self, beside: Callable[[str], Any]) -> bool:
        """By the message's key and headers, which `beside` gives by path."""
        return all(self.allows(path, beside(path)) for path in self.beside_conditions)

    def selects(self, leaves: Mapping[str, Any]) -> bool:
        """By the record's own fields."""
        for path in self.conditions:  # noqa: SIM110, as a generator takes twice as long.
            if not self.allows(path, value_at(leaves, path)):
                return False
        return True

    def label_in(self, leaves: Mapping[str, Any]) -> Any:
        return self.label_value or value_at(leaves, self.label_field)

    def is_label(self, leaves: Mapping[str, Any], header: bytes | None = None) -> bool:
        """Among events, a label is a record that names an event and has a class."""
        has_id = bool(header) or _compared(value_at(leaves, self.id_field)) is not None
        return has_id and _compared(self.label_in(leaves)) is not None
