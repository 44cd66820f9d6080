"""Finds the stretches of events that the labels have not covered. Their silence says nothing.

The join judges this as windows fall due. The trees use windows before then, so they judge it from
the sample, anew for each fit: a backlog of labels may yet cover a stretch.
"""

import numpy as np

from bodl.native.arrays import Flags, Int64s, Structs

_TOLERANCE = 8  # At a steady rate, a gap is so many times the usual once in millions.
_OUTAGES = 3  # So many of the longest gaps do not count towards the usual one.
_LEAST_COVERED = 512  # Labels within fewer events may be one burst, and show no usual gap.


def _uncovered(rows: Structs, events: int) -> tuple[Int64s, Int64s]:
    """Where each stretch starts, and where it ends."""
    as_they_came = rows["label"][rows["is_open"] & (rows["delay"] == 0)]
    if not len(as_they_came):
        return np.zeros(0, np.int64), np.zeros(0, np.int64)
    reported = np.unique(rows["event"][rows["label"] != np.bincount(as_they_came).argmax()])
    starts, ends = np.append(0, reported + 1), np.append(reported, events)
    gaps = np.sort(np.diff(reported))
    gaps = gaps[: len(gaps) - min(_OUTAGES, len(gaps) // 4)].astype(np.float64)
    usual = (gaps * gaps).sum() / max(gaps.sum(), 1)  # By length, as labels come in bursts.
    is_long = ends - starts > max(_TOLERANCE * usual, _LEAST_COVERED)
    return starts[is_long], ends[is_long]


def uncovered_events(rows: Structs, events: int) -> int:
    starts, ends = _uncovered(rows, events)
    return int((ends - starts).sum())


def is_uncovered(rows: Structs, events: int) -> Flags:
    """Only open windows are. The join has found the others to be covered."""
    starts, ends = _uncovered(rows, events)
    if events - (ends - starts).sum() < _LEAST_COVERED:
        return np.zeros(len(rows), np.bool_)
    begun, ended = (it.searchsorted(rows["event"], "right") for it in (starts, ends))
    is_within: Flags = rows["is_open"] & (begun > ended)
    return is_within
