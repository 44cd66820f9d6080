"""The join's rules in plain Python, with ids and labels as text. It shares those of time."""

from dataclasses import dataclass

import numpy as np

from bodl.core.join import answers, clock, closing, cohorts, coverage, layout, same_id, walk
from bodl.core.join.sampling import SHARE_STEP, SPARE_PART, draw_of, id_key, raised_share
from bodl.read.batch import NO_TIME


@dataclass
class Event:
    number: int
    draw: float
    size: int
    record: int  # Which of the stream's records it was.
    label: str | None = None
    is_real: bool = False
    is_learned: bool = False


@dataclass
class Answer:
    id: str
    content: tuple  # Its first item is the time.
    number: int
    record: int
    reuses: int


class TwinJoin:
    """`steps` gains the record, the event's record, the label learned and the label noted."""

    def __init__(self, settings, max_classes):
        self.settings, self.max_classes = settings, max_classes
        self.counters = dict.fromkeys(layout.COUNTERS, 0)
        self.events, self.early, self.settled = {}, {}, []
        self.classes = {settings.timeout_label} - {None}
        self.clock, self.cohorts = clock.new_clock(), cohorts.new_cohorts()
        self.coverage, self.timeline = coverage.new_coverage()[0], self.cohorts.state[0]
        self.timeout_ms = round(settings.label_timeout_s * 1000)
        self.steps, self.refused = [], []
        self.share, self.arrivals, self.burst_bytes = 1.0, 0, closing.BURST_BYTES
        self.answers, self.repeats = [], []  # A repeat is its record and the first one.
        self.reused_share, self.last_labelled, self.longest_lag = 0.0, 0, 0

    def waiting(self):
        return [id for id, event in self.events.items() if not event.is_learned]

    def take(self, record, id, label, width, time_ms, content):
        """`width` is None for a label alone."""
        if label and not self.has_room_for(label):
            self.refused.append(record)
            return
        self.record = record
        self.arrivals += 1
        if time_ms != NO_TIME:
            time_ms = min(time_ms, clock.FARTHEST_MS)
            if not (time_ms < self.clock.state[0]["now_ms"] and self.repeated(id, content)):
                self.pass_time(time_ms)
        self.close_windows()
        self.forget_answers()
        is_expected = id in self.events or draw_of(id_key(id)) >= self.share
        if not label or (width is not None and not (width == 0 and is_expected)):
            if id:
                self.take_named_event(id, label, width, content)
            else:
                self.take_event(id, label, width)
        elif id in self.events:
            self.label_in_chain(id, self.event_to_label(id, self.arrivals), label)
        else:
            self.take_unmatched(id, label)

    def has_room_for(self, label):
        return label in self.classes or len(self.classes) < self.max_classes

    def pass_time(self, time_ms):
        """The messages' timestamps are the times."""
        since = clock.observe(self.clock, time_ms, self.arrivals)
        now_ms, before_ms = int(self.clock.state[0]["now_ms"]), int(self.timeline["now_ms"])
        if not cohorts.ends_tick(self.cohorts, now_ms, self.timeout_ms):
            return
        if before_ms != NO_TIME and now_ms - before_ms > cohorts.leap_ms(self.timeout_ms):
            self.burst_bytes = 0
        cohorts.begin_tick(self.cohorts, now_ms, now_ms, since, self.timeout_ms)
        self.count_cohorts()
        kept_ms = round((self.settings.label_timeout_s + self.settings.grace_s) * 1000)
        cohorts.let_age(self.cohorts, self.arrivals, self.timeout_ms, kept_ms)
        self.coverage["has_news"] = 1

    def count_cohorts(self):
        rows = cohorts.live_cohorts(self.cohorts)
        waiting = [it for it in self.events.values() if not it.is_learned]
        places = rows["first_number"][1:].searchsorted([it.number for it in waiting], "right")
        rows["events"] = np.bincount(places, minlength=len(rows))
        rows["labels"] = np.bincount(places, [it.is_real for it in waiting], len(rows))

    def hear(self, number):
        coverage.hear(self.coverage, self.cohorts, number, self.timeout_ms)

    def close_windows(self):
        first_early, first_kept = self.timeline["first_early"], self.timeline["first_kept"]
        allowance, assumes = closing.CLOSED_PER_RECORD, self.settings.timeout_label is not None
        for id in self.waiting():
            event = self.events[id]
            self.count_cohorts()
            verdict = coverage.verdict_on(
                self.coverage,
                self.cohorts,
                event.number,
                self.timeout_ms,
                assumes,
                len(self.waiting()),
            )
            if verdict == coverage.WAIT:
                break
            if verdict == coverage.DROP and assumes:
                self.counters["uncovered_events"] += 1
                self.forget(id)
                continue
            if not allowance and self.burst_bytes < event.size:
                break
            self.burst_bytes -= 0 if allowance else event.size
            allowance = max(allowance - 1, 0)
            if not assumes:
                self.counters["expired_events"] += 1
                self.forget(id)
                continue
            self.counters["assumed_events"] += not event.is_real
            event.label = event.label or self.settings.timeout_label
            self.learn(id)
        refilled = self.burst_bytes + allowance * closing.BURST_REFILL_BYTES
        self.burst_bytes = min(refilled, closing.BURST_BYTES)
        for id, event in list(self.events.items()):
            if not event.is_learned or event.number >= first_kept:
                break
            self.forget(id)
        for id in [id for id, (number, _, _) in self.early.items() if number < first_early]:
            del self.early[id]
            self.counters["orphaned_labels"] += 1

    def forget(self, id):
        self.settled.append((id, "duplicate" if self.events.pop(id).is_real else "expired"))

    def learn(self, id):
        event = self.events[id]
        self.steps.append((self.record, event.record, event.label, event.label))
        event.is_learned = True
        if event.is_real and not self.settings.corrections:
            event.size = layout.ENTRY_BYTES
            if self.settings.timeout_label is None:
                self.forget(id)

    def take_unmatched(self, id, label):
        settings, outcome = self.settings, dict(self.settled[-layout.SETTLED_IDS :]).get(id)
        if id in self.early:
            number, former, size = self.early[id]
            outcome = "corrected" if settings.corrections and former != label else "duplicate"
            self.early[id] = (number, label if settings.corrections else former, size)
        elif outcome is None and draw_of(id_key(id)) >= self.share:
            outcome = "unsampled"
        if outcome:
            self.counters[f"{outcome}_labels"] += 1
            return
        self.early[id] = (self.arrivals, label, layout.ENTRY_BYTES + len(id) + len(label))
        while len(self.early) > 1 and self.is_over([it[2] for it in self.early.values()]):
            del self.early[next(iter(self.early))]
            self.counters["orphaned_labels"] += 1

    def take_label(self, id, label):
        event, corrections = self.events[id], self.settings.corrections
        if event.is_real and (event.label == label or not corrections):
            self.counters["duplicate_labels"] += 1
            return
        outcome = "corrected" if event.is_real else "expired" if event.is_learned else "joined"
        self.counters[f"{outcome}_labels"] += 1
        if outcome == "joined":
            self.hear(event.number)
        self.classes.add(label)
        former, event.label, event.is_real = event.label, label, True
        if event.is_learned:
            if former != label:
                self.steps.append((self.record, event.record, label, label))
        elif self.settings.timeout_label is None:
            self.learn(id)
        else:
            self.steps.append((self.record, event.record, None, label))

    def is_over(self, sizes, spare=False):
        bounds = self.settings.max_pending, self.settings.max_pending_bytes
        most, most_bytes = (it - spare * (it // SPARE_PART) for it in bounds)
        return len(sizes) > most or sum(sizes) > most_bytes

    def is_full(self, new_sizes, spare=False):
        sizes = [event.size for event in self.events.values()]
        return bool(sizes) and self.is_over(sizes + new_sizes, spare)

    def forget_learned(self, size):
        for id in [id for id, event in self.events.items() if event.is_learned]:
            if self.is_full([size], spare=True):
                self.forget(id)

    def leave_out(self, id):
        self.counters["evicted_events"] += 1
        self.settled.append((id, "unsampled"))
        self.events.pop(id, None)

    def admits(self, id, draw, size):
        settings, waiting = self.settings, [self.events[it].size for it in self.waiting()]
        if self.share < 1:
            fills = len(waiting) / settings.max_pending, sum(waiting) / settings.max_pending_bytes
            capacity = min(settings.max_pending, settings.max_pending_bytes / size)
            self.share = raised_share(self.share, max(fills), capacity)
        if draw < self.share and self.is_full([size]):
            self.forget_learned(size)
            while self.is_full([size] * (draw < self.share), spare=True):
                self.share *= SHARE_STEP
                for other in [it for it, event in self.events.items() if event.draw >= self.share]:
                    self.leave_out(other)
        if draw >= self.share:
            self.leave_out(id)
        return draw < self.share

    def forget_answers(self):
        first_kept = self.timeline["first_kept"]
        most = answers.SPARE_ANSWERS + len(self.events)
        self.answers = [it for it in self.answers[-most:] if it.number >= first_kept]

    def note_reuse(self, is_reuse):
        self.reused_share += (is_reuse - self.reused_share) / same_id.SHARE_MEMORY

    def is_shared(self, earlier):
        is_reused = bool(earlier) and earlier[-1].reuses >= same_id.SHARED_FROM_REUSES
        return is_reused or self.reused_share > same_id.SHARED_FROM_SHARE

    def repeated(self, id, content):
        earlier = [it for it in self.answers if it.id == id]
        same = [it for it in earlier if it.content == content]
        return same[-1] if same and (content[0] or not self.is_shared(earlier)) else None

    def take_named_event(self, id, label, width, content):
        earlier, time = [it for it in self.answers if it.id == id], content[0]
        reuses = earlier[-1].reuses if earlier else 0
        shared = self.is_shared(earlier)
        if first := self.repeated(id, content):
            self.take_repeat(first, label, shared)
            return
        held = self.events.get(id)
        is_same_event = held and (not earlier or (time and time == earlier[-1].content[0]))
        brings_label = label and held and not held.is_real
        if not shared and (is_same_event or brings_label):
            self.counters["updated_events"] += 1
            self.steps.append((self.record, self.record, None, None))
            if label:
                self.label_in_chain(id, self.event_to_label(id, self.arrivals), label)
        else:
            self.counters["reused_id_events"] += bool(earlier or held)
            reuses += bool(earlier or held)
            self.take_event(id, label, width)
        if shared or not is_same_event:
            self.note_reuse(reuses > 0 and not brings_label)
        self.answers.append(Answer(id, content, self.arrivals, self.record, reuses))

    def take_repeat(self, first, label, shared):
        id = first.id
        self.counters["repeated_events"] += 1
        self.repeats.append((self.record, first.record))
        if not first.content[0] and [it for it in self.answers if it.id == id][-1].reuses:
            self.note_reuse(True)
        if not label:
            return
        if shared:
            names = [it for it in self.chain(id) if self.events[it].number == first.number]
            name = names[0] if names else None
        else:
            name = self.event_to_label(id, first.number) if id in self.events else None
        if name:
            self.label_in_chain(id, name, label)
        elif id in dict(self.settled[-layout.SETTLED_IDS :]):
            self.take_unmatched(id, label)
        else:
            self.counters["duplicate_labels"] += 1

    def chain(self, id):
        """The names of an id's events, the newest first."""
        name = id
        while name in self.events:
            yield name
            name = (id, self.events[name].number)

    def event_to_label(self, id, last):
        def lacks_label(name):
            return not (self.events[name].is_real or self.events[name].is_learned)

        if lacks_label(id):
            self.longest_lag = max(self.longest_lag, self.last_labelled - self.events[id].number)
        longest_wait = self.arrivals - self.last_labelled + self.longest_lag
        first = self.arrivals - 2 * longest_wait - same_id.OVERDUE_SLACK
        due = [it for it in self.chain(id) if lacks_label(it) and self.events[it].number >= first]
        name = due[-1] if due else id
        if self.events[name].number > last:
            return None
        if lacks_label(name):
            self.last_labelled = max(self.last_labelled, self.events[name].number)
        return name

    def label_in_chain(self, id, name, label):
        older = (id, self.events[name].number)
        self.take_label(name, label)
        if name not in self.events:
            self.rename_waiting(older, name)

    def rename_waiting(self, name, new_name):
        if name in self.events and not self.events[name].is_learned:
            self.events = {new_name if it == name else it: one for it, one in self.events.items()}

    def make_way(self, id):
        name, newest = id, self.events[id]
        if newest.is_learned:
            self.forget(id)
            name = (id, newest.number)
        self.rename_waiting(name, (id, self.arrivals))

    def take_event(self, id, label, width):
        settings, draw, had_early = self.settings, draw_of(id_key(id)), id in self.early
        if id in self.events:
            if label and settings.timeout_label is None and not self.events[id].is_learned:
                id = ""
            else:
                self.make_way(id)
        elif not label and id in self.early:
            _, early, _ = self.early.pop(id)
            outcomes = ["early", "joined"] if self.has_room_for(early) else ["orphaned"]
            for outcome in outcomes:
                self.counters[f"{outcome}_labels"] += 1
            if "joined" in outcomes:
                label = early
                self.settled.append((id, "duplicate"))
        size = layout.ENTRY_BYTES + len(id) + layout.FEATURE_BYTES * width
        size += layout.CLASS_BYTES * len(self.classes)
        waits = settings.timeout_label is not None or not label
        if settings.timeout_label is not None and not id:
            id, draw = stand_in(self.arrivals)
        is_held = bool(id) and waits and self.admits(id, draw, size)
        if id and not waits and settings.corrections:
            learned = len(self.events) - len(self.waiting())
            if self.is_full([size]) and learned * SPARE_PART >= len(self.events):
                self.forget_learned(size)
            is_held = not self.is_full([size])
        noted = label if is_held or not waits else None
        self.classes |= {noted} - {None}
        self.steps.append((self.record, self.record, None if waits else label, noted))
        self.coverage["events"] += waits and is_held
        if label and (is_held or had_early):
            self.hear(self.arrivals)
        if is_held:
            event = Event(self.arrivals, draw, size, self.record, label, bool(label), not waits)
            self.events[id] = event


def stand_in(number):
    """A name that no id can equal, and its draw."""
    return (number,), draw_of(int(walk.stand_in_key(number, 0)))
