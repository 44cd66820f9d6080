"""Two topics merge by timestamp, and neither an idle topic nor a wild record holds the other up."""

from hypothesis import given, settings
from hypothesis import strategies as st

from bodl.stream.merge import Merger, merge
from bodl.stream.records import EMPTY
from bodl_schemas import SEQUENCE_HEADER
from tests.stream.helpers import messages


def side(letter, timestamps, sequence=None):
    values = [f"{letter}{index}".encode() for index in range(len(timestamps))]
    headers = sequence and [[(SEQUENCE_HEADER, str(number).encode())] for number in sequence]
    return messages(values, timestamps=timestamps, headers=headers)


def order(events, labels):
    batch = merge(events, labels)
    assert batch.is_label.tolist() == [value.startswith(b"L") for value in batch.records.values]
    return [value.decode() for value in batch.records.values]


def drain(merger, **state):
    released = []
    while names := order(*merger.release(**state)):
        released += names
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
    merger = Merger()
    merger.add_events(side("E", [10, 20, 30, 40]))
    merger.add_labels(side("L", [2**62, 25, 35]))
    released = drain(merger, events_drained=True, labels_drained=True, limit=1)
    assert released == ["E0", "E1", "L0", "L1", "E2", "L2", "E3"]


def test_a_run_of_wild_timestamps_holds_nothing_up():
    """Or a backfill would read every label before the next event."""
    merger = Merger()
    merger.add_events(side("E", [10, 2**62, 2**62, 2**62, 20, 30, 40]))
    merger.add_labels(side("L", [15, 35, 45]))
    released = drain(merger, events_drained=True, labels_drained=True, limit=1)
    assert released == ["E0", "L0", "E1", "E2", "E3", "E4", "E5", "L1", "E6", "L2"]


def test_a_run_from_the_far_past_does_not_hurry_those_before_it():
    """Only its neighbour, which looks like a single one from the future."""
    now = 1_700_000_000_000
    events = side("E", [now + 10, now + 20, now + 30, 0, 0, 0, now + 40])
    merged = order(events, side("L", [now + 15, now + 35]))
    assert merged == ["E0", "L0", "E1", "E2", "E3", "E4", "E5", "L1", "E6"]


def test_a_backlog_is_waited_for_and_an_idle_topic_is_not():
    """Events wait for labels that the broker has, and never for labels that it has not."""
    merger = Merger(max_records=3)
    merger.add_events(side("E", [1, 2, 9]))
    assert merger.release(events_drained=False, labels_drained=False) == (EMPTY, EMPTY)
    assert (merger.events_full, merger.labels_full) == (True, False)
    merger.add_labels(side("L", [3]))
    assert drain(merger, events_drained=False, labels_drained=False) == ["E0", "E1", "L0"]
    assert drain(merger, events_drained=False, labels_drained=True) == ["E2"]
    assert (len(merger), merger.events_full) == (0, False)


def test_large_records_fill_a_side_sooner():
    """The buffer is bounded in bytes too."""
    merger = Merger(max_bytes=1000)
    merger.add_labels(messages([b"x" * 600, None, b"x" * 600]))
    assert merger.labels_full
    merger.release(events_drained=True, labels_drained=False, limit=1)
    assert not merger.labels_full


@settings(derandomize=True, deadline=None, max_examples=100, database=None)
@given(st.lists(st.tuples(st.booleans(), st.integers(0, 2)), max_size=30), st.data())
def test_a_backfill_keeps_the_live_order_whatever_the_fetches(live, data):
    """However the two topics arrive, the records come out as they were produced."""
    times, sequence, expected, now = {"E": [], "L": []}, {"E": [], "L": []}, [], 0
    for number, (is_label, pause) in enumerate(live):
        letter, now = "L" if is_label else "E", now + pause
        expected.append(f"{letter}{len(times[letter])}")
        times[letter].append(now)
        sequence[letter].append(number)
    left = {letter: side(letter, times[letter], sequence[letter]) for letter in "EL"}
    merger, released = Merger(), []
    while waiting := [letter for letter in "EL" if left[letter].offsets]:
        letter, count = data.draw(st.sampled_from(waiting)), data.draw(st.integers(1, 6))
        add = merger.add_events if letter == "E" else merger.add_labels
        add(left[letter].cut(0, count))
        left[letter] = left[letter].cut(count)
        released += drain(
            merger,
            events_drained=not left["E"].offsets,
            labels_drained=not left["L"].offsets,
            limit=data.draw(st.integers(1, 8)),
        )
    assert released == expected
