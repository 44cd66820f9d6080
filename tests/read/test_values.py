"""Values as producers really send them give what the clean input gives, on topics and in files."""

import json
from datetime import UTC, datetime

import pytest

from bodl.read.readings import Readings
from bodl.read.settings import FieldKinds
from bodl_schemas.ids import folded_id, folded_ids
from tests.core.helpers import decode, exactly, messages, named_features
from tests.producers.helpers import read
from tests.read.codec.helpers import avro, record, struct

SENT_MS = 1000  # A time of day leaves the clock to the message.
UUID = "0f8fad5b-d9cb-469f-a165-70867728950e"
OLD = Readings(verbatim_ids=True, verbatim_values=True)
GOOGLES = {"string_value": None, "int_value": "3", "double_value": None}
SHAPES = [
    (12, {"$numberInt": "12"}),
    (12.5, {"$numberDecimal": "12.50"}),
    ("ab12", {"$oid": "ab12"}),
    ("2025-03-10T00:00:00", {"$date": {"$numberLong": "1741564800000"}}),
    (12.5, {"double": 12.5}),
    ("web", {"string": "web"}),
    ({"city": "Oslo"}, {"com.shop.Address": {"city": {"string": "Oslo"}}}),
    ({"n": 2}, {"M": {"n": {"N": "2"}}}),
    ({"a": 1, "b": {"c": "d"}}, json.dumps({"a": 1, "b": json.dumps({"c": "d"})})),
    ({"red": True, "new": True}, ["red", None, "new"]),
    ({"red": True}, '["red"]'),
    ({"a": 3, "b": "c"}, [{"key": "a", "value": GOOGLES}, {"key": "b", "value": "c"}]),
    ({"a": 3}, [{"Name": "a", "Value": 3}]),
    ({"a": 3, "b": 4}, [["a", 3], ["b", 4]]),
    ("2025-03-10T14:05:00", [2025, 3, 10, 14, 5]),
    (None, "__debezium_unavailable_value"),
    (None, "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ=="),
    (None, ["__debezium_unavailable_value"]),
    (None, list(b"__debezium_unavailable_value")),
]


def lines(*records):
    return "".join(json.dumps(it) + "\n" for it in records)


def features(value, **options):
    return named_features(decode(messages([value]), **options), 0)


@pytest.mark.parametrize(("clean", "sent"), SHAPES)
def test_a_value_that_stands_for_another_is_read_as_that(tmp_path, clean, sent):
    wanted, given = ({"id": 1, "x": it, "y": 1, "label": "a"} for it in (clean, sent))
    assert exactly(decode(messages([given]))) == exactly(decode(messages([wanted])))
    assert read(tmp_path, lines(given)) == read(tmp_path, lines(wanted))


@pytest.mark.parametrize(
    ("value", "names"),
    [
        ({"long": 10.7}, ["x.long"]),
        ({"long": 10, "lat": 59}, ["x.long", "x.lat"]),
        ([2025, 13, 1], ["x.0", "x.1", "x.2"]),
        (["1.5", "2"], ["x.0", "x.1"]),
        ([{"name": "pen", "price": 2}], ["x.0.name", "x.0.price"]),
        ("[urgent]", ["x"]),
    ],
)
def test_what_only_looks_so_stays(value, names):
    assert list(features({"x": value})) == names


def test_an_option_that_names_a_path_inside_keeps_it():
    sent = {"_id": {"$oid": "ab"}, "route": ["OSL", "CDG"], "note": '{"a": 1}'}
    options = {"id_field": "_id.$oid", "ignore": ("route.1",), "kinds": FieldKinds(text="note")}
    inputs = decode(messages([sent]), **options)
    assert (inputs.ids, named_features(inputs, 0)) == (["ab"], {"route.0": "OSL"})
    assert inputs.kinds.texts.starts[-1] == 1


def test_an_array_of_codes_is_a_set(tmp_path):
    found = features({"tags": [17, 3]}, kinds=FieldKinds(categorical="tags"))
    assert found == {"tags.17": "1", "tags.3": "1"}
    text = lines({"tags": [17, 3], "label": 1})
    assert read(tmp_path, text, as_text=("tags",), codes=("tags",))[0][0]["features"] == found


def test_an_older_model_reads_as_it_was_trained():
    sent = {"tags": ["a"], "n": {"int": 1}, "user": UUID.upper(), "at": "2025-03-10T23:00-05:00"}
    kinds = FieldKinds(categorical="user", time_field="at")
    inputs = decode(messages([sent]), kinds=kinds, readings=OLD)
    assert named_features(inputs, 0) == {"tags.0": "a", "n.int": 1, "user": UUID.upper()}
    assert inputs.kinds.hours[0] % 24 == 4


ROWS = [{"amount": row + 0.5, "label": str(row % 2)} for row in range(3000)]


@pytest.mark.parametrize(
    "text",
    [
        lambda: lines(*map(json.dumps, ROWS)),
        lambda: json.dumps({"Records": ROWS}),
        lambda: json.dumps({"meta": {"n": 1}, "hits": {"hits": ROWS}}, indent=2),
        lambda: lines({"data": ROWS[:9], "next": 2}, {"data": ROWS[9:], "next": None}),
    ],
)
def test_a_files_records_may_be_inside_something(tmp_path, text):
    assert read(tmp_path, text()) == read(tmp_path, lines(*ROWS))


