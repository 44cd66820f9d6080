"""Parquet, a few rows at a time. Needs the `parquet` extra."""

from collections.abc import Iterator
from typing import IO, Any

from bodl_producers.errors import SourceError
from bodl_producers.formats.rows import Objects

_CELLS_PER_BATCH = 100_000


def read_parquet(file: IO[bytes]) -> Objects:
    return Objects(enumerate(_records(file), 1), unit="row")


def _records(file: IO[bytes]) -> Iterator[dict[str, Any]]:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise SourceError(
            "it is Parquet, which needs an extra. Run: pip install 'bodl-worker[parquet]'"
        ) from None
    try:
        table = pyarrow.parquet.ParquetFile(file, buffer_size=1 << 16, pre_buffer=False)
        # pandas stores its row index as a column.
        names = [name for name in table.schema_arrow.names if not name.startswith("__index_level_")]
        rows = min(1024, 1 + _CELLS_PER_BATCH // max(1, len(names)))
        for batch in table.iter_batches(rows, columns=names, use_threads=False):
            columns = [_to_microseconds(column, pyarrow) for column in batch.columns]
            yield from pyarrow.record_batch(columns, names).to_pylist(maps_as_pydicts="strict")
    except (pyarrow.ArrowException, OSError, KeyError, ValueError) as error:
        raise SourceError(
            f"it starts as Parquet, but cannot be read ({str(error).strip()}). Export it again."
        ) from error


def _to_microseconds(column: Any, pyarrow: Any) -> Any:
    """Python's datetime cannot hold nanoseconds."""
    if pyarrow.types.is_timestamp(column.type):
        return column.cast(pyarrow.timestamp("us", column.type.tz), safe=False)
    return column
