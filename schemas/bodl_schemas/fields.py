"""Which field of a record is its id, which its label, and which are its features.

Files and topics both ask here, so a model that is trained on one can serve the other.
"""

import functools
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from fnmatch import fnmatchcase
from typing import Any

from bodl_schemas.rejection import Rejection, RejectionCause
from bodl_schemas.shapes import (
    MOST_LAYERS,
    UNAVAILABLE,
    Place,
    is_plain_map,
    is_unavailable,
    opened,
)
from bodl_schemas.times import Ticks

ENVELOPE = "features"  # Our own events keep their features in this field.
INSIDE = ENVELOPE + "."
SCALARS = frozenset({float, int, str, bool, type(None)})
_CONTAINERS = dict, list
# Text that stands for a boolean or for no value, in any letter case. `NA`, `None` and `-` are not
# here, as they are often real categories. The compiled reader needs ASCII of at most 8 bytes.
WORDS: dict[str, bool | None] = {"true": True, "false": False} | dict.fromkeys(
    r",?,n/a,n.a.,nan,null,<na>,\n,#n/a,#div/0!,#value!,#ref!,#name?,#num!,#null!".split(",")  # noqa: SIM905
)

OUR_FIELDS = frozenset({"id", ENVELOPE, "label"})
ROW_INDEX = ("", "unnamed:_0")  # What pandas and R call the row numbers that they write.
MAX_PATH_LENGTH = 1024  # Unbounded, one long parent would be copied for each child.
SPARE_FIELDS = 100_000  # Null or unused ones, beyond the limit on features. Reading stops there.
MOST_LEFT_OUT = 10


# What a path is, if it is no feature. An Enum's members are too slow to look up for each field.
ID, LABEL, METADATA, UNUSED = range(4)
LIKE_ID, LIKE_LABEL = 4, 5  # In another spelling. The exact one wins.
INSIDE_ID, INSIDE_LABEL = 6, 7


@functools.lru_cache(maxsize=4096)
def folded(name: str) -> str:
    """A name as it is compared: `Is Fraud ` and `is_fraud` are the same."""
    return "_".join(unicodedata.normalize("NFKC", name).casefold().split())


def matches(patterns: Iterable[str], *paths: str, spell: Callable[[str], str] = folded) -> bool:
    """Whether a pattern names the field at one of these paths, or a field that holds it."""
    return any(
        (path + ".").startswith(pattern + ".")
        or fnmatchcase(path, pattern)
        or fnmatchcase(path, pattern + ".*")
        for pattern in map(spell, patterns)
        for path in map(spell, paths)
    )


def too_deep(max_depth: int) -> Rejection:
    return Rejection(
        RejectionCause.TOO_DEEP,
        f"The record is nested more than {max_depth} deep. Raise --max-depth to take it.",
    )


