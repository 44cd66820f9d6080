"""Makes the features that a data scientist would try first on any event stream: CSV SETUP RESULT.

A row's features come from the rows before it, and from the labels that had arrived by its time.
Counts and spans are logarithms, for the linear peer's sake. NaN stands for a missing value.
"""

import csv
import gzip
import itertools
import json
import re
import sys
from collections.abc import Callable, Iterator

import numpy as np

HOUR_S, DAY_S = 3600, 86_400
HALF_LIVES_S = (60, HOUR_S, DAY_S, 7 * DAY_S, 60 * DAY_S)
LABEL_DECAYS = (1.0, 0.9, 0.5)  # Over all labels, about ten and about two.
PRIOR_LABELS = 2  # The weight of the stream's share in a key's.
MOST_CODE_VALUES, MOST_NUMBERS, MOST_PAIRS = 250, 6, 24
ELO_STEP, ELO_HOME_ADVANTAGE = 30, 100
_TIME = re.compile(r"[\d-]{10}T[\d:]{8}Z")


def recurrence(factors: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """x[i] = factors[i] * x[i - 1] + terms[i], by doubling. A factor of 0 starts afresh."""
    factors, found, step = factors.astype(float), terms.astype(float), 1
    while factors[step:].any():
        found[step:] += factors[step:] * found[:-step]
        factors[step:] = factors[step:] * factors[:-step]
        step *= 2
    return found


def signed_log(values: np.ndarray) -> np.ndarray:
    return np.sign(values) * np.log1p(np.abs(values))


class Labels:
    """`known_from` is the first row that comes after each label."""

    def __init__(self, values: np.ndarray, times: np.ndarray, arrivals: np.ndarray) -> None:
        rows = np.arange(len(times))
        self.values, self.arrivals = values, arrivals
        self.known_from = np.maximum(np.searchsorted(times, arrivals), rows + 1)
        counts, positives = (
            np.bincount(self.known_from, weights).cumsum()[: len(rows)]
            for weights in (None, values)
        )
        self.share = (positives + 0.5) / (counts + 1)


class Key:
    """The rows that share an id. An id of -1 is missing, and gives missing features."""

    def __init__(self, ids: np.ndarray, times: np.ndarray, labels: Labels) -> None:
        self.ids, self.times, self.labels = ids, times, labels
        self.order = np.argsort(ids, kind="stable")
        self.follows = np.diff(ids[self.order], prepend=-2) == 0
        self.gaps = np.diff(times[self.order], prepend=0) * self.follows

    def _by_row(self, values: np.ndarray) -> np.ndarray:
        found = np.empty(len(values))
        found[self.order] = values
        return np.where(self.ids >= 0, found, np.nan)

    def sum_before(self, values: np.ndarray) -> np.ndarray:
        values = values[self.order]
        return self._by_row(recurrence(self.follows, np.roll(values, 1) * self.follows))

    def previous(self, values: np.ndarray) -> np.ndarray:
        return self._by_row(np.where(self.follows, np.roll(values[self.order], 1), np.nan))

    def count(self) -> np.ndarray:
        return self.sum_before(np.ones(len(self.ids)))

    def gap(self) -> np.ndarray:
        return np.log1p(self.times - self.previous(self.times))

    def age(self) -> np.ndarray:
        return np.log1p(self._by_row(recurrence(self.follows, self.gaps)))

    def rate(self, half_life_s: int) -> np.ndarray:
        kept = 0.5 ** (self.gaps / half_life_s) * self.follows
        return np.log1p(self._by_row(recurrence(kept, kept)))

    def _arrived(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """These rows by id and arrival; each row's latest among them; and whether it has one."""
        ids, known_from, stride = self.ids, self.labels.known_from, len(self.ids) + 1
        rows = rows[np.lexsort((self.labels.arrivals[rows], known_from[rows], ids[rows]))]
        places = ids[rows] * stride + known_from[rows]
        latest = np.searchsorted(places, ids * stride + np.arange(len(ids)), "right") - 1
        return rows, latest, (latest >= 0) & (ids[rows[latest]] == ids)

    def label_shares(self) -> Iterator[np.ndarray]:
        rows, latest, has_any = self._arrived(np.arange(len(self.ids)))
        follows = np.diff(self.ids[rows], prepend=-2) == 0
        for decay in LABEL_DECAYS:
            count, positives = (
                recurrence(decay * follows, terms)[latest] * has_any
                for terms in (np.ones(len(rows)), self.labels.values[rows])
            )
            share = (positives + PRIOR_LABELS * self.labels.share) / (count + PRIOR_LABELS)
            yield np.where(self.ids >= 0, share, np.nan)

    def since_positive(self) -> np.ndarray:
        rows, latest, has_any = self._arrived(np.flatnonzero(self.labels.values))
        since = self.times - self.labels.arrivals[rows[latest]]
        return np.log1p(np.where(has_any & (self.ids >= 0), since, np.nan))


def of_entity(entity: Key, numbers: list[np.ndarray]) -> Iterator[np.ndarray]:
    yield from (np.log1p(entity.count()), entity.gap(), entity.age(), entity.since_positive())
    yield from map(entity.rate, HALF_LIVES_S)
    yield from entity.label_shares()
    for number in numbers:
        present = entity.sum_before(~np.isnan(number))
        mean = entity.sum_before(np.nan_to_num(number)) / np.where(present, present, np.nan)
        yield from (mean, number - mean, number - entity.previous(number))


def of_pair(entity: Key, other: Key) -> Iterator[np.ndarray]:
    ids = entity.ids * (other.ids.max() + 1) + other.ids
    pair = Key(np.where((entity.ids >= 0) & (other.ids >= 0), ids, -1), entity.times, entity.labels)
    count = pair.count()
    yield from (np.log1p(count), pair.gap(), *pair.label_shares())
    yield count / np.maximum(entity.count(), 1)
    yield np.log1p(entity.sum_before(count == 0))


def elo(home: np.ndarray, away: np.ndarray, points: np.ndarray, labels: Labels) -> np.ndarray:
    """The two sides' ratings above the start, and their difference, in hundreds."""
    ratings = dict.fromkeys([*home, *away], 0.0)
    found, arrivals = np.zeros((3, len(home))), arrivals_by_row(labels.known_from)
    for row, arrived in enumerate(arrivals):
        for match in arrived:
            lead = ratings[home[match]] + ELO_HOME_ADVANTAGE - ratings[away[match]]
            change = ELO_STEP * (points[match] - 1 / (1 + 10 ** (-lead / 400)))
            ratings[home[match]] += change
            ratings[away[match]] -= change
        found[:2, row] = ratings[home[row]], ratings[away[row]]
    found[2] = found[0] - found[1]
    return found / 100


def arrivals_by_row(known_from: np.ndarray) -> list[list[int]]:
    """For each row, the earlier rows whose labels come just before it."""
    arrivals = [[] for _ in range(len(known_from) + 1)]
    for row, first in enumerate(known_from.tolist()):
        arrivals[first].append(row)
    return arrivals[:-1]


def _seconds(texts: np.ndarray) -> np.ndarray:
    return np.char.rstrip(texts, "Z").astype("M8[s]").astype(np.int64)


def _numbers(texts: np.ndarray) -> np.ndarray | None:
    try:
        return np.array([float(text or "nan") for text in texts.tolist()])
    except ValueError:
        return None


def _ids(texts: np.ndarray) -> np.ndarray:
    numbered = {"": -1}
    return np.array([numbered.setdefault(text, len(numbered) - 1) for text in texts.tolist()])


def features(columns: dict[str, np.ndarray], setup: dict) -> dict[str, np.ndarray]:
    """From columns of text. `codes` are whole numbers that stand for categories."""
    columns = {name: texts for name, texts in columns.items() if name not in setup["ignore"]}
    times, classes = _seconds(columns.pop("time")), columns.pop("label")
    labels = Labels(classes == setup["positive"], times, _seconds(columns.pop("label_time")))
    made = [times // HOUR_S % 24, (times // DAY_S + 3) % 7]
    if sides := setup["same_entity"]:
        points = labels.values + 0.5 * (classes == "draw")
        made.extend(elo(*(columns[side].tolist() for side in sides), points, labels))
    entities = [Key(_ids(columns.pop(name)), times, labels) for name in setup["entity"]]
    numbers, codes = [], []
    for name, texts in columns.items():
        if name not in setup["categorical"] and (number := _numbers(texts)) is not None:
            numbers.append(number)
        elif _TIME.fullmatch(texts[0]):
            made.append(signed_log(_seconds(texts) - times))
        else:
            codes.append(Key(_ids(texts), times, labels))
    made += numbers
    for entity in entities:
        made += of_entity(entity, numbers[:MOST_NUMBERS])
    return with_codes_and_pairs(made, entities, codes, times, labels)


def with_codes_and_pairs(
    made: list, entities: list[Key], codes: list[Key], times: np.ndarray, labels: Labels
) -> dict[str, np.ndarray]:
    for code in codes:
        made += *code.label_shares(), code.gap(), code.rate(HOUR_S)
    pairs = [*itertools.combinations(entities, 2)]
    pairs += [(entity, code) for code in codes for entity in entities]
    for pair in pairs[:MOST_PAIRS]:
        made += of_pair(*pair)
    few = [code.ids for code in codes if code.ids.max() + 1 < MOST_CODE_VALUES]
    return {
        "numbers": np.stack(made, 1, dtype=np.float32),
        "codes": np.array(few, np.int32).reshape(len(few), len(times)).T,
        "time": times,
        "label": labels.values,
        "known_from": labels.known_from,
    }


def main(features_of: Callable, path: str, setup_json: str, result_path: str) -> None:
    setup = json.loads(setup_json)
    with gzip.open(path, "rt", encoding="utf-8", newline="") as lines:
        header, *rows = itertools.islice(csv.reader(lines), setup["rows"] + 1)
    columns = dict(zip(header, map(np.array, zip(*rows, strict=True)), strict=True))
    np.savez(result_path, **features_of(columns, setup))


if __name__ == "__main__":
    main(features, *sys.argv[1:])
