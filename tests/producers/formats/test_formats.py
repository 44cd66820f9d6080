"""However a table was saved, it gives the clean file's events, or a message with line and cause."""

import bz2
import csv
import gzip
import io
import json
import lzma
import re
import subprocess
import sys
import tracemalloc
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bodl_producers import SourceError, SourceOptions, open_source
from tests.producers.helpers import NAMES, column, events_of, read, sample_rows, table

ROWS = sample_rows()
CLEAN = table(ROWS)
HEADER, BODY = CLEAN.split("\n", 1)
RECORDS = [dict(zip(NAMES, cells, strict=True)) for cells in ROWS]
JSON_LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)
ARFF_HEAD = (
    "% A comment\n@RELATION 'a b'\n@attribute amount REAL\n@attribute\t'items' integer\n"
    "@ATTRIBUTE city {Lyon, 'New York', Zürich}\n@attribute member{False,True}\n"
    "@attribute label {fine,fraud}\n\n@DATA\n% Another\n"
)
ARFF_BODY = BODY.replace("New York", "'New York'")


def numbers_as(form, *swaps):
    def spell(cell):
        if type(cell) not in (int, float):
            return str(cell)
        return form.format(cell).translate(str.maketrans(*swaps) if swaps else {})

    return spell


def parquet(records):
    sink = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), sink, row_group_size=7)
    return sink.getvalue()


SILENT = {
    "clean": CLEAN,
    "tabs": table(ROWS, "\t"),
    "bars": table(ROWS, "|"),
    "semicolons": table(ROWS, ";"),
    "spaces": table(ROWS, "  ").replace("New York", '"New York"'),
    "decimal commas": table(ROWS, ";", spell=numbers_as("{}", ".", ",")),
    "quoted decimal commas": table(ROWS, spell=numbers_as('"{}"', ".", ",")),
    "thousands commas": table(ROWS, spell=numbers_as('"{:,}"')),
    "thousands points": table(ROWS, ";", spell=numbers_as("{:,}", ".,", ",.")),
    "thousands spaces": table(ROWS, ";", spell=numbers_as("{:,}", ".,", ",\u202f")),
    "exponents": table(ROWS, spell=numbers_as("{:.8E}")),
    "units": table(ROWS, spell=numbers_as("{} kg")),
    "currency": table(ROWS, spell=numbers_as("${}")),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "mark before a quote": table(ROWS, names=[f'"{name}"' for name in NAMES]).encode("utf-8-sig"),
    "UTF-16": table(ROWS, "\t").replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 LE, no mark": CLEAN.encode("utf-16-le"),
    "UTF-16 BE, no mark": CLEAN.encode("utf-16-be"),
    "UTF-32": CLEAN.encode("utf-32"),
    "decomposed accents": CLEAN.replace("ü", "u\u0308"),
    "NUL padding": CLEAN.replace("Lyon", "Lyon\0\0"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "blank rows": "\n \n" + CLEAN.replace("fine\n", "fine\n\n,,,,\n"),
    "spaces around cells": table(ROWS, " , "),
    "all quoted": table(ROWS, ", ", spell='"{}"'.format),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators on data": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "title": "Payments, first quarter\n\n" + CLEAN,
    "padded title": "Payments,,,,\n,,,,\nRows,40,,,\n" + CLEAN,
    "group names": "Money,,Customer,,\n" + CLEAN,
    "comments": "# made by hand\n" + CLEAN + "# the end\n",
    "Excel's hint": "sep=;\n" + table(ROWS, ";"),
    "two files joined": table(ROWS[:20]) + "\ufeff" + table(ROWS[20:]),
    "label in capitals, first": table([r[::-1] for r in ROWS], names=[" LABEL ", *NAMES[-2::-1]]),
    "pandas index": table([[i, *r] for i, r in enumerate(ROWS)], names=["", *NAMES]),
    "gzip": gzip.compress(CLEAN.encode("utf-16")),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "JSON Lines": JSON_LINES,
    "JSON Lines of strings": "".join(
        json.dumps(r) + "\n" for r in csv.DictReader(CLEAN.split("\n"))
    ),
    "JSON array": json.dumps(RECORDS),
    "indented JSON array": json.dumps(RECORDS, indent=2),
    "our own events": "".join(json.dumps(event) + "\n" for event in events_of(ROWS)),
    "ARFF": ARFF_HEAD + ARFF_BODY,
    "ARFF with comments": (ARFF_HEAD + ARFF_BODY).replace("\n", " % it's a note, 5%\n"),
    "weighted ARFF": ARFF_HEAD + ARFF_BODY.replace("\n", ", {2}\n"),
    "Parquet": parquet(RECORDS),
    "ARFF as MOA writes it": ARFF_HEAD.replace("fraud}", "fraud,}")
    + ARFF_BODY.replace("\n", ",\n"),
    "ARFF with spaces": ARFF_HEAD + ARFF_BODY.replace(",", "  "),
    "weighted ARFF with tabs": ARFF_HEAD + ARFF_BODY.replace("\n", ",{2}\n").replace(",", "\t"),
    "single quotes": table(ROWS, names=[f"'{name}'" for name in NAMES], spell="'{}'".format),
    "single quotes on text": table(ROWS, ";", spell=repr),
    "semicolons after the rows": CLEAN.replace("\n", ";\n"),
    "semicolons after the data": HEADER + "\n" + BODY.replace("\n", ";;;\r\n"),
    "commas after the rows": table(ROWS, "\t").replace("\n", ",\n"),
    "tabs after the rows": CLEAN.replace("\n", "\t\n"),
    "each row in one cell": re.sub(r"(.+)", r'"\1"', CLEAN.replace("Lyon", '""Lyon""')),
    "text as formulas": CLEAN.replace("Lyon", '="Lyon"'),
    "negatives in brackets": re.sub(r"-([\d.]+)", r"(\1)", CLEAN),
    "gzipped Parquet": gzip.compress(parquet(RECORDS)),
}


@pytest.mark.parametrize("way", SILENT)
def test_every_way_of_saving_gives_the_clean_events(tmp_path, way):
    assert read(tmp_path, SILENT[way]) == (events_of(ROWS), [])


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        (CLEAN.encode("cp1252"), "read as Windows-1252"),
        (f"{HEADER}\nEUR,pieces,,,\n{BODY}", "line 2 has words where numbers belong"),
        (f"{HEADER}\n-,-,-,-,-\n{BODY}", "line 2 has words where numbers belong"),
        (CLEAN + "#7,1,Lyon\n", "line 42 starts with #"),
        (table([[i, *r] for i, r in enumerate(ROWS)]), "line 1 has one name too few"),
        (table([[f"r{i}", *r] for i, r in enumerate(ROWS)], "\t"), "line 1 has one name too few"),
        (CLEAN + "Total,81000,,,\n", "line 42 ('Total')"),
        (CLEAN + "\nSource: the shop\n", "line 43 ('Source: the shop')"),
    ],
    ids=["Windows-1252", "units", "dashes", "comment", "R", "R with names", "totals", "note"],
)
def test_what_is_guessed_or_left_out_is_said(tmp_path, content, warning):
    events, warnings = read(tmp_path, content)
    assert events == events_of(ROWS)
    assert len(warnings) == 1 and warning in warnings[0]