def test_line_items_are_no_events_and_a_tables_cell_may_hold_json(tmp_path):
    order = {"items": [{"price": 1}, {"price": 2}], "label": "a"}
    assert len(read(tmp_path, lines(order))[0]) == 1
    [event], _ = read(tmp_path, 'n,body,label\n1,"{""user"": 7}",a\n', as_text=("body.user",))
    assert event["features"] == {"n": 1, "body.user": "7"}
    assert read(tmp_path, 'n,age\n1,"[0, 10]"\n')[0][0]["label"] == "[0, 10]"


def test_a_message_may_be_serialised_twice():
    assert features(json.dumps(ROWS[1])) == {"amount": 1.5}


@pytest.mark.parametrize(
    ("clean", "others"),
    [
        (UUID, [UUID.upper(), f"{{{UUID}}}", f"urn:uuid:{UUID}", UUID.replace("-", "").upper()]),
        ("65f1c0ffee0123456789abcd", ["65F1C0FFEE0123456789ABCD"]),
        ("7013", ["7013.0", "7013.00", '"7013"', "7013 ", "7.013E3"]),
    ],
)
def test_an_entity_is_one_in_any_spelling(clean, others):
    sent = messages([{"user": it} for it in (clean, *others)])
    assert len(set(decode(sent, kinds=FieldKinds(entities="user")).kinds.entity_keys[:, 0])) == 1
    assert [folded_ids([it]) for it in others] == [[clean]] * len(others)


@pytest.mark.parametrize("text", ["aBcDeF12", "dGhpcyBpcyBiYXNlNjQgdGV4dA==", "007", "1.10", "1e3"])
def test_other_ids_keep_their_case_and_their_zeros(text):
    assert folded_id(text) == text


def test_a_key_is_one_id_whichever_serializer_wrote_it():
    keys = [
        b"7013",
        b'"7013"',
        b'{"id": 7013, "added": null}',
        (7013).to_bytes(8),
        (7013).to_bytes(4),
    ]
    sent = messages([{"x": 1}] * len(keys), keys=keys)
    assert set(decode(sent, id_field="@key").ids) == {"7013"}
    assert len(set(decode(sent, id_field="@key", readings=OLD).ids)) == len(keys)


def moment(value, **options):
    kinds = decode(messages([value]), kinds=FieldKinds(time_field="at"), **options).kinds
    return int(kinds.times_ms[0]), int(kinds.hours[0] % 24)


def ms(*parts):
    return round(datetime(*parts, tzinfo=UTC).timestamp() * 1000)


@pytest.mark.parametrize(
    ("sent", "wanted"),
    [
        (20250310140500, (ms(2025, 3, 10, 14, 5), 14)),
        ("202503101405", (ms(2025, 3, 10, 14, 5), 14)),
        ([2025, 3, 10, 14, 5, 0, 7_000_000], (ms(2025, 3, 10, 14, 5) + 7, 14)),
        ({"year": 2025, "month": 3, "day": 10}, (ms(2025, 3, 10), 0)),
        ({"seconds": 1_741_564_800, "nanos": 0}, (ms(2025, 3, 10), 0)),
        ("2025-03-10T14:05:00-08:00", (ms(2025, 3, 10, 22, 5), 14)),
        ("2025-03-10T14:05+01:00[Europe/Oslo]", (ms(2025, 3, 10, 13, 5), 14)),
        ("1965-03-10T14:05:00Z", (ms(1965, 3, 10, 14, 5), 14)),
        (ms(1965, 3, 10, 14), (ms(1965, 3, 10, 14), 14)),
        ("2:05 PM", (SENT_MS, 14)),
        ([14, 5], (SENT_MS, 14)),
    ],
)
def test_a_time_in_any_form(tmp_path, sent, wanted):
    assert moment({"at": sent}) == wanted
    [event], _ = read(tmp_path, lines({"at": sent, "label": 1}), time_field="at")
    assert moment(event) == wanted


def test_a_tables_time_keeps_its_offset_in_any_spelling(tmp_path):
    [event], _ = read(tmp_path, "at,label\n10/Mar/2025:14:05:00 -0800,a\n", time_field="at")
    assert moment(event) == (ms(2025, 3, 10, 22, 5), 14)


@pytest.mark.parametrize(
    ("avros", "connects", "count", "wanted"),
    [
        ("date", "io.debezium.time.Date", 40, (ms(1970, 2, 10), 0)),
        ("timestamp-millis", "io.debezium.time.Timestamp", 86_400_000, (ms(1970, 1, 2), 0)),
        ("time-micros", "io.debezium.time.MicroTime", 7_200_000_000, (SENT_MS, 2)),
    ],
)
def test_a_schema_gives_a_times_unit(tmp_path, avros, connects, count, wanted):
    for kind in ({"logicalType": avros}, {"connect.name": connects}):
        datum = avro(record("E", at=["null", "long"]), {"at": count})
        schema = json.dumps(record("E", at=["null", {"type": "long", **kind}]))
        assert moment(datum, avro_schema=schema) == wanted
        assert features(datum, avro_schema=schema) == {"at": count}
    schema = struct(at={"type": "int64", "name": connects}, label="string")
    envelope = {"schema": schema, "payload": {"at": count, "label": "a"}}
    assert moment(envelope) == wanted
    assert moment(read(tmp_path, lines(envelope), time_field="at")[0][0]) == wanted
