"""The first passes over a run of steps: one dates each step, and one finds and admits its rows."""

from typing import NamedTuple

import numpy as np

from bodl.core.features.history.clock import advance, date, earlier, later, time_of
from bodl.core.features.history.evidence import note_lag
from bodl.core.features.history.fading import CLOCKS, SPANS_MS, exp_of_minus
from bodl.core.features.history.table import CHANGED, IN_USE, Rows
from bodl.core.features.history.waiting import Waiting, empty
from bodl.core.features.history.walk import FOREIGN_EVENT, GROUPS, NO_LABEL, Walk, group_of
from bodl.native.arrays import Int64s, Keys, Struct, Structs
from bodl.native.binding import Bound, contents
from bodl.native.index import (
    NO_ROW,
    add,
    find,
    likely_row,
    mark_seen,
    next_newer,
    prefetch_bucket,
    remove_oldest,
)
from bodl.native.jit import inlined, kernel
from bodl.native.prefetch import prefetch

RECENT_LABELS = 2048
_STEPS_AHEAD = 3
_MOST_EVENTS = 2**31 - 1

# The entity fields come first. The rest are links, of one source or of two.
SUBJECT = np.dtype([("source", np.int64), ("other", np.int64), ("tag", np.uint64)])


class SightedSteps(NamedTuple):
    subjects: Structs
    tags: Int64s  # By source.
    columns: int
    keeps_slots: bool
    # By step. A negative row or slot is none.
    sources: Keys  # [step, source]. 0 where it is missing.
    rows: Int64s
    slots: Int64s
    labels: Int64s
    times_ms: Int64s


@inlined
def link_key(first: np.uint64, second: np.uint64) -> np.uint64:
    key = (first ^ first >> np.uint64(31)) * np.uint64(0x9E3779B97F4A7C15) + second
    return (key ^ key >> np.uint64(29)) * np.uint64(0xBF58476D1CE4E5B9) | np.uint64(1)


@inlined
def _date_event(walk: Walk, step: Struct, time_ms: int) -> None:
    stream = walk.stream[0]
    step["time_ms"] = time_of(stream, time_ms)
    date(stream, step["time_ms"], step)
    step["event"], step["former"] = stream["events"] + 1, NO_LABEL
    if not walk.peek:
        stream["events"] += 1
        advance(stream, time_ms)


@inlined
def _keep_event(waiting: Waiting, step: Struct, arrivals: SightedSteps, at: int) -> None:
    head, notes = waiting.heads[step["slot"]], waiting.notes[step["slot"]]
    head["event"], head["time_ms"] = step["event"], step["time_ms"]
    head["notes"], head["columns"] = len(arrivals.tags), arrivals.columns
    for source, tag in enumerate(arrivals.tags):
        note = notes[source]
        note["tag"], note["key"] = tag, arrivals.sources[at, source]


@inlined
def _recall_event(walk: Walk, waiting: Waiting, arrivals: SightedSteps, at: int) -> None:
    """Its sources are found by their tags, since the fields may have changed while it waited."""
    step = walk.steps[at]
    head, notes = waiting.heads[step["slot"]], waiting.notes[step["slot"]]
    step["event"], step["time_ms"] = head["event"], head["time_ms"]
    date(walk.stream[0], walk.stream[0]["now_ms"], step)
    step["former"] = head["class_number"] - 1
    for source, tag in enumerate(arrivals.tags):
        for tried in range(head["notes"]):
            place = (source + tried) % head["notes"]
            if notes[place]["tag"] == tag:
                arrivals.sources[at, source] = notes[place]["key"]
                if source < walk.fields:
                    walk.sightings[at, source]["note"] = place
                break


