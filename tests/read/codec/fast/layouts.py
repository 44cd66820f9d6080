"""Seeded records of anybody's design, in JSON and Avro, and the options that apps read them by."""

import io
import json
import math

import fastavro

from bodl.read.readings import Readings
from bodl.read.settings import FieldKinds

NAMES = [
    *("id", "label", "features", "features", "y", "Y", "ID", "Label", "ref", "time", "Time", "a"),
    *("b", "c", "user", "USER", "shop", "zip", "note", "order", "debug_1", "0", "1", "schema"),
    *("payload", "Is Fraud", "is_fraud", "é", "\uff59", "", "a.b", "order.ref", "features.a"),
    *("long", "string", "$date", "$numberInt", "key", "Value", "a.b.C"),
    *("Unnamed: 0", 'q"\n😀'),
]
TEXTS = [
    *("x", "up", "", "N/A", "True", "false", "7", "7.0", "007", "-0", "+1.5e3", " 5", "1_0", "inf"),
    *('é\t\\/"😀\x7f', "a\0b", "Ünï ＣODE", "2024-02-29T23:59:59.1234567+05:30", "2023-02-29"),  # noqa: RUF001
    *(
        '{"a": 1}',
        '["x"]\n',
        "[x]",
        "__debezium_unavailable_value",
        '"7"',
        "14:05",
        "1.25E2",
        "1969-07-20",
    ),
    *("0F8FAD5B-D9CB-469F-A165-70867728950E", "0F8FAD5BD9CB469FA16570867728950E", "0X" + "Ab" * 15),
    *(
        "1999-12-31 08:00Z",
        "1700000000123",
        "\x01" * 90,
        "w" * 513,
        '"' * 300,
        '"' * 460,
        "w" * 1025,
    ),
]
NUMBERS = [
    *(0, 1, -1, 7, 7.0, -0.0, 0.1, -2.5, 1e-5, 0.1 + 0.2, 1e16, 1e22, 2**63 - 1, -(2**63), 10**30),
    *(1_700_000_000, 1_700_000_000.0005, 1_700_000_000_123_456_789, 10**17 - 1, math.nan, math.inf),
    *(2025, 20250310140500, -5e9),
]
OPTIONS = [
    {},
    {"literal": True},
    {"label_field": "y", "id_field": "ref"},
    {"label_field": "y", "id_field": "ref", "literal": True},
    {"label_field": "is fraud", "id_field": "order.ref", "max_depth": 3},
    {"label_field": "order.y", "id_field": "@key", "max_features": 4},
    {"id_field": "@key", "ignore": ("debug_*", "order.a", "*.b")},
    {"features": ("a", "order", "b.1"), "numeric": ("a", "order.time")},
    {"features": ("features.*",), "numeric": ("?",), "literal": True},
    {"ignore": ("features",), "label_field": "a.0"},
    {"kinds": FieldKinds(time_field="time", entities=("user", "shop"))},
    {"kinds": FieldKinds(time_field="time"), "id_field": "@key", "label_field": "y"},
    {"kinds": FieldKinds(categorical=("zip", "a"), text=("note", "b")), "numeric": ("a.c", "c")},
    {"kinds": FieldKinds(entities=("order.user",), text=("n*",)), "features": ("a",)},
    {"kinds": FieldKinds(entities=("features.user",), categorical=("c",)), "literal": True},
    {
        "kinds": FieldKinds(time_field="time", entities=("user",)),
        "readings": Readings({}, (), True, True),
    },
    {"where": ("a=x", "a=7", "a=true"), "kinds": FieldKinds(categorical=("a",))},
    {"label_id_field": "@key", "label_value": "1"},
    {"weight_field": "a", "id_field": "@key", "label_field": "y"},
    {"weight_field": "Time", "features": ("b",), "literal": True},
    {"weight_field": "features.a", "kinds": FieldKinds(time_field="time", categorical=("b",))},
]
KEYS = [None, b"", b"k1", b"k2", "é".encode(), b"\xff\x00", b"a\nb", b"k" * 1025]


def scalar(rng):
    return rng.choice(rng.choice([TEXTS, TEXTS[:8], NUMBERS, NUMBERS[:8], [None, True, False]]))


