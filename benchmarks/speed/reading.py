"""What a record's layout costs the task, and whether reading and writing time follow size."""

import io
import json
import statistics
import time
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, NamedTuple

import fastavro
import numpy as np

from benchmarks.support.report import Run, table
from bodl.core.settings import StreamSettings
from bodl.learner.settings import ModelSettings
from bodl.read.codec.avro import AvroSchema
from bodl.read.input_reader import InputReader
from bodl.read.merge import merge
from bodl.read.records import Records
from bodl.read.settings import FieldKinds, FieldMapping
from bodl.task import ModelTask, warm_up
from bodl.write.encoder import Encoder
from bodl.write.predictions import Predictions
from bodl_producers.datasets import payments
from bodl_schemas import encode_event
from bodl_schemas.framing import SCHEMA_ID_HEADER, registry_prefix

_BATCH = 2_000
_REPEATS = 5


class _Registry(NamedTuple):
    """Has one schema, under every id."""

    schema: AvroSchema

    def writer_schema(self, _: object) -> AvroSchema:
        return self.schema


class _Topic(NamedTuple):
    values: list[bytes]
    fields: FieldMapping = FieldMapping()
    kinds: FieldKinds = FieldKinds()
    registry: Any = None
    keys: list[bytes] | None = None
    headers: Any = None

    def records(self, start: int = 0, end: int | None = None) -> Records:
        offsets = list(range(len(self.values)))[start:end]
        keys = [self.keys and self.keys[at] for at in offsets]
        headers = self.headers and [self.headers] * len(offsets)
        return Records(offsets, offsets, keys, self.values[start:end], headers)

    def reader(self) -> InputReader:
        stream = StreamSettings(fields=self.fields)
        return InputReader(self.kinds, stream.fields, stream.limits, stream.readings, self.registry)


def _seconds(work: Callable[..., object], *arguments: object) -> float:
    started = time.process_time()
    work(*arguments)
    return time.process_time() - started


def _reading_seconds(topic: _Topic, plainly: bool = False) -> float:
    """For each record."""
    batch, reader = merge(topic.records(0, _BATCH)), topic.reader()
    if reader.read(batch, plainly=plainly).inputs.rejected:
        raise AssertionError("a record of the benchmark was rejected")
    runs = [_seconds(lambda: reader.read(batch, plainly=plainly)) for _ in range(_REPEATS)]
    return min(runs) / len(batch.is_label)


def _schema(value: Any, name: str = "Order") -> Any:
    """Every field may be null, as in the schemas that Kafka Connect writes."""
    if not isinstance(value, dict):
        return {float: "double", int: "long", str: "string"}[type(value)]
    fields = [{"name": key, "type": ["null", _schema(it, key)]} for key, it in value.items()]
    return {"type": "record", "name": name, "fields": fields}


def _layouts(events: list[Any], kinds: FieldKinds) -> dict[str, _Topic]:
    """The same events, first in bodl's layout. The user's has two fields more, which it ignores."""

    def own(event: Any) -> dict[str, Any]:
        fields = dict(event["features"])
        if kinds.time_field:
            fields["time"] = datetime.fromtimestamp(fields["time"], UTC).isoformat()
        meta = {"ref": str(event["id"]), "source": 'till "7"\tZürich', "version": 3}
        return {"meta": meta, "data": fields, "outcome": {"class": str(event["label"])}}

    records = [own(event) for event in events]
    text = json.dumps(_schema(records[0]))
    parsed, bare = fastavro.parse_schema(json.loads(text)), []
    for record in records:
        fastavro.schemaless_writer(buffer := io.BytesIO(), parsed, record)
        bare.append(buffer.getvalue())
    nested = FieldKinds(
        time_field=kinds.time_field and f"data.{kinds.time_field}",
        entities=tuple(f"data.{name}" for name in kinds.entities),
    )

    def topic(values: list[bytes], id_field: str = "meta.ref", avro: Any = None, **more: Any):
        ignore = ("meta",) if id_field == "@key" else ("meta.source", "meta.version")
        options = {"label_field": "outcome.class", "id_field": id_field, "ignore": ignore}
        return _Topic(values, FieldMapping(**options, avro_schema=avro), nested, **more)

    def weighted(topic: _Topic) -> _Topic:
        fields = replace(topic.fields, ignore=("meta.source",), weight_field="meta.version")
        return topic._replace(fields=fields)

    as_json, registry = [json.dumps(it).encode() for it in records], _Registry(AvroSchema(text))
    keys = [str(event["id"]).encode() for event in events]
    return {
        "bodl's, Avro": _Topic([encode_event(it) for it in events], kinds=kinds),
        "bodl's, JSON": _Topic([encode_event(it, "json") for it in events], kinds=kinds),
        "Own JSON": topic(as_json),
        "Own JSON, id in the key": topic(as_json, "@key", keys=keys),
        "Own JSON, with a weight": weighted(topic(as_json)),
        "Own Avro, schema file": topic(bare, avro=text),
        "Own Avro, registry": topic([registry_prefix(1) + it for it in bare], registry=registry),
        "Own Avro, id in a header": topic(
            bare, registry=registry, headers=[(SCHEMA_ID_HEADER, registry_prefix(1))]
        ),
    }


