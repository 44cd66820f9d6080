"""A LIBSVM file is the table that it stands for."""

import pytest

from bodl_producers import SourceError
from tests.producers.helpers import events_of, read

TABLE = [[0, 0, 0, "-1"], [0.5, 0, 3, "1"], [0, -0.25, 0, "-1"], [1, 2, 3, "1"]]


@pytest.mark.parametrize(
    "content",
    [
        "-1 1:0 2:0 3:0\n1 1:0.5 2:0 3:3\n-1 1:0 2:-0.25 3:0\n1 1:1 2:2 3:3\n",
        "-1\n+1 1:.5 3:3 \n-1 2:-2.5e-1\n+1 1:1 2:2 3:3",
        "# SVMlight\n-1.0 qid:1\n1.0 qid:1 1:0.5 3:3 # a, b\n\n-1\t2:-0.25\r\n1 3:3 1:1 2:2\n",
    ],
    ids=["dense", "sparse", "SVMlight"],
)
def test_zeros_may_be_left_out(tmp_path, content):
    assert read(tmp_path, content) == (events_of(TABLE, ["1", "2", "3"]), [])


def test_a_wide_file_stays_sparse(tmp_path):
    lines = (f"{row % 2} {row}:1 {row + 5000}:1 {row + 10**9}:2\n" for row in range(1200))
    events, _ = read(tmp_path, "".join(lines))
    assert events[7]["features"] == {"7": 1, "5007": 1, "1000000007": 2}


def test_times_of_day_are_no_entries(tmp_path):
    events, _ = read(tmp_path, "x at label\n" + "1 12:30 10:00\n2 14:30 11:00\n" * 9)
    assert events[0] == {"id": "0", "features": {"x": 1, "at": "12:30"}, "label": "10:00"}


@pytest.mark.parametrize(("line", "cause"), [("1 2:x", "'2:x'"), ("1,2 1:1", "exactly one")])
def test_a_bad_line_is_named(tmp_path, line, cause):
    with pytest.raises(SourceError, match=f"line 21 .*{cause}"):
        read(tmp_path, "1 1:1\n0 2:1\n" * 10 + line)


@pytest.mark.parametrize("separator", ",;|")
def test_a_table_that_ends_in_a_time_is_no_libsvm(tmp_path, separator):
    content = "label,when\n" + "1,1970-01-01 10:25\n0,1970-01-01 11:00\n" * 9
    events, _ = read(tmp_path, content.replace(",", separator))
    assert events[0] == {"id": "0", "features": {"when": 37500}, "label": "1"}


@pytest.mark.parametrize(
    ("content", "features"),
    [
        ("1 10:25\n0 9:05\n", {"column2": "10:25"}),
        ("1\t8:15\t16:30\n0\t9:45\t17:10\n", {"column2": "8:15", "column3": "16:30"}),
        ("1 1:25 2:30\n0 1:41 2:17\n", {"1": 25, "2": 30}),
        ("1 10:25\n0 9:15 10:30\n", {"9": 0, "10": 25}),
    ],
)
def test_clock_times_are_told_from_entries(tmp_path, content, features):
    events, _ = read(
        tmp_path, content * 9, label_field="column1" if "column2" in features else None
    )
    assert events[0] == {"id": "0", "features": features, "label": "1"}
