"""History in plain Python: a twin for each aggregate, most of them from a key's whole past."""

import math
import statistics
from collections import Counter, OrderedDict, defaultdict, deque
from itertools import combinations

import numpy as np

from tests.core.features.history.helpers import DAY, HOUR, SECOND, Label

SPANS = (2, 8, 128)
CLOCKS = {"a minute": 60 * SECOND, "an hour": HOUR, "a day": DAY, "a week": 7 * DAY}
CLOCKS["two months"] = 60 * DAY


def log_seconds(duration):
    return math.log1p(abs(duration) / SECOND)


def signed_log(value):
    return math.copysign(math.log1p(abs(value)), value)


def clipped(value, limit):
    return min(max(value, -limit), limit)


class Clock:
    now = step = far = believed = 0
    witnesses = (0,)

    def reach(self):
        return max(7 * DAY, 64 * self.step)

    def bounds(self, time):
        """The present, and the time beyond which a stored one was wrong."""
        median = statistics.median(self.witnesses)
        present = time if abs(time - median) > self.reach() else max(time, median)
        return present, present + 4 * (median - min(self.witnesses)) + HOUR

    def tick(self, time):
        distance, is_known = abs(time - self.now), 0 < abs(time) < 2**58
        patience = 31 if distance > 16 * self.reach() and self.believed >= 32 else 2
        is_far = self.now and distance > self.reach()
        if not is_known or (is_far and self.far < patience):
            self.far += is_known
            return self.now, self.bounds(self.now)
        bounds = self.bounds(time)
        if is_far or not self.now:
            self.believed, self.witnesses = 0, deque([time] * 7, 7)
        if self.now:
            self.step += (min(distance, self.reach()) - self.step) / 16
        self.now, self.far, self.believed = time, 0, self.believed + 1
        self.witnesses.append(time)
        return time, bounds


class Moments:
    mean = spread = size = square = count = non_zero = 0

    def distance(self, value):
        spread = self.spread + abs(self.mean) / self.count**2
        return clipped((value - self.mean) / (spread or 1e-300), 12)

    def is_rival(self, value):
        return value and self.non_zero == 1 and not 0.01 <= abs(value) / self.size <= 100

    def add(self, value):
        step = value - self.mean
        if self.count:
            self.square += (self.distance(value) ** 2 - self.square) / 8
            if self.size:
                mean = abs(self.mean)
                step = clipped(step, 4 * self.spread + mean / self.count + max(self.size - mean, 0))
            self.spread += (abs(step) - self.spread) / self.count
        self.count = min(self.count + 1, 256)
        self.mean += step / self.count
        if value:
            self.non_zero = min(self.non_zero + 1, 256)
            self.size += (min(abs(value), 4 * self.size or math.inf) - self.size) / self.non_zero


class Row:
    """An entity, a code's value or a pair."""

    def __init__(self):
        self.first = self.last = self.rating = self.passed = 0
        self.past = []  # For each event: the time that had passed for the row, and its fields.
        self.gaps, self.moments, self.certainty = {4: 0, 32: 0}, {}, 2.0
        self.labels = []  # Every one, in order of arrival. None once its class has made way.
        self.times = {}  # Of each class that is kept count of.

    def seen_at(self, time, bounds):
        """Sets how the row looks to a step, and changes nothing that lasts."""
        self.shown_last = bounds[0] if self.last > bounds[1] else self.last
        self.shown_first = min(self.first, self.shown_last)
        self.shown_times = {c: min(t, self.shown_last) for c, t in self.times.items()}
        self.elapsed = max(time - self.shown_last, 0) if self.shown_last else 0
        return self

    def faded(self, span, value_of=lambda fields: 1):
        now = self.passed + self.elapsed
        return sum(value_of(fields) * math.exp((then - now) / span) for then, fields in self.past)

    def gaps_with(self, time):
        gap, events = log_seconds(time - self.shown_last), len(self.past)
        return {n: mean + (gap - mean) / min(events, n) for n, mean in self.gaps.items()}

    def weight(self, span, label=...):
        latest_first = enumerate(reversed(self.labels))
        return sum((1 - 1 / span) ** age for age, its in latest_first if label in (its, ...))

    def add_event(self, time, fields):
        if self.shown_last:
            self.gaps = self.gaps_with(time)
        self.first, self.last = min(self.shown_first or time, time), max(self.shown_last, time)
        self.times, self.passed = self.shown_times, self.passed + self.elapsed
        self.past.append((self.passed, fields))
        for name, value in fields.items():
            if isinstance(value, float):
                if name not in self.moments or self.moments[name].is_rival(value):
                    self.moments[name] = Moments()
                self.moments[name].add(value)

    def add_label(self, label, time):
        if label not in self.times and len(self.times) == 4:
            least = min(self.times, key=lambda its: self.weight(128, its))
            self.labels = [None if its == least else its for its in self.labels]
            del self.times[least]
        self.labels.append(label)
        self.times[label] = max(self.times.get(label, 0), time)