def _compare(stream: str, topics: dict[str, _Topic]) -> list[list[str]]:
    """The tasks take turns, a batch each, and a ratio is the median over the batches."""
    tasks, seconds = {}, {name: list[float]() for name in topics}
    for name, topic in topics.items():
        warm_up(model := ModelSettings(kinds=topic.kinds))
        # The registry's stand-in frames no outputs, so all tasks write JSON.
        settings = StreamSettings(fields=topic.fields, output_format="json")
        tasks[name] = ModelTask(0, model, settings, schemas=topic.registry)
    for start in range(0, len(topic.values), _BATCH):
        for name, topic in topics.items():
            seconds[name].append(
                _seconds(tasks[name].process, topic.records(start, start + _BATCH))
            )
    ours = np.array(next(iter(seconds.values())))
    return [
        [
            stream,
            name,
            f"{1e6 * statistics.median(seconds[name]) / _BATCH:.1f}",
            f"{np.median(seconds[name] / ours):.2f}",
            f"{1e6 * _reading_seconds(topic):.2f}",
            f"{1e6 * _reading_seconds(topic, plainly=True):.1f}",
        ]
        for name, topic in topics.items()
    ]


def _numbers(count: int) -> list[Any]:
    numbers = np.random.default_rng(0).normal(size=(count, 8)).round(6)
    names = [f"x{column}" for column in range(8)]
    return [
        {"id": row, "features": dict(zip(names, it, strict=True)), "label": int(sum(it) > 0)}
        for row, it in enumerate(numbers.tolist())
    ]


def _reading(make: Callable[[int, int], Any], headers: bool = False) -> Callable[[int], Any]:
    def measure(size: int) -> tuple[float, float]:
        count = max(20, min(_BATCH, 100_000 // size))
        made = [make(size, row) for row in range(count)]
        values = [it if isinstance(it, bytes) else json.dumps(it).encode() for it in made]
        pairs = [(f"h{number}", b"value") for number in range(size)] if headers else None
        extra = sum(len(name) + len(value) for name, value in pairs or ())
        seconds = _reading_seconds(_Topic(values, headers=pairs))
        return seconds, sum(map(len, values)) / count + extra

    return measure


def _writing(format: Any, grows: str) -> Callable[[int], Any]:
    def measure(size: int) -> tuple[float, float]:
        rows, classes = 500, size if grows == "classes" else 2
        ids = ['é"' * (size // 3) if grows == "ids" else str(row) for row in range(rows)]
        zeros, known = np.zeros(rows, np.int64), np.full(rows, classes, np.int32)
        chances = np.random.default_rng(0).random((rows, classes), np.float32)
        names, offsets = [f"class {it}" for it in range(classes)], list(range(rows))
        columns = Predictions(
            zeros, names, ids, [None] * rows, offsets, known - 1, known, chances, zeros
        )
        arguments, write = (columns, [None] * rows, offsets), Encoder(format, None).predictions
        written = sum(map(len, write(*arguments).values))
        return min(_seconds(write, *arguments) for _ in range(_REPEATS)) / rows, written / rows

    return measure


_WIDTHS = (100, 8_192, 8_193, 20_000)
_SIZES = {
    "Numbers in an array, JSON": (_WIDTHS, _reading(lambda n, _: {"features": [0.125] * n})),
    "Numbers in an array, Avro": (
        _WIDTHS,
        _reading(lambda n, _: encode_event({"features": [0.125] * n})),
    ),
    "Names, new in each record": (
        _WIDTHS,
        _reading(lambda n, row: {f"w{row}_{it}": 1 for it in range(n)}),
    ),
    "Bytes in the id": ((10, 500, 501, 1_024), _reading(lambda n, _: {"id": "i" * n, "x": 1})),
    "Characters in a name": ((10, 500, 501, 1_024), _reading(lambda n, _: {"n" * n: 1})),
    "Escapes in a text": ((1, 10, 1_000, 100_000), _reading(lambda n, _: {"x": "é" * n})),
    "Digits in a number": (
        (5, 19, 20, 300),
        _reading(lambda n, _: b'{"x":0.%s}' % (b"142857" * n)[:n]),
    ),
    "Headers": ((1, 10, 100, 1_000), _reading(lambda *_: {"x": 1}, headers=True)),
    "Classes written, Avro": ((2, 10, 100, 1_000), _writing("avro", "classes")),
    "Classes written, JSON": ((2, 10, 100, 1_000), _writing("json", "classes")),
    "Bytes in an id written, JSON": ((10, 100, 500, 1_024), _writing("json", "ids")),
}


def tables(run: Run) -> dict[str, str]:
    count = run.size(40_000, 2 * _BATCH)
    cards = list(payments.events(payments.PaymentSettings(rows=count)))
    history = FieldKinds(time_field="time", entities=("customer", "terminal"))
    layouts = _compare("8 numbers", _layouts(_numbers(count), FieldKinds()))
    layouts += _compare("Payments with history", _layouts(cards, history))
    sizes = []
    for name, (steps, measure) in _SIZES.items():
        measured = [measure(size) for size in steps]
        sizes.append(
            [
                name,
                " / ".join(f"{size:,}" for size in steps),
                " / ".join(f"{1e6 * seconds:,.1f}" for seconds, _ in measured),
                " / ".join(f"{1e9 * seconds / size:.1f}" for seconds, size in measured),
            ]
        )
    figures = ("Task, CPU µs", "Against bodl's Avro", "Reading, µs", "Plain reader, µs")
    return {
        "layouts": table(["Stream", "Layout", *figures], layouts, 2),
        "sizes": table(["What grows", "Sizes", "CPU µs a record", "ns a byte"], sizes),
    }
