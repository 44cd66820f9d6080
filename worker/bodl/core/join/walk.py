"""The join's rules, compiled: from records in order of arrival to steps.

Every decision is taken record by record, so none depends on how the records were batched.
`tests/core/join/twin.py` has the same rules in plain Python.
"""

import math

import numpy as np

from bodl.core.join.admission import admits, has_room_to_keep
from bodl.core.join.answers import (
    forget_answers,
    latest_under,
    number_of,
    reserve,
    reuses_of,
    time_of,
)
from bodl.core.join.closing import (
    close_windows,
    pass_time,
)
from bodl.core.join.cohorts import (
    age_ms,
    is_hurried,
    place_of,
    tally,
)
from bodl.core.join.coverage import hear
from bodl.core.join.layout import (
    CLASS_BYTES,
    ENTRY_BYTES,
    FEATURE_BYTES,
    Arrivals,
    Job,
    Join,
    Rules,
    Work,
)
from bodl.core.join.ledger import (
    add_class,
    add_step,
    forget_event,
    has_room_for,
    keep_number,
    label_of,
    learn_event,
    orphan_oldest,
    remove_early,
    retire,
    settle,
    slot_of,
)
from bodl.core.join.same_id import (
    first_answer,
    is_shared,
    key_before,
    note_reuse,
    row_before,
    row_numbered,
    row_to_label,
)
from bodl.core.join.sampling import draw_of
from bodl.core.join.tables import (
    BARE,
    EXPIRED,
    JOINED,
    LABELLED,
    LEARNED,
    insert,
    row_of,
)
from bodl.learner.steps import NONE
from bodl.native.binding import Bound, contents
from bodl.native.index import NO_ROW, change_key
from bodl.native.jit import inlined, kernel, subroutine
from bodl.read.batch import NO_TIME

_LEAD_PART = 256  # Of the timeout. A loaded label that has waited longer is far ahead of its event.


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
            orphan_oldest(join)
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
    is_same = label_of(join, row) == label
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
    event["label"], join.events.changed[row] = add_class(join, rules, label), True
    keep_number(join, row, label)
    learns_again = not flags & BARE
    if flags & LEARNED and (is_same or not (learns_again or rules.has_history)):
        return
    slot = slot_of(join, work, row, NONE)
    if not math.isnan(batch.weights[position]):
        work.slots[slot]["weight"] = batch.weights[position]
    if not (flags & LEARNED or rules.timeout_class):
        learn_event(join, rules, work, position, row, label)
        return
    step = work.steps[add_step(join, work, position, NONE, slot, work.slots[slot]["weight"])]
    step["noted"] = label
    if flags & LEARNED and learns_again:
        step["learned"], step["is_repeat"] = label, True


@inlined
def stand_in_key(number: int, partition: int) -> np.uint64:
    """For an event that no label can name. It is unique, even among the models of an app."""
    key = np.uint64(number + (partition << 48)) * np.uint64(0x9E3779B97F4A7C15)
    key = (key ^ (key >> np.uint64(32))) * np.uint64(0xBF58476D1CE4E5B9)
    return key ^ (key >> np.uint64(29))


@subroutine
def _rekey_waiting(join: Join, work: Work, row: int, key: np.uint64) -> None:
    if row != NO_ROW and not join.events.rows[row]["flags"] & LEARNED:
        slot_of(join, work, row, NONE)  # The log has it under its key, so it is stored again.
        change_key(join.events.lookup, join.events.rows, row, key)


