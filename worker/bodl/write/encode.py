"""From predictions, alerts and rejections to messages."""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from bodl.core.processed import Processed
from bodl.core.settings import StreamSettings
from bodl.core.target import Target
from bodl.learner.steps import NONE, Results
from bodl.native.arrays import Int64s
from bodl.read.codec.schema_source import SchemaSource
from bodl.read.inputs import Inputs
from bodl.read.merge import Batch
from bodl.read.records import Outgoing, Outputs, Records
from bodl.sections import Section
from bodl.write.encoder import Encoder, dead_letter
from bodl.write.named_features import maps_of
from bodl.write.predictions import Predictions
from bodl_schemas import DEAD_LETTER, DRIFT_ALERT, LOGGED_FEATURES, LoggedFeatures

_Item = TypeVar("_Item")


class OutputWriter:
    def __init__(
        self, model_number: int, topics: tuple[str, str | None], registry: SchemaSource | None
    ) -> None:
        self.last_alert: dict[str, Any] | None = None
        self._model_number, self._topics, self._registry = model_number, topics, registry
        self.side_topics: dict[int, str] = {}  # By their place among the inputs.
        self._event_offset = -1  # The latest seen, which is where an alert says that it fired.

    def configure(self, settings: StreamSettings, target: Target) -> None:
        self._format, self._target = settings.output_format, target
        wanted = {
            target.explanation_contract: settings.answers.explain,
            LOGGED_FEATURES: settings.answers.log_features,
        }
        self._optional = [contract for contract, is_wanted in wanted.items() if is_wanted]
        self._encoder: Encoder | None = None

    def encoder(self) -> Encoder:
        """Made on first use, which may raise RegistryUnavailable."""
        if self._encoder is None:
            answer = self._target.answer_contract
            self._encoder = Encoder(self._format, self._registry, self._optional, answer)
        return self._encoder

    def encode(self, batch: Batch, processed: Processed, classes: Sequence[str]) -> Outputs:
        outputs = Outputs(
            self._predictions(batch, processed, classes),
            self._alerts(batch, processed),
            self._dead_letters(batch, processed),
        )
        if processed.reasons:
            outputs = outputs._replace(explanations=self._explanations(batch, processed, classes))
        if LOGGED_FEATURES in self._optional:
            outputs = outputs._replace(features=self._features(batch, processed))
        self._event_offset = self._latest_event_offset(batch, len(batch.is_label))
        return outputs

    def _predictions(self, batch: Batch, processed: Processed, classes: Sequence[str]) -> Outgoing:
        inputs, steps = processed.inputs, np.flatnonzero(processed.steps.rows != NONE)
        positions = processed.positions[steps]
        outgoing = self._answers(batch, inputs, positions, processed.results, steps, classes)
        for repeated, results, former_classes, is_current in processed.repeats:
            if not is_current:
                steps = np.arange(len(repeated))
                again = self._answers(batch, inputs, repeated, results, steps, former_classes)
                for at, value in zip(positions.searchsorted(repeated), again.values, strict=True):
                    outgoing.values[at] = value
        return outgoing

    def _answers(
        self,
        batch: Batch,
        inputs: Inputs,
        answered: Int64s,
        results: Results,
        steps: Int64s,
        classes: Sequence[str],
    ) -> Outgoing:
        records = batch.records
        positions = None if len(steps) == len(inputs.ids) else answered.tolist()
        partitions = self._partitions(batch)[slice(None) if positions is None else positions]
        columns = Predictions(
            partitions,
            classes,
            _pick(inputs.ids, positions),
            _pick(inputs.labels, positions),
            _pick(records.offsets, positions),
            results.predicted[steps],
            results.known_classes[steps],
            results.probabilities[steps],
            results.model_steps[steps],
            self._target,
        )
        outgoing = self.encoder().predictions(columns, *_keys_and_times(records, positions))
        return self._placed(outgoing, partitions)

    def _explanations(self, batch: Batch, processed: Processed, classes: Sequence[str]) -> Outgoing:
        records, results, partitions = batch.records, processed.results, self._partitions(batch)
        positions, target = processed.positions[list(processed.reasons)].tolist(), self._target
        explanations = [
            {
                "id": processed.inputs.ids[position] or None,
                "partition": int(partitions[position]),
                "offset": records.offsets[position],
                **target.explained(
                    target.answer(
                        results.predicted[step], results.probabilities[step].tolist(), classes
                    )
                ),
                "model_step": int(results.model_steps[step]),
                "reasons": reasons,
            }
            for position, (step, reasons) in zip(positions, processed.reasons.items(), strict=True)
        ]
        keys, times = _keys_and_times(records, positions)
        outgoing = self.encoder().messages(target.explanation_contract, explanations, keys, times)
        return self._placed(outgoing, partitions[positions])

    def _features(self, batch: Batch, processed: Processed) -> Outgoing:
        """A repeat has none, since its answer rests on those of the first record."""
        steps, partitions = np.flatnonzero(processed.is_new_event), self._partitions(batch)
        positions = processed.positions[steps].tolist()
        maps = maps_of(processed.features, processed.steps.rows[steps])
        records: list[LoggedFeatures] = [
            {
                "id": processed.inputs.ids[position] or None,
                "partition": int(partitions[position]),
                "offset": batch.records.offsets[position],
                "model_step": int(processed.results.model_steps[step]),
                "features": features,
                "truncated": False,
            }
            for position, step, features in zip(positions, steps.tolist(), maps, strict=True)
        ]
        outgoing = self.encoder().features(records, *_keys_and_times(batch.records, positions))
        return self._placed(outgoing, partitions[positions])

    def _alerts(self, batch: Batch, processed: Processed) -> Outgoing:
        records = batch.records
        positions = [int(processed.positions[alert.step]) for alert in processed.alerts]
        alerts = []
        for alert, position in zip(processed.alerts, positions, strict=True):
            offset = self._latest_event_offset(batch, position + 1)
            alerts.append({"partition": self._model_number, "offset": offset} | alert.record())
            self.last_alert = {
                "kind": alert.kind,
                "offset": offset,
                "model_step": alert.model_step,
                "timestamp_ms": records.timestamps[position],
            }
        return self.encoder().messages(DRIFT_ALERT, alerts, *_keys_and_times(records, positions))

    def _dead_letters(self, batch: Batch, processed: Processed) -> Outgoing:
        records, (events_topic, labels_topic) = batch.records, self._topics
        partitions = self._partitions(batch)
        topics, sides = {0: events_topic} | self.side_topics, batch.all_sides
        letters = [
            dead_letter(
                topics.get(int(sides[position]), labels_topic or ""),
                int(partitions[position]),
                records,
                position,
                rejection,
            )
            for position, rejection in processed.rejected.items()
        ]
        positions = list(processed.rejected)
        keys, times = _keys_and_times(records, positions)
        outgoing = self.encoder().messages(DEAD_LETTER, letters, keys, times)
        # A side input's partitions are not this model's alone, and its output partitions must be.
        is_side = np.isin(sides[positions], list(self.side_topics)) if positions else False
        return self._placed(outgoing, np.where(is_side, self._model_number, partitions[positions]))

    def _partitions(self, batch: Batch) -> Int64s:
        if batch.partitions is None:
            return np.full(len(batch.is_label), self._model_number, np.int64)
        return batch.partitions

    def _placed(self, outgoing: Outgoing, partitions: Int64s) -> Outgoing:
        if (partitions == self._model_number).all():
            return outgoing
        return outgoing._replace(partitions=partitions.tolist())

    def _latest_event_offset(self, batch: Batch, end: int) -> int:
        """In the partition that has the model's number, which is the one that alerts name."""
        is_ours = self._partitions(batch)[:end] == self._model_number
        events = np.flatnonzero(~batch.is_label[:end] & is_ours)
        return batch.records.offsets[events[-1]] if len(events) else self._event_offset

    def state(self) -> Section:
        return Section({"last_alert": self.last_alert, "event_offset": self._event_offset}, {})

    def restore(self, section: Section) -> None:
        self.last_alert = section.facts["last_alert"]
        self._event_offset = section.facts["event_offset"]


def _pick(column: list[_Item], positions: list[int] | None) -> list[_Item]:
    """The items at those positions, or with None all of them."""
    return column if positions is None else [column[position] for position in positions]


def _keys_and_times(
    records: Records, positions: list[int] | None
) -> tuple[list[bytes | None], list[int]]:
    return _pick(records.keys, positions), _pick(records.timestamps, positions)
