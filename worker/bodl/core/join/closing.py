"""Time passes in the join, and windows close."""

from bodl.core.join.clock import observe
from bodl.core.join.cohorts import (
    begin_tick,
    ends_tick,
    leap_ms,
    let_age,
    tally,
)
from bodl.core.join.coverage import DROP, WAIT, verdict_on
from bodl.core.join.layout import Arrivals, Join, Rules, Work
from bodl.core.join.ledger import forget_event, label_of, labels_of, learn_event, orphan_oldest
from bodl.core.join.tables import (
    LABELLED,
    LEARNED,
    oldest,
)
from bodl.native.index import NO_ROW, next_older
from bodl.native.jit import kernel, subroutine
from bodl.read.batch import NO_TIME

# Windows that fall due together are closed over several records, so that a batch stays bounded.
CLOSED_PER_RECORD = 4
BURST_BYTES = 32 << 20  # So much more may close at once, after a calm stretch.
BURST_REFILL_BYTES = 512  # For each window that a record might have closed and did not.


@kernel
def tally_from(join: Join, first_number: int, change: int) -> None:
    """Add the waiting events from this number on to their cohorts, or take them out."""
    events, row = join.events, next_older(join.events.lookup, NO_ROW)
    while row != NO_ROW and events.rows[row]["number"] >= first_number:
        if not events.rows[row]["flags"] & LEARNED:
            tally(join.cohorts, events.rows[row]["number"], change, change * labels_of(events, row))
        row = next_older(events.lookup, row)


@subroutine
def pass_time(join: Join, rules: Rules, batch: Arrivals, position: int) -> None:
    totals, cohorts, time_ms = join.totals[0], join.cohorts, batch.times_ms[position]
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
def close_windows(join: Join, rules: Rules, work: Work, position: int) -> None:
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
            forget_event(join, work, row)
            continue
        if allowance:
            allowance -= 1
        elif totals["burst_bytes"] >= event["size"]:
            totals["burst_bytes"] -= event["size"]
        else:
            break
        if not (event["flags"] & LABELLED or assumes):
            totals["expired_events"] += 1
            forget_event(join, work, row)
            continue
        if not event["flags"] & LABELLED:
            totals["assumed_events"] += 1
            event["label"] = rules.timeout_class
        learn_event(join, rules, work, position, row, label_of(join, row))
    totals["burst_bytes"] = min(totals["burst_bytes"] + allowance * BURST_REFILL_BYTES, BURST_BYTES)

    first_kept, row = timeline["first_kept"], oldest(events)
    while row != totals["first_waiting"] and events.rows[row]["number"] < first_kept:
        forget_event(join, work, row)
        row = oldest(events)
    while join.early.sizes[0]["count"] and (
        join.early.rows[oldest(join.early)]["number"] < timeline["first_early"]
    ):
        orphan_oldest(join)