@dataclass(kw_only=True)
class FieldRoles:
    """Flattens a record to dotted paths, and gives each path exactly one role."""

    label_field: str | None
    id_field: str | None
    features: Sequence[str]
    ignore: Sequence[str]
    wanted: Sequence[str] = ()  # Those with a kind, which are features whatever else is chosen.
    time_field: str | None = None  # These two are among the wanted.
    codes: Sequence[str] = ()
    mentioned: Sequence[str] = ()  # The paths in any other options.
    verbatim: bool = False  # No value stands for another, as in format version 2.
    max_depth: int
    max_features: int
    max_path_length: int = MAX_PATH_LENGTH
    literal: bool = False  # Names are compared exactly, as format version 1 did on topics.
    id_from_key: bool = False
    # A file's rows keep their nulls, and a column may have any name, such as `id.1` or `features`.
    in_file: bool = False
    convert: Callable[[Any], Any] = bytes.hex  # For the values that JSON does not have.
    left_out: set[str] = field(default_factory=set)  # Some that stood beside an event's `features`.

    def __post_init__(self) -> None:
        self.spell: Callable[[str], str] = str if self.literal else folded
        named = [path for path in (self.label_field, self.id_field) if path]
        # The fields that hold the user's label and id, and that our own events lack.
        foreign = {*named, *(path.partition(".")[0] for path in named)} - OUR_FIELDS
        self._foreign = set(map(self.spell, foreign))
        self.chooses_fields = bool(self.features) or ENVELOPE in map(self.spell, self.ignore)
        self._role = {
            enveloped: functools.lru_cache(1 << 15)(functools.partial(self._find_role, enveloped))
            for enveloped in (False, True)
        }
        self.place_of = functools.lru_cache(1 << 15)(self._find_place)

    def flatten(self, record: Mapping[Any, Any]) -> dict[str, Any]:
        """The record's values by path. Raises Rejection."""
        leaves: dict[str, Any] = {}
        self._flatten(record, "", 1, leaves, self.max_features + SPARE_FIELDS)
        if leaves.get(ENVELOPE) is None:
            leaves.pop(ENVELOPE, None)  # A label alone has no features, not one that is null.
        return leaves

    def split(
        self, record: Mapping[Any, Any], leaves: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any] | None, Any]:
        """The id, the features (None if no field is one) and the label. Raises Rejection."""
        leaves = self.flatten(record) if leaves is None else dict(leaves)
        enveloped = ENVELOPE in record and not self.chooses_fields and self.is_ours(record)
        if enveloped and ENVELOPE in leaves:
            raise Rejection(
                RejectionCause.BAD_FEATURES,
                "The field 'features' is neither a map nor an array. Send one of those, or name "
                "the fields to learn from with --features.",
            )
        has_features = isinstance(record.get(ENVELOPE), (dict, list))  # Even if none is chosen.
        identifier = label = None
        if record.keys() <= OUR_FIELDS:  # These need no options, so none may hide their label.
            identifier, label = leaves.pop("id", None), leaves.pop("label", None)
        features: dict[str, Any] = {}
        role_of, in_file = self._role[enveloped], self.in_file
        for path, value in leaves.items():
            role = role_of(path)
            if isinstance(role, str):
                has_features = True
                if value is not None or in_file:
                    features[role] = value
            elif value is None:
                continue
            elif role == LABEL or (label is None and role == LIKE_LABEL):
                label = value
            elif role == ID or (identifier is None and role == LIKE_ID):
                identifier = value
            elif role == METADATA:
                if len(self.left_out) < MOST_LEFT_OUT:
                    self.left_out.add(path)
            elif role == INSIDE_LABEL:
                raise _not_a_value(RejectionCause.BAD_LABEL, "--label-field", path)
            elif role == INSIDE_ID and not self.id_from_key:
                raise _not_a_value(RejectionCause.BAD_ID, "--id-field", path)
        if not enveloped and ENVELOPE in record:
            self._separate_namesakes(leaves, features)
        return identifier, features if has_features else None, label

    def role_of(self, path: str, *, enveloped: bool) -> str | int:
        """A feature's name, or what else the path is. `enveloped` is what `is_ours` says."""
        return self._role[enveloped](path)

    def is_foreign(self, name: str) -> bool:
        """Whether a top-level field of this name shows that a record is not laid out as ours."""
        return self.spell(name) in self._foreign

    def is_ours(self, record: Mapping[Any, Any]) -> bool:
        """Whether a record with `features` is laid out as our events are, with no others."""
        features = record[ENVELOPE]
        if record.keys() <= OUR_FIELDS:
            return not self.in_file or isinstance(features, dict | list | None)
        if self._foreign and not self._foreign.isdisjoint(map(self.spell, record)):
            return False
        if features is None:
            has_id = self.id_from_key or record.get("id") is not None
            return has_id and record.get("label") is not None
        if isinstance(features, list):  # Tags and line items are no vector.
            return not all(isinstance(item, str | dict) for item in features)
        return isinstance(features, dict)

    def _separate_namesakes(self, leaves: Mapping[str, Any], features: dict[str, Any]) -> None:
        """Where `price` and `features.price` are both features, the second keeps its whole path."""
        for name in [name for name in features if INSIDE + name in leaves and name in leaves]:
            paths = (name, INSIDE + name)
            if all(self._role[False](path) == name for path in paths):
                del features[name]
                features |= {path: leaves[path] for path in paths if leaves[path] is not None}

    def _flatten(
        self, container: Any, prefix: str, depth: int, leaves: dict[str, Any], room: int
    ) -> int:
        """Add a map's or an array's values to `leaves`. Gives the room left for more fields."""
        if depth > self.max_depth:
            raise too_deep(self.max_depth)
        room -= len(container)
        if room < 0:
            raise Rejection(
                RejectionCause.TOO_MANY_FEATURES,
                f"The record has far more fields than the limit of {self.max_features} "
                "features. Raise --max-features to take it.",
            )
        for name, value in (
            container.items() if isinstance(container, dict) else enumerate(container)
        ):
            path = f"{prefix}{name}"
            if len(path) > MAX_PATH_LENGTH and self._is_too_long(path):
                raise Rejection(
                    RejectionCause.TOO_LARGE,
                    f"A field's path is over {MAX_PATH_LENGTH} characters long. Shorten it.",
                )
            kind = type(value)
            if kind in SCALARS and not (
                kind is str and (value[:1] in "{[" or value in UNAVAILABLE)
            ):
                leaves[path] = value
                continue
            place = self.place_of(path)
            if not (kind is dict and is_plain_map(value, place)):
                value = self._plain(value, place)
            if isinstance(value, _CONTAINERS):
                room = self._flatten(value, path + ".", depth + 1, leaves, room)
            else:
                leaves[path] = value
        return room

    def _plain(self, value: Any, place: Place | None) -> Any:
        is_time = place is not None and place.is_time
        for _ in range(MOST_LAYERS):
            if isinstance(value, Ticks):
                return value.as_text() if is_time else int(value)
            if is_time and isinstance(value, datetime) and value.tzinfo:
                return value.isoformat()  # Its offset gives the local hour.
            if type(value) not in SCALARS and not isinstance(value, _CONTAINERS):
                value = self.convert(value)
            if is_unavailable(value):
                return None
            if place is None or (inner := opened(value, place)) is value:
                break
            value = inner
        return value

    def _find_place(self, path: str) -> Place | None:
        """None where a value is taken as it stands."""
        name, named = path.removeprefix(INSIDE), [*filter(None, (self.label_field, self.id_field))]
        spellings = {folded(it) for it in (path, name, INSIDE + name)}
        used = [*map(folded, (*named, *self.wanted, *self.mentioned))]
        inner = frozenset(
            option.removeprefix(start + ".").partition(".")[0]
            for option in (*used, *map(folded, (*self.features, *self.ignore)))
            for start in spellings
            if option.startswith(start + ".")
        )
        is_ignored = matches(self.ignore, path, name) and not inner and spellings.isdisjoint(used)
        if self.verbatim or self.literal or (is_ignored and not self.in_file):
            return None
        is_code, is_time = (
            matches(self.codes, path, name),
            folded(self.time_field or ".") in spellings,
        )
        is_whole = matches(self.wanted, path, name) and not (is_code or is_time)
        is_whole |= path in ("id", "label") or not spellings.isdisjoint(map(folded, named))
        return Place(inner, is_whole, is_code, is_time, is_container=path == ENVELOPE)

    def _is_too_long(self, path: str) -> bool:
        """A file's columns are sent inside `features`, which is no part of their names."""
        return self.literal or len(path.removeprefix(INSIDE)) > self.max_path_length

    def _find_role(self, enveloped: bool, path: str) -> str | int:
        """A feature's name, or what else the path is. The label and the id are tested first."""
        name, spell = path.removeprefix(INSIDE), self.spell
        for named, default, exact, alike, inside in (
            (self.label_field, "label", LABEL, LIKE_LABEL, INSIDE_LABEL),
            (self.id_field, "id", ID, LIKE_ID, INSIDE_ID),
        ):
            # A field that the user named is also looked for among an event's features.
            for spelling in () if named is None else (path,) if named == default else (path, name):
                if spelling == named:
                    return exact
                if spelling.startswith(f"{named}.") and not self.in_file:
                    return inside
                # Our own events spell `id` and `label` exactly so.
                is_strict = enveloped and named == default
                if not is_strict and spell(spelling) == spell(named or ""):
                    return alike
        if matches(self.ignore, path, name, spell=spell):
            return UNUSED
        if matches(self.wanted, path, name):
            return name
        if self.features:
            return name if matches(self.features, path, name, spell=spell) else UNUSED
        if enveloped and name == path:
            return METADATA
        return UNUSED if not self.literal and folded(path) in ROW_INDEX else name


def _not_a_value(reason: RejectionCause, option: str, path: str) -> Rejection:
    return Rejection(
        reason,
        f"{option} names a map or an array, which holds {path[:200]!r}. Name a single value.",
    )