@pytest.mark.parametrize("above", ["", "Payments\n"])
@pytest.mark.parametrize("separator", [",", ";"])
def test_a_table_without_a_header_loses_no_row(tmp_path, above, separator):
    spell = numbers_as("{}", ".", "," if separator == ";" else ".")
    events, warnings = read(tmp_path, above + table(ROWS, separator, None, spell))
    assert events == events_of(ROWS, ["column1", "column2", "column3", "column4"])
    assert "--header" in warnings[0]


def test_a_header_is_told_from_data_without_any_numbers(tmp_path):
    rows = [[["red", "blue"][i % 2], "sml"[i % 3], ["keep", "drop"][i % 5 > 2]] for i in range(30)]
    names = ["colour", "size", "outcome"]
    assert read(tmp_path, table(rows, names=names))[0] == events_of(rows, names)
    assert read(tmp_path, table(rows, names=None))[0] == events_of(rows, ["column1", "column2"])


@pytest.mark.parametrize(
    ("names", "options"),
    [
        (["0", "1", "2"], {}),
        (["2023", "2024", "target"], {}),
        (["2023", "2024", "won"], {"label_field": "won"}),
        (["2023", "2024", "won"], {"header": True}),
    ],
)
def test_columns_may_be_named_by_numbers(tmp_path, names, options):
    rows = [[i / 2, i + 7, "ab"[i % 2]] for i in range(10)]
    assert read(tmp_path, table(rows, names=names), **options)[0] == events_of(rows, names)


