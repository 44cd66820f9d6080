"""The headers of many records, in forms that cost little to hold and to search."""

import itertools
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

Headers = Sequence[tuple[str, bytes | None]]
HeaderColumn = Sequence[Headers | None]  # One item for each record.


class NamedColumn(Sequence[Headers | None]):
    """A column that can rule a name out without looking at each record."""

    @abstractmethod
    def may_have(self, name: str) -> bool: ...


class SingleHeader(NamedColumn):
    """Every record has just one header, and all have the same name."""

    def __init__(self, name: str, values: list[bytes | None]) -> None:
        self.name, self.values = name, values

    def may_have(self, name: str) -> bool:
        return name == self.name

    def __len__(self) -> int:
        return len(self.values)

    def __iter__(self) -> Iterator[Headers]:
        return ([(self.name, value)] for value in self.values)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return SingleHeader(self.name, self.values[index])
        return [(self.name, self.values[index])]


def compacted(column: Sequence[Any]) -> HeaderColumn | None:
    """The same headers, with no list for each record that the garbage collector would visit."""
    if not any(column):
        return None
    if all(column) and max(map(len, column)) == 1:
        first = column[0][0][0]
        values = [value for ((name, value),) in column if name == first]
        if len(values) == len(column):
            return SingleHeader(first, values)
    return [headers and tuple(headers) for headers in column]


def chained(columns: Sequence[HeaderColumn]) -> HeaderColumn:
    singles = [column for column in columns if isinstance(column, SingleHeader)]
    if len(singles) == len(columns) and len({it.name for it in singles}) == 1:
        values = itertools.chain.from_iterable(it.values for it in singles)
        return SingleHeader(singles[0].name, list(values))
    return list(itertools.chain.from_iterable(columns))


def may_have(column: HeaderColumn | None, name: str) -> bool:
    """False only if no record has a header of that name."""
    return column.may_have(name) if isinstance(column, NamedColumn) else column is not None
