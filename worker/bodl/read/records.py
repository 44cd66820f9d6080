"""Messages as they enter and leave a task, in parallel lists."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from bodl.read.headers import Headers as Headers
from bodl.read.headers import chained


class _Columns(NamedTuple):
    offsets: list[int]
    timestamps: list[int]  # Milliseconds since 1970; negative if the message has none.
    keys: list[bytes | None]
    values: list[bytes | None]
    headers: Sequence[Headers | None] | None = None


class Records(_Columns):
    """Consecutive messages of one input partition."""

    __slots__ = ()
    if TYPE_CHECKING:
        EMPTY: ClassVar["Records"]

    def headers_at(self, index: int) -> Headers | None:
        return None if self.headers is None else self.headers[index]

    def cut(self, start: int, end: int | None = None) -> "Records":
        part = slice(start, end)
        return Records(
            self.offsets[part],
            self.timestamps[part],
            self.keys[part],
            self.values[part],
            None if self.headers is None else self.headers[part],
        )

    def size_bytes(self) -> int:
        """Of the keys and values."""
        return sum(map(len, filter(None, self.values))) + sum(map(len, filter(None, self.keys)))

    def all_headers(self) -> Sequence[Headers | None]:
        return [None] * len(self.offsets) if self.headers is None else self.headers


def concatenated(parts: Sequence[Records]) -> Records:
    if len(parts) == 1:
        return parts[0]
    whole = Records([], [], [], [])
    for part in parts:
        whole.offsets.extend(part.offsets)
        whole.timestamps.extend(part.timestamps)
        whole.keys.extend(part.keys)
        whole.values.extend(part.values)
    if all(part.headers is None for part in parts):
        return whole
    return whole._replace(headers=chained([part.all_headers() for part in parts]))


EMPTY = Records.EMPTY = Records([], [], [], [], None)


class Outgoing(NamedTuple):
    """Messages for one output topic."""

    keys: list[bytes | None]
    values: list[bytes]
    timestamps: list[int]  # Never negative.
    headers: list[Headers] | None = None
    partitions: list[int] | None = None  # Of their inputs. None is the model's own number.


class Outputs(NamedTuple):
    predictions: Outgoing
    alerts: Outgoing
    dead_letters: Outgoing
    explanations: Outgoing = Outgoing([], [], [])
    features: Outgoing = Outgoing([], [], [])