def test_a_single_row_is_enough(tmp_path):
    assert read(tmp_path, table(ROWS[:1])) == (events_of(ROWS[:1]), [])


def test_a_first_row_of_missing_values_is_data(tmp_path):
    events, _ = read(tmp_path, "x,y,label\nN/A,?,rare\n1,2,b\n3,4,a\n5,6,b\n")
    assert column(events, "x") == [None, 1, 3, 5]


def test_numpy_savetxt_is_read(tmp_path):
    events, _ = read(tmp_path, "# x y\n" + "2.5000e-01 1.0000e+00\n1.0000e+01 0.0000e+00\n" * 3)
    assert events[:2] == events_of([[0.25, "1"], [10, "0"]], ["x"])


def test_sparse_arff_leaves_out_zeros_and_first_values(tmp_path):
    events, _ = read(tmp_path, ARFF_HEAD + "{0 1.5, 2 'New York', 4 fraud}\n{}\n{1 ?}\n")
    expected = [[1.5, 0, "New York", False, "fraud"], [0, 0, "Lyon", False, "fine"]]
    assert events == events_of([*expected, [0, None, "Lyon", False, "fine"]])


def test_arff_is_read_as_it_is_declared(tmp_path):
    head = "@relation r\n@attribute code {1,2}\n@attribute zip string\n@attribute rate real\n"
    head += "@attribute class {'5% off',z}\n@data\n"
    events, warnings = read(tmp_path, head + "1,01234,12%,z%note\n?,'7',3%,'5% off' % note\n")
    rows = [["1", "01234", 12, "z"], [None, "7", 3, "5% off"]]
    assert (events, warnings) == (events_of(rows, ["code", "zip", "rate"]), [])


@pytest.mark.parametrize(
    ("pattern", "cell", "seconds"),
    [
        ('"dd-MM-yyyy"', "01-02-1970", 31 * 86400),
        ("MM-dd-yyyy", "01-02-1970", 86400),
        ("yyyyMMdd", "19700102", 86400),
        ("'d MMM yy h:mm a'", "2 Jan 70 1:00 PM", 86400 + 13 * 3600),
        ("\"yyyy-MM-dd'T'HH:mm:ss.SSSZ\"", "1970-01-02T01:00:00.500+0100", 86400.5),
        ('"yyyy-MM-dd kk:mm"', "1970-01-02 01:00", 90000),  # Untranslated, so the cells decide.
        ("", "1970-01-02T00:00:00", 86400),
    ],
)
def test_arff_dates_follow_their_pattern(tmp_path, pattern, cell, seconds):
    content = f"@relation r\n@attribute d date {pattern}\n@attribute class {{a}}\n@data\n'{cell}',a"
    assert read(tmp_path, content) == (events_of([[seconds, "a"]], ["d"]), [])


def test_declared_classes_are_no_quantity(tmp_path):
    codes = [str(code) for code in range(500, 700)]
    head = f"@relation r\n@attribute x real\n@attribute class {{{','.join(codes)}}}\n@data\n"
    events, warnings = read(tmp_path, head + "".join(f"1,{code}\n" for code in codes))
    assert ([event["label"] for event in events], warnings) == (codes, [])


def test_json_ids_are_spelt_as_the_worker_spells_them(tmp_path):
    ids = [7, 7.0, "7", "7.0", True, 2.5, float("nan")]
    events, _ = read(tmp_path, "".join(json.dumps({"id": i, "x": 1, "label": 1}) for i in ids))
    assert [event["id"] for event in events] == ["7", "7", "7", "7.0", "true", "2.5", "row-6"]


def test_nested_json_is_named_by_path_and_may_gain_keys(tmp_path):
    lines = '{"a": {"b": 1, "c": [2, null]}, "y": 1.0}\n{"a": {"b": 3}, "y": 0, "new": "x"}\n'
    events, _ = read(tmp_path, lines)
    assert [event["features"] for event in events] == [
        {"a.b": 1, "a.c.0": 2, "a.c.1": None},
        {"a.b": 3, "new": "x"},
    ]
    assert [event["label"] for event in events] == ["1", "0"]


def test_json_lines_may_hold_late_labels(tmp_path):
    events, _ = read(tmp_path, '{"id": 7, "features": [1, 2]}\n{"id": 7, "label": true}\n')
    assert events == [
        {"id": "7", "features": {"0": 1, "1": 2}, "label": None},
        {"id": "7", "features": None, "label": "true"},
    ]


