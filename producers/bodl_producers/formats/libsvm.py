"""LIBSVM and SVMlight: a label, then `index:value` for each feature that is not zero."""

import re
from collections.abc import Iterator
from itertools import chain

from bodl_producers.errors import SourceError, quoted
from bodl_producers.formats.rows import Line, Objects, Record
from bodl_producers.profile.first_rows import take_sample

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?"
_ENTRY = re.compile(rf"(0|[1-9]\d{{0,17}}):({_NUMBER}|[-+]?inf|nan)", re.IGNORECASE)
_LABEL = re.compile(_NUMBER, re.IGNORECASE)
_FIRST_WORD = re.compile(r"[^,;|]+|[-+\d.,]+")  # Not the cells of a row. `1,2` is two labels.
_CLOCK = re.compile(r"(?:1?\d|2[0-4]):[0-5]\d")
# With more different indexes than this, filling in the zeros would cost more than the data.
_MOST_FILLED = 2000


def is_libsvm(top: list[Line]) -> bool:
    """Whether nearly all of the first lines are written so. A row of zeros is a label alone."""
    rows = [words for _, line in top if (words := _words(line[:1000])[:10])]
    fitting = [
        it for it in rows if _FIRST_WORD.fullmatch(it[0]) and all(map(_ENTRY.fullmatch, it[1:]))
    ]
    has_entries = 10 * sum(len(words) > 1 for words in fitting) > len(rows)
    fits = has_entries and len(fitting) > 0.8 * len(rows) and fitting[0] is rows[0]
    return fits and not _are_clocks([words[1:] for words in fitting if words[1:]])


def _are_clocks(rows: list[list[str]]) -> bool:
    """Whether they are columns of times, as `10:25` is. In `1:25 2:30` the indexes count up."""
    if len(set(map(len, rows))) > 1 or not all(map(_CLOCK.fullmatch, chain(*rows))):
        return False
    firsts = {int(word.partition(":")[0]) - at for row in rows for at, word in enumerate(row)}
    return firsts not in ({0}, {1})


def read_libsvm(lines: Iterator[Line]) -> Objects:
    return Objects(_records(lines))


def _words(line: str) -> list[str]:
    return [word for word in line.partition("#")[0].split() if not word.startswith("qid:")]


def _records(lines: Iterator[Line]) -> Iterator[Record]:
    rows = (_row(number, words) for number, line in lines if (words := _words(line)))
    sample = take_sample(rows, lambda row: 10 * len(row[1]))
    # An absent feature counts as missing, which is not what a zero says.
    zeros = dict.fromkeys(sorted({name for row in sample for name in row[1]}, key=int), 0.0)
    if not (is_filled := len(zeros) <= _MOST_FILLED):
        zeros.clear()
    for number, values, label in chain(sample, rows):
        if is_filled and len(zeros) < _MOST_FILLED:
            zeros |= dict.fromkeys(sorted(values.keys() - zeros.keys(), key=int), 0.0)
        yield number, {**zeros, **values, "label": label}


def _row(number: int, words: list[str]) -> tuple[int, dict[str, float], float | str]:
    label, values = words[0], {}
    if "," in label or ":" in label:
        raise SourceError(
            f"line {number} starts with {quoted(label)}, where LIBSVM has the label. Give each "
            "row exactly one."
        )
    for word in words[1:]:
        if not (entry := _ENTRY.fullmatch(word)):
            raise SourceError(
                f"line {number} has the entry {quoted(word)}. LIBSVM has a whole number, a colon "
                "and a value there, as in 3:0.5."
            )
        values[entry[1]] = float(entry[2])
    return number, values, float(label) if _LABEL.fullmatch(label) else label
