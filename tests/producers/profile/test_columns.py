"""Cells mean what their writer meant, and a label column that cannot be learned from is noticed."""

import pytest

from bodl_producers import SourceError, SourceOptions
from bodl_producers.events import ColumnsRead
from bodl_producers.formats.file import File
from tests.producers.helpers import column, read, sample_rows, table


def read_column(folder, cells, **options):
    rows = [[cell, "ab"[row % 2]] for row, cell in enumerate(cells)]
    events, warnings = read(folder, table(rows, ";", ["x", "label"]), **options)
    return column(events, "x"), warnings


def read_labels(folder, labels, **options):
    events, warnings = read(
        folder, table(list(enumerate(labels)), ";", ["x", "y"]), label_field="y", **options
    )
    return [event["label"] for event in events], warnings


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1", "", "?", "N/A", "#DIV/0!", "NULL", "2"], [1, None, None, None, None, None, 2]),
        (["1", "nan", "-inf", "1e999", "1e308"], [1, None, None, None, 1e308]),
        (["1,234", "2,5"], [1.234, 2.5]),
        (["1,234", "2.5", "12,34,567"], [1234, 2.5, 1234567]),
        (["1.234", "2,5"], [1234, 2.5]),
        (["1.234", "7"], [1.234, 7]),
        (["\u22123", "\uff11\uff12", "1'000"], [-3, 12, 1000]),
        (["(3.5)", "( 1,200.5 )", "2.5-", "4"], [-3.5, -1200.5, -2.5, 4]),
        (["($3)", "$ (4)", "$5"], [-3, -4, 5]),
        (["1970-01-02", "45322.5", "1970-01-03"], [86400, 1706702400, 172800]),
        (["1+", "1", "1-", "2-"], ["1+", "1", "1-", "2-"]),
        (["(212)", "(415)"], ["(212)", "(415)"]),
        (["1", "2", "(3)"], [1, 2, -3]),
        (["01.02.1970"], [31 * 86400]),
        (["01.02.1970", "01.13.1970"], [86400, 12 * 86400]),
        (["12%", "7.5 %"], [12, 7.5]),
        (["3 months", "3 years", "1 years"], ["3 months", "3 years", "1 years"]),
        (["A1", "12", "B3"], ["A1", "12", "B3"]),
        (["NA", "EU", "None", ""], ["NA", "EU", "None", None]),
        (["10.12.13.200", "10.12.13.201"], ["10.12.13.200", "10.12.13.201"]),
        (["TRUE", "false", ""], [True, False, None]),
        (["01/02/1970", "13/01/1970"], [31 * 86400, 12 * 86400]),
        (["01/02/1970", "01/13/1970"], [86400, 12 * 86400]),
        (["1970-01-02 00:01", "1970-01-02T01:00:00+01:00"], [86460, 86400]),
    ],
)
def test_cells_are_read_by_their_column(tmp_path, cells, values):
    assert read_column(tmp_path, cells) == (values, [])


def test_the_decimal_mark_can_be_given(tmp_path):
    assert read_column(tmp_path, ["1,234", "5"], decimal_mark=",")[0] == [1.234, 5]
    assert read_column(tmp_path, ["1,234", "5"], decimal_mark=".")[0] == [1234, 5]


def test_values_that_first_come_after_the_sample_are_read(tmp_path):
    assert read_column(tmp_path, ["1"] * 1100 + ["2,5", "1,250"])[0][-2:] == [2.5, 1.25]
    assert read_column(tmp_path, [""] * 1100 + ["2.5", "red"])[0][-2:] == [2.5, "red"]


def test_a_word_among_numbers_is_kept_and_reported_once(tmp_path):
    values, [warning] = read_column(tmp_path, ["1", "2", "3", "lots", "few"])
    assert values == [1, 2, 3, "lots", "few"]
    assert "line 5 has 'lots' among the numbers of 'x'" in warning


def test_numbers_stay_numbers_beside_a_frequent_stand_in(tmp_path):
    values, _ = read_column(tmp_path, [*map(str, range(12)), *["unknown"] * 30])
    assert values == [*range(12), *["unknown"] * 30]


@pytest.mark.parametrize(
    ("late", "value"),
    [
        ([i / 4 for i in range(20)], 4.75),
        ([f"1970-01-{day:02}" for day in range(1, 21)], 19 * 86400),
    ],
)
def test_values_that_follow_a_long_stand_in_are_read(tmp_path, late, value):
    values, [warning] = read_column(tmp_path, ["unknown"] * 1000 + late + ["unknown", "N/A"])
    assert values[-3:] == [value, "unknown", None]
    assert "'x' begins with 'unknown', but by line 1011" in warning


