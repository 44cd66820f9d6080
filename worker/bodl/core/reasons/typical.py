"""A few recent events, which reasons compare an event with. They are kept without their text."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import xxhash

from bodl.learner.steps import NONE, Steps
from bodl.native.arrays import Int64s, Keys
from bodl.native.signatures import WORDS, owned_by
from bodl.read.batch import Features
from bodl.read.kinds import KindColumns
from bodl.sections import Section

TYPICAL_SECTION = "typical"
_KEPT = 8
# In events. Gaps are drawn, so that no cycle decides the choice, and long, so that no burst does.
_LONGEST_GAP = 8000
_NO_KEYS = np.zeros(0, np.uint64)


class KeptEvent(NamedTuple):
    features: Features  # One row.
    entity_keys: Keys
    owners: Keys  # Its signature.


class TypicalEvents:
    """Which are kept follows from the count of events alone."""

    def __init__(self) -> None:
        self.events: tuple[KeptEvent, ...] = ()  # The newest first. A change replaces the tuple.
        self._seen = self._next = 0  # Counts of events.
        self._due: deque[tuple[int, KeptEvent]] = deque()  # Of this batch, by step.

    def begin(self, steps: Steps, columns: KindColumns | None) -> None:
        """Choose among a batch's events. They count once `reach` has passed their steps."""
        first = self._seen
        self._seen += int(np.count_nonzero(steps.rows != NONE))
        while self._next < self._seen:
            step = int(np.flatnonzero(steps.rows != NONE)[self._next - first])
            row = steps.rows[step]
            keys = columns.entity_keys[row].copy() if columns else _NO_KEYS
            owners = (
                steps.owners[step].copy()
                if steps.owners is not None and len(steps.owners)
                else np.zeros(WORDS, np.uint64)
            )
            self._due.append((step, KeptEvent(_copied(steps.features, row), keys, owners)))
            draw = xxhash.xxh3_64_intdigest(self._next.to_bytes(8, "little"))
            self._next += 1 + draw % min(1 + self._next // _KEPT, _LONGEST_GAP)

    def reach(self, step: int | None = None) -> None:
        """Take those before this step, or all."""
        while self._due and (step is None or self._due[0][0] < step):
            self.events = (self._due.popleft()[1], *self.events[: _KEPT - 1])

    def take_one(self, features: Features) -> None:
        """A quicker `begin` and `reach`, for one event with no entities."""
        if self._seen < self._next:
            self._seen += 1
        else:
            self.begin(Steps.in_order(features, [None]), None)
            self.reach()

    def sign(self, signature: Keys) -> None:
        self.events = tuple(it._replace(owners=it.owners | signature) for it in self.events)

    def erase(self, keys: Keys) -> None:
        self.events = tuple(it for it in self.events if not owned_by(it.owners[None], keys)[0])

    def state(self) -> Section:
        facts = {"seen": self._seen, "next": self._next}
        if not self.events:
            return Section(facts | {"entity_keys": []}, {})
        keys = [[f"{key:x}" for key in it.entity_keys.tolist()] for it in self.events]
        arrays = stacked([it.features for it in self.events])._asdict()
        arrays["owners"] = np.array([it.owners for it in self.events])
        return Section(facts | {"entity_keys": keys}, arrays)

    def restore(self, section: Section) -> None:
        facts, arrays = section
        self._seen, self._next, self.events = facts["seen"], facts["next"], ()
        for row, keys in enumerate(facts["entity_keys"]):
            features = _copied(Features._make(arrays[it].copy() for it in Features._fields), row)
            entity_keys = np.array([int(key, 16) for key in keys], np.uint64)
            self.events += (KeptEvent(features, entity_keys, arrays["owners"][row].copy()),)


def stacked(parts: Sequence[Features]) -> Features:
    text_starts = np.cumsum([0, *(len(it.text) for it in parts[:-1])]).tolist()
    spans = [
        np.where(it.spans < 0, it.spans, it.spans + at)
        for it, at in zip(parts, text_starts, strict=True)
    ]
    return Features(
        np.concatenate([[0], *(np.diff(it.starts) for it in parts)]).cumsum(),
        np.concatenate([it.keys for it in parts]),
        np.concatenate([it.values for it in parts]),
        np.concatenate(spans),
        np.concatenate([it.text for it in parts]),
    )


def _copied(features: Features, row: int) -> Features:
    """In the order of its keys, since that of a row depends on the reader."""
    entries: Int64s = np.arange(*features.starts[row : row + 2])
    entries = entries[np.isfinite(features.values[entries])]
    return _without_text(features, entries[features.keys[entries].argsort()])


def _without_text(features: Features, entries: Int64s) -> Features:
    """One row of those entries. It has their names, but each category is empty."""
    spans = features.spans[entries]
    lengths = spans[:, 1] - spans[:, 0]
    ends = lengths.cumsum()
    text = features.text[np.arange(lengths.sum()) + np.repeat(spans[:, 1] - ends, lengths)]
    category = np.where(spans[:, 2] < 0, -1, 0)
    spans = np.column_stack((ends - lengths, ends, category, category)).astype(np.int32)
    starts = np.array([0, len(entries)])
    return Features(starts, features.keys[entries], features.values[entries], spans, text)
