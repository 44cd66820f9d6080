"""Moving waiting events from one model's join to another's."""

from collections.abc import Callable, Collection

import numpy as np

from bodl.core.join import tables
from bodl.core.join.answers import AnswerLog
from bodl.core.join.clock import EventClock
from bodl.core.join.cohorts import MOST_COHORTS, cohorts_at, cohorts_of, live_cohorts
from bodl.core.join.label_join import LabelJoin
from bodl.core.join.layout import Join
from bodl.core.join.same_id import keys_before
from bodl.core.join.tables import LEARNED, KeyedTable, find_rows, in_order
from bodl.native.arrays import Int64s, Keys, Structs
from bodl.native.byte_rows import ByteRows
from bodl.native.index import NO_ROW, change_key
from bodl.native.jit import kernel
from bodl.read.batch import NO_TIME

_EVENTS_AT_ONCE = 4096
_FOREIGN = -1  # No model or history has this serial number.


def take_waiting(
    own: LabelJoin,
    other: LabelJoin,
    partitions: Collection[int] | None,
    translate: Callable[[dict[str, ByteRows]], None],
) -> None:
    """Add the other's waiting events and early labels, from those partitions or from all.

    Both sides keep their times. Events that have been learned are forgotten, and of two entries
    with one id the own stays. All its answers come too. The other join is only read.
    """
    wanted = None if partitions is None else np.array(sorted(partitions))
    events = _waiting(own)
    taken = _waiting(other)
    taken = taken[~np.isin(taken["key"], events["key"])]
    taken = taken[_is_from(other, taken, wanted)]
    early, taken_early = in_order(own.join.early), in_order(other.join.early)
    taken_early = taken_early[~np.isin(taken_early["key"], early["key"])]
    if wanted is not None:
        taken_early = taken_early[np.isin(taken_early["partition"], wanted)]
    own.texts.keys(other.texts.texts(taken_early["label"]))

    added = taken.copy()
    added["block"] = 0
    for place in np.unique(taken["label"][taken["label"] > 0]).tolist():
        names = other.texts.texts(other.join.classes[place - 1 : place])
        added["label"][taken["label"] == place] = own.add_classes([str(names[0])])[0]
    own_numbers, links = events["number"].copy(), _links(np.concatenate([events, added]))
    _renumber([(own, events), (own, early), (other, added), (other, taken_early)])
    labels = np.concatenate([own.numbers_of(events), other.numbers_of(added)])
    own.set_events(np.concatenate([events, added]), labels)
    own.set_early_labels(np.concatenate([early, taken_early]))
    own.join.totals["share"] = min(own.share, other.share)
    for first in range(0, len(taken), _EVENTS_AT_ONCE):
        parts = _read(other, taken[first : first + _EVENTS_AT_ONCE])
        origins = other.origins_in(parts)
        origins["history"] = np.where(origins["history"] == other.history, own.history, _FOREIGN)
        origins["model"] = _FOREIGN
        translate(parts)
        own.append(len(events) + first + np.arange(len(origins)), origins, parts)
    _link_again(own, *links)

    answers, now = AnswerLog(own.answer_log.store), own.join.totals["arrivals"]
    answers.take(own.answer_log, own_numbers, np.append(events["number"], now))
    answers.take(other.answer_log, taken["number"].copy(), np.append(added["number"], now))
    own.answer_log = answers


def _links(rows: Structs) -> tuple[Int64s, Int64s, Keys]:
    """Each event that waits behind a newer one of its id, that newer one, and the id's key."""
    table, newer, ids = tables.table_of(rows), np.arange(len(rows)), rows["key"].copy()
    found = [(newer[:0], newer[:0], ids[:0])]
    while len(newer):
        older = np.empty(len(newer), np.int64)
        find_rows(table, keys_before(ids, rows["number"][newer]), older)
        is_linked = older != NO_ROW
        found.append((older[is_linked], newer[is_linked], ids[is_linked]))
        newer, _, ids = found[-1]
    older, newer, ids = map(np.concatenate, zip(*found, strict=True))
    return older, newer, ids


