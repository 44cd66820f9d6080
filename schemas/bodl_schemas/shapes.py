"""Values that stand for plainer ones: JSON in text, type wrappers, sets, pairs, dates in parts."""

import base64
import json
import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta
from itertools import takewhile
from typing import Any, NamedTuple

from bodl_schemas.classes import canonical_id
from bodl_schemas.times import YEARS, Ticks, seconds_in

MOST_LAYERS = 4  # Of one value inside another.
_LONGEST_MEMBER = 200  # Longer text makes no name for a feature.

# What Debezium sends for a column that the database did not log, in each type of column.
PLACEHOLDER = b"__debezium_unavailable_value"
UNAVAILABLE = frozenset(
    {PLACEHOLDER.decode(), PLACEHOLDER.hex(), base64.b64encode(PLACEHOLDER).decode()}
)
_UNAVAILABLE_LISTS = (list(PLACEHOLDER), *([it] for it in UNAVAILABLE))


class Place(NamedTuple):
    """What the options say about a value's path."""

    inner: frozenset[str] = frozenset()  # The names that they go on with, in lower case.
    is_whole: bool = False  # The label, an id or a text, whatever it looks like.
    is_code: bool = False
    is_time: bool = False
    is_container: bool = False  # Our own `features`, which may hold one field of any name.


def _of_type(*types: type) -> Callable[[Any], Any]:
    def checked(value: Any) -> Any:
        if type(value) not in types:
            raise TypeError
        return value

    return checked


def _number(value: Any) -> int | float:
    if type(value) is not str:
        return _of_type(int, float)(value)  # type: ignore[no-any-return]
    return int(value) if value.lstrip("-").isdigit() else float(value)


def _mongo_date(value: Any) -> Any:
    if type(value) is str:
        return value
    count = _number(value["$numberLong"] if type(value) is dict else value)
    return Ticks.of(int(count), "timestamp-millis").as_text()


def _mongo_binary(value: Any) -> str:
    return base64.b64decode(value["base64"]).hex()  # A UUID's 32 digits are then that id.


_TEXT, _WHOLE, _REAL = _of_type(str), _of_type(int), _of_type(int, float)
_BOOLEAN, _LIST, _MAP = _of_type(bool), _of_type(list), _of_type(dict)
_SUFFIXED = {
    **dict.fromkeys(("int", "integer", "long", "float", "double", "number"), _number),
    "string": _TEXT,
    "bool": _BOOLEAN,
    "boolean": _BOOLEAN,
}
# A map whose only value has one of these names stands for that value.
WRAPPERS: dict[str, Callable[[Any], Any]] = {
    # Avro's JSON.
    "string": _TEXT,
    "bytes": _TEXT,
    "int": _WHOLE,
    "long": _WHOLE,
    "boolean": _BOOLEAN,
    "float": _REAL,
    "double": _REAL,
    "array": _LIST,
    "map": _MAP,
    # MongoDB's extended JSON.
    **dict.fromkeys(("$numberInt", "$numberLong", "$numberDouble", "$numberDecimal"), _number),
    "$oid": _TEXT,
    "$uuid": _TEXT,
    "$date": _mongo_date,
    "$binary": _mongo_binary,
    "$timestamp": lambda value: _WHOLE(value["t"]),
    # DynamoDB.
    "S": _TEXT,
    "N": lambda value: _number(_TEXT(value)),
    "BOOL": _BOOLEAN,
    "SS": _LIST,
    "M": _MAP,
    "L": _LIST,
    "NULL": lambda value: None if _BOOLEAN(value) else value,
    # OpenTelemetry, Firestore and Google Analytics.
    **{name + end: read for name, read in _SUFFIXED.items() for end in ("Value", "_value")},
}
_AVRO_NAME = re.compile(r"(?:[a-z_]\w*\.)+[A-Z]\w*")  # Of a union's record or enum.
PAIR_VALUES = ("value", "values", "val", "v")
_PAIR_KEYS = ("key", "name", "k")
_TIME_PARTS = ("year", "month", "day", "hour", "minute", "second", "nano")


def from_json_text(value: Any) -> Any:
    """The object or array that text holds, however often it was serialised. Else the value."""
    if type(inner := value) is not str:
        return value
    with suppress(ValueError, RecursionError):
        for _ in range(MOST_LAYERS):
            if type(inner) is str and inner.startswith(("{", "[", '"')):
                inner = json.loads(inner)
    return inner if isinstance(inner, dict | list) else value


def is_unavailable(value: Any) -> bool:
    if type(value) is str:
        return value in UNAVAILABLE
    if type(value) is list:
        return (
            len(value) in (1, len(PLACEHOLDER))
            and _are_scalars(value)
            and value in _UNAVAILABLE_LISTS
        )
    return False