def test_numbers_that_follow_real_categories_are_reported(tmp_path):
    values, [warning] = read_column(tmp_path, [*"abcd" * 250, *range(20)])
    assert values[-1] == "19" and "They count as categories" in warning
    terms = ["3 months", "3 years"] * 500 + [f"{years} years" for years in range(20)]
    assert read_column(tmp_path, terms) == (terms, [])
    late = [*"efghijklmnop", "7", "None"]
    assert read_column(tmp_path, ["a"] * 1000 + late) == (["a"] * 1000 + late, [])


def test_a_label_is_no_feature_in_another_spelling(tmp_path):
    events, _ = read(tmp_path, '{"x": 1, "label": "a"}\n{"x": 2, "Label": "b"}\n')
    assert [event["features"] for event in events] == [{"x": 1}, {"x": 2}]


def test_dates_that_read_two_ways_are_not_guessed(tmp_path):
    values, [warning] = read_column(tmp_path, ["01/02/2024", "03/04/2024"])
    assert values == ["01/02/2024", "03/04/2024"]
    assert "the day or the month" in warning and "--day-first" in warning
    assert read_column(tmp_path, ["01/02/1970"], day_first=True) == ([31 * 86400], [])
    assert read_column(tmp_path, ["01/02/1970"], day_first=False) == ([86400], [])


@pytest.mark.parametrize(
    "layout", ["{};label\n45322,5;a\n", '{{"{}": 45322.5, "label": "a"}}'], ids=["CSV", "JSON"]
)
@pytest.mark.parametrize(
    ("name", "value", "option"),
    [
        *((name, 1706702400, "--numeric") for name in ("Date", "order_date", "orderDate")),
        ("time", 45322.5, "--excel-dates"),
        *((name, 45322.5, None) for name in ("updates", "sales_to_date", "salesToDate")),
    ],
)
def test_excels_dates_as_numbers_are_told_by_name(tmp_path, layout, name, value, option):
    def reading(**options):
        events, warnings = read(tmp_path, layout.format(name), **options)
        return *column(events, name), [option in warning for warning in warnings]

    assert reading() == (value, [True] if option else [])
    assert reading(numeric=(name,)) == (45322.5, [])
    assert reading(excel_dates=(name,)) == (1706702400, [])


@pytest.mark.parametrize(
    ("others", "is_class", "option"),
    [
        *((others, True, "--na-is-missing") for others in (["EU", "APAC"], ["ZA", "BW"])),
        *((it, False, "--na-is-class") for it in (["YES", "NO"], ["SPAM", "HAM"], ["OK", "KO"])),
    ],
)
def test_the_label_na_is_a_class_among_places(tmp_path, others, is_class, option):
    labels, [warning] = read_labels(tmp_path, ["NA", *others])
    assert (labels[0] == "NA") is is_class and option in warning
    labels, warnings = read_labels(tmp_path, ["NA", *others], na_is_class=not is_class)
    assert (labels[0], warnings) == (None if is_class else "NA", [])


def test_labels_are_canonical(tmp_path):
    cells = ["1", "1.0", " 1,0 ", "TRUE", "", "?", "None", "007"]
    assert read_labels(tmp_path, cells) == (["1", "1", "1", "1", None, None, "None", "007"], [])


def test_doubtful_labels_are_reported(tmp_path):
    labels, warnings = read_labels(tmp_path, ["spam", "ham", "spam", "Spam", "N/A"])
    assert labels == ["spam", "ham", "spam", "Spam", None]
    assert "line 5 has the label 'Spam'" in warnings[0]
    assert "line 6 has the label 'N/A'" in warnings[1]


@pytest.mark.parametrize(
    ("labels", "reason"),
    [
        ([i / 7 for i in range(12)], "continuous"),
        ([f"{i % 90},5" for i in range(2000)], "continuous"),
        ([1000 + 37 * i for i in range(200)], "continuous"),
        ([f"order-{i}" for i in range(200)], "an id"),
    ],
)
def test_a_label_that_is_no_class_is_refused(tmp_path, labels, reason):
    with pytest.raises(SourceError, match=f"'y' looks (like )?{reason}.*--label-field"):
        read_labels(tmp_path, labels, limit=5)


@pytest.mark.parametrize(
    "labels", [[i % 100 for i in range(500)], [i % 10 / 2 for i in range(500)]]
)
def test_many_classes_and_half_star_ratings_are_classes(tmp_path, labels):
    found, warnings = read_labels(tmp_path, labels)
    assert (len(set(found)), warnings) == (len(set(labels)), [])


