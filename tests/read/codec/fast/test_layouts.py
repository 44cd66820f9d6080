"""In any layout and with any options, the compiled reader gives what the plain one gives."""

import json
import random

import pytest

from bodl.read.codec.avro import AvroSchema
from bodl.read.codec.fast import path_plan
from bodl.read.codec.json_schema import JsonSchema
from bodl.read.codec.schema_source import UnknownSchema
from bodl.read.settings import FieldKinds
from bodl_schemas.framing import SCHEMA_ID_HEADER, registry_prefix
from tests.core.helpers import in_fresh_process, new_reader, new_task
from tests.read.codec.fast.helpers import assert_matches_reference, batch_of, fast
from tests.read.codec.fast.layouts import (
    KEYS,
    NUMBERS,
    OPTIONS,
    avro_records,
    damaged,
    json_records,
)
from tests.read.codec.helpers import avro, record


class Registry(dict):
    def writer_schema(self, schema_id):
        if schema_id not in self:
            raise UnknownSchema(f"There is no schema {schema_id}.")
        return self[schema_id]


def check(rng, values, options, headers=None):
    """Gives the share of the records that are usable and were left to the plain path."""
    is_label = [rng.random() < 0.2 for _ in values]
    keys = [rng.choice(KEYS) for _ in values]
    return len(assert_matches_reference(values, is_label, keys, headers, **options)) / len(values)


def check_json(seed, options, count):
    rng = random.Random(seed)
    values = json_records(rng, count)
    check(rng, [damaged(rng, value) for value in values], options)
    return check(rng, values, options)


def check_avro(seed, options, schemas):
    rng = random.Random(seed)
    registry, values, headers = Registry({0: JsonSchema("{}", {})}), [], []
    for number in range(1, schemas + 1):
        text, records = avro_records(rng, 6)
        registry[number], prefix = AvroSchema(text), registry_prefix(number)
        if number % 10 == 0:
            framed = [*records, *(registry[number].prefix + it for it in records), b'{"a":1}']
            check(rng, framed, options | {"avro_schema": text})
        in_header = number % 4 == 0
        values += [it if in_header else prefix + it for it in records]
        headers += [[(SCHEMA_ID_HEADER, prefix)] if in_header else None] * len(records)
    values += [registry_prefix(0) + b'{"a":1}', registry_prefix(999) + b"\0"]
    headers += [None, None]
    options = options | {"registry": registry}
    check(rng, [damaged(rng, value) for value in values], options, headers)
    return check(rng, values, options, headers)


def most_declined(options):
    """Many of these records hold tags or wrappers. Those that --where passes over go too."""
    return 0.7 if "where" in options else 0.35 if "label_value" in options else 0.25


@pytest.mark.parametrize("number", range(len(OPTIONS)))
def test_any_json_reads_as_the_reference_reads_it(number):
    """Whole or damaged. Most are read, or this would hold the reference against itself."""
    assert check_json(number, OPTIONS[number], 800) < most_declined(OPTIONS[number])


@pytest.mark.parametrize("number", range(len(OPTIONS)))
def test_any_avro_reads_as_the_reference_reads_it(number):
    """With its schema's id in front or in a header, with a fingerprint, and bare."""
    assert check_avro(number, OPTIONS[number], 80) < most_declined(OPTIONS[number])


def test_no_kernel_reaches_outside_its_arrays():
    """Uncompiled, every index is checked."""
    code = """
from tests.read.codec.fast.test_layouts import *
for number, options in enumerate(OPTIONS):
    check_json(100 + number, options, 25)
    check_avro(100 + number, options, 3)
test_a_record_that_outgrows_every_buffer_is_read()
"""
    in_fresh_process(code, NUMBA_DISABLE_JIT="1")