def arrivals(row, time):
    yield "events", len(row.past) / (len(row.past) + 4)
    if row.shown_last and time:
        yield "age", log_seconds(time - row.shown_first)
        yield "gap", log_seconds(time - row.shown_last)
        yield from zip(("recent gap", "usual gap"), row.gaps_with(time).values(), strict=True)


def rates(row, time):
    for name, span in CLOCKS.items() if time else ():
        yield f"events in {name}", math.log1p(row.faded(span))


def numbers(row, fields):
    for name, moments in row.moments.items():
        yield f"{name} mean", moments.mean
        yield f"{name} recent distance", moments.square
        if name in fields:
            yield f"{name} distance", moments.distance(fields[name])


def sums(row, time, number):
    for name, span in CLOCKS.items() if time else ():
        yield f"{number} sum in {name}", signed_log(row.faded(span, lambda it: it.get(number, 0)))


def change(row, fields, number):
    before = [it[number] for _, it in row.past if number in it]
    if before and number in fields:
        yield f"{number} change", signed_log(fields[number] - before[-1])


def distinct(row, time, fields, partner):
    """Exact only while time runs forwards and no row is evicted."""
    now = row.passed + row.elapsed
    lasts = {it[partner]: then for then, it in [*row.past, (now, fields)] if partner in it}
    for name, span in CLOCKS.items() if time else ():
        count = sum(math.exp((then - now) / span) for then in lasts.values())
        yield f"distinct {partner} in {name}", math.log1p(count)
    yield f"distinct {partner} in all", math.log1p(len(lasts))


def odds_ratio(own, total, prior):
    share = (own + prior) / (total + 1)
    return math.log(share / (1 - share) / (prior / (1 - prior)))


def use(row, time, shares, classes):
    """Of a code or a pair. Its labels are groups of classes."""
    yield from (it for it in arrivals(row, time) if it[0] in ("events", "gap"))
    yield from list(rates(row, time))[1:4]
    for group, label in enumerate(classes[1:3] if row.labels else (), 1):
        for span in (4, 128):
            ratio = odds_ratio(row.weight(span, group), row.weight(span), shares[group])
            yield f"label {label} share of {span}", ratio


def other_times(time, fields, names):
    known = {name: fields[name] for name in names if name in fields}
    for (name, value), (other, since) in combinations(
        [*known.items(), ("the event", time / 1000)], 2
    ):
        if since:
            yield f"{name}:time after {other}", signed_log(value - since)


class Ratings:
    def __init__(self, fields):
        self.leanings = {field: np.array([-1, 1, 0]) / math.sqrt(2) for field in fields}

    def pulls(self, rows):
        return sum((row.rating * self.leanings[it] for it, row in rows.items()), np.zeros(3))

    def describe(self, field, rows):
        yield "rating", rows[field].rating
        yield "rating with the others", self.leanings[field] @ self.pulls(rows)

    def learn(self, rows, shares, group):
        chances = shares * np.exp(self.pulls(rows))
        chances /= chances.sum()
        surprise = np.eye(3)[group] - chances
        for field, row in rows.items():
            leaning = self.leanings[field]
            information = leaning**2 @ chances - (leaning @ chances) ** 2
            row.certainty = 1 / (1 / max(row.certainty, 2) + 0.004) + information
            moved = leaning + 0.004 * row.rating * surprise
            self.leanings[field] = moved / np.linalg.norm(moved)
            row.rating += leaning @ surprise / row.certainty


