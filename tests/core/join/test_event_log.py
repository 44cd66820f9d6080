"""Waiting events are written about once, the log stays bounded, and no result depends on it."""

import pytest

from bodl import snapshot
from bodl.read.settings import FieldKinds
from bodl.storage.blocks import BlockStore
from bodl.task import ModelTask
from tests.core.helpers import delayed, learnable, messages, new_task, restored


class CountingStore(BlockStore):
    written = 0

    def put(self, block):
        self.written += len(block)
        return super().put(block)

    @property
    def held(self):
        return sum(map(len, self._in_memory.values()))


class SpoilingStore(BlockStore):
    """Only whole blocks come back right, as from a cache whose files are damaged."""

    def read(self, name, start, length):
        part = bytearray(super().read(name, start, length))
        part[start % len(part)] ^= 1
        return bytes(part[: len(part) - start % 3])


def task_on(store, **options):
    return ModelTask.from_state(new_task(**options).state(), blocks=store)


def serve(task, stream, batch=100):
    for first in range(0, len(stream), batch):
        task.process(messages(stream[first : first + batch]))
    return task


def test_each_event_is_written_once_and_a_short_wait_never_is(small_blocks):
    events = learnable(2000)
    filled, long, short = (CountingStore() for _ in range(3))
    serve(task_on(filled, frozen=True), [it | {"label": None} for it in events])
    serve(task_on(long, frozen=True), delayed(events, 500))
    serve(task_on(short, frozen=True), delayed(events, 1))
    assert long.written == pytest.approx(filled.written, rel=0.02) and not short.written
    assert long.held < filled.written / 3


def test_a_few_stragglers_do_not_keep_their_blocks(small_blocks):
    """One event in ten is never labelled, so nearly every block has one."""
    stream = [it for it in delayed(learnable(4000), 100) if "label" not in it or int(it["id"]) % 10]
    store = CountingStore()
    task = serve(task_on(store, frozen=True), stream)
    assert task.accounts.quality()["pending"] == 400 and store.held < store.written / 3
    serve(task, [{"id": row, "label": "late"} for row in range(0, 4000, 10)])
    assert task.counters["joined_labels"] == 4000


def test_results_are_the_same_from_small_blocks_damaged_reads_and_either_snapshot(request):
    events = [
        it | {"features": it["features"] | {"card": at % 90}}
        for at, it in enumerate(learnable(900))
    ]
    stream, options = delayed(events, 300), {"kinds": FieldKinds(entities=("card",))}
    expected = serve(new_task(**options), stream).digest
    request.getfixturevalue("small_blocks")
    task = task_on(SpoilingStore(), **options)
    for first in range(0, len(stream), 200):
        serve(task, stream[first : first + 200], batch=30)
        sections = snapshot.unpack(snapshot.pack(task.state(by_change=True)))
        task = ModelTask.from_state(sections, blocks=task.core.blocks)
        if first == 600:
            assert sections["derive"].facts["entities"]["rows"] and sections["join"].facts["index"]
            assert serve(restored(task), stream[first + 200 :]).digest == expected
    assert task.digest == expected
