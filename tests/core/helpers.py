"""Messages, tasks and comparisons that the stream's tests share."""

import json
import math
import os
import random
import subprocess
import sys
from pathlib import Path

import numpy as np

from bodl import snapshot
from bodl.core.settings import AnswerSettings, JoinSettings, StreamSettings
from bodl.learner.settings import ModelSettings
from bodl.read.input_reader import InputReader
from bodl.read.merge import merge
from bodl.read.records import Records
from bodl.read.settings import FieldKinds, FieldMapping, Limits
from bodl.task import ModelTask
from bodl_schemas import decode_dead_letter, decode_prediction

ROOT = Path(__file__).parents[2]


def in_fresh_process(code, **variables):
    command = [sys.executable, "-W", "ignore", "-c", code]
    subprocess.run(command, env=os.environ | variables, cwd=ROOT, check=True)


def messages(values, *, timestamps=None, keys=None, headers=None, start=0):
    """Records from bytes, or from anything else as JSON."""
    count = len(values)
    return Records(
        list(range(start, start + count)),
        list(timestamps or [1_000] * count),
        list(keys or [None] * count),
        [v if v is None or isinstance(v, bytes) else json.dumps(v).encode() for v in values],
        headers,
    )


def settings(**options):
    """StreamSettings from the flat names of the command line."""
    groups = {}
    for name, group in (
        ("fields", FieldMapping),
        ("limits", Limits),
        ("join", JoinSettings),
        ("answers", AnswerSettings),
    ):
        own = {key: options.pop(key) for key in list(options) if key in group.__annotations__}
        groups[name] = group(**own)
    return StreamSettings(**groups, **options)


def new_task(schemas=None, kinds=None, **options):
    topics = ("app.events", "app.labels")
    model = ModelSettings(kinds=kinds or FieldKinds())
    return ModelTask(3, model, settings(**options), topics=topics, schemas=schemas)


def restored(task, schemas=None):
    sections = snapshot.unpack(saved(task))
    return ModelTask.from_state(
        sections, task.core.model_number, topics=("app.events", "app.labels"), schemas=schemas
    )


def saved(task):
    return snapshot.pack(task.state())


def model_bytes(task):
    return snapshot.pack(task.learner.state())


def predictions(outputs):
    return [decode_prediction(value) for value in outputs.predictions.values]


def dead_letters(outputs):
    return [decode_dead_letter(value) for value in outputs.dead_letters.values]


def decode(records, **options):
    return read_inputs(merge(records), **options)


def new_reader(registry=None, kinds=None, **options):
    stream = settings(**options)
    return InputReader(
        kinds or FieldKinds(), stream.fields, stream.limits, stream.readings, registry
    )


def read_inputs(batch, registry=None, plainly=False, kinds=None, **options):
    return new_reader(registry, kinds, **options).read(batch, plainly=plainly).inputs


def named_features(inputs, row):
    """One row as a dictionary again: a category as its text, the rest as floats."""
    return _named(inputs.features, row)


def _named(features, row):
    text = features.text.data
    found = {}
    for entry in range(features.starts[row], features.starts[row + 1]):
        start, end, category_start, category_end = features.spans[entry]
        name = str(text[start:end], "utf-8", "surrogatepass")
        category = str(text[category_start:category_end], "utf-8", "surrogatepass")
        found[name] = category if category_start >= 0 else float(features.values[entry])
    return found


def _exact_row(features, row):
    entries = slice(*features.starts[row : row + 2])
    values = features.values[entries]
    bits = np.where(np.isnan(values), 0.5, values).tobytes()
    return repr(_named(features, row)), features.keys[entries].tolist(), bits


def exactly(inputs):
    """Everything in a batch of inputs, record by record and with numbers as their bits."""
    kinds, rejected = inputs.kinds, inputs.rejected
    return [
        {
            "features": _exact_row(inputs.features, row),
            "has_features": inputs.has_features[row],
            "id": inputs.ids[row],
            "label": inputs.labels[row],
            "weight": repr(math.nan if inputs.weights is None else float(inputs.weights[row])),
            "rejected": row in rejected and (rejected[row].reason, rejected[row].message),
            "kinds": kinds
            and (
                int(kinds.times_ms[row]),
                kinds.entity_keys[row].tolist(),
                _exact_row(kinds.entity_ids, row),
                _exact_row(kinds.texts, row),
            ),
        }
        for row in range(inputs.features.rows)
    ]


def learnable(count, seed=0, flip_at=None):
    """Events whose label is the sign of x + y, or from `flip_at` on its opposite."""
    rng = random.Random(seed)
    events = []
    for row in range(count):
        x, y = rng.gauss(0, 1), rng.gauss(0, 1)
        high = (x + y > 0) != (flip_at is not None and row >= flip_at)
        label = "high" if high else "low"
        events.append({"id": str(row), "features": {"x": x, "y": y}, "label": label})
    return events


def delayed(events, delay):
    """The same events on one topic, with label i after event i + delay."""
    stream = []
    for row in range(len(events) + delay):
        if row < len(events):
            stream.append({"id": events[row]["id"], "features": events[row]["features"]})
        if row >= delay:
            stream.append({"id": events[row - delay]["id"], "label": events[row - delay]["label"]})
    return stream
