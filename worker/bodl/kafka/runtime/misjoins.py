"""Stops a new app whose labels plainly go to the wrong events, or to the wrong models.

An app that has joined many labels is only warned, as others by then depend on its predictions.
"""

from collections.abc import Sequence

import numpy as np

from bodl.core.join.label_join import LabelJoin
from bodl.core.join.tables import find_rows
from bodl.errors import BodlError
from bodl.kafka.topics.layout import Layout
from bodl.native.index import NO_ROW
from bodl.task import ModelTask

_NEW_UNTIL_LABELS = 1000  # Joined by one model.
_SAMPLED_LABELS = 64  # Of each model's.
_FEWEST_STRAYS = 20


class MisjoinCheck:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._is_new = True
        self._unmatched = 0

    def note_restored(self, task: ModelTask) -> None:
        self._is_new &= task.core.join.counters["joined_labels"] < _NEW_UNTIL_LABELS

    def check(self, tasks: Sequence[ModelTask]) -> None:
        if not self._is_new:
            return
        for task in tasks:
            if sentence := task.watch.about_wrong_label_id():
                raise BodlError(f"{sentence} With another field, start a new --app.")
        joins = [task.core.join for task in tasks]
        joined = [join.counters["joined_labels"] for join in joins]
        unmatched = sum(join.unmatched for join in joins)
        if unmatched > 1.1 * self._unmatched and not self._layout.shares_labels:
            self._unmatched = unmatched
            if 2 * _stray_share(joins) * unmatched > sum(joined):
                raise BodlError(
                    f"The labels in {self._layout.names.labels} do not reach the models that hold "
                    "their events, as they have another key or partitioner. Start a new --app "
                    "with --models 1, which takes labels with any key. Or produce the labels with "
                    "their events' keys and partitioner (Java uses murmur2, librdkafka CRC32)."
                )
        self._is_new = max(joined, default=0) < _NEW_UNTIL_LABELS


def _stray_share(joins: Sequence[LabelJoin]) -> float:
    """Of the labels that wait for their events, those whose event is in another model."""
    keys = np.concatenate([join.join.early.rows["key"][:_SAMPLED_LABELS] for join in joins])
    rows, is_stray = np.empty(len(keys), np.int64), np.zeros(len(keys), np.bool_)
    for join in joins:
        find_rows(join.join.events, keys, rows)
        is_stray |= rows != NO_ROW
    strays = int(is_stray.sum())
    return strays / int(np.count_nonzero(keys)) if strays >= _FEWEST_STRAYS else 0.0
