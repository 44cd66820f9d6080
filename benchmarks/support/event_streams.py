"""The real event streams: their options, and how a model's probabilities on them are scored."""

import csv
import functools
import gzip
import itertools
import json
import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from harness.scoring import average_precision

_LEAST_PROBABILITY = 1e-6  # Or one sure mistake would make the log loss infinite.
Runner = Callable[[list[str]], None]


def _apart(arguments: list[str]) -> None:
    subprocess.run(
        [sys.executable, "-m", "bodl", *arguments], check=True, stdout=subprocess.DEVNULL
    )


class Figures(NamedTuple):
    average_precision: float
    log_loss: float


@dataclass(frozen=True)
class EventStream:
    name: str
    fields: str  # The options of `bodl evaluate` that say what kind each field is.
    positive: str = "1"
    limit: int | None = None
    timeout_s: int = 77_760_000
    timeout_label: str | None = None

    @property
    def path(self) -> Path:
        path = Path(os.environ.get("BODL_DATA_DIR", ""), "events", f"{self.name}.csv.gz")
        if not path.is_file():
            raise FileNotFoundError(f"Set BODL_DATA_DIR to a folder that has events/{path.name}.")
        return path

    @property
    def options(self) -> list[str]:
        options = ["--time-field", "time", *shlex.split(self.fields)]
        options += ["--label-time-field", "label_time", "--label-timeout-s", str(self.timeout_s)]
        if self.timeout_label is not None:
            options += ["--timeout-label", self.timeout_label]
        return options + (["--limit", str(self.limit)] if self.limit else [])

    def named_by(self, option: str) -> list[str]:
        words = shlex.split(self.fields)
        return words[words.index(option) + 1].split(",") if option in words else []

    @functools.cached_property
    def truth(self) -> np.ndarray:
        with gzip.open(self.path, "rt", encoding="utf-8", newline="") as lines:
            rows = itertools.islice(csv.DictReader(lines), self.limit)
            return np.array([row["label"] == self.positive for row in rows])

    def figures(self, probabilities: np.ndarray) -> Figures:
        """Over the latter half, from each row's probability of the positive class."""
        half = len(self.truth) // 2
        truth, stated = self.truth[half:], probabilities[half:]
        if len(stated) != len(truth) or np.isnan(stated).any():
            raise ValueError(f"Some scored rows of {self.name} have no prediction.")
        of_truth = np.maximum(np.where(truth, stated, 1 - stated), _LEAST_PROBABILITY)
        return Figures(average_precision(truth, stated), float(-np.log(of_truth).mean()))

    def bodl_records(self, more_options: Sequence[str], run: Runner = _apart) -> Iterator[dict]:
        """Through the command that a user would type."""
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "predictions.jsonl"
            run(
                [
                    "evaluate",
                    str(self.path),
                    *self.options,
                    *more_options,
                    "--predictions",
                    str(path),
                ]
            )
            with path.open(encoding="utf-8") as lines:
                yield from map(json.loads, lines)

    def bodl_probabilities(
        self, more_options: Sequence[str] = (), run: Runner = _apart
    ) -> np.ndarray:
        probabilities = np.full(len(self.truth), np.nan)
        for record in self.bodl_records(more_options, run):
            if record.get("prediction") is not None:
                probabilities[record["row"]] = record["probabilities"].get(self.positive, 0)
        return probabilities


STREAMS = {
    stream.name: stream
    for stream in (
        EventStream("ci_tests", "--entity Name,Cycle"),
        EventStream(
            "food_inspections", "--entity License,DBA_Name --categorical Zip --ignore Address"
        ),
        EventStream(
            "football",
            "--entity home_team,away_team --same-entity home_team,away_team",
            positive="home",
        ),
        EventStream("hotel", "--entity agent,company"),
        EventStream(
            "incidents", "--entity caller_id,opened_by,assignment_group,subcategory --ignore number"
        ),
        EventStream(
            "retail_returns",
            "--entity CustomerID,StockCode,InvoiceNo --ignore Description",
            limit=200_000,
            timeout_s=2_592_060,
            timeout_label="0",
        ),
    )
}
