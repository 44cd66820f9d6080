"""The join's rules, compiled: from records in order of arrival to steps.

Every decision is taken record by record, so none depends on how the records were batched. Ids and
labels are known by their hashes, and 0 is none. `tests/stream/join/twin.py` has the same rules in
plain Python.
"""

import math
from typing import NamedTuple

import numpy as np

from bodl.features.history import NO_TIME
from bodl.features.sampling import SHARE_STEP, SPARE_PART, draw_of, raised_share
from bodl.learner.steps import NONE
from bodl.native.arrays import Flags, Floats, Int32s, Int64s, Keys, Structs
from bodl.native.index import NO_ROW, change_key, next_newer
from bodl.native.jit import inlined, kernel, subroutine
from bodl.stream.join.answers import (
    Answers,
    forget_answers,
    latest_under,
    number_of,
    reserve,
    reuses_of,
    time_of,
)
from bodl.stream.join.clock import EventClock, observe
from bodl.stream.join.cohorts import (
    Cohorts,
    age_ms,
    begin_tick,
    ends_tick,
    is_hurried,
    leap_ms,
    let_age,
    place_of,
    tally,
)
from bodl.stream.join.coverage import DROP, WAIT, hear, verdict_on
from bodl.stream.join.same_id import (
    first_answer,
    is_shared,
    key_before,
    note_reuse,
    row_before,
    row_numbered,
    row_to_label,
)
from bodl.stream.join.tables import (
    BARE,
    EXPIRED,
    JOINED,
    LABELLED,
    LEARNED,
    UNSAMPLED,
    KeyedTable,
    delete,
    insert,
    next_older,
    oldest,
    row_of,
)

COUNTERS = (
    "joined_labels",
    "early_labels",
    "duplicate_labels",
    "corrected_labels",
    "expired_labels",
    "orphaned_labels",
    "unsampled_labels",
    "expired_events",
    "assumed_events",
    "uncovered_events",
    "evicted_events",
    "repeated_events",
    "updated_events",
    "reused_id_events",
    "replaced_events",  # What a model lost to later events of the same id, up to release 0.2.0.
)
SETTLED_IDS = 10_000
# What a waiting record is reckoned to cost, beside its text.
ENTRY_BYTES, FEATURE_BYTES, CLASS_BYTES = 320, 16, 32
# Windows that fall due together are closed over several records, so that a batch stays bounded.
CLOSED_PER_RECORD = 4
BURST_BYTES = 32 << 20  # So much more may close at once, after a calm stretch.
BURST_REFILL_BYTES = 512  # For each window that a record might have closed and did not.
_LEAD_PART = 256  # Of the timeout. A loaded label that has waited longer is far ahead of its event.

STORED_TOTALS = (
    *COUNTERS,
    "arrivals",
    "settled",
    "burst_bytes",
    "last_labelled",  # The highest number of an event that a late label has gone to.
    "longest_lag",  # How far behind that an event has been, and still got its label.
)
TOTALS = np.dtype(
    [
        *((name, np.int64) for name in STORED_TOTALS),
        ("share", np.float64),  # Of the events, how many get to wait.
        # These follow from the tables.
        ("waiting", np.int64),  # Events that are not yet learned.
        ("waiting_bytes", np.int64),
        ("learned_bytes", np.int64),
        ("early_bytes", np.int64),
        ("first_waiting", np.int64),  # A row.
        ("classes", np.int64),
        ("class_end", np.int64),  # Places before it may be free.
        # Of the batch.
        ("steps", np.int64),
        ("slots", np.int64),
    ]
)
STEP = np.dtype(
    [
        ("position", np.int64),  # Of the record behind it.
        ("row", np.int64),  # That again, if it is an event to predict.
        ("slot", np.int64),
        ("learned", np.uint64),  # The label that the learner gets.
        ("noted", np.uint64),  # The label that history gets.
        ("weight", np.float32),
        ("is_repeat", np.bool_),  # The event has been learned before.
    ],
    align=True,
)
# An event that the batch deals with: a new one, or one that it recalls from the log.
SLOT = np.dtype(
    [
        ("row", np.int64),  # In the table of events, or NO_ROW if nothing is left to store.
        ("position", np.int64),  # NONE if it is recalled.
        ("key", np.uint64),  # These three say where the log has it.
        ("block", np.int64),
        ("word", np.int64),
        ("weight", np.float32),  # Of a label that has come for it in this batch.
    ],
    align=True,
)


