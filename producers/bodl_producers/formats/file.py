"""Reading a file or standard input, whatever its format. Content decides, never the file's name."""

import io
import lzma
import os
import re
import shutil
import sys
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime, timedelta
from itertools import chain
from pathlib import Path
from typing import Any

from bodl_producers.cells.columns import Dates
from bodl_producers.errors import SourceError, Warn
from bodl_producers.events import ColumnsRead, object_events, table_events
from bodl_producers.formats.archive import is_workbook, open_tarred, open_zipped
from bodl_producers.formats.arff import read_arff
from bodl_producers.formats.delimited import read_delimited
from bodl_producers.formats.dumps import Dumped, as_dumped
from bodl_producers.formats.json_lines import read_json
from bodl_producers.formats.layout import LAYOUT_LINES
from bodl_producers.formats.libsvm import is_libsvm, read_libsvm
from bodl_producers.formats.parquet import read_parquet
from bodl_producers.formats.records import as_needed
from bodl_producers.formats.rows import Line, Objects, TextTable
from bodl_producers.formats.text import TextFile, decompressed, whole_lines
from bodl_producers.formats.workbook import read_workbook
from bodl_producers.options import SourceOptions
from bodl_producers.profile.first_rows import take_sample
from bodl_schemas import Event
from bodl_schemas.fields import matches

_JSON = re.compile(r"""\s*(\[\s*)?\{\s*(["'}]|$)|\s*\[[^]]*\]\s*$|\s*(\[\s*)?"\{(\s|\\n)*\\""")
_COMMENTS = ("%", "#", "//", "```")
_MOST_COMMENT_LINES = 10_000
_MOST_LAYERS = 4
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_HEAD_BYTES = 512
_OLD_EXCEL = b"\xd0\xcf\x11\xe0"
_CONTROL = re.compile(r"[\x01-\x06\x0e-\x19]")
_DAMAGE = (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError)
_FORMATS = "CSV, TSV, JSON Lines, ARFF, LIBSVM, Parquet or Excel"
_OTHER_FORMATS = {
    b"\x28\xb5\x2f\xfd": "compressed with zstd. Pipe it in: zstdcat FILE | bodl evaluate -",
    b"Obj\1": "an Avro container. Convert it to JSON Lines.",
    b"\x89PNG": f"an image, not text. Give {_FORMATS}.",
    b"%PDF-": f"a PDF. Give {_FORMATS}.",
}
_OTHER_TEXTS = {
    r"\s*<(!DOCTYPE|html)": "a web page. Download the raw file.",
    r"version https?://(git-lfs|hawser)\.": (
        "a Git LFS pointer, not the data. Fetch the file with `git lfs pull` in its repository."
    ),
    r"\S*/annex/objects/\S+$": "a git-annex pointer. Fetch the file with `git annex get`.",
}


