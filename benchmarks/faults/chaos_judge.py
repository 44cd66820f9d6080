"""An undisturbed run of the same input in the committed order, and the comparison with it."""

from array import array
from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np

from bodl.core.join.layout import COUNTERS
from bodl.kafka.runtime.columns import to_records
from bodl.kafka.runtime.task_factory import exported_task
from bodl.task import ModelTask
from harness.rig import Rig


class Verdict(NamedTuple):
    expected: int
    lost: int
    duplicated: int
    differing: int


class Fingerprints:
    """Of each message: a hash of its key, and one of its key, value and timestamp."""

    def __init__(self) -> None:
        self.keys, self.wholes = array("q"), array("q")

    def add(self, message: tuple[bytes | None, bytes | None, int]) -> None:
        self.keys.append(hash(message[0]))
        self.wholes.append(hash(message))


def compare(expected: Fingerprints, seen: Fingerprints) -> Verdict:
    """Messages are told apart by key. One differs if it is not what the same place should hold."""
    _, kinds = np.unique(np.array(expected.keys + seen.keys, np.int64), return_inverse=True)
    surplus = np.bincount(kinds, [-1] * len(expected.keys) + [1] * len(seen.keys))
    shared = min(len(expected.wholes), len(seen.wholes))
    differing = np.array(expected.wholes[:shared]) != np.array(seen.wholes[:shared])
    lost, duplicated = -surplus[surplus < 0].sum(), surplus[surplus > 0].sum()
    return Verdict(len(expected.keys), int(lost), int(duplicated), int(differing.sum()))


def judge(rig: Rig) -> dict[str, Verdict]:
    """Each output topic's verdict, once the workers have stopped."""
    expected: dict[tuple[int, int], Fingerprints] = defaultdict(Fingerprints)
    for model in range(rig.model_count):
        for kind, partition, message in rig.model_outputs(model):
            expected[kind, partition].add(message)

    verdicts = {}
    for kind, topic in enumerate(rig.names.outputs):
        parts = []
        for partition in range(rig.partitions):
            seen = Fingerprints()
            for records in map(to_records, rig.batches(topic, partition)):
                for message in zip(records.keys, records.values, records.timestamps, strict=True):
                    seen.add(message)
            parts.append(compare(expected[kind, partition], seen))
        verdicts[topic] = Verdict(*map(sum, zip(*parts, strict=True)))
    return verdicts


def join_counts(task: ModelTask) -> Counter[str]:
    return Counter({name: task.counters[name] for name in COUNTERS})


def _summary(task: ModelTask) -> object:
    return (
        task.digest,
        task.learner.model_step,
        join_counts(task),
        task.accounts.quality()["pending"],
    )


def wrong_states(rig: Rig) -> int:
    """How many models end unlike the judge's. It raises if a kept snapshot lacks a block."""
    wrong, path = 0, rig.folder / "exported.bodl"
    for model, progress in rig.progress().items():
        for ref in reversed(progress.snapshots):
            rig.state("export", path, "--model", model, "--snapshot", ref.number, "--yes")
        with exported_task(path) as task:
            wrong += _summary(task) != _summary(rig.undisturbed_tasks[model])
    return wrong