class Rules(NamedTuple):
    max_events: int
    max_bytes: int
    max_early: int
    max_classes: int  # 0 where no class is added, and so none is refused.
    timeout_ms: int
    kept_ms: int  # From an event's arrival until it is forgotten, if it has been learned.
    timeout_class: int  # A place in the classes, from 1. Else 0.
    corrections: bool
    has_history: bool


class Join(NamedTuple):
    totals: Structs  # One struct.
    clock: EventClock
    cohorts: Cohorts
    coverage: Structs  # One struct.
    events: KeyedTable
    early: KeyedTable
    settled: KeyedTable
    classes: Keys  # Those that the learner has, or is going to get.
    block_events: Int32s  # How many events each block of the log still serves.
    answers: Answers


class Arrivals(NamedTuple):
    """By record."""

    keys: Keys
    labels: Keys
    is_event: Flags
    widths: Int64s
    id_lengths: Int64s
    label_lengths: Int64s
    derived_bytes: Int64s
    times_ms: Int64s
    timestamps_ms: Int64s  # The messages' own. It is empty where those are the times.
    weights: Floats  # NaN where there is none.
    partitions: Int64s
    fingerprints: Structs


class Work(NamedTuple):
    steps: Structs
    slots: Structs
    refused: Flags  # By record: its label would be one class too many.
    new_answers: Int64s  # By record: the place for its answer, or NONE.
    first_answers: Int64s  # By record: the place of the answer that it repeats, or NONE.


@inlined
def _place_of(join: Join, label: np.uint64) -> int:
    for place in range(join.totals[0]["class_end"]):
        if join.classes[place] == label:
            return place + 1
    return 0


@inlined
def _has_room_for(join: Join, rules: Rules, label: np.uint64) -> bool:
    has_room = rules.max_classes == 0 or join.totals[0]["classes"] < rules.max_classes
    return bool(has_room or _place_of(join, label) > 0)


@subroutine
def _add_class(join: Join, rules: Rules, label: np.uint64) -> int:
    totals, place = join.totals[0], _place_of(join, label)
    if place or rules.max_classes == 0:
        return place
    place = _place_of(join, np.uint64(0))
    if not place:
        totals["class_end"] += 1
        place = int(totals["class_end"])
    join.classes[place - 1] = label
    totals["classes"] += 1
    return place


@inlined
def _add_step(join: Join, work: Work, position: int, row: int, slot: int, weight: float) -> int:
    index = int(join.totals[0]["steps"])
    join.totals[0]["steps"] += 1
    step = work.steps[index]
    step["position"], step["row"], step["slot"], step["weight"] = position, row, slot, weight
    step["learned"], step["noted"], step["is_repeat"] = 0, 0, False
    return index


@subroutine
def _slot_of(join: Join, work: Work, row: int, position: int) -> int:
    """The event's slot in this batch, which is made if need be."""
    event = join.events.rows[row]
    join.events.changed[row] = True
    if event["block"] < 0:
        return -1 - int(event["block"])
    number = int(join.totals[0]["slots"])
    join.totals[0]["slots"] += 1
    slot = work.slots[number]
    slot["row"], slot["position"], slot["key"] = row, position, event["key"]
    slot["block"], slot["word"], slot["weight"] = event["block"], event["word"], np.nan
    _release(join, work, row)
    event["block"] = -1 - number
    return number


@inlined
def _release(join: Join, work: Work, row: int) -> None:
    """Nothing more need be stored for this event."""
    event = join.events.rows[row]
    if event["block"] > 0:
        join.block_events[event["block"]] -= 1
    elif event["block"] < 0:
        work.slots[-1 - event["block"]]["row"] = NO_ROW
    event["block"], event["word"] = 0, 0


@subroutine
def _settle(join: Join, key: np.uint64, outcome: int) -> None:
    totals, settled = join.totals[0], join.settled
    totals["settled"] += 1
    row = row_of(settled, key)
    if row != NO_ROW:
        delete(settled, row)
    row = oldest(settled)
    if row != NO_ROW and settled.rows[row]["number"] <= totals["settled"] - SETTLED_IDS:
        delete(settled, row)
    settled.rows[insert(settled, key, totals["settled"])]["outcome"] = outcome


