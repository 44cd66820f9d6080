"""Sources merge by timestamp, and neither an idle one nor a wild record holds the others up."""

import random

import pytest

from bodl.read.merge import InputPartition, Run, merge, merge_runs
from bodl.read.merge_buffer import MergeBuffer
from bodl.read.records import EMPTY
from bodl_schemas import SEQUENCE_HEADER
from tests.core.helpers import messages

EVENTS, LABELS = BOTH = InputPartition(0, 0), InputPartition(1, 0)


def side(letter, timestamps, sequence=None):
    values = [f"{letter}{index}".encode() for index in range(len(timestamps))]
    headers = sequence and [[(SEQUENCE_HEADER, str(number).encode())] for number in sequence]
    return messages(values, timestamps=timestamps, headers=headers)


def order(events, labels):
    batch = merge(events, labels)
    assert batch.is_label.tolist() == [value.startswith(b"L") for value in batch.records.values]
    return [value.decode() for value in batch.records.values]


def drain(buffer, drained=BOTH, limit=2000):
    released = []
    while runs := buffer.release(drained.__contains__, limit):
        released += [value.decode() for value in merge_runs(runs).records.values]
    return released


def test_timestamp_then_sequence_then_events_first():
    """Each rule decides only what the one before it leaves tied."""
    assert order(side("E", [1, 3]), side("L", [2, 3])) == ["E0", "L0", "E1", "L1"]
    events, labels = side("E", [5, 5, 6], [0, 2, 3]), side("L", [5, 5], [1, 4])
    assert order(events, labels) == ["E0", "L0", "E1", "L1", "E2"]
    assert order(side("E", [5, 5]), side("L", [5], ["junk"])) == ["E0", "E1", "L0"]


def test_each_side_keeps_its_own_order():
    """Even where its timestamps or sequence numbers fall."""
    merged = order(side("E", [9, 1, 5, 5], [3, 2, 1, 0]), side("L", [7, 2]))
    assert [name for name in merged if name[0] == "E"] == ["E0", "E1", "E2", "E3"]
    assert [name for name in merged if name[0] == "L"] == ["L0", "L1"]


def test_one_wild_timestamp_holds_nothing_up():
    """The labels behind one from the far future still meet their events in time."""
    buffer = MergeBuffer(BOTH)
    buffer.add(EVENTS, side("E", [10, 20, 30, 40]))
    buffer.add(LABELS, side("L", [2**62, 25, 35]))
    released = drain(buffer, limit=1)
    assert released == ["E0", "E1", "L0", "L1", "E2", "L2", "E3"]


@pytest.mark.parametrize("wild", [2**62, 2 * 86_400_000])
def test_a_run_of_wild_timestamps_holds_nothing_up(wild):
    """Or a backfill would read every label before the next event."""
    buffer = MergeBuffer(BOTH)
    buffer.add(EVENTS, side("E", [10, wild, wild, wild, 20, 30, 40]))
    buffer.add(LABELS, side("L", [15, 35, 45]))
    released = drain(buffer, limit=1)
    assert released == ["E0", "L0", "E1", "E2", "E3", "E4", "E5", "L1", "E6", "L2"]


def test_a_run_from_the_far_past_does_not_hurry_those_before_it():
    """Only its neighbour, which looks like a single one from the future."""
    now = 1_700_000_000_000
    events = side("E", [now + 10, now + 20, now + 30, 0, 0, 0, now + 40])
    merged = order(events, side("L", [now + 15, now + 35]))
    assert merged == ["E0", "L0", "E1", "E2", "E3", "E4", "E5", "L1", "E6"]