@pytest.mark.parametrize(
    "values", [range(18, 78), range(400), range(0, 500, 10), range(-20, 21)], ids=str
)
def test_many_numbers_as_labels_earn_a_warning(tmp_path, values):
    _, [warning] = read_labels(tmp_path, [values[i % len(values)] for i in range(1000)])
    assert "quantity" in warning


def test_a_file_sorted_by_class_earns_a_warning(tmp_path):
    labels = ["a"] * 1500 + ["b"] * 100
    assert "sorted by class" in read_labels(tmp_path, labels)[1][0]
    assert "--shuffle" in read_labels(tmp_path, labels, limit=100)[1][0]
    assert read_labels(tmp_path, labels, shuffle=1)[1] == []
    assert read_labels(tmp_path, [*labels, "a"])[1] == []


@pytest.mark.parametrize(
    ("options", "event"),
    [
        ({}, ("k", {"a1": 1, "a2": 2, "last": 3}, "x")),
        ({"label_field": "LAST"}, ("k", {"a1": 1, "Class": "x", "a2": 2}, "3")),
        ({"id_field": "last", "ignore": ("id",)}, ("3", {"a1": 1, "a2": 2}, "x")),
        ({"features": ("a*",), "ignore": ("a2",)}, ("k", {"a1": 1}, "x")),
        ({"features": ("*",)}, ("k", {"a1": 1, "a2": 2, "last": 3}, "x")),
        ({"unlabelled": True}, ("k", {"a1": 1, "a2": 2, "last": 3}, None)),
    ],
)
def test_each_column_has_one_role(tmp_path, options, event):
    [found], _ = read(tmp_path, "ID,a1,Class,a2,last\nk,1,x,2,3\n", **options)
    assert (found["id"], found["features"], found["label"]) == event


@pytest.mark.parametrize("content", ["x,class,Target\n1,a,b\n", '{"x":1,"class":"a","Target":"b"}'])
def test_a_second_likely_label_earns_a_warning(tmp_path, content):
    _, [warning] = read(tmp_path, content)
    assert "'class' is taken for the label, and 'Target' for a feature" in warning
    assert "--label-field" in warning
    for options in ({"label_field": "target"}, {"ignore": ("target",)}):
        assert read(tmp_path, content, **options)[1] == []


def test_the_last_column_is_the_label_only_for_want_of_another(tmp_path):
    content = "Is Fraud,city\nyes,Lyon\nno,Oslo\n"
    events, [warning] = read(tmp_path, content)
    assert events[0]["label"] == "Lyon" and "its last column, 'city', is the label" in warning
    events, warnings = read(tmp_path, content, label_field="is_fraud")
    assert (events[0]["label"], warnings) == ("yes", [])


@pytest.mark.parametrize("option", ["label_field", "id_field", "features", "ignore"])
def test_a_misspelt_column_is_answered_with_the_nearest(tmp_path, option):
    value = "citty" if option.endswith("field") else ("citty",)
    with pytest.raises(SourceError, match=f"--{option.replace('_', '-')}.*mean 'city'"):
        read(tmp_path, table(sample_rows()), **{option: value})


def test_a_shuffle_is_seeded_keeps_ids_and_comes_before_the_limit(tmp_path):
    content = table(sample_rows(200))
    plain, mixed = read(tmp_path, content)[0], read(tmp_path, content, shuffle=1)[0]
    assert mixed != plain == sorted(mixed, key=lambda event: int(event["id"]))
    assert read(tmp_path, content, shuffle=1, limit=9)[0] == mixed[:9]
    assert read(tmp_path, content, shuffle=2)[0] != mixed


def test_long_padded_digits_that_recur_are_codes(tmp_path):
    codes = ["01234", "90210", "00501"]
    values, [warning] = read_column(tmp_path, codes)
    assert values == codes and "--numeric" in warning
    assert read_column(tmp_path, codes, numeric=("X",)) == ([1234, 90210, 501], [])
    assert read_column(tmp_path, ["0", "0.5", "012"]) == ([0, 0.5, 12], [])
    declared = "@relation r\n@attribute x numeric\n@attribute class {a}\n@data\n012,a\n"
    assert column(read(tmp_path, declared)[0], "x") == [12]


@pytest.mark.parametrize(
    ("numbers", "width"), [([*range(24)] * 9, 2), ([*range(360)] * 2, 3), (range(0, 999, 7), 8)]
)
def test_padded_quantities_are_numbers(tmp_path, numbers, width):
    values, warnings = read_column(tmp_path, [f"{number:0{width}}" for number in numbers])
    assert values == list(numbers)
    assert ["--categorical" in warning for warning in warnings] == [True] * (width > 2)


