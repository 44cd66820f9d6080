"""The inputs beside the events: `[[labels]]`, `[[context]]` and `[[tables]]` in the TOML file."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from bodl.errors import SettingsError
from bodl.read.settings import FieldMapping
from bodl_schemas import canonical_class
from bodl_schemas.layout import InputLayout

Role = Literal["labels", "context", "tables"]  # As the tables of the TOML file are named.

_COMMON_KEYS = ("topic", "file", "time-field", "where", "ignore", "join")
_LISTS = ("where", "ignore", "numeric", "categorical")
_SCHEMA_KEYS = ("avro-schema", "protobuf-descriptor", "protobuf-message")
KEYS: dict[Role, tuple[str, ...]] = {
    "labels": (*_COMMON_KEYS, "id-field", "label-field", "value", *_SCHEMA_KEYS),
    "context": (*_COMMON_KEYS, "kind-field", "numeric", "categorical", "max-rows", *_SCHEMA_KEYS),
    "tables": (*_COMMON_KEYS, "numeric", "categorical", "max-rows", *_SCHEMA_KEYS),
}
MOST_INPUTS, _MOST_JOINED, _MOST_ROWS = 32, 8, 1_000_000_000
_DEFAULT_ROWS: dict[Role, int] = {"labels": 0, "context": 5_000_000, "tables": 50_000_000}


@dataclass(frozen=True, kw_only=True)
class SideInput:
    role: Role
    topic: str | None = None
    file: str | None = None  # For `evaluate`.
    join: tuple[tuple[str, str], ...] = ()  # Each is a path of its own, and then the event's.
    id_field: str | None = None
    label_field: str | None = None
    value: str | None = None  # The class that every record means.
    kind_field: str | None = None  # None takes every field that has few values.
    time_field: str | None = None
    where: tuple[str, ...] = ()  # PATH=VALUE.
    ignore: tuple[str, ...] = ()
    numeric: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    max_rows: int = 0
    avro_schema: str | None = None  # These three as in `FieldMapping`.
    protobuf_descriptor: str | None = None
    protobuf_message: str | None = None
    is_among_events: bool = False  # Its topic is that of the events.

    def __post_init__(self) -> None:
        object.__setattr__(self, "join", tuple(map(tuple, self.join)))
        for name in _LISTS:
            object.__setattr__(self, name, tuple(getattr(self, name)))

    @property
    def name(self) -> str:
        return self.topic or self.file or ""

    @property
    def title(self) -> str:
        return f"[[{self.role}]] of {self.name}" if self.name else f"[[{self.role}]]"

    @property
    def event_paths(self) -> tuple[str, ...]:
        return tuple(path for _, path in self.join)

    @property
    def own_paths(self) -> tuple[str, ...]:
        """Those whose text must stay as it is."""
        single = filter(None, (self.id_field, self.label_field, self.kind_field))
        return (*(own for own, _ in self.join), *single, *self.layout.conditions, *self.categorical)

    @functools.cached_property
    def layout(self) -> InputLayout:
        return InputLayout(where=self.where)

    @property
    def encoding(self) -> FieldMapping:
        """With only the schemas that it has as files."""
        return FieldMapping(**{it: getattr(self, it) for it in map(_attribute, _SCHEMA_KEYS)})

    def reads_like(self, other: "SideInput") -> bool:
        """Whether what has been read under the one holds for the other."""
        return dataclasses.replace(other, max_rows=self.max_rows) == self

    @classmethod
    def of(cls, role: Role, table: Mapping[str, Any]) -> "SideInput":
        """From a table of the TOML file, with the schemas' texts in place of their files."""
        values: dict[str, Any] = {"max_rows": _DEFAULT_ROWS[role]}
        for key, value in table.items():
            if key not in KEYS[role]:
                raise SettingsError(
                    f"The key {key!r} in [[{role}]] is unknown. Its keys are "
                    f"{', '.join(KEYS[role])}. The app's keys must stand above the first [[table]]."
                )
            values[_attribute(key)] = _converted(f"{key} in [[{role}]]", key, value)
        side = cls(role=role, **values)
        if complaint := side._complaint():
            raise SettingsError(f"{side.title} {complaint}")
        return side

    def _complaint(self) -> str | None:
        if not self.name:
            return "names no input. Give it a topic, or a file for `bodl evaluate`."
        if self.role != "labels" and not self.join:
            return 'has no join. Map its paths to the event\'s: join = { user_id = "user.id" }.'
        if len(self.join) > _MOST_JOINED or len(set(self.event_paths)) < len(self.join):
            return (
                f"has too long a join. Name up to {_MOST_JOINED} of the event's paths, once each."
            )
        if self.join and self.id_field:
            return "has both id-field and join. Keep the one that says which events are meant."
        if self.value and self.label_field:
            return "has both value and label-field. Keep the one that gives the class."
        try:
            _ = self.layout.conditions
        except ValueError:
            return 'has a where that cannot be used. Give one such as where = { type = "login" }.'
        return None


def _attribute(key: str) -> str:
    return key.replace("-", "_")


def _converted(origin: str, key: str, value: Any) -> Any:
    if key == "max-rows":
        if type(value) is not int or not 1 <= value <= _MOST_ROWS:
            raise SettingsError(f"{origin} is {value!r}. Give from 1 to {_MOST_ROWS:,}.")
        return value
    if key == "join":
        if not isinstance(value, dict):
            raise SettingsError(
                f'{origin} is no table. Give one such as {{ user_id = "user.id" }}.'
            )
        pairs = [(own, _text(origin, path)) for own, path in _pairs(value)]
        return sorted(pairs, key=lambda pair: pair[1])
    if key == "where" and isinstance(value, dict):
        return [f"{path}={_as_class(origin, it)}" for path, it in _pairs(value)]
    if key in _LISTS:
        return [_text(origin, it) for it in (value if isinstance(value, list) else [value])]
    return _text(origin, _as_class(origin, value) if key == "value" else value)


def _pairs(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in table.items():
        if isinstance(value, dict):  # TOML reads an unquoted a.b as nested tables.
            yield from _pairs(value, f"{prefix}{name}.")
        else:
            yield from (
                (prefix + name, it) for it in (value if isinstance(value, list) else [value])
            )


def _as_class(origin: str, value: Any) -> str:
    try:
        return canonical_class(value)
    except ValueError:
        raise SettingsError(f"{origin} is {value!r:.60}. Give text or a number.") from None


def _text(origin: str, value: Any) -> str:
    if not (isinstance(value, str) and value):
        raise SettingsError(f"{origin} is {value!r:.60}. Give text, in quotes.")
    return value


def side_names(inputs: Sequence[SideInput]) -> list[str]:
    """The topics or files that are read for these inputs alone. Several inputs may share one."""
    return list(dict.fromkeys(it.name for it in inputs if not it.is_among_events))


def check_side_inputs(inputs: Sequence[SideInput]) -> None:
    if len(inputs) > MOST_INPUTS:
        raise SettingsError(f"There are {len(inputs)} inputs. Give up to {MOST_INPUTS}.")
    for side in inputs:
        sharing = [it for it in inputs if it.name == side.name]
        if sum(map(side.reads_like, sharing)) > 1:
            raise SettingsError(f"{side.title} is given twice. Take one out.")
        if side.role == "tables" and (
            side.is_among_events or {it.role for it in sharing} != {"tables"}
        ):
            raise SettingsError(f"{side.name} is a table, and has another role too. Give it one.")
