"""Weka's ARFF, dense and sparse."""

import re
from collections.abc import Iterator

from bodl_producers.errors import SourceError, quoted
from bodl_producers.formats.rows import Line, Row, Table

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(\S.*)", re.IGNORECASE)
_CELL = re.compile(rf"\s*((?:\d+\s+)?(?:{_QUOTED})\s*|[^,]*)(?:,|\Z)")
_WEIGHT = re.compile(r",\s*\{[\d.\s]+\}\Z")
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r"}


def read_arff(lines: Iterator[Line]) -> Table:
    content = ((n, text) for n, line in lines if (text := line.strip()) and text[0] != "%")
    zeros: dict[str, str] = {}  # What each attribute is where a sparse row leaves it out.
    for number, line in content:
        if line.lower().startswith("@data"):
            return Table(list(zeros), _rows(content, list(zeros.values())))
        if line.lower().startswith("@relation"):
            continue
        match = _ATTRIBUTE.fullmatch(line)
        if not match or match[2].lower().startswith("relational") or _plain(match[1]) in zeros:
            raise SourceError(
                f"line {number} ({quoted(line)}) should be @data, or an @attribute with a name "
                "of its own that is numeric, nominal, a string or a date."
            )
        nominal = match[2].startswith("{")
        zeros[_plain(match[1])] = _plain(_cells(match[2].strip("{}"))[0]) if nominal else "0"
    raise SourceError("it starts as ARFF, but has no @data line. Check that it is complete.")


def _rows(lines: Iterator[Line], zeros: list[str]) -> Iterator[Row]:
    for number, line in lines:
        if line.endswith("}"):
            line = _WEIGHT.sub("", line)
        if line.startswith("{"):
            yield number, _sparse(number, line, zeros)
            continue
        cells = list(map(_plain, _cells(line))) if "'" in line or '"' in line else line.split(",")
        if len(cells) != len(zeros):
            raise SourceError(
                f"line {number} has {len(cells)} values, but there are {len(zeros)} attributes. "
                "Write ? for a missing value, and put quotes around one that holds a comma."
            )
        yield number, cells


def _sparse(number: int, line: str, zeros: list[str]) -> list[str]:
    cells = zeros.copy()
    for entry in filter(None, _cells(line.strip("{} "))):
        index, *value = entry.split(None, 1)
        if not (value and index.isdecimal() and len(index) < 10 and int(index) < len(cells)):
            raise SourceError(
                f"line {number} has the entry {quoted(entry)}. Write an attribute's index, "
                f"from 0 to {len(cells) - 1}, then a space and its value."
            )
        cells[int(index)] = _plain(value[0])
    return cells


def _cells(line: str) -> list[str]:
    cells = []
    for match in _CELL.finditer(line):
        cells.append(match[1].strip())
        if match.end(1) == len(line):
            break
    return cells


def _plain(cell: str) -> str:
    if len(cell) > 1 and cell[0] == cell[-1] and cell[0] in "'\"":
        return re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[1]), cell[1:-1])
    return cell