@inlined
def _labels_of(events: KeyedTable, row: int) -> int:
    return 1 if events.rows[row]["flags"] & LABELLED else 0


@inlined
def _stop_waiting(join: Join, row: int) -> None:
    totals, events = join.totals[0], join.events
    tally(join.cohorts, events.rows[row]["number"], -1, -_labels_of(events, row))
    totals["waiting"] -= 1
    totals["waiting_bytes"] -= events.rows[row]["size"]
    if totals["first_waiting"] == row:
        row = next_newer(events.lookup, row)
        while row != NO_ROW and events.rows[row]["flags"] & LEARNED:
            row = next_newer(events.lookup, row)
        totals["first_waiting"] = row


@subroutine
def _remove(join: Join, work: Work, row: int) -> None:
    event = join.events.rows[row]
    if event["flags"] & LEARNED:
        join.totals[0]["learned_bytes"] -= event["size"]
    else:
        _stop_waiting(join, row)
    _release(join, work, row)
    event["size"], event["label"], event["flags"] = 0, 0, 0
    delete(join.events, row)


@subroutine
def _forget(join: Join, work: Work, row: int) -> None:
    event = join.events.rows[row]
    _settle(join, event["key"], JOINED if event["flags"] & LABELLED else EXPIRED)
    _remove(join, work, row)


@subroutine
def _retire(join: Join, rules: Rules, work: Work, row: int) -> None:
    """The event has been learned."""
    event = join.events.rows[row]
    if not (rules.corrections or rules.timeout_class):
        _forget(join, work, row)
        return
    _stop_waiting(join, row)
    event["flags"] |= LEARNED
    if not rules.corrections:
        event["flags"] |= BARE
        event["size"] = ENTRY_BYTES
        if not rules.has_history:
            _release(join, work, row)
    join.totals[0]["learned_bytes"] += event["size"]


@subroutine
def _learn(join: Join, rules: Rules, work: Work, position: int, row: int, label: np.uint64) -> None:
    slot = _slot_of(join, work, row, NONE)
    step = work.steps[_add_step(join, work, position, NONE, slot, work.slots[slot]["weight"])]
    step["learned"], step["noted"] = label, label
    _retire(join, rules, work, row)


@kernel
def tally_from(join: Join, first_number: int, change: int) -> None:
    """Add the waiting events from this number on to their cohorts, or take them out."""
    events, row = join.events, next_older(join.events, NO_ROW)
    while row != NO_ROW and events.rows[row]["number"] >= first_number:
        if not events.rows[row]["flags"] & LEARNED:
            tally(
                join.cohorts, events.rows[row]["number"], change, change * _labels_of(events, row)
            )
        row = next_older(events, row)


@subroutine
def _pass_time(join: Join, rules: Rules, batch: Arrivals, position: int) -> None:
    totals, cohorts, time_ms = join.totals[0], join.cohorts, batch.times_ms[position]
    if time_ms < join.clock.state[0]["now_ms"]:  # A topic that is sent again is not a new past.
        fingerprint = batch.fingerprints[position]
        latest = latest_under(join.answers, fingerprint["id"])
        if first_answer(join.answers, fingerprint, latest) != NONE:
            return
    since = observe(join.clock, time_ms, totals["arrivals"])
    now_ms = join.clock.state[0]["now_ms"]
    if not ends_tick(cohorts, now_ms, rules.timeout_ms):
        return
    before_ms = cohorts.state[0]["now_ms"]
    if before_ms != NO_TIME and now_ms > before_ms + leap_ms(rules.timeout_ms):
        totals["burst_bytes"] = 0  # If this leap is wrong, few windows close before it is undone.
    since = max(since, cohorts.rows[cohorts.state[0]["last"]]["first_number"])
    timestamp_ms = batch.timestamps_ms[position] if len(batch.timestamps_ms) else now_ms
    tally_from(join, since, -1)
    begin_tick(cohorts, now_ms, timestamp_ms, since, rules.timeout_ms)
    tally_from(join, since, 1)
    let_age(cohorts, totals["arrivals"], rules.timeout_ms, rules.kept_ms)
    join.coverage[0]["has_news"] = 1


