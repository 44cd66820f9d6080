"""Messages as they enter and leave a partition task, in parallel lists."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar, NamedTuple

Headers = Sequence[tuple[str, bytes | None]]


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

    def followed_by(self, later: "Records") -> "Records":
        return Records(
            self.offsets + later.offsets,
            self.timestamps + later.timestamps,
            self.keys + later.keys,
            self.values + later.values,
            None if self.headers is later.headers is None else self._padded() + later._padded(),
        )

    def _padded(self) -> list[Headers | None]:
        return [None] * len(self.offsets) if self.headers is None else list(self.headers)


EMPTY = Records.EMPTY = Records([], [], [], [], None)


class Outgoing(NamedTuple):
    """Messages for one output topic."""

    keys: list[bytes | None]
    values: list[bytes]
    timestamps: list[int]  # Never negative.
    headers: list[Headers] | None = None


class Outputs(NamedTuple):
    predictions: Outgoing
    alerts: Outgoing
    dead_letters: Outgoing