@inlined
def _take_label(stream: Struct, step: Struct, label: int) -> None:
    recent, total = stream["recent_labels"], 0.0
    for group in range(GROUPS):
        total += recent[group] + (recent[group] > 0)
    for group in range(GROUPS):
        # A share is 0 until its class has come, and never 1.
        step["shares"][group] = (recent[group] + 1) / (total + 1) if recent[group] > 0 else 0.0
    step["label"] = step["former"] if label == NO_LABEL else label
    if step["label"] == step["former"]:
        return
    if step["former"] == NO_LABEL:
        if 0 < step["event"] < FOREIGN_EVENT:
            note_lag(stream, step["event"])
        for group in range(GROUPS):
            if recent[group] > 1e-3:
                recent[group] *= 1 - 1 / RECENT_LABELS
    else:
        recent[group_of(step["former"])] = max(recent[group_of(step["former"])] - 1, 1e-3)
    recent[group_of(label)] += 1


@inlined
def _fill_keys(walk: Walk, arrivals: SightedSteps, at: int) -> None:
    sources, sightings = arrivals.sources[at], walk.sightings[at]
    for index in range(len(sightings)):
        subject = arrivals.subjects[index]
        key = sources[subject["source"]]
        if index >= walk.fields:
            other = sources[subject["other"]] if subject["other"] >= 0 else subject["tag"]
            key = link_key(key, other) if key and other else np.uint64(0)
        elif walk.steps[at]["row"] >= 0:
            sightings[index]["note"] = index
        sightings[index]["key"] = key
        for before in range(index):
            if sightings[before]["key"] == key:
                sightings[index]["is_repeat"] = 1


@inlined
def _look_ahead(walk: Walk, rows: Rows, at: int, first: int, end: int) -> None:
    """A large table is not in the cache. Ask early for a bucket, and then for its row."""
    if at + 2 * _STEPS_AHEAD < len(walk.steps):
        for subject in range(first, end):
            prefetch_bucket(rows.lookup, walk.sightings[at + 2 * _STEPS_AHEAD, subject]["key"])
            row = likely_row(rows.lookup, walk.sightings[at + _STEPS_AHEAD, subject]["key"])
            prefetch(rows.lookup.links, row + 1)
            prefetch(rows.changed, row)
            prefetch(rows.tags, row)
            for its_row in range(row, row + 2):  # A row may run into the next cache line.
                prefetch(rows.heads, its_row)
                prefetch(rows.cells, its_row)
                prefetch(rows.tallies, its_row)


@inlined
def _read_row(rows: Rows, step: Struct, sighting: Struct) -> None:
    """A time that has proved to lie in the future is taken back to the present."""
    head = rows.heads[sighting["row"]]
    sighting["seen"], sighting["events"] = head["seen"], head["events"]
    is_wrong = head["last_ms"] != 0 and head["last_ms"] > step["ceiling_ms"]
    sighting["last_ms"] = step["present_ms"] if is_wrong else head["last_ms"]
    sighting["first_ms"] = min(head["first_ms"], sighting["last_ms"])
    elapsed_ms = max(step["time_ms"] - sighting["last_ms"], 0) if sighting["last_ms"] else 0
    for span in range(CLOCKS if step["row"] >= 0 else 0):
        sighting["fading"][span] = exp_of_minus(elapsed_ms / SPANS_MS[span])


@inlined
def _enter(rows: Rows, stream: Struct, step: Struct, sighting: Struct) -> None:
    if sighting["row"] == NO_ROW:
        sizes = rows.sizes[0]
        if sizes["count"] < rows.limit:
            sighting["row"] = sizes["count"]
            sizes["count"] += 1
        else:
            sighting["row"] = remove_oldest(rows.lookup, rows.heads)
            sizes["evictions"] += 1
        rows.heads[sighting["row"]]["key"] = sighting["key"]
        add(rows.lookup, rows.heads, int(np.int64(sighting["row"])))
    else:
        mark_seen(rows.lookup, int(np.int64(sighting["row"])))
    head, time_ms = rows.heads[sighting["row"]], step["time_ms"]
    stream["sightings"] += 1
    head["seen"], head["events"] = stream["sightings"], min(sighting["events"] + 1, _MOST_EVENTS)
    head["first_ms"] = earlier(sighting["first_ms"], time_ms)
    head["last_ms"] = later(sighting["last_ms"], time_ms)
    rows.changed[sighting["row"]] = IN_USE


