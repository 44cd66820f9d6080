"""The choice of numbers in plain Python. A change reaches every entity at once."""

import math
from collections import Counter

import numpy as np

from bodl.core.features.history import choice
from bodl.read.batch import features_from_rows


def key_of(name):
    return int(features_from_rows([{name: 0.0}]).keys[0])


class Sketch:
    mean = spread = count = 0

    def bin_of(self, value):
        if not self.count:
            return 2
        away = (value - self.mean) / (self.spread + abs(self.mean) / self.count**2 or 1e-300)
        return (away >= -3) + (away >= -1) + (away > 1) + (away > 3)

    def add(self, value):
        step = value - self.mean
        if self.count:
            limit = 4 * self.spread + abs(self.mean) / self.count or math.inf
            step = min(max(step, -limit), limit)
            self.spread = float(np.float32(self.spread + (abs(step) - self.spread) / self.count))
        self.count = min(self.count + 1, 127)
        self.mean = float(np.float32(self.mean + step / self.count))


def information(counts):
    bins, groups, total = Counter(), Counter(), counts.total()
    for (its_bin, group), count in counts.items():
        bins[its_bin] += count
        groups[group] += count
    statistic = 2 * sum(
        n * math.log(n * total / bins[b] / groups[g]) for (b, g), n in counts.items()
    )
    return max(statistic - 2 * (len(bins) - 1) * (len(groups) - 1) - 20, 0) / (total or 1)


class Candidate:
    def __init__(self, name, fields):
        self.name, self.presence, self.labels, self.sketch = name, 0, [0, 0], Sketch()
        self.evidence = {field: (Counter(), Counter()) for field in fields}
        self.sketches = {}  # By entity, for those that were seen since it became a candidate.

    def standing(self):
        pairs = [tuple(map(information, pair)) for pair in self.evidence.values()]
        return self.presence * (1e-4 + max(max(own - all, 0) + all / 16 for own, all in pairs))

    def has_lost(self):
        had_turn = sum(self.labels) >= choice._TURN_LABELS
        return self.presence < 1 or (had_turn and self.labels[1] >= choice._TURN_RARE_LABELS)


class Trial:
    def __init__(self, fields):
        self.fields, self.candidates, self.places = fields, [], []
        self.last_key = self.events = 0
        self.turned_away = False

    def admit(self, numbers):
        new = sorted(numbers.keys() - {it.name for it in self.candidates if it})
        free = 8 - len(self.places)
        new[free:] = sorted(new[free:], key=lambda it: (key_of(it) - self.last_key - 1) % 2**64)
        for name in new:
            if None not in self.candidates and len(self.candidates) == 64:
                self.turned_away = True
                return
            at = [*self.candidates, None].index(None)
            self.candidates[at : at + 1] = [candidate := Candidate(name, self.fields)]
            self.places += [candidate] * (len(self.places) < 8)
            self.last_key = key_of(name)

    def try_event(self, numbers, entities):
        """`entities` is by field. Gives what the event's label will count towards."""
        counted = []
        if len(self.candidates) <= 8:
            for candidate in self.candidates:
                candidate.sketches |= {entity: Sketch() for entity in entities.values()}
            return counted
        self.events += 1
        for candidate in filter(None, self.candidates):
            value = numbers.get(candidate.name)
            for field, entity in entities.items():
                if entity in candidate.sketches:
                    sketch, bins = candidate.sketches[entity], None
                    if value is not None and sketch.count:
                        bins = sketch.bin_of(value), candidate.sketch.bin_of(value)
                    counted.append((candidate, field, bins))
                sketch = candidate.sketches.setdefault(entity, Sketch())
                if value is not None:
                    sketch.add(value)
            if value is not None:
                candidate.presence += 1
                candidate.sketch.add(value)
        return counted

    def count(self, counted, group):
        for candidate, field, bins in counted:
            candidate.labels[group > 0] += 1
            for counts, its_bin in zip(candidate.evidence[field], bins or (), strict=False):
                counts[its_bin, group] += 1

    def review(self):
        """Gives each candidate that lost its place, with the one that took it."""
        if self.events < 256:
            return []
        others = [it for it in self.candidates if it and it not in self.places]
        weakest = sorted(self.places, key=Candidate.standing)
        strongest = sorted(others, key=lambda it: -it.standing())
        pairs = zip(weakest, strongest, strict=False)
        swaps = [(old, new) for old, new in pairs if new.standing() - 16e-4 > 1.5 * old.standing()]
        for old, new in swaps:
            self.places[self.places.index(old)] = new
        for at, candidate in enumerate(self.candidates):
            if candidate:
                candidate.presence *= 7 / 8
                if self.turned_away and candidate not in self.places and candidate.has_lost():
                    self.candidates[at] = None
        self.events, self.turned_away = 0, False
        return swaps
