"""Quotes as programs really write them lose no row and change no cell."""

import csv
import io

import pytest

from bodl_producers import SourceError
from tests.producers.helpers import NAMES, column, events_of, read, sample_rows, table


def with_cities(cities):
    rows = sample_rows(600)
    for row, city in cities.items():
        rows[row][2] = city
    return rows


@pytest.mark.parametrize(
    "cities",
    [
        {100: '"Lyon', 250: 'Lyon"'},
        {400: '"Lyon', 401: 'Lyon"'},
        {0: '"Lyon'},
        {599: '"Lyon'},
        {300: '"Lyon', 310: '"Oslo', 320: '5" of rain'},
    ],
    ids=str,
)
def test_a_lone_quote_in_a_tsv_is_text(tmp_path, cities):
    rows = with_cities(cities)
    assert read(tmp_path, table(rows, "\t")) == (events_of(rows), [])


def test_a_quote_that_would_swallow_rows_of_a_csv_is_refused(tmp_path):
    with pytest.raises(SourceError, match="line 302 opens a quote"):
        read(tmp_path, table(with_cities({300: '"Lyon', 450: 'Lyon"'})))


@pytest.mark.parametrize("title", ['"Payments', '"Big" payments', '5" disks', '"Payments,,,,'])
@pytest.mark.parametrize("cell", ["Lyon", '"Lyon"', 'Lyon 5"'])
@pytest.mark.parametrize("separator", ",;\t")
def test_a_title_may_hold_a_lone_quote(tmp_path, title, cell, separator):
    text = f"{title.replace(',', separator)}\n\n{table(with_cities({50: cell}), separator)}"
    rows = with_cities({50: cell.replace('"Lyon"', "Lyon")})
    assert read(tmp_path, text) == (events_of(rows), [])


def test_a_header_may_wrap_and_a_space_may_follow_a_quote(tmp_path):
    events, _ = read(tmp_path, '"size\nin m",city,label\n' + '1,"Paris, TX" ,a\n' * 9)
    assert events[0]["features"] == {"size\nin m": 1, "city": "Paris, TX"}


BACKSLASH = {"escapechar": "\\", "doublequote": False}


@pytest.mark.parametrize(
    ("dialect", "city"),
    [
        *(({}, city) for city in ('east "old", town', 'a 5"', "O'Hare, IL", "x, C:\\dir\\")),
        *((BACKSLASH, city) for city in ('east "old", town', 'x, a 5"', 'a ", b')),
        ({"escapechar": "\\", "quoting": csv.QUOTE_NONE}, "Paris, TX"),
        ({"quotechar": "'"}, "O'Hare, IL"),
    ],
    ids=str,
)
def test_quotes_may_be_doubled_escaped_or_single(tmp_path, dialect, city):
    rows, text = with_cities(dict.fromkeys(range(600), city)), io.StringIO()
    csv.writer(text, **dialect).writerows([NAMES, *rows])
    assert column(read(tmp_path, text.getvalue())[0], "city") == [row[2] for row in rows]


@pytest.mark.parametrize("cell", [r'"a \"b\""', r'"a, 5\""', r"Paris\, TX", "'Paris, TX'"])
def test_another_way_of_quoting_that_begins_late_is_refused(tmp_path, cell):
    with pytest.raises(SourceError, match="line 502 "):
        read(tmp_path, table(with_cities({500: cell})))


def test_a_cell_of_several_lines_stays_one(tmp_path):
    rows = [["spam", "Hello, you\nwin, today"], ["ham", "Hi"], ["ham", "Lunch?"]] * 5
    text = io.StringIO()
    csv.writer(text).writerows([["label", "text"], *rows])
    events, warnings = read(tmp_path, text.getvalue())
    assert (column(events, "text"), warnings) == ([row[1] for row in rows], [])


@pytest.mark.parametrize(("separator", "cell"), [(",", "1.5"), (";", "1,5"), ("\t", "1,5")])
def test_a_last_column_that_is_mostly_empty_is_no_padding(tmp_path, separator, cell):
    rows = [[cell, "" if row % 50 else "fraud"] for row in range(100)]
    events, _ = read(tmp_path, table(rows, separator, ["x", "label"]))
    assert events == events_of([[1.5, label or None] for _, label in rows], ["x"])


def test_a_header_with_a_comma_does_not_make_that_column_padding(tmp_path):
    events, _ = read(tmp_path, "size, m;label\n1,5;fraud\n" + "2,5;\n" * 50)
    assert events[:2] == events_of([[1.5, "fraud"], [2.5, None]], ["size, m"])


@pytest.mark.parametrize(
    ("separator", "text"),
    [
        (",", "Flat B\n12, High Street"),
        (",", "We were\n3,000 people"),
        (",", "Hi\n" + "one, two\n" * 5 + "three, four"),
        ("\t", "Hi\n\tBob"),
    ],
)
@pytest.mark.parametrize("labels", ["01", "ab"])
def test_lines_of_prose_are_no_rows(tmp_path, separator, text, labels):
    rows, file = [[labels[row % 2], "x" if row % 9 else text] for row in range(30)], io.StringIO()
    csv.writer(file, delimiter=separator).writerows([["label", "text"], *rows])
    events, warnings = read(tmp_path, file.getvalue())
    assert (column(events, "text"), warnings) == ([row[1] for row in rows], [])


@pytest.mark.parametrize("separator", ",\t")
@pytest.mark.parametrize("other", ["'90s music", "'Up' is a film"])
def test_apostrophes_in_cells_are_text(tmp_path, separator, other):
    rows = [["rock 'n' roll" if row % 4 else other, "ab"[row % 2]] for row in range(40)]
    content = table(rows, separator, ["text", "label"])
    assert read(tmp_path, content) == (events_of(rows, ["text"]), [])


@pytest.mark.parametrize(
    ("dialect", "cells"),
    [
        ({}, ["C:\\dir\\", "two\nlines"]),
        ({}, ['say \\"\nmore', "x"]),
        ({"delimiter": "\t", "quoting": csv.QUOTE_ALL}, ["x", "a\tb\nc\td\te"]),
    ],
)
def test_a_well_quoted_cell_of_several_lines_is_not_mended(tmp_path, dialect, cells):
    rows, file = [["x", "y", "a"], [*cells, "b"]] + [["x", "z", "b"]] * 9, io.StringIO()
    csv.writer(file, **dialect).writerows([["s", "t", "label"], *rows])
    assert read(tmp_path, file.getvalue()) == (events_of(rows, ["s", "t"]), [])


def test_two_separators_that_fit_alike_are_refused_until_one_is_named(tmp_path):
    content = "a|b;label\n1|2;x\n4|5;y\n"
    with pytest.raises(SourceError, match=r"several ways.*sep=;"):
        read(tmp_path, content)
    assert column(read(tmp_path, "sep=;\n" + content)[0], "a|b") == ["1|2", "4|5"]


@pytest.mark.parametrize("separator", ",|")
def test_the_headers_separator_wins_over_one_that_the_cells_are_full_of(tmp_path, separator):
    lines = [("tags", "label"), ("x;y", "a;b"), ("x;y", "a;b")]
    events, _ = read(tmp_path, "".join(separator.join(it) + "\n" for it in lines))
    assert [(it["features"], it["label"]) for it in events] == [({"tags": "x;y"}, "a;b")] * 2
