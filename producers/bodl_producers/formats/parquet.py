"""Parquet, a few rows at a time. Needs the `parquet` extra."""

from collections.abc import Iterator
from typing import IO, Any

from bodl_producers.errors import SourceError
from bodl_producers.formats.rows import Objects

_CELLS_PER_BATCH = 100_000


def read_parquet(file: IO[bytes]) -> Objects:
    codes: set[str] = set()
    return Objects(enumerate(_records(file, codes), 1), "row", codes)


def _records(file: IO[bytes], codes: set[str]) -> Iterator[dict[str, Any]]:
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
        columns = (table.schema_arrow.pandas_metadata or {}).get("columns", ())
        codes.update(it["name"] for it in columns if it["pandas_type"] == "categorical")
        rows = min(1024, 1 + _CELLS_PER_BATCH // max(1, len(names)))
        for batch in table.iter_batches(rows, columns=names, use_threads=False):
            yield from arrow_records(batch)
    except (pyarrow.ArrowException, OSError, KeyError, ValueError) as error:
        raise SourceError(
            f"it starts as Parquet, but cannot be read ({str(error).strip()}). Export it again."
        ) from error


def _in_microseconds(kind: Any, pyarrow: Any) -> Any:
    """The type with no nanoseconds at any depth, as Python's times cannot hold them."""

    def inner(field: Any) -> Any:
        return field.with_type(_in_microseconds(field.type, pyarrow))

    types = pyarrow.types
    if getattr(kind, "unit", None) == "ns":
        if types.is_timestamp(kind):
            return pyarrow.timestamp("us", kind.tz)
        return pyarrow.duration("us") if types.is_duration(kind) else pyarrow.time64("us")
    if types.is_struct(kind):
        return pyarrow.struct(map(inner, kind))
    if types.is_map(kind):
        return pyarrow.map_(inner(kind.key_field), inner(kind.item_field))
    if hasattr(kind, "value_field") and (item := inner(kind.value_field)) != kind.value_field:
        return pyarrow.large_list(item)
    return kind


def arrow_records(table: Any) -> list[dict[str, Any]]:
    """The rows of an Arrow table or batch."""
    import pyarrow

    columns = [it.cast(_in_microseconds(it.type, pyarrow), safe=False) for it in table.columns]
    rows = type(table).from_arrays(columns, table.schema.names).to_pylist(maps_as_pydicts="strict")
    return list(rows)
