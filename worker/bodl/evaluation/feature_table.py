"""Writes each row's features, as the model saw them, to a CSV or Parquet file.

Columns appear as a model finds features, and labels come late. So the rows wait in a temporary
file, and the table is written when the source has ended.
"""

import gzip
import pickle
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import IO, Any

import msgspec
import numpy as np

from bodl.errors import BodlError, SettingsError
from bodl.evaluation.predictions import spreadsheet_cell
from bodl.files import writing_whole
from bodl.native.arrays import Int64s
from bodl.read.batch import Features
from bodl.write.named_features import ColumnKind, FeatureColumn, columns_of

MOST_COLUMNS = 16_000  # A spreadsheet has room for them.
_CELLS_AT_ONCE = 1 << 21


class FeatureTable:
    def __init__(self, path: Path, spool: IO[bytes]) -> None:
        self._path, self._spool, self._batches = path, spool, 0
        self._is_parquet = path.suffix.lower() in (".parquet", ".pq")
        if self._is_parquet and not find_spec("pyarrow"):
            raise SettingsError(
                f"Writing {path} needs pyarrow. Install bodl-worker[parquet], or name a .csv file."
            )
        self._columns: set[tuple[str, ColumnKind]] = set()
        self._parts: list[
            tuple[Int64s, list[FeatureColumn]]
        ] = []  # Of this batch, one for each model.
        self._labels, self._is_labelled = np.zeros(0), np.zeros(0, np.bool_)  # By row.

    def add(self, numbers: Int64s, features: Features, rows: Int64s) -> None:
        """These `rows` of the features have those `numbers` in the source."""
        if not len(numbers):
            return
        self._parts.append((numbers, columns_of(features, rows)))
        self._columns.update(it[:2] for it in self._parts[-1][1])
        if len(self._columns) > MOST_COLUMNS:
            raise BodlError(
                f"--features-out would have more than {MOST_COLUMNS:,} columns by row "
                f"{numbers[-1]:,}. Leave out the fields that have so many names with --ignore."
            )
        if (more := int(numbers[-1]) + 1 - len(self._labels)) > 0:
            room = 0, max(more, len(self._labels))
            self._labels = np.pad(self._labels, room)
            self._is_labelled = np.pad(self._is_labelled, room)

    def label(self, numbers: Int64s, labels: Any) -> None:
        """Each label is a class's index, or a number."""
        self._labels[numbers], self._is_labelled[numbers] = labels, True

    def end_batch(self) -> None:
        if self._parts:
            try:
                pickle.dump(self._parts, self._spool)
            except OSError as error:
                raise BodlError(
                    f"Cannot keep the rows for {self._path}: {error.strerror}. Set TMPDIR to a "
                    "folder with more room."
                ) from error
            self._parts, self._batches = [], self._batches + 1

    def write(self, classes: Sequence[str] | None) -> None:
        """Without `classes`, the labels are numbers."""
        columns = sorted(self._columns)
        names = ["row", "label"]
        for name, kind in columns:
            while name in names:
                name = f"{name}:{kind}"
            names.append(name)
        chunks = self._chunks(columns, classes)
        with writing_whole(self._path) as file:
            if self._is_parquet:
                kinds = ["number" if classes is None else "text", *(kind for _, kind in columns)]
                _write_parquet(file, names, kinds, chunks)
            else:
                _write_csv(file, names, chunks, is_zipped=self._path.suffix.lower() == ".gz")

    def _chunks(
        self, columns: list[tuple[str, ColumnKind]], classes: Sequence[str] | None
    ) -> Iterator[list[Any]]:
        """An array for each column. A missing number is NaN, and anything else None."""
        self._spool.seek(0)
        size = _CELLS_AT_ONCE // (len(columns) + 2)
        for _ in range(self._batches):
            parts = pickle.load(self._spool)
            everything = np.sort(np.concatenate([numbers for numbers, _ in parts]))
            for rows in np.split(everything, range(size, len(everything), size)):
                cells = {it: _blank(len(rows), it[1]) for it in columns}
                for numbers, found in parts:
                    for name, kind, places, values in found:
                        own = numbers[places]
                        part = slice(*own.searchsorted([rows[0], rows[-1] + 1]))
                        cells[name, kind][rows.searchsorted(own[part])] = values[part]
                labels = np.where(self._is_labelled[rows], self._labels[rows], np.nan)
                if classes is not None:
                    indexes = np.nan_to_num(labels, nan=len(classes)).astype(int)
                    labels = np.array([*classes, None], object)[indexes]
                yield [rows, labels, *cells.values()]


@contextmanager
def feature_table(path: Path) -> Iterator[FeatureTable]:
    with tempfile.TemporaryFile() as spool:
        yield FeatureTable(path, spool)


def _blank(rows: int, kind: ColumnKind) -> Any:
    return np.full(rows, np.nan) if kind == "number" else np.full(rows, None, object)


def _write_parquet(
    file: IO[bytes], names: list[str], kinds: Sequence[str], chunks: Iterator[list[Any]]
) -> None:
    import pyarrow
    import pyarrow.parquet

    text = pyarrow.string()
    of_kind = {"number": pyarrow.float64(), "text": text, "list": pyarrow.list_(text)}
    types = [pyarrow.int64(), *map(of_kind.__getitem__, kinds)]
    schema = pyarrow.schema(zip(names, types, strict=True))
    with pyarrow.parquet.ParquetWriter(file, schema) as writer:
        for chunk in chunks:
            pairs = zip(chunk, types, strict=True)
            arrays = [pyarrow.array(cells, type, from_pandas=True) for cells, type in pairs]
            writer.write_table(pyarrow.table(arrays, schema=schema))


def _write_csv(
    file: IO[bytes], names: list[str], chunks: Iterator[list[Any]], *, is_zipped: bool
) -> None:
    with ExitStack() as stack:
        out = stack.enter_context(gzip.GzipFile("", "wb", 3, file)) if is_zipped else file
        out.write(b",".join(map(_quoted, names)) + b"\r\n")
        for chunk in chunks:
            lines = map(b",".join, zip(*map(_csv_cells, chunk), strict=True))
            out.write(b"\r\n".join(lines) + b"\r\n")


def _csv_cells(cells: Any) -> list[bytes]:
    if cells.dtype == object:
        return [b"" if it is None else _quoted(it) for it in cells.tolist()]
    # As exact as `repr`, and ten times as quick. NaN becomes null.
    return msgspec.json.encode(cells.tolist())[1:-1].replace(b"null", b"").split(b",")


def _quoted(value: str | list[str]) -> bytes:
    text: str = spreadsheet_cell(value).replace('"', '""')
    return f'"{text}"'.encode(errors="backslashreplace")