@subroutine
def _close_windows(join: Join, rules: Rules, work: Work, position: int) -> None:
    totals, events, allowance = join.totals[0], join.events, CLOSED_PER_RECORD
    assumes, timeline = rules.timeout_class > 0, join.cohorts.state[0]
    while totals["waiting"]:
        row = int(totals["first_waiting"])
        event, waiting = events.rows[row], totals["waiting"]
        verdict = verdict_on(
            join.coverage[0], join.cohorts, event["number"], rules.timeout_ms, assumes, waiting
        )
        if verdict == WAIT:
            break
        if verdict == DROP and assumes:  # Those with a label too, or the class shares would tilt.
            totals["uncovered_events"] += 1
            _forget(join, work, row)
            continue
        if allowance:
            allowance -= 1
        elif totals["burst_bytes"] >= event["size"]:
            totals["burst_bytes"] -= event["size"]
        else:
            break
        if not (event["flags"] & LABELLED or assumes):
            totals["expired_events"] += 1
            _forget(join, work, row)
            continue
        if not event["flags"] & LABELLED:
            totals["assumed_events"] += 1
            event["label"] = rules.timeout_class
        _learn(join, rules, work, position, row, join.classes[np.int64(event["label"]) - 1])
    totals["burst_bytes"] = min(totals["burst_bytes"] + allowance * BURST_REFILL_BYTES, BURST_BYTES)

    first_kept, row = timeline["first_kept"], oldest(events)
    while row != totals["first_waiting"] and events.rows[row]["number"] < first_kept:
        _forget(join, work, row)
        row = oldest(events)
    while join.early.sizes[0]["count"] and (
        join.early.rows[oldest(join.early)]["number"] < timeline["first_early"]
    ):
        _orphan_oldest(join)


@inlined
def _remove_early(join: Join, row: int) -> None:
    join.totals[0]["early_bytes"] -= join.early.rows[row]["size"]
    delete(join.early, row)


@subroutine
def _orphan_oldest(join: Join) -> None:
    _remove_early(join, oldest(join.early))
    join.totals[0]["orphaned_labels"] += 1


@subroutine
def _take_unmatched_label(join: Join, rules: Rules, batch: Arrivals, position: int) -> None:
    totals, early = join.totals[0], join.early
    key, label = batch.keys[position], batch.labels[position]
    row, settled = row_of(early, key), row_of(join.settled, key)
    if row != NO_ROW:
        if rules.corrections and early.rows[row]["label"] != label:
            totals["corrected_labels"] += 1
            early.rows[row]["label"], early.rows[row]["weight"] = label, batch.weights[position]
        else:
            totals["duplicate_labels"] += 1
    elif settled != NO_ROW and join.settled.rows[settled]["outcome"] == JOINED:
        totals["duplicate_labels"] += 1
    elif settled != NO_ROW and join.settled.rows[settled]["outcome"] == EXPIRED:
        totals["expired_labels"] += 1
    elif settled != NO_ROW or draw_of(key) >= totals["share"]:
        totals["unsampled_labels"] += 1
    else:
        size = ENTRY_BYTES + batch.id_lengths[position] + batch.label_lengths[position]
        totals["early_bytes"] += size
        while early.sizes[0]["count"] and (
            early.sizes[0]["count"] >= rules.max_early or totals["early_bytes"] > rules.max_bytes
        ):
            _orphan_oldest(join)
            join.coverage[0]["lost_labels"] += 1
        entry = early.rows[insert(early, key, totals["arrivals"])]
        entry["label"], entry["weight"] = label, batch.weights[position]
        entry["size"], entry["partition"] = size, batch.partitions[position]


@subroutine
def _take_label(
    join: Join, rules: Rules, batch: Arrivals, work: Work, position: int, row: int
) -> None:
    totals, event, label = join.totals[0], join.events.rows[row], batch.labels[position]
    flags = event["flags"]
    is_same = event["label"] != 0 and join.classes[np.int64(event["label"]) - 1] == label
    if flags & LABELLED and (is_same or not rules.corrections):
        totals["duplicate_labels"] += 1
        return
    if flags & LABELLED:
        totals["corrected_labels"] += 1
    elif flags & LEARNED:
        totals["expired_labels"] += 1
    else:
        totals["joined_labels"] += 1
        tally(join.cohorts, event["number"], 0, 1)
        hear(join.coverage[0], join.cohorts, event["number"], rules.timeout_ms)
    event["flags"] |= LABELLED
    event["label"], join.events.changed[row] = _add_class(join, rules, label), True
    learns_again = rules.corrections and not flags & BARE
    if flags & LEARNED and (is_same or not (learns_again or rules.has_history)):
        return
    slot = _slot_of(join, work, row, NONE)
    if not math.isnan(batch.weights[position]):
        work.slots[slot]["weight"] = batch.weights[position]
    if not (flags & LEARNED or rules.timeout_class):
        _learn(join, rules, work, position, row, label)
        return
    step = work.steps[_add_step(join, work, position, NONE, slot, work.slots[slot]["weight"])]
    step["noted"] = label
    if flags & LEARNED and learns_again:
        step["learned"], step["is_repeat"] = label, True