def test_ordinary_ids_and_times_are_not_left_to_the_reference():
    user = "0f8fad5b-d9cb-469f-a165-70867728950e"
    users = (user, user.upper(), user.replace("-", ""), "10.0.0.10", "U-17")
    event = {"at": "2025-03-10T14:05:00-08:00", "type": "a", "items": [{"name": "b", "price": 1}]}
    events = [event | {"id": it, "user": it} for it in users]
    kinds = FieldKinds(time_field="at", entities=("user",))
    assert assert_matches_reference(events, kinds=kinds, where=("type=a",)) == []


@pytest.mark.parametrize("id_field", ["id", "@key"])
def test_events_that_where_passes_over_are_not_left_to_the_reference(id_field):
    events = [{"id": "1", "type": it, "user": "u", "at": 5} for it in ("a", "b", " a ", "c")]
    events += [{"id": "1", "type": "b", "label": "x"}, {"id": "1", "x": 1}]
    options = {"kinds": FieldKinds(time_field="at", entities=("user",)), "id_field": id_field}
    keys = [b"k"] * len(events)
    assert assert_matches_reference(events, keys=keys, where=("type=a",), **options) == [2, 4, 5]


def test_where_means_a_field_beside_the_features_before_one_inside():
    events = [{"type": outer, "features": {"type": inner}} for outer, inner in ("ab", "ba")]
    assert assert_matches_reference(events, where=("type=a",)) == [0, 1]


def test_a_record_that_outgrows_every_buffer_is_read():
    kinds = FieldKinds(text=("notes",), categorical=("code*",))
    big = {"p" * 900: [0] * 40, "notes": dict.fromkeys(range(80), "a")}
    big |= {f"code{number}": 0.5 for number in range(100)}
    assert assert_matches_reference([{"a": 1}, big, {"a": 2}], kinds=kinds) == []


def test_a_recursive_schema_and_blocks_with_sizes_are_read():
    node = record("Node", x="double", next=["null", "Node"])
    chain = {"x": 1.0, "next": {"x": 2.0, "next": {"x": 3.0, "next": None}}}
    assert assert_matches_reference([avro(node, chain)], avro_schema=json.dumps(node)) == []
    counts = record("Counts", all={"type": "array", "items": "int"})
    two_blocks = bytes([3, 4, 2, 4, 2, 6, 0])
    assert assert_matches_reference([two_blocks], avro_schema=json.dumps(counts)) == []


def test_times_read_as_the_reference_reads_them():
    rng = random.Random(5)

    def usual():
        day = f"{rng.randrange(1971, 2250)}-{rng.randint(1, 12):02}-{rng.randint(1, 31):02}"
        clock = f"{rng.randrange(24):02}:{rng.randrange(60):02}"
        fraction = rng.choice(["", f".{rng.randrange(10 ** rng.randint(1, 9))}", ".0005", ",5"])
        clock += rng.choice(["", f":{rng.randrange(60):02}{fraction}"])
        zone = rng.choice(["", "Z", "+05:30", "-0800", "+01", "-00:00"])
        return rng.choice([day, f"{day}T{clock}{zone}", f"{day} {clock}{zone}"])

    options = {"kinds": FieldKinds(time_field="time"), "numeric": ("since",)}
    texts = [usual() for _ in range(2000)]
    records = [{"time": it, "since": it} for it in texts]
    # Only days that do not exist are declined.
    assert all(texts[at][8:10] > "28" for at in assert_matches_reference(records, **options))
    odd = [damaged(rng, it.encode()).decode(errors="ignore") for it in texts * 2]
    odd += [f"{year}-02-29" for year in ("0000", "0004", "1900", "2000", "2100", "9996")]
    odd += [rng.randrange(10 ** rng.randint(1, 21)) for _ in range(1000)]
    assert_matches_reference([{"time": it, "since": it} for it in odd], **options)


