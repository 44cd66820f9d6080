"""Reading a table by chunks and columns gives just what reading it by cells gives."""

import gzip
import io
import os
import struct
from random import Random

import pytest

from bodl_producers import SourceError, SourceOptions, open_source
from bodl_producers.cells.columns import Numbers, finite
from bodl_producers.formats import text
from bodl_producers.formats.text import TextFile
from bodl_producers.profile import first_rows

SAMPLE_ROWS = 20
ODD_CELLS = [
    *["", " ", "?", "NA", "nan", "-inf", "1e999", "1e308", "-0", " -0 ", "+1", ".5", "007", "1_0"],
    *["1,5", "1,234", "1.234", "$5", "12 kg", "null", "true", "[1]", "1]", "Total", "# note"],
    *['"', '"a', 'a"b', '"a,b"', '"a\nb"', '="01"', "'", "'a'", "\\", ";", "\t", "\x1c", "\r"],
    *["\0", "\ufeff1", "e\u0301", "\udce9", "\xa0", "\u0661", "Yes", "45000", "x" * 400],
]
KINDS = [
    lambda chance, row: repr(round(chance.gauss(0, 100), chance.randrange(9))),
    lambda chance, row: str(chance.randrange(-5, 5000)),
    lambda chance, row: f"{chance.random():.2f}".replace(".", ","),
    lambda chance, row: chance.choice(["Zürich", "Lyon", " Rome", ""]),
    lambda chance, row: chance.choice(["true", "False"]),
    lambda chance, row: f"2024-03-{chance.randint(10, 28)}",
    lambda chance, row: "unknown" if row < 300 else str(row),
    lambda chance, row: chance.choice(["1.250", "", "2,5" if row % 50 == 0 < row - 200 else "3"]),
    lambda chance, row: "" if row < 300 else str(row),
]


def some_file(chance):
    separator, quote = chance.choice(",,,;\t| "), chance.choice(["", "", "", '"', "'"])
    kinds = chance.choices(KINDS, [8, 4, 1, 2, 1, 1, 1, 1, 1], k=chance.randint(1, 4))
    names = [*(f"x{at}" for at in range(len(kinds))), "label"]
    if chance.random() < 0.3:
        names[0] = "id"
    end = chance.choice(["\n"] * 5 + ["\r\n", separator + "\n", ";;\n"])
    odd_share = chance.choice([0, 0.02, 0.1])

    def line(cells):
        return separator.join(quote + cell + quote for cell in cells) + end

    lines = [line(names)]
    for row in range(400):
        cells = [*(kind(chance, row) for kind in kinds), chance.choice(["yes", "no"])]
        if row > 200 and chance.random() < odd_share:
            if chance.random() < 0.7:
                cells[chance.randrange(len(cells))] = chance.choice(ODD_CELLS)
            else:
                blanks = [""] * len(kinds)
                cells = chance.choice(
                    [names, [], ["", *blanks], ["Total", *blanks], ["Note", *blanks], [*cells, ""]]
                )
        lines.append(line(cells))
    if chance.random() < 0.3:
        lines.append(line(["Total", *["1"] * (len(kinds) - 1), ""]))
    whole = "".join(lines)[: chance.choice([None, -1])]
    content = whole.encode(errors="surrogateescape")
    return gzip.compress(content)[:-20] if chance.random() < 0.1 else content


def transcript(path, **options):
    """Events, warnings and the error, in their order. `repr` tells 0.0 from -0.0 and from 0."""
    told = []
    try:
        for event in open_source(path, SourceOptions(**options), warn=told.append):
            told.append(repr(event))
    except SourceError as error:
        told.append(str(error))
    return told


@pytest.fixture
def chunked_rows(monkeypatch):
    """Makes chunks begin early and hold a few rows, and lists their sizes."""
    sizes, chunk_after = [], TextFile.chunk_after

    def counted(*arguments):
        chunk = chunk_after(*arguments)
        sizes.append(len(chunk))
        return chunk

    monkeypatch.setattr(TextFile, "chunk_after", counted)
    monkeypatch.setattr(first_rows.take_sample, "__defaults__", (SAMPLE_ROWS,))
    monkeypatch.setattr("bodl_producers.events._FEWEST_ROWS", 1)
    monkeypatch.setattr(text, "_BLOCK_BYTES", 100)
    monkeypatch.setattr(text, "LONGEST_LINE", 300)
    return sizes


def test_chunks_change_no_event_warning_or_error(tmp_path, monkeypatch, chunked_rows):
    path = tmp_path / "data"
    for seed in range(150):
        chance = Random(seed)
        path.write_bytes(some_file(chance))
        limit = chance.choice([None, None, chance.randint(200, 400)])
        found = transcript(path, limit=limit)
        with monkeypatch.context() as plain:
            plain.setattr(TextFile, "chunk_after", lambda *_: [])
            assert found == transcript(path, limit=limit), seed
    assert sum(chunked_rows) > 5000


def test_bad_bytes_are_reported_after_the_rows_before_them(tmp_path, monkeypatch, chunked_rows):
    path = tmp_path / "data"
    rows = "".join(f"{row}.5,{row % 2}\n" for row in range(1500))
    path.write_bytes(f"x,label\n{rows}\ud800,1\n".encode("utf-16", "surrogatepass"))
    found = transcript(path)
    assert sum(chunked_rows) > 500
    assert "line 1502 is not UTF-16" in found[-1]
    monkeypatch.setattr(TextFile, "chunk_after", lambda *_: [])
    assert found == transcript(path)


def test_a_decimal_comma_that_is_found_late_still_counts(tmp_path, chunked_rows):
    path = tmp_path / "data"
    rows = ["1;2;yes", "3;4;no"] * 150 + ["2,5;1;no"] + ["1.250;;yes", "1.250;7;no"] * 50
    path.write_text("\n".join(["x;y;label", *rows, ""]))
    assert {event["features"]["x"] for event in open_source(path)} == {1, 3, 2.5, 1250}
    assert sum(chunked_rows) > 100


def test_a_column_of_numbers_is_read_as_float_reads_each():
    chance, column = Random(0), Numbers("x", print, ".", "")
    for _ in range(2000):
        double = struct.unpack("d", chance.randbytes(8))[0]
        digits = str(chance.randrange(10 ** chance.randint(1, 30)))
        halfway = str((2**53 + 2 * chance.randrange(1000) + 1) << chance.randrange(20))
        exponent = f"{digits}e{chance.randint(-350, 320)}"
        for cell in (repr(double), digits, f"-{digits}", f"0.{digits}", halfway, exponent):
            assert repr(column.quick_all([cell])) == repr([finite(float(cell))])
    for cells in (["1,2"], [" "], ["1", "null"], ["true"]):
        with pytest.raises(ValueError, match="could not convert"):
            column.quick_all(cells)


def test_a_pipe_is_not_read_beyond_the_row_asked_for(monkeypatch):
    class Pipe(io.FileIO):
        def readinto(self, buffer):
            size = super().readinto(buffer)
            if size is None:
                pytest.fail("It waits for a line that has not been written.")
            return size

    reading, writing = os.pipe()
    os.set_blocking(reading, False)
    with io.BufferedReader(Pipe(reading)) as pipe, open(writing, "wb", 0) as writer:
        monkeypatch.setattr("sys.stdin", type("Input", (), {"buffer": pipe}))
        writer.write(b"x,label\n" + b"1.5,yes\n2.5,no\n" * 500)
        events = iter(open_source("-"))
        for _ in range(1000):
            next(events)
        for number in range(3):
            writer.write(b"%d,yes\n" % number)
            assert next(events)["features"] == {"x": number}
