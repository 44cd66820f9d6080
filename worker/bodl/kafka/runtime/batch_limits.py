"""How much one call of a task is given, so that it takes little time and little memory."""

import bisect
import itertools
from collections.abc import Callable

from bodl.kafka.clock import Clock
from bodl.read.merge import Batch
from bodl.read.records import Outputs, Records

BATCH_S = 0.05  # Batches are sized to take about this long, whatever a record costs.
FIRST_RECORDS, MOST_RECORDS = 64, 4096
_INPUT_BYTES, _OUTPUT_BYTES = 1 << 20, 4 << 20
_GROWTH = 4
_LONGEST_SMALL_BATCH_S = 0.5


class BatchLimits:
    """One model's. A batch may always hold one record, however large."""

    def __init__(self) -> None:
        self.records = FIRST_RECORDS
        self.bytes = _INPUT_BYTES  # Of keys and values.
        self.is_measured = False  # Until then, the limits are a guess.
        self._prediction_bytes = 1

    def measure(
        self, process: Callable[[Batch], Outputs], batch: Batch, clock: Clock
    ) -> tuple[Outputs, float]:
        """Process a batch, and fit the limits to what it cost. Also gives the seconds it took."""
        began, cpu_before = clock.now(), clock.cpu_s()
        outputs = process(batch)
        seconds = clock.now() - began
        self.observe(batch.records, outputs, seconds, clock.cpu_s() - cpu_before)
        return outputs, seconds

    def observe(self, records: Records, outputs: Outputs, seconds: float, cpu_s: float) -> None:
        count = len(records.offsets)
        # A small batch is mostly overhead, and says little unless it was slow all the same.
        if count * 2 > self.records or seconds > 2 * BATCH_S:
            fitting = int(count * BATCH_S / max(seconds, 1e-9))
            # Where the processor is scarce, ever smaller batches would spend it all on overhead.
            lasting = max(cpu_s / BATCH_S, seconds / _LONGEST_SMALL_BATCH_S, 1e-9)
            fitting = max(fitting, min(int(count / lasting), 4 * FIRST_RECORDS))
            self.records = min(fitting, _GROWTH * self.records, MOST_RECORDS)
            self.is_measured = True
        if outputs.predictions.values:  # Each names every class, so the latest is the longest.
            self._prediction_bytes = len(outputs.predictions.values[-1])
        self.records = max(1, min(self.records, _OUTPUT_BYTES // self._prediction_bytes))
        # If the records suddenly grow, these limits say little about their cost.
        expected = records.size_bytes() * self.records // count
        self.bytes = min(max(2 * expected, _INPUT_BYTES // 16), _INPUT_BYTES)

    def split(self, batch: Batch) -> tuple[Batch, Batch]:
        """As much of its beginning as fits, and the rest."""
        head = batch.records.cut(0, self.records)
        count = len(head.offsets)
        if head.size_bytes() > self.bytes:
            sizes = (len(k or b"") + len(v or b"") for k, v in zip(*head[2:4], strict=True))
            count = max(1, bisect.bisect(list(itertools.accumulate(sizes)), self.bytes))
        return batch.cut(0, count), batch.cut(count)
