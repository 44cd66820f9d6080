"""A task that costs almost nothing, and each of whose outputs depends on all its input so far."""

import sys
import zlib
from collections import Counter
from dataclasses import dataclass
from types import SimpleNamespace

from bodl.core.join.windows import Windows
from bodl.core.quality.figures import Quality
from bodl.kafka.runtime.task_factory import TaskFactory
from bodl.read.records import Outgoing, Outputs
from bodl.sections import Section

_NOTHING = Outgoing([], [], [])


def chained(digest, value):
    return zlib.crc32(value, digest)


class ChainTask:
    """It answers each record with its step and digest: an event as a prediction, and a label as a
    dead letter, so that the outputs show the whole order.
    """

    windows = Windows()
    last_alert = blocks = first_close_ms = before_learning = checks_fields = merge_times = None
    table_sides = label_sides = unread = ()
    fits_cpu_s = unmatched = 0

    def __init__(self, factory, step=0, digest=0):
        self._process = factory.process
        self.learner = SimpleNamespace(model_step=step, settings=factory.model, classes=[])
        self.digest = digest
        # It stands for each of a task's parts too.
        self.reader = self.core = self.join = self.writer = self.accounts = self.watch = self
        self.side_joiner = self
        self.counters, self.thresholds = Counter(), {}

    def process_batch(self, batch):
        records, sides = batch.records, [Outgoing([], [], [], None, []) for _ in range(2)]
        if self.before_learning:
            self.before_learning()
        rows = zip(records.values, batch.is_label.tolist(), batch.partitions.tolist(), strict=True)
        for value, is_label, partition in rows:
            self.learner.model_step += 1
            self.digest = chained(self.digest, value)
            outgoing = sides[is_label]
            outgoing.keys.append(value)
            outgoing.values.append(b"%d %d" % (self.learner.model_step, self.digest))
            outgoing.timestamps.append(0)
            outgoing.partitions.append(partition)
        # Other threads run meanwhile, and could see a model that is ahead of its journal.
        self._process.sleep(0.003 * len(records.offsets))
        return Outputs(sides[0], _NOTHING, sides[1])

    def read_ahead(self, batch):
        pass

    def records_without_waiting(self):
        return sys.maxsize

    def state(self):
        padding = "." * (self.digest % 200)  # So that the number of chunks rises and falls.
        facts = {"step": self.learner.model_step, "digest": self.digest, "padding": padding}
        return {"chain": Section(facts, {})}

    def quality(self):
        return {"pending": 0, "held": 0, "sampled_share": 1.0}

    def live_quality(self):
        return Quality()

    def figures(self):
        return []

    def warnings(self):
        return {}

    def about_wrong_label_id(self):
        return None

    def split_entities(self):
        return []

    def retune(self, model, stream):
        return False


@dataclass(frozen=True)
class ChainFactory(TaskFactory):
    process: object = None

    def warm_up(self, names):
        pass

    def new(self, number, names, blocks=None):
        return ChainTask(self)

    def restored(self, number, names, sections, blocks=None):
        facts = sections["chain"].facts
        return ChainTask(self, facts["step"], facts["digest"])
