"""Entity history in plain Python, with a dict for each entity, and helpers to drive both sides."""

import math
import zlib
from collections import Counter, OrderedDict
from dataclasses import dataclass, field

import numpy as np

from bodl.learner.steps import NONE, Steps
from bodl.read.batch import NO_TIME, features_from_rows
from tests.core.features.history.trial_twin import Trial

SECOND, HOUR, DAY = 1000, 3_600_000, 86_400_000
START = 1_700_000_000_000
SPANS = (2, 8, 128)


@dataclass
class Event:
    ids: tuple  # One for each entity field. None is missing.
    time: int = NO_TIME
    values: dict = field(default_factory=dict)
    label: str | None = None
    slot: int = NONE


@dataclass
class Label:
    slot: int
    label: str


def keys_of(events, fields):
    keys = [
        [0 if id is None else 1 + zlib.crc32(f"{at}/{id}".encode()) for at, id in enumerate(e.ids)]
        for e in events
    ]
    return np.array(keys, np.uint64).reshape(len(events), fields)


def as_dicts(features):
    def text(start, end):
        return features.text[start:end].tobytes().decode()

    rows = []
    for start, end in zip(features.starts, features.starts[1:], strict=False):
        assert len(set(features.keys[start:end])) == end - start
        entries = zip(features.spans[start:end], features.values[start:end], strict=True)
        rows.append({text(*s[:2]): text(*s[2:]) if s[2] >= 0 else value for s, value in entries})
    return rows


def enrich(history, steps):
    """One batch through the real history. Gives each event's features."""
    events = [step for step in steps if isinstance(step, Event)]
    is_event = np.array([isinstance(step, Event) for step in steps], bool)
    batch = Steps(
        features_from_rows(event.values for event in events),
        np.where(is_event, np.cumsum(is_event) - 1, NONE),
        [step.label for step in steps],
        np.array([step.slot for step in steps], np.int64),
    )
    times = np.array([getattr(step, "time", NO_TIME) for step in steps], np.int64)
    return as_dicts(history.enrich(batch, times, keys_of(events, len(history.fields))))


def peek(history, event):
    features, keys = features_from_rows([event.values]), keys_of([event], len(history.fields))
    return as_dicts(history.peek(features, np.array([event.time]), keys))[0]


def log_seconds(duration):
    return math.log1p(abs(duration) / SECOND)


def clipped(value, limit):
    return min(max(value, -limit), limit)


class Clock:
    now = step = far = 0

    def reach(self):
        return max(7 * DAY, 64 * self.step)

    def tick(self, time):
        if time >= 0 and self.now and abs(time - self.now) > self.reach() and self.far < 2:
            self.far += 1
        elif time >= 0:
            if self.now:
                self.step += (min(abs(time - self.now), self.reach()) - self.step) / 16
            self.now, self.far = time, 0
        return self.now


class Moments:
    mean = spread = size = square = count = non_zero = 0

    def distance(self, value):
        spread = self.spread + abs(self.mean) / self.count**2
        return clipped((value - self.mean) / (spread or 1e-300), 12)

    @classmethod
    def from_sketch(cls, sketch):
        moments = cls()
        vars(moments).update(vars(sketch), size=max(abs(sketch.mean), sketch.spread))
        moments.non_zero = sketch.count if moments.size else 0
        return moments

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


class Entity:
    def __init__(self):
        self.events = self.first = self.last = 0
        self.gaps = {4: 0, 32: 0}
        self.moments = {}
        self.labels = []  # Every one, in order of arrival. None once its class has made way.
        self.times = {}  # Of each class that is kept count of.

    def gaps_with(self, time):
        gap = log_seconds(time - self.last)
        return {n: mean + (gap - mean) / min(self.events, n) for n, mean in self.gaps.items()}

    def weight(self, span, label=...):
        latest_first = enumerate(reversed(self.labels))
        return sum((1 - 1 / span) ** age for age, its in latest_first if label in (its, ...))

    def add_event(self, time, numbers, reach):
        if self.last - time > reach:
            self.last, self.times = time, {c: min(t, time) for c, t in self.times.items()}
        if self.last:
            self.gaps = self.gaps_with(time)
        self.first, self.last = min(self.first or time, time), max(self.last, time)
        self.events += 1
        for name, value in numbers.items():
            if name not in self.moments or self.moments[name].is_rival(value):
                self.moments[name] = Moments()
            self.moments[name].add(value)

    def add_label(self, label, time):
        if label not in self.times and len(self.times) == 4:
            least = min(self.times, key=lambda its: self.weight(128, its))
            self.labels = [None if its == least else its for its in self.labels]
            del self.times[least]
        self.labels.append(label)
        self.times[label] = max(self.times.get(label, 0), min(time, self.last))