def test_weights_read_as_the_reference_reads_them():
    """Of events and of late labels. Only a weight that is sent as text is left to the reference."""
    others = [{}, {"x": 1}, {"x": None}, {"time": 5}, {"user": 1}, {"zip": ""}, {"W": 3}]
    weights = [*NUMBERS, 10**400, 1e-40, 1e40, None, True, False, "true", "N/A", "2.5", "x", [1]]
    records = [
        labelled | other | {"w": weight}
        for labelled in ({}, {"label": 1}, {"id": 1, "label": 1})
        for other in others
        for weight in weights
    ]
    kinds = FieldKinds(time_field="time", entities=("user",), categorical=("zip",))
    for options in ({}, {"kinds": kinds}):
        for is_label in (None, [True] * len(records)):
            declined = assert_matches_reference(records, is_label, weight_field="w", **options)
            slow = [records[at] for at in declined if "W" not in records[at]]
            assert {it["w"] for it in slow} == {"2.5", 10**400}


def test_numbers_are_spelled_as_the_reference_spells_them():
    """As ids, labels, entities and codes."""
    rng = random.Random(6)
    numbers = [
        round(rng.uniform(-1, 1) * 10 ** rng.randint(0, 8), rng.randint(0, 4)) for _ in range(1000)
    ]
    options = {"kinds": FieldKinds(entities=("user",), categorical=("zip",))}
    fields = ("id", "label", "user", "zip")
    assert assert_matches_reference([dict.fromkeys(fields, it) for it in numbers], **options) == []
    numbers = [
        float(f"{rng.randrange(10 ** rng.randint(1, 17))}e{rng.randint(-22, 5)}")
        for _ in range(2000)
    ]
    assert_matches_reference([dict.fromkeys(fields, it) for it in numbers], **options)


@pytest.mark.parametrize(
    "value",
    [
        {"features": [0.5] * 20_000},
        {"vector": [0.5] * 20_000},
        {f"name{number}": 1 for number in range(20_000)},
        {"a": 1, "id": "i" * 1024, "label": "l" * 512},
        {"n" * 1024: "é\n" * 100_000},
        {"features": {"é" * 1024: 1}, "label": '"' * 450},
        {"features": {"a": 1}} | {f"other{number}": [number] for number in range(500)},
        b'{"a":0.1234567890123456789012345678901234567890,"b":1e-310,"c":NaN,"d":-Infinity}',
        b'\xef\xbb\xbf{"id":123456789012345678901234567890,"a":1}',
    ],
    ids=lambda value: repr(value)[:30],
)
def test_the_compiled_reader_goes_as_far_as_the_limits(value):
    assert fast([value]).declined == []
    assert_matches_reference([value])
    assert_matches_reference([value], literal=True)


def test_names_that_no_option_mentions_take_no_room():
    decoder = new_reader(label_field="y", kinds=FieldKinds(entities=("user",)))
    values = [{f"w{n}": 1, "bag": {f"語 {n}.": 1}, "features": {f"f{n}": 1}} for n in range(3000)]
    assert len(decoder.decode(batch_of(values)).positions) < 10  # These hash as a wrapper does.
    assert len(decoder._reader._paths.tree.nodes) <= 32


def test_a_full_tree_of_paths_declines_and_later_starts_afresh(monkeypatch):
    monkeypatch.setattr(path_plan, "MOST_PATHS", 40)
    values = [{f"w{number}": 1} for number in range(50)]
    assert assert_matches_reference(values, ignore=("w1*",)) == list(range(39, 50))
    decoder = new_reader(ignore=("w1*",))
    decoder.decode(batch_of(values))
    last = batch_of(values[-1:])
    declined = [decoder.decode(last).positions for _ in range(1001)]
    assert (declined[0], declined[-1]) == ([0], [])


def test_the_warnings_hear_of_records_that_the_compiled_reader_took():
    kinds = FieldKinds(time_field="time", entities=("user", "shop"))
    task = new_task(kinds=kinds)
    batch = batch_of([{"features": {"time": 5, "user": 7, "shop": "N/A"}, "price": 2}] * 2000)
    task.step(batch)
    warnings = task.watch.warnings()
    assert task.reader.decode(batch).positions == []
    assert "price" in warnings["fields-left-out"]
    assert "shop" in warnings["field-not-found"]
    assert "user" not in warnings["field-not-found"]
