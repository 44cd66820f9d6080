"""Steps for a history, and how to take them through it."""

import zlib
from dataclasses import dataclass, field

import numpy as np

from bodl.core.features.history import EntityHistory
from bodl.learner.steps import NONE, Steps
from bodl.read.batch import NO_TIME, features_from_rows

SECOND, HOUR, DAY = 1000, 3_600_000, 86_400_000
START = 1_700_000_000_000


@dataclass
class Event:
    ids: tuple  # One for each entity field. None is missing.
    time: int = NO_TIME
    values: dict = field(default_factory=dict)
    label: str | None = None
    slot: int = NONE


@dataclass
class Label:
    slot: int
    label: str


def new_history(fields=("card",), limit=1000, shared=False):
    return EntityHistory({name: fields[0] if shared else name for name in fields}, limit)


def keys_of(events, history):
    groups = history.groups.values()
    keys = [
        0 if id is None else 1 + 2 * zlib.crc32(f"{group}/{id}".encode())
        for event in events
        for group, id in zip(groups, event.ids, strict=True)
    ]
    return np.array(keys, np.uint64).reshape(len(events), len(groups))


def as_dicts(features):
    def text(start, end):
        return features.text[start:end].tobytes().decode()

    rows = []
    for start, end in zip(features.starts, features.starts[1:], strict=False):
        assert len(set(features.keys[start:end])) == end - start
        entries = zip(features.spans[start:end], features.values[start:end], strict=True)
        rows.append({text(*s[:2]): text(*s[2:]) if s[2] >= 0 else value for s, value in entries})
    return rows


def enrich(history, steps, keeps_slots=False):
    """One batch through the real history. Gives each event's features."""
    events = [step for step in steps if isinstance(step, Event)]
    is_event = np.array([isinstance(step, Event) for step in steps], bool)
    batch = Steps(
        features_from_rows(event.values for event in events),
        np.where(is_event, np.cumsum(is_event) - 1, NONE),
        [step.label for step in steps],
        np.array([step.slot for step in steps], np.int64),
        keeps_slots=keeps_slots,
    )
    times = np.array([getattr(step, "time", NO_TIME) for step in steps], np.int64)
    return as_dicts(history.enrich(batch, times, keys_of(events, history)))


def peek(history, event):
    features, keys = features_from_rows([event.values]), keys_of([event], history)
    return as_dicts(history.peek(features, np.array([event.time]), keys))[0]


def keep_everything(self, stream, _):
    """In place of `Budget.review`."""
    self.fill(stream)
    self.columns["is_kept"] = True