class PlainHistory:
    """Every candidate has a seat. `label run` is given as its bin's lower edge, in seconds."""

    def __init__(self, fields, max_entities, numbers, codes, times):
        self.fields, self.max_entities = fields, max(max_entities, len(fields))
        self.numbers, self.codes, self.times = numbers, codes, times
        self.entities, self.links = OrderedDict(), defaultdict(Row)
        self.waiting, self.clock, self.ratings = {}, Clock(), Ratings(fields)
        self.counts, self.usual, self.common, self.recent = Counter(), None, [], np.zeros(3)

    @property
    def shares(self):
        counts = self.recent + (self.recent > 0)
        return counts / (counts.sum() + 1)

    def take(self, step):
        if isinstance(step, Label):
            return self.add_label(*self.waiting.pop(step.slot), step.label, is_late=True)
        fields = {k: v for k, v in step.values.items() if isinstance(v, str) or abs(v) < 1e30}
        keys = [key for key in zip(self.fields, step.ids, strict=True) if key[1] is not None]
        coded = [(name, fields[name]) for name in self.codes if name in fields]
        pairs = [*combinations(keys, 2), *((key, code) for key in keys for code in coded)]
        time, bounds = self.clock.tick(step.time)
        rows = {key[0]: self.entities.get(key, Row()).seen_at(time, bounds) for key in keys}
        links = {key: self.links[key].seen_at(time, bounds) for key in (*coded, *pairs)}
        features = dict(other_times(time, fields, self.times))
        fields = {k: v for k, v in fields.items() if k not in self.times} | dict(keys)
        for field in rows:
            features |= {f"{field}:{k}": v for k, v in self.describe(field, rows, time, fields)}
        for key, row in links.items():
            prefix = f"{key[0]}:value " if key in coded else f"{key[0][0]}:with {key[1][0]}, "
            details = use(row, time, self.shares, list(self.counts))
            features |= {prefix + detail: value for detail, value in details}
            if key in pairs and (events := len(rows[key[0][0]].past)):
                features[prefix + "share of events"] = min(len(row.past) / events, 1)
        for row in (*rows.values(), *links.values()):
            row.add_event(time, fields)
        for key in [key for key in keys if key in self.entities] + keys:
            self.entities[key] = rows[key[0]]
            self.entities.move_to_end(key)
            if len(self.entities) > self.max_entities:
                self.entities.popitem(last=False)
        self.waiting[step.slot] = keys, links, time
        if step.label is not None:
            self.add_label(keys, links, time, step.label)
        return features

    def add_label(self, keys, links, time, label, is_late=False):
        self.counts[label] += 1
        if self.counts[label] > 2 * self.counts[self.usual]:
            self.usual = label
        self.common += [label] * (label not in self.common and len(self.common) < 4)
        least = min(self.common, key=self.counts.get)
        if label not in self.common and self.counts[label] > 2 * self.counts[least]:
            self.common[self.common.index(least)] = label
        rows = {key[0]: self.entities[key] for key in keys if key in self.entities}
        for row in rows.values():
            row.seen_at(time, self.clock.bounds(self.clock.now))
            row.add_label(label, 0 if is_late and time > row.shown_last else time)
        group = index if (index := list(self.counts).index(label)) < 3 else 0
        for row in links.values():
            row.labels.append(group)
        if self.recent[0]:
            self.ratings.learn(rows, self.shares, group)
        self.recent = self.recent * (1 - 1 / 2048) + np.eye(3)[group]

    def describe(self, field, rows, time, fields):
        row = rows[field]
        yield from arrivals(row, time)
        yield from rates(row, time)
        yield from self.ratings.describe(field, rows)
        yield from numbers(row, fields)
        for number in self.numbers:
            yield from sums(row, time, number)
            yield from change(row, fields, number)
        for partner in {*self.fields, *self.codes} - {field}:
            yield from distinct(row, time, fields, partner)
        if row.labels:
            yield from self.describe_labels(row, time)

    def describe_labels(self, row, time):
        times = row.shown_times
        yield "labels", row.weight(128) / (row.weight(128) + 4)
        latest = max(times, key=lambda its: (times[its], row.weight(2, its)))
        yield "latest label", latest
        if latest != self.usual and row.shown_first:
            start = max([row.shown_first, *(t for its, t in times.items() if its != latest)])
            quarters = min(int(4 * math.log2(1 + abs(time - start) / SECOND)), 127)
            yield "label run", 2 ** (quarters / 4) - 1
        for label, then in times.items():
            if then:
                yield f"label {label} age", log_seconds(time - then)
        for label in {*self.common, *times} - {self.usual}:
            prior = (self.counts[label] + 1) / (self.counts.total() + 2)
            for span in SPANS:
                ratio = odds_ratio(row.weight(span, label), row.weight(span), prior)
                yield f"label {label} share of {span}", ratio