def test_partitions_break_the_last_tie_and_records_keep_their_origin():
    runs = [
        Run(InputPartition(0, 1), side("A", [5, 7])),
        Run(InputPartition(0, 4), side("B", [5, 6])._replace(headers=[[("h", b"0")], None])),
        Run(InputPartition(1, 1), side("L", [5])),
    ]
    batch = merge_runs(runs)
    assert batch.records.values == [b"A0", b"B0", b"L0", b"B1", b"A1"]
    assert (batch.partitions.tolist(), batch.records.offsets) == ([1, 4, 1, 4, 1], [0, 0, 0, 1, 1])
    assert batch.is_label.tolist() == [False, False, True, False, False]
    assert list(batch.records.headers) == [None, [("h", b"0")], None, None, None]


def test_a_backlog_is_waited_for_and_an_idle_topic_is_not():
    """Events wait for labels that the broker has, and never for labels that it has not."""
    buffer = MergeBuffer(BOTH, max_records=4)
    buffer.add(EVENTS, side("E", [1, 2, 9, 10]))
    assert drain(buffer, ()) == []
    assert (buffer.is_full(EVENTS), buffer.is_full(LABELS)) == (True, False)
    buffer.add(LABELS, side("L", [3, 4, 5]))
    assert drain(buffer, ()) == ["E0", "E1", "L0"]
    assert drain(buffer, [LABELS]) == ["L1", "L2", "E2", "E3"]
    assert len(buffer) == 0 and buffer.is_low(EVENTS) and merge(EMPTY).records == EMPTY


def test_large_records_fill_a_source_sooner():
    """The buffer is bounded in bytes too."""
    buffer = MergeBuffer(BOTH, max_bytes=1000)
    buffer.add(LABELS, messages([b"x" * 600, None, b"x" * 600]))
    assert buffer.is_full(LABELS)
    buffer.release(EVENTS.__eq__, limit=1)
    assert not buffer.is_full(LABELS)


def fetched_at_random(rng, runs, limit, max_records):
    """The order of a backlog that arrives in random pieces, with full sources paused."""
    left = {run.source: run.records for run in runs}
    buffer, released, paused = MergeBuffer(list(left), max_records), [], set()
    while waiting := [source for source in left if left[source].offsets]:
        source = rng.choice([it for it in waiting if it not in paused])  # One must be fetched.
        count = rng.randint(1, 40)
        buffer.add(source, left[source].cut(0, count))
        left[source] = left[source].cut(count)
        released += drain(buffer, [it for it in left if not left[it].offsets], limit)
        paused = {
            it for it in left if buffer.is_full(it) or (it in paused and not buffer.is_low(it))
        }
        assert len(buffer) <= len(left) * (max_records + 40)
    return released


@pytest.mark.parametrize("seed", range(24))
def test_a_backfill_keeps_the_order_of_sending_whatever_the_fetches(seed):
    """From distinct timestamps to a single one for all, where the sequence alone decides."""
    rng = random.Random(seed)
    sources = sorted(InputPartition(at % 2, at // 2) for at in range(rng.choice([2, 5, 24])))
    weights, step_share = [rng.random() ** 3 for _ in sources], [1, 0.2, 0.003, 0][seed % 4]
    sent, expected, now = {source: ([], []) for source in sources}, [], 0
    for number, source in enumerate(rng.choices(sources, weights, k=1500)):
        now += rng.random() < step_share
        times, sequence = sent[source]
        expected.append(f"{source}{len(times)}")
        times.append(now)
        sequence.append(number)
    runs = [Run(source, side(source, *sent[source])) for source in sources]
    assert fetched_at_random(rng, runs, rng.choice([7, 64, 2000]), rng.choice([8, 500])) == expected


@pytest.mark.parametrize("seed", range(8))
def test_timestamps_out_of_order_merge_alike_in_any_batches(seed):
    """As from several producers whose clocks differ a little."""
    rng = random.Random(seed)
    runs = [
        Run(source, side(source, [at * 3 + rng.randrange(12) for at in range(300)]))
        for source in (InputPartition(0, partition) for partition in range(5))
    ]
    whole = [value.decode() for value in merge_runs(runs).records.values]
    assert fetched_at_random(rng, runs, rng.choice([7, 64, 2000]), 100) == whole
