"""Answers to requests, from the core's `peek`."""

import dataclasses
from typing import NotRequired, TypedDict

import numpy as np

from bodl.core.core import Core
from bodl.core.unknown_fields import UnknownFields
from bodl.learner.steps import NONE
from bodl.read.input_reader import InputReader
from bodl.read.inputs import Rejection, RejectionCause
from bodl.read.merge import Batch
from bodl.read.records import Records
from bodl.read.side_reader import SideReader
from bodl_schemas import Reason
from bodl_schemas.layout import is_beside_value


class Answer(TypedDict):
    """The fields of a Prediction, or of an Estimate, that do not speak of a topic."""

    id: str | None
    prediction: NotRequired[str | None]
    probabilities: NotRequired[dict[str, float]]
    value: NotRequired[float | None]
    mean: NotRequired[float | None]
    lower: NotRequired[float | None]
    upper: NotRequired[float | None]
    model_step: int
    reasons: NotRequired[list[Reason]]
    unknown_fields: NotRequired[list[str]]


class Requests:
    """Reads only JSON. With the topic's schema, JSON of the right length could pass for Avro."""

    def __init__(self, core: Core) -> None:
        self._core, stream = core, core.stream
        fields = dataclasses.replace(
            stream.fields,
            # A request is an event, whatever its message's key and headers would be.
            where=tuple(
                it
                for it in stream.fields.where
                if not is_beside_value(it.partition("=")[0].strip())
            ),
            avro_schema=None,
            protobuf_descriptor=None,
            protobuf_message=None,
            protobuf_label_message=None,
        )
        kinds = core.learner.settings.kinds
        self._reader = InputReader(
            kinds, fields, stream.limits, stream.readings, has_labels_topic=True
        )
        self._side_reader = SideReader(stream.side_inputs, 1, kinds, fields, stream.limits)
        self._unknown_fields = UnknownFields()

    def answers(self, events: Records, reason_count: int) -> list[Answer | Rejection]:
        """A repeat gets its first answer, and the present model's reasons for that."""
        batch = Batch(events, np.zeros(len(events.values), np.bool_))
        arrived = self._reader.read(batch, plainly=True)
        if self._side_reader.inputs:
            side_batch = self._side_reader.read(batch, arrived.inputs)
            arrived = self._core.side_joiner.peek(arrived, side_batch)
        features, results, repeats, inputs = self._core.peek(arrived.inputs)
        learner, classes = self._core.learner, self._core.learner.columns
        unknown = self._unknown_fields.find(inputs.features, learner)
        firsts = {
            row: (it.results, step, it.classes)
            for it in repeats
            for step, row in enumerate(it.positions.tolist())
        }

        def answer(row: int) -> Answer | Rejection:
            if row in inputs.rejected:
                return inputs.rejected[row]
            if not inputs.has_features[row] and inputs.labels[row] is None:
                wanted = " ".join(f"--where {it}" for it in self._core.stream.fields.where)
                return Rejection(
                    RejectionCause.EMPTY, f"The app scores only records with {wanted}."
                )
            if not inputs.has_features[row]:
                return Rejection(
                    RejectionCause.EMPTY, "The record is a label alone. Send an event's fields."
                )
            given, step, names = firsts.get(row) or (results, row, classes)
            probabilities = given.probabilities[step, : given.known_classes.item(step)].tolist()
            prediction = None if (label := given.predicted.item(step)) == NONE else names[label]
            found: Answer = {
                "id": inputs.ids[row] or None,
                **self._core.target.answer(label, probabilities, names),  # type: ignore[typeddict-item]
                "model_step": given.model_steps.item(step),
            }
            if reason_count:
                found["reasons"] = []
                if prediction in classes:
                    event = features, inputs.kinds, row, classes.index(prediction)
                    explainer = self._core.target.explainer(learner, self._core.typical, *event)
                    found["reasons"] = explainer.reasons(reason_count)
            if row in unknown:
                found["unknown_fields"] = unknown[row]
            return found

        return list(map(answer, range(len(inputs.ids))))
