"""A task with side inputs, and messages for it."""

import numpy as np

from bodl import snapshot
from bodl.learner.settings import ModelSettings
from bodl.read.merge import Batch
from bodl.read.settings import FieldKinds
from bodl.read.side_inputs import SideInput, side_names
from bodl.task import ModelTask
from tests.core.helpers import messages, settings

START_MS = 1_760_000_000_000


def side(role, topic, **keys):
    keys = {name.replace("_", "-"): value for name, value in keys.items()}
    return SideInput.of(role, {"topic": topic, **keys})


def task_with(*inputs, kinds=None, number=0, **options):
    stream = settings(side_inputs=inputs, output_format="json", **options)
    return ModelTask(number, ModelSettings(kinds=kinds or FieldKinds()), stream)


def batch_of(task, sent):
    """Each is (topic, seconds, value) and perhaps a key. The events' topic is "events"."""
    topics = ["events", *side_names(task.stream.side_inputs)]
    sides = np.array([topics.index(it[0]) for it in sent])
    records = messages(
        [it[2] for it in sent],
        timestamps=[START_MS + int(it[1] * 1000) for it in sent],
        keys=[it[3].encode() if it[3:] else None for it in sent],
    )
    return Batch(records, sides > 0, None, sides)


def seen(task, sent):
    """By id, each event's features as the learner got them."""
    processed, found = task.step(batch_of(task, sent)), {}
    features, text = processed.features, processed.features.text.tobytes()
    for row in np.flatnonzero(processed.inputs.has_features):
        entries = slice(*features.starts[row : row + 2])
        found[processed.inputs.ids[row]] = {
            text[a:b].decode(): text[c:d].decode() if c >= 0 else value
            for (a, b, c, d), value in zip(
                features.spans[entries], features.values[entries], strict=True
            )
        }
    return found


def reloaded(task):
    sections = snapshot.unpack(snapshot.pack(task.state(by_change=True)))
    return ModelTask.from_state(sections, blocks=task.core.blocks)