def test_parquet_types_read_as_their_text_would(tmp_path):
    record = {"day": date(2024, 1, 31), "at": datetime(2024, 1, 31, 12, tzinfo=UTC)}
    record |= {"price": Decimal("1.50"), "label": 1}
    as_text = "day,at,price,label\n2024-01-31,2024-01-31T13:00+01:00,1.50,1\n"
    expected = events_of([[1706659200, 1706702400, 1.5, "1"]], list(record))
    assert read(tmp_path, parquet([record]))[0] == read(tmp_path, as_text)[0] == expected


def test_parquet_without_the_extra_names_it(tmp_path, monkeypatch):
    content = parquet(RECORDS)
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(SourceError, match=r"bodl-worker\[parquet\]"):
        read(tmp_path, content)


REFUSED = {
    "is empty": "\n\n",
    "header but no rows": HEADER + "\n",
    "line 42 has 3 cells, but the table has 5": CLEAN + "1,2,Lyon\n" + BODY,
    "line 42 has 6 cells": CLEAN + "1,5,2,Lyon,True,fine\n",
    "line 42 has 1 cells": CLEAN + "a note\n" + BODY,
    "line 1 names 5 columns, but the rows below it have 6": CLEAN.replace(".", ","),
    "line 42 opens a quote": CLEAN + '1,2,Lyon,True,"fine\n' + BODY,
    "line 1 names 2 columns 'label'": CLEAN.replace("member", "label"),
    "Git LFS pointer.*git lfs pull": "version https://git-lfs.github.com/spec/v1\r\nsize 9\r\n",
    "no column is left as a feature": "label\na\nb\n",
    "line 2 has '1,234' in 'x', which could be 1234 or 1.234": "x;label\n1,234;a\n12;b\n",
    "line 41 is not valid JSON": JSON_LINES + '{"amount": 1,}\n' + JSON_LINES,
    "line 41 is not valid JSON .it is cut short": JSON_LINES + '{"amount": 1',
    "line 1 has '1, 2]' where a JSON object should begin": "[1, 2]\n",
    "nested": '{"a":' * 100_000,
    "line 11 has 2 values, but there are 5": ARFF_HEAD + "1,2\n",
    "line 11 has the entry '9 1'": ARFF_HEAD + "{9 1}\n",
    "no @data": "@relation a\n@attribute x real\n",
    "damaged or cut short": gzip.compress(CLEAN.encode())[:-30],
    "line 41 is not UTF-16": CLEAN.encode("utf-16")[:-1],
    "Parquet, but cannot be read": parquet(RECORDS)[:-20],
    "Excel workbook": b"PK\3\4" + bytes(100),
    "not text": b"\x89PNG\r\n\x1a\n" + bytes(100),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_cannot_be_read_is_named(tmp_path, message):
    with pytest.raises(SourceError, match=f"data: .*{message}"):
        read(tmp_path, REFUSED[message])


@pytest.mark.parametrize("way", ["clean", "gzip", "JSON Lines", "Parquet"])
def test_a_pipe_reads_as_a_file_does(way):
    content = SILENT[way].encode() if isinstance(SILENT[way], str) else SILENT[way]
    script = "import json, bodl_producers as p; print(json.dumps(list(p.open_source('-'))))"
    done = subprocess.run([sys.executable, "-c", script], input=content, capture_output=True)
    assert json.loads(done.stdout) == events_of(ROWS)


@pytest.mark.parametrize("shuffle", [None, 1])
@pytest.mark.parametrize("content", [(HEADER + "\n", BODY), ("", JSON_LINES)], ids=["CSV", "JSON"])
def test_memory_does_not_grow_with_the_file(tmp_path, monkeypatch, content, shuffle):
    # The smaller file must fill the encoding's sample too.
    monkeypatch.setattr("bodl_producers.formats.text._SAMPLE_BYTES", 1 << 14)

    def peak(copies):
        path = tmp_path / "data"
        path.write_text(content[0] + content[1] * copies, encoding="utf-8")
        tracemalloc.start()
        try:
            rows = sum(1 for _ in open_source(path, SourceOptions(shuffle=shuffle)))
            assert rows == len(ROWS) * copies
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    # Once in a while, Python enlarges its table of interned strings.
    most = 1.3 * peak(40)
    assert peak(200) < most or peak(200) < most


words = st.text("abcé;,|\t\"' \n", max_size=8).map(lambda text: f"x{text}z")
cells = st.tuples(st.floats(allow_nan=False, allow_infinity=False), words, st.sampled_from("ab"))


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(
    st.lists(cells, min_size=1, max_size=12),
    st.sampled_from(",;\t|"),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
)
def test_whatever_a_csv_writer_writes_comes_back(
    tmp_path_factory, rows, separator, line_end, quoting, encoding
):
    names, text = ["number", "words", "outcome"], io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator=line_end, quoting=quoting)
    writer.writerows([names, *rows])
    events, _ = read(tmp_path_factory.getbasetemp(), text.getvalue().encode(encoding))
    assert events == events_of(rows, names)


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(
    st.sampled_from([table(ROWS[:4]), JSON_LINES[:400], ARFF_HEAD + "{0 1}\n" + ARFF_BODY[:99]]),
    st.lists(
        st.tuples(
            st.integers(0, 400),
            st.integers(0, 60),
            st.binary(max_size=3) | st.text('",;{}[]\n\\ e1#', max_size=4).map(str.encode),
        ),
        max_size=4,
    ),
)
def test_damage_gives_events_or_a_message(tmp_path_factory, text, edits):
    content = bytearray(text.encode())
    for place, length, inserted in edits:
        content[place : place + length] = inserted
    try:
        events, _ = read(tmp_path_factory.getbasetemp(), bytes(content))
    except SourceError as error:
        assert str(error).isprintable()
    else:
        assert events and all(set(event) == {"id", "features", "label"} for event in events)


