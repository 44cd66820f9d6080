"""The compiled join takes its plain twin's steps, whatever the batches, blocks and restarts."""

import random

import numpy as np
import pytest

from bodl import snapshot
from bodl.core.join.label_join import LabelJoin
from bodl.core.join.storage import load_join, save_join
from bodl.core.settings import JoinSettings
from bodl.learner.steps import NONE, Results
from bodl.native.byte_rows import from_structs, to_structs
from bodl.read.batch import NO_TIME, features_from_rows
from bodl.read.inputs import Inputs
from bodl.read.kinds import KindReader, KindValues
from bodl.read.settings import FieldKinds
from bodl.storage.blocks import BlockStore
from tests.core.join.twin import TwinJoin

pytestmark = [
    pytest.mark.usefixtures("small_blocks"),
    pytest.mark.filterwarnings("ignore:overflow"),
]
MAX_CLASSES = 4
TIMED = KindReader(FieldKinds(time_field="time"))


def stream(rng, count):
    """Few enough ids and classes that all of them collide."""
    now, ids = 1_700_000_000_000, rng.choice([20, 400])
    for number in range(count):
        now += rng.choice([0, 0, 1, 10, 40] * 20 + [5000])
        time_ms = rng.choice([now] * 40 + [NO_TIME] * 4 + [-1, 2**60])
        id, label = str(number // 8 + rng.randrange(ids)), rng.choice("aabbcde")
        width = rng.choice([0, 1, 1, 3])
        kinds = [(id, None, width)] * 5 + [(id, label, None)] * 4
        id, label, width = rng.choice(
            [*kinds, (id, label, width), ("", None, width), ("", label, 2)]
        )
        # A time of 0 is none. It is apart from the clock's, so that records often share it.
        content = rng.choice([0, 0, 1, 2]), *[rng.choice([1.0, 2.0])] * (width or 0)
        yield id, label, width, time_ms, content


def take(join, records, first):
    """The steps of one batch. Each event's record number makes the trip through the log."""
    ids, labels, widths, times_ms, contents = map(list, zip(*records, strict=True))
    features = features_from_rows([it[1:] for it in contents])
    kinds = TIMED.columns([KindValues(it[0] or NO_TIME, {}, {}) for it in contents])
    inputs = Inputs(features, [width is not None for width in widths], ids, labels, {}, kinds)
    join.has_time_field = True
    plan = join.plan(inputs, times_ms, [], np.zeros(len(ids), np.int64), [], MAX_CLASSES)
    in_slot = np.full(join.slots, NONE)
    if plan.recalled:
        in_slot[plan.recalled.slots] = to_structs(plan.recalled.parts["record"], np.dtype(np.int64))
    is_new = (plan.steps.rows != NONE) & (plan.steps.slots != NONE)
    in_slot[plan.steps.slots[is_new]] = first + plan.steps.rows[is_new]

    def events(steps):
        pairs = zip(steps.rows, steps.slots, strict=True)
        return [in_slot[slot] if row == NONE else first + row for row, slot in pairs]

    join.store({"record": from_structs(in_slot[join.waiting_slots()])})
    learned = zip(first + plan.positions, events(plan.steps), plan.steps.labels, strict=True)
    noted = zip(events(plan.noted), plan.noted.labels, strict=True)
    results = Results.blank(np.zeros(len(plan.positions), np.int32), 0)
    results.model_steps[:], results.known_classes[:] = first + plan.positions, 0
    results.predicted[:] = NONE
    join.answer_log.fill(plan.new_answers, results, [])
    repeats = [
        pair
        for it in join.answer_log.read(plan.first_answers)
        for pair in zip(first + it.positions, it.results.model_steps, strict=True)
    ]
    return list(learned), list(noted), [first + position for position in plan.rejected], repeats


def restarted(join, blocks, by_change):
    section = snapshot.unpack(snapshot.pack({"join": save_join(join, by_change=by_change)}))["join"]
    blocks.keep_only(set(join.block_names))
    join = LabelJoin(join.settings, blocks)
    load_join(join, section)
    return join


@pytest.mark.parametrize("seed", range(48))
def test_the_join_follows_its_twin(seed):
    rng = random.Random(seed)
    settings = JoinSettings(
        timeout_label=[None, "a"][seed % 2],
        corrections=seed % 4 > 1,
        label_timeout_s=rng.choice([0.3, 4, 1e6]),
        label_grace_s=rng.choice([None, 0, 30]),
        **rng.choice(
            [{}, {"max_pending_bytes": 30_000}, *({"max_pending": n} for n in (1, 5, 70))]
        ),
    )
    records, twin, blocks = list(stream(rng, 900)), TwinJoin(settings, MAX_CLASSES), BlockStore()
    for number, record in enumerate(records):
        twin.take(number, *record)

    join, found, first = LabelJoin(settings, blocks), ([], [], [], []), 0
    while batch := records[first : first + rng.choice([1, 7, 150])]:
        for whole, part in zip(found, take(join, batch, first), strict=True):
            whole += part
        first += len(batch)
        if rng.random() < 0.4:
            join = restarted(join, blocks, by_change=rng.random() < 0.8)

    learned, noted, refused, repeats = found
    assert repeats == twin.repeats
    assert learned == [step[:3] for step in twin.steps if step[2] or step[0] == step[1]]
    assert noted == [(event, label) for _, event, _, label in twin.steps]
    assert (refused, join.counters, join.share) == (twin.refused, twin.counters, twin.share)
    assert (join.pending, join.unmatched) == (len(twin.waiting()), len(twin.early))
