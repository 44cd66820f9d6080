"""The real streams whose label is a number: their options, and how estimates on them are scored."""

import csv
import functools
import gzip
import itertools
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from benchmarks.support.event_streams import EventStream

SHARE = 0.9  # Of the labels, that an interval should hold.


class Errors(NamedTuple):
    mean_absolute: float
    coverage: float
    interval_score: float  # The width, and 2 / (1 - SHARE) times how far a label lies outside.


@dataclass(frozen=True)
class NumberStream(EventStream):
    delay_s: int = 0  # Of every label, where the stream does not say when each came.

    @property
    def options(self) -> list[str]:
        options = ["--regression", "--time-field", "time", *shlex.split(self.fields)]
        late = f"--label-delay={self.delay_s}s" if self.delay_s else "--label-time-field=label_time"
        options += [late, "--label-timeout-s", str(self.timeout_s)]
        return options + (["--limit", str(self.limit)] if self.limit else [])

    @functools.cached_property
    def truth(self) -> np.ndarray:
        with gzip.open(self.path, "rt", encoding="utf-8", newline="") as lines:
            rows = itertools.islice(csv.DictReader(lines), self.limit)
            return np.array([float(row["label"]) for row in rows])

    def errors(self, estimates: np.ndarray) -> Errors:
        """Over the latter half, from each row's value, lower bound and upper bound."""
        half = len(self.truth) // 2
        truth, (value, lower, upper) = self.truth[half:], estimates[half:].T
        if len(value) != len(truth) or np.isnan(value).any():
            raise ValueError(f"Some scored rows of {self.name} have no estimate.")
        outside = np.maximum(lower - truth, 0) + np.maximum(truth - upper, 0)
        score = (upper - lower + 2 / (1 - SHARE) * outside).mean()
        return Errors(float(np.abs(value - truth).mean()), float((outside == 0).mean()), score)

    def bodl_estimates(self, more_options: Sequence[str] = ()) -> np.ndarray:
        estimates = np.full((len(self.truth), 3), np.nan)
        for record in self.bodl_records(more_options):
            if record["value"] is not None:
                estimates[record["row"]] = record["value"], record["lower"], record["upper"]
        return estimates


STREAMS = {
    stream.name: stream
    for stream in (
        NumberStream(
            "taxi_duration",
            "--entity PULocationID,DOLocationID --categorical VendorID,trip_type",
            limit=150_000,
        ),
        NumberStream(
            "flight_delay",
            "--entity tailnum,origin,dest,carrier --categorical flight",
            limit=150_000,
        ),
        NumberStream("house_prices", "--entity area,pinx", delay_s=30 * 86_400),
    )
}
