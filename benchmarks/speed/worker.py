"""The worker on a real broker beside Quix Streams, and its time outside the learner."""

import statistics
import time
from functools import partial

import numpy as np

from benchmarks.speed.learner import fastest
from benchmarks.support import peer
from benchmarks.support.report import Run, table
from benchmarks.support.rig import Pace, Rig, interleaved, local_rig, messages, ratios, spread
from bodl.core.settings import StreamSettings
from bodl.learner.settings import ModelSettings
from bodl.read.records import Records
from bodl.task import ModelTask, warm_up
from harness.streams import load

FORMATS = {"avro": "Avro", "json": "JSON"}
_RIVALS = {"default": "Quix + ARF", "paper": "Quix copying"}
_BATCH = 2000


def _bodl(rig: Rig, values: list[bytes], count: int, preset: str, format: str) -> Pace:
    options = "--preset", preset, "--output-format", format
    return Pace.of(rig.drain(lambda names: rig.worker(names, *options), values, count))


def _quix(rig: Rig, values: list[bytes], count: int, work: str, interval_s: float) -> Pace:
    def command(names) -> list[str]:
        topics = names.events, names.predictions
        return peer.command("quix_app", work, rig.bootstrap, names.app, *topics, interval_s)

    return Pace.of(rig.drain(command, values, count))


def _task_microseconds(values: list[bytes], format: str) -> float:
    """Decoding, joining, scoring and encoding: the partition task's time, less its learner's."""
    model, stream = ModelSettings(), StreamSettings(output_format=format)
    warm_up(model)
    task, seconds = ModelTask(0, model, stream), 0.0
    for start in range(0, len(values), _BATCH):
        part = values[start : start + _BATCH]
        offsets = list(range(start, start + len(part)))
        records = Records(offsets, offsets, [None] * len(part), part)
        seconds -= time.perf_counter()
        task.process(records)
        seconds += time.perf_counter()
    return 1e6 * (seconds - task.core.learner_seconds) / len(values)


def tables(run: Run) -> dict[str, str]:
    stream = load("elec2")[: run.size(None, 5000)]
    count, quix_interval_s = run.size(4 * len(stream), 60_000), run.size(1.0, 0.2)
    values = {format: messages(stream, count, format) for format in FORMATS}
    in_task = {it: _task_microseconds(values[it][: len(stream)], it) for it in FORMATS}
    rounds = stream[np.arange(count) % len(stream)]
    learner = fastest(rounds, 1, preset="default").cpu_microseconds
    with local_rig() as rig:
        _bodl(rig, values["avro"], count, "paper", "avro")  # Warms the broker's JVM up.
        cases = {
            f"bodl, `{preset}`, {name}": partial(_bodl, rig, values[format], count, preset, format)
            for preset in _RIVALS
            for format, name in FORMATS.items()
            if preset == "default" or format == "json"
        }
        quix = partial(_quix, rig, values["json"], interval_s=quix_interval_s)
        cases["Quix + ARF"] = partial(quix, count // 10, "arf")
        cases["Quix copying"] = partial(quix, count, "copy")
        paces = interleaved(cases, run.size(3, 1))

    def speed(name: str) -> str:
        rival = next((it for preset, it in _RIVALS.items() if f"`{preset}`" in name), None)
        if rival is None:
            return ""
        return f"{spread(ratios(paces[name], paces[rival]), '.1f')} x {rival}"

    def cpu_microseconds(name: str) -> float:
        return statistics.median(pace.cpu_microseconds for pace in paces[name])

    rows = [[name, *Pace.cells(rounds), speed(name)] for name, rounds in paces.items()]
    throughput = table(["Processor", "Records/s", "CPU µs", "Broker's CPU µs", "Speed"], rows)

    outside_rows = []
    for format, name in FORMATS.items():
        outside = cpu_microseconds(f"bodl, `default`, {name}") - learner
        share = outside / cpu_microseconds("Quix copying")
        parts = (outside, in_task[format], outside - in_task[format])
        outside_rows.append([name, *(f"{part:.1f}" for part in parts), f"{share:.0%}"])
    header = ["Format", "CPU µs", "Codecs, join, metrics", "Kafka client, loop", "Of Quix copying"]
    return {
        "worker": f"{throughput}\n\n{peer.versions('quixstreams', 'river')}.",
        "outside": table(header, outside_rows),
    }