@kernel
def _change_keys(table: KeyedTable, rows: Int64s, keys: Keys) -> None:
    for index in range(len(rows)):
        change_key(table.lookup, table.rows, rows[index], keys[index])


def _link_again(own: LabelJoin, older: Int64s, newer: Int64s, ids: Keys) -> None:
    """A chain's keys are made from numbers, which have changed. The log holds the keys too."""
    events = own.join.events
    keys = keys_before(ids, events.rows["number"][newer])
    for first in range(0, len(older), _EVENTS_AT_ONCE):
        some = slice(first, first + _EVENTS_AT_ONCE)
        rows = older[some]
        parts = _read(own, events.rows[rows])
        np.subtract.at(own.log.live, events.rows["block"][rows], 1)
        events.rows["block"][rows] = 0
        _change_keys(events, rows, keys[some])
        own.append(rows, own.origins_in(parts), parts)


def _waiting(table: LabelJoin) -> Structs:
    rows = in_order(table.join.events)
    is_void = cohorts_at(table.join.cohorts, rows["number"], "is_void")
    waiting: Structs = rows[(rows["flags"] & LEARNED == 0) & (is_void == 0)]
    return waiting


def _read(table: LabelJoin, rows: Structs) -> dict[str, ByteRows]:
    places = (rows[name].astype(np.int64) for name in ("block", "word"))
    return table.read(rows["key"].copy(), *places)


def _is_from(table: LabelJoin, rows: Structs, partitions: Int64s | None) -> Int64s:
    chosen = np.ones(len(rows), np.bool_)
    for first in range(0, len(rows) if partitions is not None else 0, _EVENTS_AT_ONCE):
        some = slice(first, first + _EVENTS_AT_ONCE)
        origins = table.origins_in(_read(table, rows[some]))
        chosen[some] = np.isin(origins["partition"], partitions)  # type: ignore[arg-type]
    return np.flatnonzero(chosen)


def _renumber(groups: list[tuple[LabelJoin, Structs]]) -> None:
    """Number the entries by time, and give the first group's join the cohorts that hold them."""
    own, joins = groups[0][0], [it.join for it, _ in groups]
    # The clock that is further behind holds, so that no window closes early.
    behind = min(joins, key=lambda it: (_now_ms(it) == NO_TIME, _now_ms(it)))
    present = live_cohorts(behind.cohorts)[-1:]
    times = np.concatenate(
        [cohorts_at(it.join.cohorts, rows["number"], "time_ms") for it, rows in groups]
    )
    times[times == NO_TIME] = present["time_ms"]
    numbers = np.empty(len(times), np.int64)
    numbers[np.argsort(times, kind="stable")] = np.arange(len(times))
    # Numbers are never used twice, since an event with no id has a key that is made from its own.
    first = max(int(it.totals[0]["arrivals"]) for it in joins) + 1
    own.join.totals["arrivals"] = first + len(numbers)
    for _, rows in groups:
        rows["number"], numbers = first + numbers[: len(rows)], numbers[len(rows) :]

    ticks, counts = np.unique(times[times != NO_TIME], return_counts=True)
    kept = slice(None, None, -1 - 2 * len(ticks) // MOST_COHORTS)
    rows = present.repeat(len(ticks[kept]) + 1)
    rows["time_ms"][:-1] = ticks[kept][::-1]
    rows["timestamp_ms"] += rows["time_ms"] - present["time_ms"]
    rows["first_number"] = np.append(0, first + np.cumsum(counts)[kept][::-1])
    cohorts = cohorts_of(rows)
    for name in ("now_ms", "timestamp_ms"):
        cohorts.state[name] = behind.cohorts.state[name]
    own.join = own.join._replace(
        clock=EventClock(*(it.copy() for it in behind.clock)),
        cohorts=cohorts,
        coverage=max((it.coverage for it in joins), key=lambda it: it[0]["labels"]).copy(),
    )


def _now_ms(join: Join) -> int:
    return int(join.cohorts.state[0]["now_ms"])
