"""Reading and scoring records beside a task, with no effect on it."""

import dataclasses
from collections.abc import Mapping
from typing import NotRequired, Self, TypedDict

import numpy as np

from bodl.core.decide.batch import usable_threshold
from bodl.core.decide.flag_rate import FlagRate
from bodl.core.features.deriver import Deriver
from bodl.core.join.label_join import LabelJoin
from bodl.core.reasons import Explainer
from bodl.core.settings import StreamSettings
from bodl.core.stages.decode import DecodeStage
from bodl.core.stages.extract import ExtractStage
from bodl.core.unknown_fields import UnknownFields
from bodl.learner.decision import decided
from bodl.learner.learner import Learner
from bodl.learner.settings import ModelSettings
from bodl.learner.steps import NONE, Results, Steps
from bodl.read.codec.schema_source import SchemaSource
from bodl.read.inputs import Inputs, Rejection, RejectionCause
from bodl.read.merge import Batch
from bodl.read.records import Records
from bodl.sections import Section
from bodl_schemas import Reason


class Answer(TypedDict):
    """The fields of a Prediction that do not speak of a topic."""

    id: str | None
    prediction: str | None
    probabilities: dict[str, float]
    model_step: int
    reasons: NotRequired[list[Reason]]
    unknown_fields: NotRequired[list[str]]


class RecordReader:
    """Reads as a task does, with stages of its own, so that no warning of the task is moved."""

    def __init__(
        self, model: ModelSettings, stream: StreamSettings, schemas: SchemaSource | None = None
    ) -> None:
        self.model, self.stream = model, stream
        self._decode, self._extract = DecodeStage(schemas), ExtractStage()
        for stage in (self._decode, self._extract):
            stage.use_model(model)
            stage.configure(stream)

    @classmethod
    def of_snapshot(cls, sections: Mapping[str, Section], schemas: SchemaSource | None) -> Self:
        """With a task's stored settings, and without loading its model."""
        settings = {name: it.facts.get("settings", {}) for name, it in sections.items()}
        model = ModelSettings.from_facts(settings.pop("learner"))
        stream = {name: value for of_stage in settings.values() for name, value in of_stage.items()}
        reader = cls(model, StreamSettings.from_facts(stream), schemas)
        reader._extract.restore(sections[ExtractStage.section])
        return reader

    def read(self, batch: Batch, *, plainly: bool = False) -> tuple[Inputs, list[int]]:
        """With each record's event time. A few records are read sooner `plainly`."""
        decoded = self._decode.decode_plainly(batch) if plainly else self._decode.decode(batch)
        inputs = self._extract.extract(batch, decoded, watch=False)
        return inputs, self._extract.event_times(batch, inputs)


class RequestReader(RecordReader):
    """Reads only JSON. With the topic's schema, JSON of the right length could pass for Avro."""

    def __init__(self, model: ModelSettings, stream: StreamSettings) -> None:
        fields = dataclasses.replace(
            stream.fields,
            avro_schema=None,
            protobuf_descriptor=None,
            protobuf_message=None,
            protobuf_label_message=None,
        )
        super().__init__(model, dataclasses.replace(stream, fields=fields))
        self.unknown_fields = UnknownFields()


def _decided(
    results: Results, learner: Learner, flag_rates: Mapping[str, FlagRate], times_ms: list[int]
) -> list[int]:
    """An event may begin a flag rate's next period, so its threshold depends on its time."""
    settings, by_thresholds = learner.settings, {}
    if not flag_rates:
        return list(decided(results, learner.classes, settings).predicted.tolist())
    by_time = {
        time_ms: tuple(usable_threshold(it.threshold_at(time_ms)) for it in flag_rates.values())
        for time_ms in set(times_ms)
    }
    for moving in set(by_time.values()):
        thresholds = {**settings.thresholds, **dict(zip(flag_rates, moving, strict=True))}
        by_thresholds[moving] = decided(results, learner.classes, settings, thresholds).predicted
    return [int(by_thresholds[by_time[time_ms]][row]) for row, time_ms in enumerate(times_ms)]


def peek(
    reader: RequestReader,
    events: Records,
    join: LabelJoin,
    deriver: Deriver,
    learner: Learner,
    flag_rates: Mapping[str, FlagRate],
    reason_count: int,
) -> list[Answer | Rejection]:
    """The reasons are for the predicted class. A record's own label is not looked at.

    A repeat gets its first answer, and the present model's reasons for that.
    """
    batch = Batch(events, np.zeros(len(events.values), np.bool_))
    inputs, times_ms = reader.read(batch, plainly=True)
    features, classes = inputs.features, learner.classes
    unknown = reader.unknown_fields.find(features, learner)
    if inputs.kinds is not None:
        features = deriver.peek(features, inputs.kinds)
    if features.rows == 1:
        results = learner.predict_one(features)
    else:
        results = learner.predict(Steps.in_order(features, [None] * features.rows))
    predicted = _decided(results, learner, flag_rates, times_ms)
    firsts = {
        row: (it.results, step, int(it.results.predicted[step]), it.classes)
        for it in join.first_answers(inputs)
        for step, row in enumerate(it.positions.tolist())
    }

    def answer(row: int, label: int) -> Answer | Rejection:
        if row in inputs.rejected:
            return inputs.rejected[row]
        if not inputs.has_features[row]:
            return Rejection(
                RejectionCause.EMPTY, "The record is a label alone. Send an event's fields."
            )
        given, step, label, names = firsts.get(row) or (results, row, label, classes)
        probabilities = given.probabilities[step, : given.known_classes[step]].tolist()
        prediction = None if label == NONE else names[label]
        found: Answer = {
            "id": inputs.ids[row] or None,
            "prediction": prediction,
            "probabilities": dict(zip(names, probabilities, strict=False)),
            "model_step": int(given.model_steps[step]),
        }
        if reason_count:
            found["reasons"] = []
            if prediction in classes:
                label, explain = classes.index(prediction), Explainer(learner).reasons
                found["reasons"] = explain(features, inputs.kinds, row, label, reason_count)
        if row in unknown:
            found["unknown_fields"] = unknown[row]
        return found

    return [answer(row, label) for row, label in enumerate(predicted)]