class PlainHistory:
    """`label run` is given as its bin's lower edge, in seconds."""

    def __init__(self, fields, max_entities):
        self.fields, self.max_entities = fields, max_entities
        self.entities, self.waiting, self.clock = OrderedDict(), {}, Clock()
        self.trial, self.counts, self.usual, self.common = Trial(fields), Counter(), None, []

    def take(self, step):
        if isinstance(step, Label):
            return self.add_label(*self.waiting.pop(step.slot), step.label)
        features = self.take_event(step)
        for old, new in self.trial.review():
            for entity in self.entities.values():
                entity.moments.pop(old.name, None)
                if entity in new.sketches and new.sketches[entity].count:
                    entity.moments[new.name] = Moments.from_sketch(new.sketches[entity])
        return features

    def take_event(self, step):
        usable = {k: v for k, v in step.values.items() if isinstance(v, float) and abs(v) < 1e30}
        self.trial.admit(usable)
        numbers = {it.name: usable[it.name] for it in self.trial.places if it.name in usable}
        time = self.clock.tick(step.time)
        keys = [key for key in zip(self.fields, step.ids, strict=True) if key[1] is not None]
        features = {
            f"{key[0]}:{detail}": value
            for key in keys
            for detail, value in self.describe(self.entities.get(key), time, numbers)
        }
        by_field = {}
        for key in keys:
            by_field[key[0]] = self.entities.setdefault(key, Entity())
            self.entities[key].add_event(time, numbers, self.clock.reach())
            self.entities.move_to_end(key)
            if len(self.entities) > self.max_entities:
                self.entities.popitem(last=False)
        counted = self.trial.try_event(usable, by_field)
        self.waiting[step.slot] = keys, time, counted
        if step.label is not None:
            self.add_label(keys, time, counted, step.label)
        return features

    def add_label(self, keys, time, counted, label):
        self.counts[label] += 1
        if self.counts[label] > 2 * self.counts[self.usual]:
            self.usual = label
        self.common += [label] * (label not in self.common and len(self.common) < 4)
        least = min(self.common, key=self.counts.get)
        if label not in self.common and self.counts[label] > 2 * self.counts[least]:
            self.common[self.common.index(least)] = label
        self.trial.count(counted, label != self.usual and 1 + list(self.counts).index(label) % 3)
        for key in keys:
            if key in self.entities:
                self.entities[key].add_label(label, time)

    def describe(self, entity, time, numbers):
        yield "events", entity.events / (entity.events + 4) if entity else 0
        if not entity:
            return
        if entity.last and time:
            yield "age", log_seconds(time - entity.first)
            yield "gap", log_seconds(time - entity.last)
            yield from zip(
                ("recent gap", "usual gap"), entity.gaps_with(time).values(), strict=True
            )
        for name, moments in entity.moments.items():
            yield f"{name} mean", moments.mean
            yield f"{name} recent distance", moments.square
            if name in numbers:
                yield f"{name} distance", moments.distance(numbers[name])
        if entity.labels:
            yield from self.describe_labels(entity, time)

    def describe_labels(self, entity, time):
        yield "labels", entity.weight(128) / (entity.weight(128) + 4)
        latest = max(entity.times, key=lambda its: (entity.times[its], entity.weight(2, its)))
        yield "latest label", latest
        if latest != self.usual and entity.first:
            start = max([entity.first, *(t for its, t in entity.times.items() if its != latest)])
            quarters = min(int(4 * math.log2(1 + abs(time - start) / SECOND)), 127)
            yield "label run", 2 ** (quarters / 4) - 1
        for label, then in entity.times.items():
            if then:
                yield f"label {label} age", log_seconds(time - then)
        for label in {*self.common, *entity.times} - {self.usual}:
            prior = (self.counts[label] + 1) / (self.counts.total() + 2)
            for span in SPANS:
                share = (entity.weight(span, label) + prior) / (entity.weight(span) + 1)
                odds = share / (1 - share) / (prior / (1 - prior))
                yield f"label {label} share of {span}", math.log(odds)
