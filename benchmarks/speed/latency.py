"""How long a record takes to reach a `read_committed` reader, and a worker to start."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import psutil
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition

from benchmarks.support.report import Run, table
from benchmarks.support.rig import Rig, interleaved, local_rig, messages, spread
from bodl.kafka.topics.names import TopicNames
from bodl.learner.settings import ModelSettings
from bodl.task import warm_up
from harness.cleanup import open_consumer
from harness.streams import load

RATE = 10_000
INTERVALS_MS = (100, 10)
_BARE = "Bare copy loop"


@contextlib.contextmanager
def _reader(rig: Rig, names: TopicNames) -> Iterator[Consumer]:
    settings = {"group.id": "reader", "isolation.level": "read_committed"}
    with open_consumer(rig.client | settings | {"enable.auto.commit": False}) as it:
        it.assign([TopicPartition(names.predictions, 0, OFFSET_BEGINNING)])
        yield it


def _worker(rig: Rig, names: TopicNames, interval_ms: int) -> list[str]:
    return rig.worker(names, "--commit-interval-ms", interval_ms)


def _copy_loop(rig: Rig, names: TopicNames, interval_ms: int) -> list[str]:
    """In our own environment, so that it has the same Kafka client."""
    script = Path(__file__).parents[1] / "peers" / "copy_loop.py"
    where = (rig.bootstrap, names.app, names.events, names.predictions)
    return [sys.executable, str(script), *where, str(interval_ms)]


def _latencies_ms(
    rig: Rig,
    values: list[bytes],
    command: Callable[[Rig, TopicNames, int], list[str]],
    interval_ms: int,
    seconds: int,
) -> np.ndarray:
    """Counted from when each record was due to be sent, so that a late producer hides nothing."""
    names, producer, count = rig.new_app(), Producer(rig.client), RATE * seconds
    arrivals: list[float] = []
    with rig.running(command(rig, names, interval_ms)), _reader(rig, names) as reader:
        rig.await_group(names)
        began, sent = time.monotonic(), 0
        while len(arrivals) < count:
            rig.check(began + seconds)
            due = min(int((time.monotonic() - began) * RATE), count)
            for row in range(sent, due):
                producer.produce(names.events, values[row])
            sent = due
            producer.poll(0)
            received = len(reader.consume(5000, 0.001))
            arrivals += [time.monotonic() - began] * received
    # One partition keeps its order, so the n-th prediction answers the n-th event.
    return 1000 * (np.array(arrivals) - np.arange(count) / RATE)


def _start_seconds(rig: Rig, values: list[bytes]) -> list[float]:
    """For an app's first start, and for a restart from its snapshot."""
    names, producer, seconds = rig.new_app(), Producer(rig.client), []
    with _reader(rig, names) as reader:
        for _ in range(2):
            for value in values:
                producer.produce(names.events, value)
            producer.flush()
            began, arrivals = time.monotonic(), []
            with rig.running(rig.worker(names)):
                while len(arrivals) < len(values):
                    rig.check(began)
                    received = len(reader.consume(len(values), 0.01))
                    arrivals += [time.monotonic() - began] * received
            seconds.append(arrivals[0])
    return seconds


def tables(run: Run) -> dict[str, str]:
    warm_up(ModelSettings())
    settling_s, measured_s = run.size((1, 4), (1, 2))
    stream = load("elec2")[: run.size(None, 5000)]
    values = messages(stream, RATE * (settling_s + measured_s), "avro")
    rows = []
    with local_rig() as rig:
        for interval_ms in INTERVALS_MS:
            psutil.cpu_times_percent()  # The next call counts from here.
            cases = {
                name: partial(
                    _latencies_ms, rig, values, command, interval_ms, settling_s + measured_s
                )
                for name, command in (("bodl", _worker), (_BARE, _copy_loop))
            }
            found = interleaved(cases, run.size(3, 1))
            stolen = f"{getattr(psutil.cpu_times_percent(), 'steal', 0):.1f}"
            figures = {
                name: np.percentile(np.array(rounds)[:, settling_s * RATE :], [50, 99], axis=1)
                for name, rounds in found.items()
            }
            for name, (medians, tails) in figures.items():
                against = spread(tails / figures[_BARE][1], ".2f") if name != _BARE else ""
                cells = spread(medians, ".0f"), spread(tails, ".0f"), against
                rows.append([f"{interval_ms} ms", name, *cells, stolen])
        starts = np.median([_start_seconds(rig, values[:500]) for _ in range(run.size(3, 1))], 0)
    start_rows = [
        [name, f"{seconds:.2f}"]
        for name, seconds in zip(("New app", "Restart from a snapshot"), starts, strict=True)
    ]
    header = [
        "Commit interval",
        "Processor",
        "Median, ms",
        "p99",
        "Against the loop",
        "Stolen CPU, %",
    ]
    return {
        "latency": table(header, rows, 2),
        "start": table(["Start", "Seconds to the first prediction"], start_rows),
    }
