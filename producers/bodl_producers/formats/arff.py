"""Weka's ARFF, dense and sparse."""

import re
from collections.abc import Iterator

from bodl_producers.cells.dates import DateReader
from bodl_producers.errors import SourceError, quoted
from bodl_producers.formats.rows import Declaration, Line, Row, TextTable

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(\S.*)", re.IGNORECASE)
_CELL = re.compile(rf"\s*((?:\d+\s+)?(?:{_QUOTED})\s*|[^,]*)(?:,|\Z)")
_WORD = re.compile(rf"{_QUOTED}|[^\s,]+")  # To Weka, a comma is one more kind of space.
_WEIGHT = re.compile(r"[,\s]\s*\{[\d.\s]+\}\Z")
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r"}
# Quoted text, which hides a %, or the % that opens a comment. That of `12%,` is a unit.
_COMMENT = re.compile(rf"(?<![^\s,{{])(?:{_QUOTED})|(?P<opens>(?<!\d)%|%(?![,}}]|\Z))")
_DATE_PART = re.compile(r"'[^']*'|([A-Za-z])\1*|.")
_DATE_CODES = {  # Java's SimpleDateFormat letters in `strptime`, by how often they stand.
    "y": ("%Y", "%y", "%Y"),
    "M": ("%m", "%m", "%b", "%B"),
    "E": ("%a", "%a", "%a", "%A"),
    "S": ("", "", "%f", ""),
    **{letter: (f"%{code}",) for letter, code in zip("dDHhmsaZX", "djHIMSpzz", strict=True)},
}


def read_arff(lines: Iterator[Line]) -> TextTable:
    content = ((n, text) for n, line in lines if (text := _without_comment(line.strip())))
    declared: dict[str, Declaration | None] = {}
    zeros: dict[str, str] = {}  # What each attribute is where a sparse row leaves it out.
    for number, line in content:
        if line.lower().startswith("@data"):
            return TextTable(list(zeros), _rows(content, list(zeros.values())), declared)
        if line.lower().startswith("@relation"):
            continue
        match = _ATTRIBUTE.fullmatch(line)
        if not match or match[2].lower().startswith("relational") or _plain(match[1]) in zeros:
            raise SourceError(
                f"line {number} ({quoted(line)}) should be @data, or an @attribute with a name "
                "of its own that is numeric, nominal, a string or a date."
            )
        name = _plain(match[1])
        declared[name], zeros[name] = _declaration(match[2])
    raise SourceError("it starts as ARFF, but has no @data line. Check that it is complete.")


def _without_comment(line: str) -> str:
    if "%" in line:
        for match in _COMMENT.finditer(line):
            if match["opens"]:
                return line[: match.start()].rstrip()
    return line


def _declaration(kind: str) -> tuple[Declaration | None, str]:
    """What an attribute holds, or None if its cells must tell, and its zero."""
    if kind.startswith("{"):
        words = _cells(kind.strip("{}")) if "," in kind else _WORD.findall(kind.strip("{}"))
        values = list(map(_plain, filter(None, words))) or [""]
        is_boolean = all(value.lower() in ("true", "false") for value in values)
        return "boolean" if is_boolean else "category", values[0]
    if kind.lower().startswith("date"):
        pattern = _date_pattern(_plain(kind[4:].strip()))
        return DateReader(pattern=pattern) if pattern else None, "0"
    return "category" if kind.lower() == "string" else "number", "0"


def _date_pattern(java: str) -> str | None:
    """The same pattern for `strptime`, if that has all of its parts."""
    parts, fields = [], set()
    for match in _DATE_PART.finditer(java):
        text, letter = match[0], match[1]
        if letter is None:
            parts.append((text.strip("'") or "'").replace("%", "%%"))
            continue
        codes = _DATE_CODES.get(letter, ("",))
        code = codes[min(len(text), len(codes)) - 1]
        if not code or code in fields:
            return None
        fields.add(code)
        parts.append(code)
    return "".join(parts)


def _rows(lines: Iterator[Line], zeros: list[str]) -> Iterator[Row]:
    for number, line in lines:
        if line.rstrip(", ").endswith("}"):
            line = line.rstrip(", ")
            line = _WEIGHT.sub("", line)
        if line.startswith("{"):
            yield number, _sparse(number, line, zeros)
            continue
        cells = list(map(_plain, _cells(line))) if "'" in line or '"' in line else line.split(",")
        if len(cells) == len(zeros) + 1 and not cells[-1]:  # As MOA writes it.
            cells.pop()
        elif len(cells) != len(zeros) and len(words := _WORD.findall(line)) == len(zeros):
            cells = list(map(_plain, words))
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