@inlined
def _exceeds(join: Join, events: int, size: int, most_events: int, most_bytes: int) -> bool:
    """Whether so many more events, of that size, would be too much."""
    totals = join.totals[0]
    held_bytes = totals["waiting_bytes"] + totals["learned_bytes"]
    count = join.events.sizes[0]["count"]
    return bool(count > 0 and (count + events > most_events or held_bytes + size > most_bytes))


@inlined
def _lacks_spare_room(join: Join, rules: Rules, events: int, size: int) -> bool:
    most_events = rules.max_events - rules.max_events // SPARE_PART
    return _exceeds(
        join, events, size, most_events, rules.max_bytes - rules.max_bytes // SPARE_PART
    )


@subroutine
def _forget_learned(join: Join, rules: Rules, work: Work, size: int) -> None:
    events, row = join.events, oldest(join.events)
    while events.sizes[0]["count"] > join.totals[0]["waiting"]:
        if not _lacks_spare_room(join, rules, 1, size):
            return
        newer = next_newer(events.lookup, row)
        if events.rows[row]["flags"] & LEARNED:
            _forget(join, work, row)
        row = newer


@subroutine
def _lower_share(join: Join, work: Work) -> None:
    totals, events, row = join.totals[0], join.events, oldest(join.events)
    totals["share"] *= SHARE_STEP
    while row != NO_ROW:
        newer = next_newer(events.lookup, row)
        if draw_of(events.rows[row]["key"]) >= totals["share"]:
            totals["evicted_events"] += 1
            _settle(join, events.rows[row]["key"], UNSAMPLED)
            _remove(join, work, row)
        row = newer


@subroutine
def _admits(join: Join, rules: Rules, work: Work, key: np.uint64, size: int) -> bool:
    """Whether the event gets to wait. If so, there is now room for it."""
    totals, draw = join.totals[0], draw_of(key)
    if totals["share"] < 1:
        fill = max(totals["waiting"] / rules.max_events, totals["waiting_bytes"] / rules.max_bytes)
        capacity = min(float(rules.max_events), rules.max_bytes / size)
        totals["share"] = raised_share(totals["share"], fill, capacity)
    if draw < totals["share"] and _exceeds(join, 1, size, rules.max_events, rules.max_bytes):
        _forget_learned(join, rules, work, size)
        counts = 1
        while _lacks_spare_room(join, rules, counts, counts * size):
            _lower_share(join, work)
            counts = int(draw < totals["share"])
    if draw < totals["share"]:
        return True
    totals["evicted_events"] += 1
    _settle(join, key, UNSAMPLED)
    return False


@subroutine
def _has_room_to_keep(join: Join, rules: Rules, work: Work, size: int) -> bool:
    """For an event that is learned at once. It takes the place only of others like it."""
    count = join.events.sizes[0]["count"]
    is_full = _exceeds(join, 1, size, rules.max_events, rules.max_bytes)
    if is_full and (count - join.totals[0]["waiting"]) * SPARE_PART >= count:
        _forget_learned(join, rules, work, size)
    return not _exceeds(join, 1, size, rules.max_events, rules.max_bytes)


@inlined
def stand_in_key(number: int, partition: int) -> np.uint64:
    """For an event that no label can name. It is unique, even among the models of an app."""
    key = np.uint64(number + (partition << 48)) * np.uint64(0x9E3779B97F4A7C15)
    key = (key ^ (key >> np.uint64(32))) * np.uint64(0xBF58476D1CE4E5B9)
    return key ^ (key >> np.uint64(29))