def test_a_last_row_with_one_number_is_data(tmp_path):
    """A lone word there is a note."""
    rows = "a,b,label\n" + "1,2,x\n3,4,y\n" * 20
    events, warnings = read(tmp_path, rows + "5,,\nSource: us,,\n")
    assert events[40:] == [{"id": "40", "features": {"a": 5, "b": None}, "label": None}]
    assert len(warnings) == 1 and "line 43" in warnings[0]


def test_labels_that_begin_after_the_sample_never_become_a_feature(tmp_path):
    """The guess that was made without them is withdrawn, and --label-field reads them."""
    records = [{"id": row, "x": row % 2, "z": row % 3} for row in range(1200)]
    lines = "".join(json.dumps(record) + "\n" for record in [*records, {"id": 7, "label": "a"}])
    with pytest.raises(SourceError, match=r"line 1201 is the first .* --label-field"):
        read(tmp_path, lines)
    events, warnings = read(tmp_path, lines, label_field="label")
    assert events[7] == {"id": "7", "features": {"x": 1, "z": 1}, "label": None}
    assert events[-1] == {"id": "7", "features": None, "label": "a"} and not warnings


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_first_accent_may_come_late(tmp_path, encoding):
    content = CLEAN.replace("ü", "u") + BODY.replace("ü", "u") * 60 + "1,2,Zürich,True,fine\n"
    events, warnings = read(tmp_path, content.encode(encoding))
    assert column(events, "city")[-1] == "Zürich"
    assert ["Windows-1252" in it for it in warnings] == [True] * (encoding == "cp1252")


@pytest.mark.parametrize("copies", [0, 60])
def test_utf_8_with_a_line_in_another_encoding_is_refused_with_that_line(tmp_path, copies):
    content = (CLEAN + BODY * copies).encode() + "1,2,Zürich,True,fine\n".encode("cp1252")
    with pytest.raises(SourceError, match=f"line {42 + 40 * copies} is not UTF-8.*--encoding"):
        read(tmp_path, content + BODY.encode())


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16-le"])
@pytest.mark.parametrize("shift", range(3))
def test_a_character_may_lie_across_two_reads(tmp_path, monkeypatch, encoding, shift):
    monkeypatch.setattr("bodl_producers.formats.text._BLOCK_BYTES", 40 + shift)
    content = "price,label\r\n" + "1.5,a\r\n" * 4 + "€2.5,b\r\n" * 50
    events, _ = read(tmp_path, content.encode(encoding))
    assert column(events, "price") == [1.5] * 4 + [2.5] * 50


