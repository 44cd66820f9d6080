"""The extract stage: from decoded values to ids, features and labels."""

from collections.abc import Collection
from typing import Any

from bodl.core.quality.diagnostics import about_fields_left_out, about_unseen_fields
from bodl.core.quality.watch import FieldWatch, KeyWatch
from bodl.core.settings import StreamSettings
from bodl.core.stages.decode import Decoded
from bodl.core.stages.stage import Stage
from bodl.learner.settings import ModelSettings
from bodl.read.codec.fast.reader import Read
from bodl.read.codec.protobuf import ProtobufRecord
from bodl.read.extractor import Extracted, Extractor, gather
from bodl.read.inputs import Inputs, Rejection
from bodl.read.merge import Batch
from bodl.sections import Section
from bodl_schemas.fields import MOST_LEFT_OUT

_BOOLEANS: dict[str | None, str] = {
    spelling: name for name in ("true", "false") for spelling in (name.title(), name.upper())
}


class ExtractStage(Stage):
    section = "extract"
    setting_names = ("fields", "readings")
    checks_fields = True
    has_labels_topic = False
    _boolean_classes = False

    def use_model(self, model: ModelSettings) -> None:
        self._kinds = model.kinds

    def configure(self, settings: StreamSettings) -> None:
        self._kinds.check_against(settings.fields)
        fields, readings = settings.readings.added_to(settings.fields), settings.readings.by_field
        self._extractor = Extractor(fields, settings.limits, self._kinds, readings)
        self._label_field, self._corrects = settings.fields.label_field, settings.join.corrections
        self._events_seen = 0
        self._field_watch = FieldWatch((*self._kinds.paths, *fields.numeric))
        self.key_watch = KeyWatch()

    def extract(self, batch: Batch, decoded: Decoded, *, watch: bool = True) -> Inputs:
        """Any fault of a record is in the result's `rejected`."""
        read, positions, values, keys = decoded
        inputs = None if read is None else self._noted(read)
        if inputs is None or positions:
            is_label = batch.is_label.tolist()
            outcomes = (
                self._extract_one(value, keys[position], is_label[position])
                for position, value in zip(positions, values, strict=True)
            )
            rest = gather(outcomes, self._extractor.kind_reader)
            inputs = rest if inputs is None else inputs.patched(list(positions), rest)
        if self._boolean_classes:
            inputs = inputs._replace(labels=[_BOOLEANS.get(it, it) for it in inputs.labels])
        if watch:
            if self.checks_fields:
                self._field_watch.look_at(inputs)
            self.key_watch.look_at(inputs, batch.records.keys)
        if inputs.kinds:
            self._events_seen += sum(inputs.has_features)
            if not self._kinds.time_field:
                inputs.kinds.times_ms[:] = batch.records.timestamps
        return inputs

    def _noted(self, read: Read) -> Inputs:
        """What the compiled reader saw counts for the warnings as if the extractor had seen it."""
        left_out = self._extractor.left_out
        left_out.update(read.left_out[: max(MOST_LEFT_OUT - len(left_out), 0)])
        if reader := self._extractor.kind_reader:
            reader.unseen.difference_update(read.kinds_found)
        if weights := self._extractor.weights:
            weights.note(sum(read.inputs.has_features), read.inputs.weights is not None)
        return read.inputs

    def adopt_classes(self, classes: Collection[str]) -> None:
        """A model that learned a file's True as the class "true" takes a topic's "True" for it."""
        self._boolean_classes = bool(classes) and set(classes) <= {"true", "false"}

    def state(self) -> Section:
        facts = {
            "boolean_classes": self._boolean_classes,
            "has_labels_topic": self.has_labels_topic,
        }
        return Section(facts, {})

    def restore(self, section: Section) -> None:
        self._boolean_classes = section.facts["boolean_classes"]
        self.has_labels_topic = section.facts["has_labels_topic"]

    def event_times(self, batch: Batch, inputs: Inputs) -> list[int]:
        """With a time field, a record that lacks it has no time: two clocks are never mixed."""
        if inputs.kinds and self._kinds.time_field:
            times_ms: list[int] = inputs.kinds.times_ms.tolist()
            return times_ms
        return batch.records.timestamps

    def _extract_one(self, value: Any, key: bytes | None, is_label: bool) -> Extracted | Rejection:
        if isinstance(value, Rejection):
            return value
        if isinstance(value, ProtobufRecord):
            # With corrections, the labels topic may be there only to correct the events' own.
            comes_later = self.has_labels_topic and not (is_label or self._corrects)
            value.drop_default_label(self._label_field, comes_later=comes_later)
        try:
            return self._extractor.extract(value, key, label_only=is_label)
        except Rejection as rejection:
            return rejection

    def warnings(self) -> dict[str, str | None]:
        reader, weights = self._extractor.kind_reader, self._extractor.weights
        return {
            "field-not-found": about_unseen_fields(
                reader.unseen if reader else (), self._kinds.time_field, self._events_seen
            ),
            "weight-not-found": weights.about_missing() if weights else None,
            "fields-left-out": about_fields_left_out(self._extractor.left_out),
            **self._field_watch.warnings(),
        }