@subroutine
def _rekey_waiting(join: Join, work: Work, row: int, key: np.uint64) -> None:
    if row != NO_ROW and not join.events.rows[row]["flags"] & LEARNED:
        _slot_of(join, work, row, NONE)  # The log has it under its key, so it is stored again.
        change_key(join.events.lookup, join.events.rows, row, key)


@subroutine
def _make_way(join: Join, work: Work, row: int) -> None:
    """A new event has the id of this one, and goes to the head of its chain."""
    key = join.events.rows[row]["key"]
    if join.events.rows[row]["flags"] & LEARNED:
        older = row_before(join.events, key, row)
        _forget(join, work, row)
        row = older
    _rekey_waiting(join, work, row, key_before(key, join.totals[0]["arrivals"]))


@subroutine
def _label_in_chain(
    join: Join, rules: Rules, batch: Arrivals, work: Work, position: int, row: int
) -> None:
    """If the event then leaves, the one before it takes its place."""
    key = join.events.rows[row]["key"]
    older = row_before(join.events, batch.keys[position], row)
    _take_label(join, rules, batch, work, position, row)
    if not join.events.rows[row]["key"]:
        _rekey_waiting(join, work, older, key)


@inlined
def _is_far_ahead(join: Join, rules: Rules, number: int) -> bool:
    """Whether an early label was loaded in bulk, so that nothing says when it really came."""
    place = place_of(join.cohorts, number)
    has_waited = age_ms(join.cohorts, place) > rules.timeout_ms // _LEAD_PART
    return has_waited and is_hurried(join.cohorts, place)


@subroutine
def _take_event(
    join: Join, rules: Rules, batch: Arrivals, work: Work, position: int, row: int
) -> None:
    totals, key, label = join.totals[0], batch.keys[position], batch.labels[position]
    weight, early, leads = batch.weights[position], row_of(join.early, key), False
    if row != NO_ROW:
        if label and not (rules.timeout_class or join.events.rows[row]["flags"] & LEARNED):
            key = np.uint64(0)  # It is learned at once, and the id stays with those that wait.
        else:
            _make_way(join, work, row)
    elif not label and early != NO_ROW:
        entry = join.early.rows[early]
        if _has_room_for(join, rules, entry["label"]):
            label, leads = entry["label"], _is_far_ahead(join, rules, entry["number"])
            weight = weight if math.isnan(entry["weight"]) else entry["weight"]
            _settle(join, key, JOINED)
            totals["early_labels"] += 1
            totals["joined_labels"] += 1
        else:  # The last place was taken while it waited.
            totals["orphaned_labels"] += 1
        _remove_early(join, early)

    size = ENTRY_BYTES + batch.id_lengths[position] + batch.derived_bytes[position]
    size += batch.widths[position] * FEATURE_BYTES + totals["classes"] * CLASS_BYTES
    # History must not hear of it sooner than it could have, which is when the window closes.
    is_withheld = leads and rules.has_history and rules.max_classes > 0
    waits = rules.timeout_class > 0 or not label or is_withheld
    if rules.timeout_class and not key:
        key = stand_in_key(totals["arrivals"], batch.partitions[position])
    if not key:
        is_held = False
    elif waits:
        is_held = _admits(join, rules, work, key, size)
    else:
        is_held = rules.corrections and _has_room_to_keep(join, rules, work, size)
    step = work.steps[_add_step(join, work, position, position, NONE, weight)]
    place = 0
    if label and (is_held or not waits):
        place = _add_class(join, rules, label)
        if not is_withheld:
            step["noted"] = label
        if not waits:
            step["learned"] = label
    if waits and is_held:
        join.coverage[0]["events"] += 1
    if label and (is_held or early != NO_ROW):
        hear(join.coverage[0], join.cohorts, totals["arrivals"], rules.timeout_ms)
        join.coverage[0]["labels_lead"] = leads
    if not is_held:
        return
    tally(join.cohorts, totals["arrivals"], 1, 1 if label else 0)
    row = insert(join.events, key, totals["arrivals"])
    event = join.events.rows[row]
    event["size"], event["label"], event["flags"] = size, place, LABELLED if label else 0
    step["slot"] = _slot_of(join, work, row, position)
    totals["waiting"] += 1
    totals["waiting_bytes"] += size
    if totals["first_waiting"] == NO_ROW:
        totals["first_waiting"] = row
    if not waits:
        _retire(join, rules, work, row)


