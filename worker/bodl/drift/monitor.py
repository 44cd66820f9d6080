"""Watches a learner's steps, and turns what the compiled scan finds into alerts."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Literal

import numpy as np

from bodl.drift import explain
from bodl.drift.alert import Action, Alert, ClassChange, FeatureChange, Kind
from bodl.drift.columns import BLOCK_RECORDS, settle_columns
from bodl.drift.cycles import CLOCK
from bodl.drift.errors import keep_watching, new_bursts
from bodl.drift.explain import Outcomes
from bodl.drift.moves import Move, open_moves, runs
from bodl.drift.quoting import Quoter, quoted_class
from bodl.drift.rare_values import new_bitmaps
from bodl.drift.scan import (
    CLASS,
    COUNTS,
    ERROR,
    FEATURE,
    FULL,
    RECENT_BLOCKS,
    RECENT_OUTCOMES,
    ScanState,
    scan,
)
from bodl.drift.series import SHIFT_EVIDENCE, settle
from bodl.drift.summary import summarise
from bodl.drift.triggers import new_rise
from bodl.drift.watched import WITHHELD, WatchedFeatures
from bodl.learner.steps import Results, Steps
from bodl.native.arrays import Arrays, Flags, Int64s, Struct, by_field, copied
from bodl.native.binding import Bound
from bodl.sections import Section

Detector = Literal["default", "ddm"]

_CLASS_WARM_UP_LABELS = 500
_CLASS_WARM_UP_LABELS_EACH = 20  # With many classes, it takes longer to have seen them all.
_MOST_UNLEARNED_CLASSES = 64
_LEAST_QUIET_RECORDS, _MOST_QUIET_RECORDS = 1024, 8192
_LEAST_RISE = 2.5  # Standard errors above the recent past.
_NAMED_EVIDENCE = 0.9  # A series with this much is named in an alert that another one set off.
_SHIFT_RECALLED_LABELS = 1000
_PLAIN_COUNTS = np.dtype(COUNTS.descr)
_NO_TIMES = np.zeros(0, np.int64)


class Monitor:
    """Alerts depend on the steps alone, and not on how they are cut into batches."""

    def __init__(self, detector: Detector = "default") -> None:
        self._detector = detector
        self._all_counts = np.zeros(1, COUNTS)
        self._clock = np.zeros(1, CLOCK)
        self._rise = new_rise()
        self._bursts = new_bursts()
        self._outcomes = np.zeros(RECENT_OUTCOMES, np.int32)
        self._block_ends = np.zeros((RECENT_BLOCKS, 2), np.int64)  # Labels scored, and learned.
        self._rare_values = new_bitmaps()
        self._uncounted_records = 0  # Those from before the bitmaps began.
        self._watch(WatchedFeatures())
        self._unlearned_classes: list[str] = []  # Digests of those reported while frozen.
        # The last feature alert's findings. The errors that they cause show when the labels come.
        self._recalled: list[FeatureChange] = []
        self._recalled_until = 0

    def observe(
        self,
        steps: Steps,
        results: Results,
        classes: Sequence[str],
        drifted: Flags,
        times_ms: Sequence[int] = (),
    ) -> list[Alert]:
        """Take in a batch that the learner has just processed. `drifted` is its own finding.

        `times_ms` has the event time of each row of the features, if that is known.
        """
        times = _NO_TIMES
        if len(times_ms):
            if len(times_ms) != steps.features.rows:
                raise ValueError("The alerts need one time for each row.")
            times = np.array(times_ms, np.int64)
        alerts: list[Alert] = []
        step = 0
        while step < len(steps.rows):
            step, reasons = self._scan(step, steps, results, drifted, times)
            if reasons == FULL:
                stored = self._watched.stored(int(self._counts["columns"]))
                self._watch(WatchedFeatures.from_stored(stored, 2 * len(self._watched.keys)))
                continue
            if reasons & FEATURE and self._is_more_than_time_passing():
                alerts.append(self._feature_alert(step, results, classes))
            if reasons & CLASS:
                alerts += self._class_alerts(step, steps, results, classes)
            if reasons & ERROR:
                alerts += self._error_alerts(step, results, classes)
            step += 1
        return alerts

    def erase_rare_values(self) -> None:
        """Nothing says whose a value is, so every one that an alert may not quote goes."""
        quoter = self._quoter()
        for row in range(int(self._counts["columns"])):
            if quoter.name_and_category(row)[1] == WITHHELD:
                self._watched.erase_category(row)

    def state(self) -> Section:
        facts = {
            "detector": self._detector,
            "unlearned_classes": list(self._unlearned_classes),
            "recalled": [asdict(shift) for shift in self._recalled],
            "recalled_until": self._recalled_until,
            "uncounted_records": self._uncounted_records,
        }
        arrays = copied(self._fixed_arrays())
        return Section(facts, arrays | self._watched.stored(int(self._counts["columns"])))

    @classmethod
    def from_state(cls, section: Section) -> "Monitor":
        monitor = cls(section.facts["detector"])
        for name, array in monitor._fixed_arrays().items():
            array[:] = section.arrays[name]
        monitor._watch(WatchedFeatures.from_stored(section.arrays))
        monitor._unlearned_classes = list(section.facts["unlearned_classes"])
        monitor._recalled = [FeatureChange(**shift) for shift in section.facts["recalled"]]
        monitor._recalled_until = section.facts["recalled_until"]
        monitor._uncounted_records = section.facts["uncounted_records"]
        return monitor

    @property
    def _counts(self) -> Struct:
        """Read by name, which takes far less time than a record's attribute."""
        return self._all_counts.view(_PLAIN_COUNTS)[0]

    def _watch(self, watched: WatchedFeatures) -> None:
        self._watched = watched
        fixed = self._all_counts, self._clock, self._rise, self._bursts
        recent = self._outcomes, self._block_ends, self._rare_values
        rows = watched.keys, watched.columns, watched.series, watched.tails, watched.names
        self._scanned = Bound(ScanState(*fixed, *recent, watched.index, *rows))

    def _fixed_arrays(self) -> Arrays:
        tables = {"counts": self._all_counts, "rise": self._rise, "bursts": self._bursts}
        tables |= {"clock": self._clock, "rare_values": self._rare_values}
        return by_field(tables) | {"outcomes": self._outcomes, "block_ends": self._block_ends}

    def _scan(
        self, step: int, steps: Steps, results: Results, drifted: Flags, times_ms: Int64s
    ) -> tuple[int, int]:
        return scan(
            step,
            self._detector == "ddm",
            steps.rows,
            *steps.features,
            times_ms,
            results.labels,
            results.known_classes,
            results.probabilities,
            results.model_steps,
            results.adapted,
            drifted,
            self._scanned,
        )

    def _is_more_than_time_passing(self) -> bool:
        """Take the shifts of the fields that tell the time as normal, and say if any are left."""
        used = int(self._counts["columns"])
        series = self._watched.series[:used]
        for move in runs(series, SHIFT_EVIDENCE):
            if self._watched.tells_the_time(move.row, used):
                settle(series[move.row, move.measure])
        return bool((series["evidence"] >= SHIFT_EVIDENCE).any())

    def _feature_alert(self, step: int, results: Results, classes: Sequence[str]) -> Alert:
        counts, used = self._counts, int(self._counts["columns"])
        series = self._watched.series[:used]
        onset = int(series["run_start"][series["evidence"] >= SHIFT_EVIDENCE].max())
        shifts = self._feature_shifts(runs(series, _NAMED_EVIDENCE))
        settle_columns(self._watched.series, used, _NAMED_EVIDENCE)
        self._fall_quiet()

        oldest_block = int(counts["records"]) // BLOCK_RECORDS - RECENT_BLOCKS + 1
        block = max(onset // BLOCK_RECORDS, oldest_block) % RECENT_BLOCKS
        scored, learned = self._block_ends[block].tolist()
        self._recalled = shifts
        self._recalled_until = (
            int(max(counts["records"], counts["labels"])) + _SHIFT_RECALLED_LABELS
        )
        outcomes = Outcomes.split(
            self._outcomes, int(counts["labels"]), int(counts["labels"]) - scored
        )
        since_onset = int(counts["records"]) - onset
        learning = results.model_steps[step] > learned
        return _alert("feature", step, results, since_onset, outcomes, shifts, classes, learning)

    def _fall_quiet(self) -> None:
        """Pause feature alerts, for longer while they keep following on each other's heels."""
        counts = self._counts
        soon = counts["records"] - counts["quiet_until"] < 2 * counts["quiet_records"]
        wanted = counts["quiet_records"] * (2 if soon else 0.5)
        counts["quiet_records"] = min(max(wanted, _LEAST_QUIET_RECORDS), _MOST_QUIET_RECORDS)
        counts["quiet_until"] = counts["records"] + counts["quiet_records"]

    def _only_ends_a_lull(self, outcomes: Outcomes) -> bool:
        """Whether the error rose above a young baseline, but not above what came before that."""
        bursts = self._bursts[0]
        young = bursts.baseline_records < len(outcomes.before) + len(outcomes.after)
        return bool(young and outcomes.rise < _LEAST_RISE * math.sqrt(1.0 + bursts.surplus))

    def _error_alerts(self, step: int, results: Results, classes: Sequence[str]) -> list[Alert]:
        counts, used = self._counts, int(self._counts["columns"])
        outcomes = Outcomes.split(self._outcomes, int(counts["labels"]), int(counts["rise_length"]))
        burst = (
            outcomes.sharpened() if counts["rise_length"] > explain.MOST_LABELS_AFTER else outcomes
        )
        outcomes = burst or outcomes
        if self._detector == "default" and self._only_ends_a_lull(outcomes):
            keep_watching(self._rise, self._bursts[0], explain.error_rate(outcomes.before) or 0.0)
            return []

        columns, series = self._watched.columns[:used], self._watched.series[:used]
        moves = runs(series, _NAMED_EVIDENCE)
        moves += open_moves(columns, series, int(counts["records"]) % BLOCK_RECORDS)
        shifts = self._feature_shifts(moves)
        since_onset = len(outcomes.after) if burst else int(counts["rise_length"])
        if not shifts and counts["labels"] - since_onset < self._recalled_until:
            shifts = self._recalled
        self._recalled = []
        learning = results.model_steps[step] > counts["learned_before"]
        alert = _alert("error", step, results, since_onset, outcomes, shifts, classes, learning)
        if burst is None and self._detector == "default":
            # The onset is older than most of the outcomes kept, but not than the test's baseline.
            before = explain.rate_before(self._bursts[0], since_onset, outcomes)
            alert = replace(alert, error_before=before)
            alert = replace(alert, summary=summarise(alert))
        return [alert]

    def _class_alerts(
        self, step: int, steps: Steps, results: Results, classes: Sequence[str]
    ) -> list[Alert]:
        counts, name = self._counts, str(steps.labels[step])
        warm_up = max(_CLASS_WARM_UP_LABELS, _CLASS_WARM_UP_LABELS_EACH * counts["classes"])
        learned = results.labels[step] < len(classes)
        if learned:
            counts["classes"] = results.labels[step] + 1
        digest = hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()[:16]
        if digest in self._unlearned_classes:
            return []
        if not learned:
            if len(self._unlearned_classes) == _MOST_UNLEARNED_CLASSES:
                return []
            self._unlearned_classes.append(digest)
        elif counts["labels"] <= warm_up:
            return []
        name = quoted_class(name, 1, classes)
        alert = Alert(
            step=step,
            model_step=int(results.model_steps[step]),
            kind="class",
            summary="",
            records_since_onset=1,
            error_before=None,
            error_after=None,
            features=(),
            classes=(ClassChange(name, 0.0, 1 / float(counts["labels"]), None, 1.0, "up"),),
            action="added_class" if learned else "none",
            bilevel_steps=0,
        )
        return [replace(alert, summary=summarise(alert))]

    def _feature_shifts(self, moves: list[Move]) -> list[FeatureChange]:
        watched, used = self._watched, int(self._counts["columns"])
        moves = [move for move in moves if not watched.tells_the_time(move.row, used)]
        return explain.feature_shifts(moves, watched, self._quoter())

    def _quoter(self) -> Quoter:
        used, records = int(self._counts["columns"]), int(self._counts["records"])
        counted = records - self._uncounted_records
        return Quoter(self._watched, used, self._rare_values, records, counted)


def _alert(
    kind: Kind,
    step: int,
    results: Results,
    since_onset: int,
    outcomes: Outcomes,
    features: list[FeatureChange],
    classes: Sequence[str],
    learning: bool,
) -> Alert:
    action: Action = "kept_learning" if learning else "none"
    alert = Alert(
        step=step,
        model_step=int(results.model_steps[step]),
        kind=kind,
        summary="",
        records_since_onset=since_onset,
        error_before=explain.error_rate(outcomes.before),
        error_after=explain.error_rate(outcomes.after),
        features=tuple(features),
        classes=tuple(explain.class_shifts(outcomes, classes)),
        action="bilevel_step" if outcomes.bilevel_steps else action,
        bilevel_steps=outcomes.bilevel_steps,
    )
    return replace(alert, summary=summarise(alert))