@pytest.mark.parametrize(
    ("encoding", "cities"),
    [
        ("cp1250", "Łódź Poznań Gdańsk Wrocław Białystok Częstochowa"),
        ("cp1251", "Москва Казань Омск"),
        ("cp1252", "Málaga Besançon Köln"),
        ("cp1252", "España"),
        ("cp1252", "è"),
        ("cp1252", "Tromsø naïve £3"),
        ("cp1253", "Αθήνα Πάτρα Λάρισα"),
        ("cp1254", "İzmir Muğla Eskişehir Diyarbakır Şanlıurfa Kırşehir"),  # noqa: RUF001
        ("shift_jis", "東京 さいたま 大阪"),
        ("gbk", "北京 上海 广州"),
        ("big5", "台北 高雄 台中"),
        ("euc_kr", "서울 부산 인천"),
    ],
)
def test_a_few_words_far_down_a_file_tell_its_encoding(tmp_path, encoding, cities):
    rows = "1.5,Lyon,a\n2.5,Lyon,b\n" * 900
    content = "x,city,label\n" + "".join(f"{rows}1.{'0' * 300},{it},a\n" for it in cities.split())
    events, (warning,) = read(tmp_path, content.encode(encoding))
    assert set(column(events, "city")) == {"Lyon", *cities.split()}
    assert repr(cities.split()[0]) in warning


@pytest.mark.parametrize(("encoding", "city"), [("cp1251", "Москва"), ("shift_jis", "東京")])
def test_any_encoding_may_be_named(tmp_path, encoding, city):
    content = CLEAN.replace("Zürich", city).encode(encoding)
    events, warnings = read(tmp_path, content, encoding=encoding)
    assert (set(column(events, "city")), warnings) == ({city, "Lyon", "New York"}, [])


@pytest.mark.parametrize(
    ("encoding", "cause"),
    [("utf-9", "no encoding"), ("zip", "no encoding"), ("utf-16", "line 1 is not UTF-16")],
)
def test_a_wrong_encoding_is_named(tmp_path, encoding, cause):
    with pytest.raises(SourceError, match=cause):
        read(tmp_path, CLEAN, encoding=encoding)


def test_utf_16_without_a_mark_may_start_with_any_letter(tmp_path):
    events, _ = read(tmp_path, CLEAN.replace("amount", "сумма").encode("utf-16-le"))
    assert column(events, "сумма") == [row[0] for row in ROWS]


def test_text_that_is_full_of_control_characters_is_read(tmp_path):
    assert read(tmp_path, JSON_LINES.replace("{", "\x1e{")) == (events_of(ROWS), [])


def test_a_column_may_have_any_name(tmp_path):
    events, _ = read(tmp_path, "id,id.1,features,x,features.x,label\nk,1,2,3,4,a\n")
    features = {"id.1": 1, "features": 2, "x": 3, "features.x": 4}
    assert events == [{"id": "k", "features": features, "label": "a"}]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"a":' * 201 + "1" + "}" * 201, "nested more than 200 deep"),
        ('{"a":' * 9000 + "1" + "}" * 9000, "nested too deeply"),
        ('{"a":"' + "x" * 9_000_000 + '"}', "longer than 8,388,608 characters"),
        ('{"a":[' + "1," * 9_000_000 + "1]}", "longer than 8,388,608 characters"),
    ],
    ids=["deep", "deeper than Python goes", "long text", "long array"],
)
def test_a_row_past_a_limit_is_left_out_and_reported(tmp_path, line, cause):
    events, [warning] = read(tmp_path, f"{JSON_LINES}{line}\n{JSON_LINES}")
    assert column(events, "amount") == [row[0] for row in ROWS] * 2
    assert "line 41 is left out" in warning and cause in warning


def test_columns_of_one_name_are_all_kept(tmp_path):
    events, [warning] = read(tmp_path, "x,x,x_2,x,label\n1,2,3,4,a\n")
    assert events[0]["features"] == {"x": 1, "x_3": 2, "x_2": 3, "x_4": 4} and "'x_3'" in warning


@pytest.mark.parametrize("name", ["class", "Label"])
def test_an_arff_label_that_is_not_last_is_named(tmp_path, name):
    head = ARFF_HEAD.replace("label", "outcome").replace("city", name)
    _, [warning] = read(tmp_path, head + ARFF_BODY)
    assert f"'{name}' is taken for the label, and 'outcome' for a feature" in warning


def test_a_program_may_replace_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"x,label\n1,a\n")))
    assert list(open_source("-")) == [{"id": "0", "features": {"x": 1}, "label": "a"}]