@subroutine
def _take_repeats_label(
    join: Join, rules: Rules, batch: Arrivals, work: Work, position: int, row: int, shared: bool
) -> None:
    """It is never for an event that came after the one that is repeated."""
    key, number = batch.keys[position], number_of(join.answers, work.first_answers[position])
    if shared:
        row = row_numbered(join.events, key, row, number)
    elif row != NO_ROW:
        row = row_to_label(join.totals, join.events, key, row, number)
    if row != NO_ROW:
        _label_in_chain(join, rules, batch, work, position, row)
    elif row_of(join.settled, key) != NO_ROW:
        _take_unmatched_label(join, rules, batch, position)
    else:
        join.totals[0]["duplicate_labels"] += 1


@subroutine
def _take_named_event(
    join: Join, rules: Rules, batch: Arrivals, work: Work, position: int, row: int
) -> None:
    """A record with an id is a repeat, an update of an event that is held, or a new event."""
    totals, answers, fingerprint = join.totals[0], join.answers, batch.fingerprints[position]
    key, has_label = batch.keys[position], batch.labels[position] != 0
    latest = latest_under(answers, fingerprint["id"])
    shared, reuses = is_shared(answers, latest), reuses_of(answers, latest)
    work.first_answers[position] = first_answer(answers, fingerprint, latest)
    if work.first_answers[position] != NONE:
        totals["repeated_events"] += 1
        if reuses and not fingerprint["time"]:  # If these abound, they are honest events.
            note_reuse(answers, True)
        if has_label:
            _take_repeats_label(join, rules, batch, work, position, row, shared)
        return

    lacks_label = row != NO_ROW and not join.events.rows[row]["flags"] & LABELLED
    if latest == NONE:  # Its content is not known, so this may well be a repeat.
        is_same_event = row != NO_ROW
    else:
        time = time_of(answers, latest)
        is_same_event = row != NO_ROW and time != 0 and time == fingerprint["time"]
    brings_label = has_label and lacks_label
    if not shared and (is_same_event or brings_label):
        totals["updated_events"] += 1
        _add_step(join, work, position, position, NONE, batch.weights[position])
        if has_label:
            row = row_to_label(join.totals, join.events, key, row, totals["arrivals"])
            _label_in_chain(join, rules, batch, work, position, row)
    else:
        is_reuse = latest != NONE or row != NO_ROW
        totals["reused_id_events"] += is_reuse
        reuses += is_reuse
        _take_event(join, rules, batch, work, position, row)
    if shared or not is_same_event:
        note_reuse(answers, reuses > 0 and not brings_label)
    place = reserve(answers, fingerprint, totals["arrivals"], reuses, totals["classes"])
    work.new_answers[position] = place


@kernel
def walk(join: Join, rules: Rules, batch: Arrivals, work: Work) -> None:
    """The caller has made room in every table, and in `work`."""
    totals = join.totals[0]
    totals["steps"] = totals["slots"] = 0
    for position in range(len(batch.keys)):
        key, label = batch.keys[position], batch.labels[position]
        if not (label or batch.is_event[position]):
            continue
        if label and not _has_room_for(join, rules, label):
            work.refused[position] = True
            continue
        totals["arrivals"] += 1
        if batch.times_ms[position] != NO_TIME:
            _pass_time(join, rules, batch, position)
        _close_windows(join, rules, work, position)
        first_kept = join.cohorts.state[0]["first_kept"]
        forget_answers(join.answers, first_kept, join.events.sizes[0]["count"])

        row = row_of(join.events, key)
        # Where one flat schema serves both kinds, a label's features are there but all null.
        is_blank = batch.widths[position] == 0 and batch.derived_bytes[position] == 0
        is_expected = row != NO_ROW or draw_of(key) >= totals["share"]
        if not label or (batch.is_event[position] and not (is_blank and is_expected)):
            if batch.fingerprints[position]["id"]:
                _take_named_event(join, rules, batch, work, position, row)
            else:
                _take_event(join, rules, batch, work, position, row)
        elif row == NO_ROW:
            _take_unmatched_label(join, rules, batch, position)
        else:
            row = row_to_label(join.totals, join.events, key, row, totals["arrivals"])
            _label_in_chain(join, rules, batch, work, position, row)