@subroutine
def _make_way(join: Join, work: Work, row: int) -> None:
    """A new event has the id of this one, and goes to the head of its chain."""
    key = join.events.rows[row]["key"]
    if join.events.rows[row]["flags"] & LEARNED:
        older = row_before(join.events, key, row)
        forget_event(join, work, row)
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
        if has_room_for(join, rules, entry["label"]):
            label, leads = entry["label"], _is_far_ahead(join, rules, entry["number"])
            weight = weight if math.isnan(entry["weight"]) else entry["weight"]
            settle(join, key, JOINED)
            totals["early_labels"] += 1
            totals["joined_labels"] += 1
        else:  # The last place was taken while it waited.
            totals["orphaned_labels"] += 1
        remove_early(join, early)

    size = ENTRY_BYTES + batch.id_lengths[position] + batch.derived_bytes[position]
    size += batch.widths[position] * FEATURE_BYTES + totals["classes"] * CLASS_BYTES
    # History must not hear of it sooner than it could have, which is when the window closes.
    is_withheld = leads and rules.has_history and rules.keeps_labels
    waits = rules.timeout_class > 0 or not label or is_withheld
    if rules.timeout_class and not key:
        key = stand_in_key(totals["arrivals"], batch.partitions[position])
    if not key:
        is_held = False
    elif waits:
        is_held = admits(join, rules, work, key, size)
    else:
        is_held = rules.corrections and has_room_to_keep(join, rules, work, size)
    step = work.steps[add_step(join, work, position, position, NONE, weight)]
    place = 0
    if label and (is_held or not waits):
        place = add_class(join, rules, label)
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
    keep_number(join, row, label)
    step["slot"] = slot_of(join, work, row, position)
    totals["waiting"] += 1
    totals["waiting_bytes"] += size
    if totals["first_waiting"] == NO_ROW:
        totals["first_waiting"] = row
    if not waits:
        retire(join, rules, work, row)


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
    join: Join, rules: Rules, batch: Arrivals, work: Work, position: int, row: int, latest: int
) -> None:
    """A record with an id is a repeat, an update of an event that is held, or a new event."""
    totals, answers, fingerprint = join.totals[0], join.answers, batch.fingerprints[position]
    key, has_label = batch.keys[position], batch.labels[position] != 0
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
        add_step(join, work, position, position, NONE, batch.weights[position])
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
    columns = rules.estimate_columns or totals["classes"]
    work.new_answers[position] = reserve(answers, fingerprint, totals["arrivals"], reuses, columns)


@kernel
def walk(bound: Bound[Join], job: Bound[Job], batch: Arrivals) -> tuple[int, int]:
    """Gives the counts of steps and slots. The caller has made room in every table and array."""
    join, rules, work = contents(bound), contents(job).rules, contents(job).work
    totals = join.totals[0]
    totals["steps"] = 0
    for position in range(len(batch.keys)):
        key, label = batch.keys[position], batch.labels[position]
        work.now_ms[position] = join.clock.state[0]["now_ms"]
        work.new_answers[position] = work.first_answers[position] = NONE
        work.refused[position] = False
        if not (label or batch.is_event[position]):
            continue
        if label and not has_room_for(join, rules, label):
            work.refused[position] = True
            continue
        totals["arrivals"] += 1
        fingerprint, time_ms = batch.fingerprints[position], batch.times_ms[position]
        is_behind, latest = time_ms != NO_TIME and time_ms < work.now_ms[position], NONE
        if is_behind or batch.is_event[position]:
            latest = latest_under(join.answers, fingerprint["id"])
        # A topic that is sent again is not a new past.
        is_resent = is_behind and first_answer(join.answers, fingerprint, latest) != NONE
        if time_ms != NO_TIME and not is_resent:
            pass_time(join, rules, batch, position)
        close_windows(join, rules, work, position)
        first_kept = join.cohorts.state[0]["first_kept"]
        forget_answers(join.answers, first_kept, join.events.sizes[0]["count"])
        if latest < join.answers.state[0]["start"]:
            latest = NONE

        row = row_of(join.events, key)
        # Where one flat schema serves both kinds, a label's features are there but all null.
        is_blank = batch.widths[position] == 0 and batch.derived_bytes[position] == 0
        is_expected = row != NO_ROW or draw_of(key) >= totals["share"]
        if not label or (batch.is_event[position] and not (is_blank and is_expected)):
            if fingerprint["id"]:
                _take_named_event(join, rules, batch, work, position, row, latest)
            else:
                _take_event(join, rules, batch, work, position, row)
        elif row == NO_ROW:
            _take_unmatched_label(join, rules, batch, position)
        else:
            row = row_to_label(join.totals, join.events, key, row, totals["arrivals"])
            _label_in_chain(join, rules, batch, work, position, row)
    return totals["steps"], totals["slots"]