def shaped(rng, depth=0):
    """A function that makes values of one shape."""
    draw = rng.random()
    if depth and (draw < 0.7 or depth > 3):
        return lambda: scalar(rng)
    if depth and draw < 0.8:
        item = shaped(rng, depth + 1)
        return lambda: [item() for _ in range(rng.randrange(3))]
    names = rng.sample(NAMES[: rng.choice([4, 12, 21, len(NAMES)])], rng.randrange(1, 5))
    fields = {
        name: shaped(
            rng, 0 if name in ("features", "order") and not depth and draw < 0.4 else depth + 1
        )
        for name in names
    }
    return lambda: {name: make() for name, make in fields.items() if rng.random() < 0.95}


def json_records(rng, count):
    """In runs of one shape, as the reader takes a short cut where a record is like the last."""
    records = []
    while len(records) < count:
        make = shaped(rng, depth=0 if rng.random() < 0.9 else 1)
        style = {"ensure_ascii": rng.random() < 0.5, "indent": rng.choice([None, None, 1])}
        records += [json.dumps(make(), **style).encode() for _ in range(rng.randrange(1, 5))]
    return records


def _decimal(rng):
    size = rng.choice([1, 2, 4, 7, 8, 12])
    return rng.randrange(-(256**size) // 2, 256**size // 2).to_bytes(size, signed=True)


def avro_type(rng, depth=0):
    """A schema, and a function that makes its values."""
    name = f"T{rng.getrandbits(40)}"
    leaves = [
        ("null", lambda: None),
        ("boolean", lambda: rng.random() < 0.5),
        ("int", lambda: rng.randrange(-200, 200)),
        ("long", lambda: rng.choice([it for it in NUMBERS if type(it) is int and it < 2**63])),
        ("float", lambda: rng.choice([0.1, 2.0, -0.5, math.nan])),
        ("double", lambda: float(rng.choice(NUMBERS))),
        ("string", lambda: rng.choice(TEXTS)),
        ("string", lambda: rng.choice(TEXTS[:8])),
        ({"type": "long", "logicalType": "timestamp-millis"}, lambda: rng.randrange(2 * 10**12)),
        ({"type": "int", "logicalType": "date"}, lambda: rng.randrange(-9, 30_000)),
        (
            {"type": "enum", "name": name, "symbols": ["A", "null", "TRUE"]},
            lambda: rng.choice(["A", "null", "TRUE"]),
        ),
        ({"type": "fixed", "name": name, "size": 3}, lambda: rng.randbytes(3)),
        ("bytes", lambda: rng.randbytes(rng.randrange(3))),
        (
            {
                "type": "bytes",
                "connect.name": "org.apache.kafka.connect.data.Decimal",
                "scale": rng.choice([0, 2, 9, -1]),
            },
            lambda: _decimal(rng),
        ),
    ]
    draw = rng.random()
    if depth and (draw < 0.5 or depth > 3):
        return rng.choice(leaves)
    if depth and draw < 0.87:
        inner, make = avro_type(rng, depth + 1)
        if draw < 0.75 and inner != "null" and not isinstance(inner, list):
            return rng.sample(["null", inner], 2), lambda: make() if rng.random() < 0.7 else None
        if draw < 0.81:
            return {"type": "map", "values": inner}, lambda: {
                it: make() for it in rng.sample(NAMES, rng.randrange(4))
            }
        if '"null"' not in json.dumps(inner):
            return {"type": "array", "items": inner}, lambda: [
                make() for _ in range(rng.randrange(3))
            ]
    names = rng.sample(NAMES[: rng.choice([4, 12, 21])], rng.randrange(1, 5))
    fields = {it: avro_type(rng, depth + 1) for it in names}
    schema = {
        "type": "record",
        "name": name,
        "fields": [{"name": it, "type": type} for it, (type, _) in fields.items()],
    }
    return schema, lambda: {it: make() for it, (_, make) in fields.items()}


def avro_records(rng, count):
    """A schema's text, and records written with it."""
    schema, make = avro_type(rng)
    parsed, records = fastavro.parse_schema(schema), []
    for _ in range(count):
        fastavro.schemaless_writer(buffer := io.BytesIO(), parsed, make())
        records.append(buffer.getvalue())
    return json.dumps(schema), records


def damaged(rng, value):
    value, at = bytearray(value), rng.randrange(len(value) + 1)
    telling = b'\x00\x01\x02\x03\x7f\x80\xed\xff"\\{}[],:.-eu0D '
    insert = rng.choice([b"", rng.randbytes(1), bytes([rng.choice(telling)]), value[at // 2 : at]])
    value[at : at + rng.choice([0, 1, 1, 3, 999])] = insert
    return bytes(value)
