"""What somebody should be told about a stream. Nothing here is stored or changes a result."""

import numpy as np

from bodl.core.core import Core
from bodl.core.join.same_id import about_reused_ids
from bodl.core.processed import Processed
from bodl.core.quality import diagnostics, label_warnings
from bodl.core.quality.accounts import Accounts
from bodl.core.quality.watch import FieldWatch, KeyWatch, LabelIdWatch
from bodl.learner.steps import NONE
from bodl.read.input_reader import InputReader
from bodl.read.merge import Batch
from bodl_producers.profile.labels import about_label_values, about_one_class, about_unknown_classes

_MANY_SKIPPED = 1000
_Sentences = dict[str, str | None]  # By code. None where all is well.


class StreamWatch:
    checks_fields = True  # Whether it examines the first records, which one model of many does.

    def __init__(self, core: Core, accounts: Accounts) -> None:
        self._core, self._accounts, self._join_watch = core, accounts, diagnostics.JoinWatch()
        self._most_features = 0
        # Since the first label, so that a long delay does not look like events that get none.
        self._recent_events = self._recent_labels = 0

    def watch_fields(self, reader: InputReader, has_labels_topic: bool) -> None:
        """Afresh, whenever the settings change."""
        stream, kinds = self._core.stream, self._core.learner.settings.kinds
        self._field_watch = FieldWatch(
            (*kinds.paths, *stream.readings.added_to(stream.fields).numeric)
        )
        self._extractor, self._key_watch, self._events_seen = reader.extractor, KeyWatch(), 0
        self._reader, self._has_labels_topic, self._latest_ms = reader, has_labels_topic, -1
        self._label_id_watch = LabelIdWatch(reader, stream.fields) if has_labels_topic else None

    def look_at(self, processed: Processed, batch: Batch) -> None:
        inputs, steps = processed.inputs, processed.steps
        if self.checks_fields:
            self._field_watch.look_at(inputs)
            if self._label_id_watch:
                self._label_id_watch.look_at(batch)
        self._key_watch.look_at(inputs, batch.records.keys)
        if inputs.kinds and self._core.join.has_time_field:
            self._latest_ms = int(inputs.kinds.times_ms.max(initial=self._latest_ms))
        self._events_seen += sum(inputs.has_features) if inputs.kinds else 0
        self._most_features = int(np.diff(inputs.features.starts).max(initial=self._most_features))
        labels = len(steps.labels) - steps.labels.count(None)
        if labels or self._recent_labels:
            labelled = (at for at, it in enumerate(steps.labels) if it is not None)
            first = 0 if self._recent_labels else next(labelled)
            self._recent_events += int(np.count_nonzero(steps.rows[first:] != NONE))
            self._recent_labels += labels

    def split_entities(self) -> list[str]:
        """The entity fields that are not the messages' key, and so may reach other models too."""
        return self._key_watch.split_entities()

    def about_wrong_label_id(self) -> str | None:
        return self._label_id_watch.warning(if_sure=True) if self._label_id_watch else None

    def warnings(self) -> dict[str, str]:
        """A sentence by code."""
        accounts = self._accounts
        found = self._about_fields() | self._about_waiting() | self._about_learning()
        found |= self._core.side_joiner.warnings()
        skipped = 0 if accounts.counters["predictions"] else accounts.counters["skipped_events"]
        if skipped >= _MANY_SKIPPED:
            found["nothing-selected"] = (
                f"None of {skipped:,} records matches --where, so nothing is predicted. Check its "
                "paths and values."
            )
        found["mostly-dead-letters"] = diagnostics.about_dead_letters(
            *accounts.scoreboard.recent_rejections, accounts.last_rejection
        )
        found[label_warnings.FIRST_WINDOW] = label_warnings.about_first_window(
            self._core.join.pending, accounts.first_close_ms
        )
        return {code: sentence for code, sentence in found.items() if sentence}

    def _about_fields(self) -> _Sentences:
        reader, weights = self._extractor.kind_reader, self._extractor.weights
        unseen, kinds = reader.unseen if reader else (), self._core.learner.settings.kinds
        return {
            "field-not-found": diagnostics.about_unseen_fields(
                unseen, kinds.time_field, self._events_seen
            ),
            "weight-not-found": weights.about_missing() if weights else None,
            "fields-left-out": diagnostics.about_fields_left_out(self._extractor.left_out),
            "small-times": diagnostics.about_small_times(
                kinds.time_field, self._core.habits.time_unit, self._latest_ms, self._events_seen
            ),
            "label-has-own-id": self._label_id_watch.warning() if self._label_id_watch else None,
            "label-may-be-unsent": None
            if self._has_labels_topic or self._core.stream.join.timeout_label
            else diagnostics.about_default_labels(self._reader.default_labels),
            **self._field_watch.warnings(),
        }

    def _about_waiting(self) -> _Sentences:
        join, history = self._core.join, self._core.deriver.history
        counters, evicted = join.counters, None
        if history:
            evicted = diagnostics.about_evicted_entities(history.evictions, history.max_entities)
        return {
            "unmatched-labels": self._join_watch.about_unmatched_labels(counters, join.unmatched),
            "labels-silent": label_warnings.about_held_windows(join.windows.held_events),
            "sampling": label_warnings.about_sampling(join.share, join.pending),
            "reused-ids": about_reused_ids(join.answer_log.reused_share, counters),
            "entities-evicted": evicted,
        }

    def _about_learning(self) -> _Sentences:
        learner, events = self._core.learner, self._accounts.counters["predictions"]
        labels, settings = learner.model_step, learner.settings
        classes = learner.classes if labels or not settings.regression else []
        share = self._recent_labels / self._recent_events if self._recent_events else 1.0
        named = (*settings.thresholds, *settings.class_weights)
        if self._core.stream.join.timeout_label is None:
            no_labels = diagnostics.about_missing_labels(events, len(classes))
            one_class = about_one_class(classes, labels, share)
        else:
            no_labels, one_class = None, label_warnings.about_only_timeouts(classes, labels)
        return {
            "class-spellings": diagnostics.about_class_spellings(classes),
            "no-labels": no_labels,
            "label-not-a-class": about_label_values(classes, labels),
            "one-class": one_class,
            "unknown-class": about_unknown_classes(named, classes, labels),
            "too-wide": diagnostics.about_wide_records(self._most_features, settings.max_inputs),
        }
