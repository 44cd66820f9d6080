"""An app's topics, and which of their partitions each model reads."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from bodl.kafka.client.reader import Place
from bodl.kafka.state.progress import Input, has_one_each, sources_of
from bodl.kafka.topics.names import TopicNames
from bodl.read.merge import InputPartition


class Topic(NamedTuple):
    partitions: int
    replicas: int
    id: str | None  # None where topics are not described.


@dataclass(frozen=True)
class Layout:
    """As it was when the worker started."""

    names: TopicNames
    topics: Mapping[str, Topic]
    models: int | None = None  # As chosen. None follows the partition count.
    # Of the outputs whose settings could be read. Infinite if no timestamp gets a record deleted.
    retention_ms: Mapping[str, float] = field(default_factory=dict)
    input_retention_s: float = 0.0  # How long all inputs are sure to keep a record.

    @property
    def partition_count(self) -> int:
        return self.topics[self.names.events].partitions

    @property
    def model_count(self) -> int:
        return self.models or self.partition_count

    @cached_property
    def inputs(self) -> tuple[Input, ...]:
        roles = {it.name: it.role for it in self.names.side_inputs if not it.is_among_events}
        found = ((name, self.topics[name]) for name in self.names.inputs)
        return tuple(Input(name, it.id, it.partitions, roles.get(name)) for name, it in found)

    @property
    def outputs(self) -> dict[int, str]:
        """By kind. All of them for a worker, and none for a command that only edits the state."""
        return {kind: it for kind, it in self.names.output_kinds.items() if it in self.topics}

    @property
    def is_one_per_partition(self) -> bool:
        return has_one_each(self.inputs, self.model_count)

    @property
    def subscription(self) -> tuple[str, ...]:
        """Topics with a partition for each model. Whoever is assigned partition N owns model N."""
        if self.is_one_per_partition:
            return self.names.shared_out
        return (self.names.ownership(self.model_count),)

    def sources(self, model: int) -> list[InputPartition]:
        return sources_of(model, self.model_count, self.inputs)

    def own_sources(self, model: int) -> list[InputPartition]:
        """Those that no other model reads."""
        return [it for it in self.sources(model) if not self.inputs[it.side].role]

    def place(self, source: InputPartition) -> Place:
        return self.inputs[source.side].topic, source.partition

    @property
    def shares_labels(self) -> bool:
        """Whether each model reads labels that are for other models' events."""
        return self.model_count > 1 and any(it.role == "labels" for it in self.inputs)

    def misfit(self) -> str | None:
        """Why the inputs cannot be shared out among the models, if they cannot."""
        events, *labels = (it for it in self.inputs if not it.role)
        count = self.model_count
        if count > events.partitions:
            return (
                f"{events.topic} has {events.partitions} partitions, so some of {count} models "
                f"would have none. Give --models {events.partitions} or fewer."
            )
        # A key's hash modulo the partition count then gives the same model in both topics.
        shared_evenly = not any(topic.partitions % count for topic in (events, *labels))
        if not labels or labels[0].partitions == events.partitions or shared_evenly:
            return None
        multiples = f", or each a multiple of {count}" if self.models else ""
        return (
            f"{events.topic} has {events.partitions} partitions and {labels[0].topic} has "
            f"{labels[0].partitions}, so labels would not meet their events. Give both topics the "
            f"same number{multiples}, or run with --models 1."
        )


def model_fields(model: int) -> dict[str, int]:
    """For logs and JSON. `partition` is the same number, under its name from before `--models`."""
    return {"model": model, "partition": model}