class File:
    """A file's events. With no path, those of standard input."""

    def __init__(
        self, path: Path | None, options: SourceOptions, warn: Warn, read: ColumnsRead
    ) -> None:
        self._path = path
        self._read = read
        self._options = options
        self._warn = warn
        self._file: Any = None
        self._size = 0

    def share_read(self) -> float | None:
        try:
            return (
                os.lseek(self._file.fileno(), 0, os.SEEK_CUR) / self._size if self._size else None
            )
        except (ValueError, OSError):  # It has been read to its end, and closed.
            return 1.0

    def events(self, names: list[str] | None = None) -> Iterator[Event]:
        """`names` replace the names of a table's columns, and what it declares of them."""
        with self._opened() as rows:
            if isinstance(rows, TextTable):
                rows = rows._replace(names=names, declared={}) if names else rows
                rows, self._read.is_table = as_needed(rows, self._options), True
            if isinstance(rows, Objects):
                yield from object_events(rows, self._options, self._warn, self._read)
            else:
                yield from table_events(rows, self._options, self._warn, self._read)

    def records(self, exact: Sequence[str], times: Sequence[str]) -> Generator[Dumped, None, None]:
        """Each row whole, as a message. A table's `exact` columns are text, and `times` dates."""
        with self._opened() as rows:
            if isinstance(rows, Objects):
                yield from (as_dumped(it) or Dumped(it) for _, it in rows.rows)
                return
            # Under other names, no column is taken for an id or a label.
            # The word `date` has a spreadsheet's counts of days read as such.
            names = {
                f"{name} ({'date, ' * matches(times, name)}{at + 1})": name
                for at, name in enumerate(rows.names)
            }
            declared = {at: rows.declared[it] for at, it in names.items() if it in rows.declared}
            as_text = tuple(at for at, name in names.items() if matches(exact, name))
            table = rows._replace(names=list(names), declared=declared)
            marks = self._options.decimal_mark, self._options.day_first
            options = SourceOptions(
                unlabelled=True, as_text=as_text, decimal_mark=marks[0], day_first=marks[1]
            )
            events = table_events(table, options, self._warn, self._read)
            first = next(events)
            own_names = [names[at] for at in self._read.columns]
            dates = [at for at, it in self._read.columns.items() if isinstance(it, Dates)]
            for event in chain([first], events):
                cells: Any = event["features"]
                for at in dates:
                    if type(cells[at]) in (int, float):
                        cells[at] = (_EPOCH + timedelta(seconds=cells[at])).isoformat()
                value = dict(zip(own_names, cells.values()))  # noqa: B905, which takes time.
                yield tuple.__new__(Dumped, (value, None, None, None))

    @contextmanager
    def _opened(self) -> Iterator[TextTable | Objects]:
        try:
            with ExitStack() as stack:
                yield self._open(stack)
        except _DAMAGE as error:
            if isinstance(error, OSError) and error.strerror:
                raise SourceError(f"it cannot be read ({error.strerror}).") from error
            raise SourceError(
                "its compressed data is damaged or cut short. Copy or download it again."
            ) from error

    def _open(self, stack: ExitStack) -> TextTable | Objects:
        file: Any = stack.enter_context(self._path.open("rb")) if self._path else sys.stdin.buffer
        if not hasattr(file, "peek"):  # A program has put bytes of its own on standard input.
            file = io.BufferedReader(file)
        self._file = file
        self._size = os.fstat(file.fileno()).st_size if self._path else 0
        for _ in range(_MOST_LAYERS):
            stream = decompressed(file)
            head = stream.peek(_HEAD_BYTES)
            for magic, what in _OTHER_FORMATS.items():
                if head.startswith(magic):
                    raise SourceError(f"it is {what}")
            is_zip, is_tar = head.startswith(b"PK\3\4"), head[257:263] in (b"ustar\0", b"ustar ")
            is_parquet = head.startswith(b"PAR1") and head[4:5] < b" "
            if not (is_zip or is_tar or is_parquet or head.startswith(_OLD_EXCEL)):
                is_pipe = not self._file.seekable()
                text = TextFile(stream, self._options.encoding, self._warn, is_pipe=is_pipe)
                return self._open_text(text)
            # These are not read from front to back.
            if stream is not file or file is not self._file or not file.seekable():
                file = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
                shutil.copyfileobj(stream, file)
                file.seek(0)
            self._size = 0
            if is_parquet:
                return read_parquet(file)
            if not is_tar and (not is_zip or is_workbook(file)):
                return read_workbook(file, self._options, self._warn)
            file = open_tarred(file, stack) if is_tar else open_zipped(file, stack)
        raise SourceError("it is an archive inside archives. Unpack it.")

    def _open_text(self, text: TextFile) -> TextTable | Objects:
        pieces = text.pieces()
        top: list[Line] = []
        for number, line in pieces:
            if line.strip():
                top.append((number, line))
                if not line.lstrip().startswith(_COMMENTS) or len(top) > _MOST_COMMENT_LINES:
                    break
        if not top:
            raise SourceError("it is empty. Check the export that made it.")
        first = top[-1][1][:10_000]
        for pattern, what in _OTHER_TEXTS.items():
            if re.match(pattern, first, re.IGNORECASE):
                raise SourceError(f"it is {what}")
        if first.lstrip().lower().startswith(("@relation", "@attribute")):
            return read_arff(whole_lines(chain(top, pieces)))
        if _JSON.match(first) or first.strip() == "[":
            return read_json(chain(top, pieces))
        lines = whole_lines(chain(top, pieces))
        top = take_sample(lines, lambda line: len(line[1]), len(top) + LAYOUT_LINES)
        if _CONTROL.search(top[0][1]):  # Further down, one may be part of a cell.
            raise SourceError(f"it is not text. Give {_FORMATS}.")
        if is_libsvm(top):
            return read_libsvm(chain(top, lines))
        return read_delimited(chain(top, lines), text, self._options, self._warn)