def is_plain_map(value: dict[Any, Any], place: Place | None) -> bool:
    """Whether a glance shows that it stands for nothing else, as most do."""
    if place is None or not value:
        return True
    name = next(iter(value))
    return not (place.is_time or name in WRAPPERS or (len(value) == 1 and "." in str(name)))


def _are_scalars(items: list[Any]) -> bool:
    return all(type(it) in (str, int, float) for it in items)


def opened(value: Any, place: Place) -> Any:
    """What the value stands for, or the value itself. That may in turn stand for another."""
    if type(value) is str:
        return value if place.is_whole or value.startswith('"') else from_json_text(value)
    if isinstance(value, dict):
        return _from_map(value, place) if value else value
    is_positional = not isinstance(value, list) or any(map(str.isdigit, place.inner))
    return value if is_positional or not value else _from_list(value, place)


def _from_map(value: dict[Any, Any], place: Place) -> Any:
    if place.is_time and (time := _time_in_parts(value)):
        return time
    name = next(iter(value))
    if len(value) > 1:  # Google Analytics lists every type, and fills in one.
        if name not in WRAPPERS or not value.keys() <= WRAPPERS.keys():
            return value
        filled = [it for it in value if value[it] is not None]
        if len(filled) != 1:
            return value
        [name] = filled
    if type(name) is not str or name.partition(".")[0].lower() in place.inner:
        return value
    inner = value[name]
    try:
        if name in WRAPPERS:
            inner = WRAPPERS[name](inner)
        elif not (_AVRO_NAME.fullmatch(name) and (type(inner) is dict or name.count(".") > 1)):
            return value
    except (TypeError, ValueError, KeyError, OverflowError):
        return value
    return inner if isinstance(inner, dict | list) or not place.is_container else value


def _from_list(items: list[Any], place: Place) -> Any:
    if type(items[0]) is int and items[0] in YEARS and not (place.is_container or place.is_code):
        return _date_text(items) or items
    if place.is_time and len(items) <= 4:
        return (_date_text([1970, 1, 1, *items]) or "").partition("T")[2] or items
    if place.is_whole:
        return items
    if isinstance(items[0], dict | list | tuple):
        pairs = list(takewhile(bool, map(_pair, items)))
        return items if len(pairs) < len(items) else dict(filter(None, pairs))
    members = [it for it in items if it is not None]
    if place.is_code and _are_scalars(members):
        with suppress(ValueError):
            return dict(Counter(map(canonical_id, members)))
    return dict(Counter(members)) if members and all(map(_is_name, members)) else items


def _is_name(item: Any) -> bool:
    """Numbers and times in text keep their places, as in a vector."""
    return type(item) is str and len(item) <= _LONGEST_MEMBER and seconds_in(item) is None


def _pair(item: Any) -> tuple[Any, Any] | None:
    if isinstance(item, list | tuple):
        return (item[0], item[1]) if len(item) == 2 and _is_name(item[0]) else None
    if not isinstance(item, dict) or not 2 <= len(item) <= 3:
        return None
    parts = {str(name).lower(): part for name, part in item.items()}
    if parts.keys().isdisjoint(_PAIR_KEYS):
        return None
    parts.pop("type", None)
    keys, values = (
        [parts[it] for it in names if it in parts] for names in (_PAIR_KEYS, PAIR_VALUES)
    )
    if not (len(parts) == 2 and keys and values):
        return None
    key = _from_map(keys[0], Place()) if keys[0] and type(keys[0]) is dict else keys[0]
    is_key = type(key) is int or (type(key) is str and len(key) <= _LONGEST_MEMBER)
    return (key, values[0]) if is_key else None


def _date_text(parts: list[Any]) -> str | None:
    """From Jackson's [year, month, day, hour, minute, second, nanosecond], cut short or not."""
    if not 3 <= len(parts) <= len(_TIME_PARTS) or any(type(it) is not int for it in parts):
        return None
    try:
        nanoseconds = parts[6] if len(parts) > 6 else 0
        return (datetime(*parts[:6]) + timedelta(microseconds=nanoseconds // 1000)).isoformat()
    except (ValueError, OverflowError):
        return None


def _time_in_parts(value: dict[Any, Any]) -> Any:
    """As Protobuf's types, Gson and Firestore have them."""
    parts = {str(name).lstrip("_").removesuffix("s"): part for name, part in value.items()}
    if "year" in parts:
        return _date_text([parts.get(name, 0) for name in _TIME_PARTS])
    if "hour" in parts:
        return _from_list([parts.get(name, 0) for name in _TIME_PARTS[3:]], Place(is_time=True))
    with suppress(TypeError, ValueError, OverflowError):
        seconds = _number(parts.get("second", parts.get("epochSecond")))
        return seconds + _number(parts.get("nano", parts.get("nanosecond", 0))) / 1e9
    return None
