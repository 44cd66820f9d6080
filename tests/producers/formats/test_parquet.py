"""Parquet's types that Python has no equal for."""

import io

import pandas
import pyarrow as pa
import pyarrow.parquet

from tests.producers.helpers import read


def test_nanoseconds_are_read_at_any_depth(tmp_path):
    stamp, at = pa.timestamp("ns"), 1_700_000_000_000_000_001
    columns = {
        "took": pa.array([1_500_000_001], pa.duration("ns")),
        "opens": pa.array([3_600_000_000_001], pa.time64("ns")),
        "order": pa.array([{"at": at}], pa.struct([("at", stamp)])),
        "visits": pa.array([[at]], pa.list_(stamp)),
        "seen": pa.array([[("web", at)]], pa.map_(pa.string(), stamp)),
        "label": ["a"],
    }
    pyarrow.parquet.write_table(pa.table(columns), file := io.BytesIO())
    [event], _ = read(tmp_path, file.getvalue())
    times = dict.fromkeys(("order.at", "visits.0", "seen.web"), 1_700_000_000)
    assert event["features"] == {"took": 1.5, "opens": "01:00:00", **times}


def test_a_pandas_category_is_one_even_of_whole_numbers(tmp_path):
    frame = pandas.DataFrame({"shop": pandas.Categorical([7, 8]), "label": ["a", "b"]})
    assert read(tmp_path, frame.to_parquet())[0][0]["features"] == {"shop": "7"}
