"""Which events are compared, and under which label, whatever has befallen the topics."""

import contextlib

import pytest

from bodl.comparison.pairs import Answered, Pairs, PredictedEvent, SeenLabel
from bodl.core.settings import JoinSettings

WINDOW = JoinSettings(timeout_label="0", label_timeout_s=200)
COUNT = 2000


def event(number, *, id=None, sent_s=None, time_s=None, label=None, partition=0):
    sent_ms, time_ms = (1000 * (number if it is None else it) for it in (sent_s, time_s))
    return PredictedEvent(
        partition, 0, 0, id or str(number), sent_ms, time_ms, label, None, b"%d" % number
    )


def payments():
    """One a second. Every tenth is a fraud, and is reported 10 or 150 seconds later."""
    frauds = ((at, at + (10 if at % 20 else 150)) for at in range(0, COUNT, 10))
    labels = [SeenLabel(0, str(at), 1000 * sent_s, "1") for at, sent_s in frauds if sent_s < COUNT]
    return [event(number) for number in range(COUNT)], labels


def joined(events, labels, settings=WINDOW):
    """The counts, and the label of each paired event by its fingerprint."""
    events = [it._replace(offset=at) for at, it in enumerate(events)]
    with contextlib.closing(Pairs(settings)) as pairs:
        pairs.add_events(events)
        pairs.add_labels(labels)
        for app in (0, 1):
            answers = (Answered(*it[:2], it.id, it.fingerprint.decode(), {}) for it in events)
            pairs.add_answers(app, answers)
        counts = pairs.join()
        found = [it for some in pairs.in_time_order() for it in some]
    assert len(found) == counts["paired"] and sum(counts.values()) == len(events)
    return counts, sorted((int(it.predictions[0]), it.label) for it in found)


def assert_true_labels(found, at_least):
    """Of a stretch of the stream with no event left out, so that the classes' shares are true."""
    assert len(found) >= at_least
    numbers = range(found[0][0], found[0][0] + len(found))
    assert found == [(at, "0" if at % 10 else "1") for at in numbers]


def test_only_closed_windows_count():
    counts, found = joined(*payments())
    assert_true_labels(found, 1700)
    assert counts["window_open"] >= 200


@pytest.mark.parametrize("partition", [0, 1])
@pytest.mark.parametrize("at", [0, 1000, COUNT])
def test_a_few_times_from_the_future_close_no_window(at, partition):
    events, labels = payments()
    wild = [event(9000 + it, sent_s=at, time_s=10**7 + it, partition=partition) for it in range(20)]
    events[at:at] = wild
    assert_true_labels(joined(events, labels)[1], 1650)


def test_an_event_dated_long_ago_has_its_whole_window():
    events, labels = payments()
    events[1980] = event(1980, time_s=500)
    assert_true_labels(joined(events, labels)[1], 1700)


@pytest.mark.parametrize("heard_s", [range(1000, COUNT), range(1000), range(500, 1500)])
def test_silence_is_no_label_before_the_labels_begin_or_after_they_end(heard_s):
    events, labels = payments()
    kept = [it for it in labels if it.sent_ms // 1000 in heard_s]
    assert_true_labels(joined(events, kept)[1], 700)


@pytest.mark.parametrize("labels_sent_ms", [0, 10**9])
def test_records_that_were_loaded_in_bulk_keep_their_labels(labels_sent_ms):
    events, labels = payments()
    events = [it._replace(sent_ms=10**6) for it in events]
    labels = [it._replace(sent_ms=labels_sent_ms) for it in labels]
    assert_true_labels(joined(events, labels)[1], 1500)


@pytest.mark.parametrize("is_update", [False, True])
def test_an_event_that_comes_twice_counts_once(is_update):
    events, labels = payments()
    again = [it._replace(sent_ms=it.sent_ms + 5000) for it in events]
    if is_update:
        again = [it._replace(fingerprint=b"-1") for it in again]
    else:  # With no time field, a copy's time is its timestamp.
        again = [it._replace(time_ms=it.sent_ms) for it in again]
    counts, found = joined(sorted(events + again, key=lambda it: it.sent_ms), labels)
    assert counts["repeated"] == COUNT
    assert_true_labels(found, 1700)


def test_each_use_of_an_id_gets_its_own_label():
    ids = ["early", "again", "elsewhere", "again", "updated"]
    events = [event(10 + at, id=id) for at, id in enumerate(ids)]
    events += [event(20, id="updated", label="d"), event(21, id="again", label="e")]
    sent = [(0, "early", 0, "a"), (0, "again", 12, "b"), (1, "elsewhere", 15, "x")]
    sent += [(0, "again", 15, "c"), (0, "again", 16, "x")]
    labels = [SeenLabel(model, id, 1000 * sent_s, label) for model, id, sent_s, label in sent]
    counts, found = joined(events, labels, JoinSettings())
    assert found == [(10, "a"), (11, "b"), (13, "c"), (14, "d"), (21, "e")]
    assert (counts["unlabelled"], counts["repeated"]) == (1, 1)


def test_both_apps_must_have_answered_and_the_first_answer_stands():
    with contextlib.closing(Pairs(JoinSettings())) as pairs:
        pairs.add_events(event(at, label="1")._replace(offset=at) for at in range(3))
        answers = [Answered(0, at, str(at), "1", {}) for at in range(3)]
        pairs.add_answers(0, [*answers, answers[0]._replace(prediction="0")])
        pairs.add_answers(1, [answers[0], answers[1]._replace(prediction=None)])
        counts = {name: count for name, count in pairs.join().items() if count}
        [[pair]] = pairs.in_time_order()
    assert counts == {"paired": 1, "untrained": 1, "not_answered_by_both": 1}
    assert pair.predictions == ("1", "1")
