"""The labels that an app's `[[labels]]` inputs give, for topics that are read one after another."""

import bisect
from collections import defaultdict
from collections.abc import Iterator

from bodl.comparison.pairs import SeenLabel
from bodl.core.settings import StreamSettings
from bodl.core.target import number_in
from bodl.read.batch import NO_TIME
from bodl.read.habits import Habits
from bodl.read.input_reader import Arrived
from bodl.read.merge import Batch
from bodl.read.side_reader import Key, SideReader


class SideLabels:
    """All labels must have been taken before any events are. Those by entity stay in memory."""

    def __init__(
        self, reader: SideReader, stream: StreamSettings, habits: Habits, regression: bool = False
    ) -> None:
        self._regression = regression
        self.reader, self._join, self._habits = reader, stream.join, habits
        placed = zip(reader.sides, reader.inputs, strict=True)
        self.sides = sorted({side for side, it in placed if it.role == "labels"})
        # By input and entity: when each was sent, its own time, and its class.
        self._by_entity: dict[tuple[int, Key], list[tuple[int, int, str]]] = defaultdict(list)

    def take_labels(self, batch: Batch, arrived: Arrived, models: int) -> Iterator[SeenLabel]:
        """Those that name their events, for each model."""
        found = self.reader.read(batch, arrived.inputs).by_input
        for number, (side, own) in enumerate(zip(self.reader.inputs, found, strict=True)):
            for at, record in own.records.items():
                if (label := record.label) is None:
                    continue
                sent_ms = batch.records.timestamps[at]
                if side.join:
                    time_ms = record.time.beside(self._habits.time_unit) if record.time else NO_TIME
                    entry = sent_ms, time_ms, label
                    bisect.insort(self._by_entity[number, record.key], entry)
                else:
                    for model in range(models):
                        yield from self._seen(model, record.key[0], sent_ms, label)

    def for_events(
        self, batch: Batch, arrived: Arrived, ids: list[str], model: int, has_time_field: bool
    ) -> Iterator[SeenLabel]:
        """Each event gets its entity's first label after it, if that came within the timeout."""
        found = self.reader.read(batch, arrived.inputs).by_input if self._by_entity else ()
        for number, own in enumerate(found):
            for at, key in own.events.items():
                event = batch.records.timestamps[at], arrived.times_ms[at]
                for sent_ms, time_ms, label in self._by_entity.get((number, key), ()):
                    by_fields = has_time_field and NO_TIME not in (time_ms, event[1])
                    delay_ms = time_ms - event[1] if by_fields else sent_ms - event[0]
                    if 0 <= delay_ms <= self._join.label_timeout_s * 1000:
                        yield from self._seen(model, ids[at], max(sent_ms, event[0]), label)
                        break

    def _seen(self, model: int, identifier: str, sent_ms: int, label: str) -> Iterator[SeenLabel]:
        label = self._habits.booleans.of(label) or label
        if self._regression and label != self._join.unknown_label and number_in(label) is None:
            return
        if label != self._join.unknown_label:
            yield SeenLabel(model, identifier, sent_ms, label, None)
        elif self._join.timeout_label is not None:
            yield SeenLabel(model, identifier, sent_ms, self._join.timeout_label, 0.0)
