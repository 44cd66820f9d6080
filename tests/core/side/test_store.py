"""The store agrees with a dictionary, however it is batched and saved."""

import random

import pytest

from bodl.core.side.store import KeyValueStore, key_of
from bodl.storage.blocks import BlockStore


def saved_and_loaded(store, blocks, by_change):
    facts, arrays = store.state("", by_change=by_change)
    blocks.keep_only(set(store.block_names))
    again = KeyValueStore(blocks)
    again.restore(facts, arrays, "")
    again.kept_writes = store.kept_writes
    return again


@pytest.mark.parametrize("kept_writes", [None, 700])
@pytest.mark.parametrize("by_change", [False, True])
def test_it_agrees_with_a_dictionary(monkeypatch, kept_writes, by_change):
    monkeypatch.setattr("bodl.storage.row_log.BLOCK_BYTES", 2000)
    rng, blocks, twin = random.Random(1), BlockStore(), {}
    store = KeyValueStore(blocks)
    store.kept_writes = kept_writes
    for write in range(1, 6000):
        key = key_of(str(rng.randrange(900)))
        written, value = twin.get(key, (0, None))
        assert store.get(key) == (value if written >= write - (kept_writes or write) else None)
        twin[key] = write, None if rng.random() < 0.2 else ["x" * rng.randrange(100), write]
        store.put(key, twin[key][1])
        if rng.random() < 0.03:
            store.settle()
            if rng.random() < 0.3:
                store = saved_and_loaded(store, blocks, by_change)
    store.settle()
    assert 0 < len(store) <= (kept_writes or 900)
    assert bool(store.block_names) == by_change


def test_a_save_costs_what_has_changed():
    blocks = BlockStore()
    store = KeyValueStore(blocks)
    for row in range(100_000):
        store.put(key_of(str(row)), [row, "a tier"])
    store.settle()
    store.state("", by_change=True)
    whole = set(store.block_names)
    store.put(key_of("7"), [7, "gold"])
    store.settle()
    _, arrays = store.state("", by_change=True)
    assert len(set(store.block_names) - whole) == 1 < len(whole) and not arrays