@pytest.mark.parametrize("name", ["zip", "Postcode", "store_id", "storeId"])
def test_a_name_tells_that_padded_digits_are_codes(tmp_path, name):
    codes = [f"{number:03}" for number in range(200)]
    events, warnings = read(
        tmp_path, table([[it, "ab"[it < "1"]] for it in codes], names=[name, "label"]), shuffle=1
    )
    assert (sorted(column(events, name)), warnings) == (codes, [])


@pytest.mark.parametrize(
    "content",
    [
        f"Card,note,x,y\n{2**63 - 1},1.50,1,a\n{2**63 - 2},true,2,b\n,?,3,a\n",
        f'{{"Card":{2**63 - 1},"note":"1.50","x":1,"y":"a"}}\n'
        f'{{"Card":{2**63 - 2},"note":"true","x":2,"y":"b"}}\n'
        '{"Card":null,"note":"?","x":3,"y":"a"}\n',
    ],
)
def test_named_columns_are_left_as_exact_text(tmp_path, content):
    events, warnings = read(tmp_path, content, label_field="y", as_text=("card", "note"))
    assert column(events, "Card") == [str(2**63 - 1), str(2**63 - 2), None]
    assert column(events, "note") == ["1.50", "true", "?"]
    assert (column(events, "x"), warnings) == ([1, 2, 3], [])


@pytest.mark.parametrize(
    "cell",
    [
        "11/27/17 4:00",
        "2017-11-27 4:00",
        "27/11/2017, 04:00:00",
        "2017-11-27 04:00:00 UTC",
        "2017/11/27 05:00 +01:00",
        "27.11.2017 04:00",
        "11/27/2017 4:00 AM",
        "27-Nov-2017 04:00:00",
        "November 27, 2017 4:00 am",
        "Nov. 27th, 2017 at 4:00\u202fAM",
        "Mon, 27 Nov 2017 04:00:00 GMT",
        "Mon Nov 27 04:00:00 2017",
        "Mon Nov 27 05:00:00 CET 2017",
        "Sunday, November 26, 2017 11:00 PM EST",
        "27/Nov/2017:05:00:00 +0100",
        "27NOV2017:04:00:00",
        "2017-Nov-27 04:00",
        "27.11.17 4:00",
        "27-11-17 04:00",
        "04:00 27/11/2017",
        "2017-11-27 04:00:00 +0000 UTC",
        "2017-11-27 05:00:00 GMT+1",
        "2017-11-27T05:00:00+01:00[Europe/Paris]",
    ],
)
def test_a_time_has_many_spellings(tmp_path, cell):
    assert read_column(tmp_path, [cell]) == ([1511755200], [])


def test_versions_and_codes_are_no_dates(tmp_path):
    for cells in (["1.2.3", "1.2.13"], ["12-11-10", "20-11-10"], ["2017-11-27 04:00 XYZ"]):
        assert read_column(tmp_path, cells) == (cells, [])


def test_a_short_year_that_may_be_first_is_not_taken_for_the_day(tmp_path):
    cells = ["24/01/05", "24/01/06", "24/02/07"]
    values, [warning] = read_column(tmp_path, cells)
    assert values == cells and "If the year is first" in warning
    assert read_column(tmp_path, cells, day_first=True)[0][0] == 1106524800


def test_a_column_spelt_like_the_id_is_a_feature(tmp_path):
    [event], _ = read(tmp_path, "X,x,y,label\nk,1,2,a\n", id_field="X")
    assert event == {"id": "k", "features": {"x": 1, "y": 2}, "label": "a"}
    [event], _ = read(tmp_path, "key,id,label\nk,1,a\n", id_field="key")
    assert event == {"id": "k", "features": {"id": 1}, "label": "a"}


def test_a_column_may_be_called_by_its_path_in_any_case(tmp_path):
    [event], _ = read(tmp_path, "x,y,label\n1,2,a\n", features=("Features.X",))
    assert event["features"] == {"x": 1}


@pytest.mark.parametrize("label", ['{"name": "a"}', '["a"]'])
def test_the_last_value_may_be_nested_in_label(tmp_path, label):
    [event], _ = read(tmp_path, f'{{"x": 1, "label": {label}}}')
    assert (event["features"], event["label"]) == ({"x": 1}, "a")


def test_excels_dates_as_the_time_are_dates_whatever_their_name(tmp_path):
    content = "t,x,label\n45322.5,1,a\n45323,2,b\n"
    events, _ = read(tmp_path, content, time_field="t")
    assert column(events, "t") == [1706702400, 1706745600]
    side = File(tmp_path / "data", SourceOptions(), lambda _: None, ColumnsRead())
    assert next(side.records((), ["t"])).value["t"] == "2024-01-31T12:00:00+00:00"