@inlined
def _find_rows(walk: Walk, rows: Rows, subjects: Structs, at: int, first: int, end: int) -> None:
    """All are found before any is admitted, so that an event never evicts one of its own."""
    step, sightings = walk.steps[at], walk.sightings[at]
    _look_ahead(walk, rows, at, first, end)
    for subject in range(first, end):
        sighting = sightings[subject]
        row = find(rows.lookup, rows.heads, sighting["key"]) if sighting["key"] else NO_ROW
        sighting["row"] = row
        if row == NO_ROW:
            if step["row"] < 0:
                sighting["key"] = 0
            continue
        _read_row(rows, step, sighting)
        if not walk.peek:
            rows.changed[row] = IN_USE
            if step["row"] >= 0:
                mark_seen(rows.lookup, row)
    for subject in range(first, end if step["row"] >= 0 and not walk.peek else first):
        sighting = sightings[subject]
        if sighting["key"] and sighting["is_repeat"]:
            sighting["row"] = find(rows.lookup, rows.heads, sighting["key"])
        elif sighting["key"]:
            _enter(rows, walk.stream[0], step, sighting)
            rows.tags[sighting["row"]]["tag"] = subjects[subject]["tag"]


@kernel
def date_steps(bound: Bound[Walk], arrivals: SightedSteps, waiting: Waiting) -> None:
    """The caller has made room for every slot. The last slot serves events with none."""
    walk = contents(bound)
    for at in range(len(walk.steps)):
        step, slot = walk.steps[at], arrivals.slots[at]
        step["row"], step["slot"] = arrivals.rows[at], slot if slot >= 0 else len(waiting.heads) - 1
        if step["row"] < 0:
            _recall_event(walk, waiting, arrivals, at)
        else:
            _date_event(walk, step, arrivals.times_ms[at])
            if not walk.peek:
                _keep_event(waiting, step, arrivals, at)
        _take_label(walk.stream[0], step, arrivals.labels[at])
        if not walk.peek:
            waiting.heads[step["slot"]]["class_number"] = step["label"] + 1
        if step["row"] < 0 and not arrivals.keeps_slots:
            empty(waiting.heads[step["slot"]])
        if step["row"] >= 0 or step["label"] != step["former"]:
            _fill_keys(walk, arrivals, at)


@inlined
def _may_evict_one_in_use(rows: Rows, newcomers: int) -> bool:
    row = NO_ROW
    for _ in range(newcomers if rows.sizes[0]["count"] + newcomers > rows.limit else 0):
        row = next_newer(rows.lookup, row)
        if row != NO_ROW and rows.changed[row] == IN_USE:
            return True
    return False


@inlined
def _note_owners(walk: Walk, subjects: Structs, sources: Keys, links: Rows, at: int) -> None:
    for index in range(walk.fields, len(subjects)):
        sighting, subject = walk.sightings[at, index], subjects[index]
        if sighting["key"] and not sighting["seen"]:
            owners, other = links.heads[sighting["row"]]["owners"], subject["other"]
            owners[0] = sources[at, subject["source"]]
            owners[1] = sources[at, other] if other >= 0 else np.uint64(0)


@kernel
def sight(bound: Bound[Walk], subjects: Structs, sources: Keys, entities: Rows, links: Rows) -> int:
    """Gives how many steps it took. The caller has made room for their rows.

    The aggregates go through those steps one after another. So it stops before it would hand a
    row that they use to another key.
    """
    walk = contents(bound)
    fields, taken = walk.fields, 0
    for at in range(len(walk.steps)):
        if walk.steps[at]["row"] >= 0 and (
            _may_evict_one_in_use(entities, fields)
            or _may_evict_one_in_use(links, len(subjects) - fields)
        ):
            break
        _find_rows(walk, entities, subjects, at, 0, fields)
        _find_rows(walk, links, subjects, at, fields, len(subjects))
        if not walk.peek:
            _note_owners(walk, subjects, sources, links, at)
        taken += 1
    for at in range(0 if walk.peek else taken):
        for subject in range(len(subjects)):
            if walk.sightings[at, subject]["key"]:
                changed = entities.changed if subject < fields else links.changed
                changed[walk.sightings[at, subject]["row"]] = CHANGED
    return taken
