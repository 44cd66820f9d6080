"""`bodl serve` at 1,000 requests a second, beside River's forest behind the same server."""

import bisect
import contextlib
import json
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator

import httpx2
import numpy as np
import psutil
from confluent_kafka import TopicPartition

from benchmarks.faults.chaos_rig import local_app
from benchmarks.speed.serve_load import Answered, payments, request, send_on_schedule
from benchmarks.support import peer
from benchmarks.support.report import Run, table
from bodl_schemas import decode_prediction
from harness.cleanup import child_group, open_consumer
from harness.processes import eventually
from harness.rig import Rig

_PER_S = 1000  # Both requests and events.
_OPTIONS = ("--time-field", "time", "--entity", "customer,terminal", "--flag-rate", "1=0.01")
_DEFAULT_COMMITS = ("--commit-interval-ms", 100)
_WARM_UP = 500  # Requests that are not counted.
_TICKS_PER_BATCH = 10
_HEADER = (
    *("Model", "Learns", "Median, ms", "p99, ms", "Answers/s", "Server's CPU, %"),
    "Behind: median, p99, s",
)


@contextlib.contextmanager
def _server(rig: Rig, command: Callable[[int], list]) -> Iterator[tuple[int, psutil.Process]]:
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    log = rig.folder / "server.log"

    def is_ready() -> bool:
        assert process.poll() is None, log.read_text()
        with contextlib.suppress(httpx2.TransportError):
            return client.get(f"http://127.0.0.1:{port}/readyz").status_code == 200
        return False

    arguments = [sys.executable, "-m", *map(str, command(port))]
    with (
        log.open("w") as file,
        httpx2.Client(trust_env=False) as client,
        subprocess.Popen(
            arguments, stdout=file, stderr=file, process_group=child_group()
        ) as process,
    ):
        try:
            eventually(is_ready, "the server", 300)
            yield port, psutil.Process(process.pid)
        finally:
            process.terminate()


def _measured(
    server: tuple[int, psutil.Process],
    requests: list[bytes],
    each_tick: Callable[[int], None] = lambda _: None,
) -> tuple[list[str], list[Answered]]:
    port, process = server
    cpu_s, began = sum(process.cpu_times()[:2]), time.monotonic()
    answers = send_on_schedule(port, requests, _PER_S, each_tick)
    share = (sum(process.cpu_times()[:2]) - cpu_s) / (time.monotonic() - began)
    counted = answers[min(_WARM_UP, len(answers) // 2) :]
    median, p99 = np.percentile([1000 * (it.at - it.due_at) for it in counted], (50, 99))
    per_s = (len(counted) - 1) / (counted[-1].at - counted[0].at)
    return [f"{median:,.1f}", f"{p99:,.1f}", f"{per_s:,.0f}", f"{100 * share:.0f}"], answers


def _behind(committed: list[tuple[float, int]], answers: list[Answered]) -> str:
    steps = np.maximum.accumulate([it.model_step for it in answers]).tolist()
    firsts = ((at, bisect.bisect_left(steps, step)) for at, step in committed)
    # A step that the server had not reached when the requests ended counts until then.
    lags_s = [max(answers[min(first, len(answers) - 1)].at - at, 0) for at, first in firsts]
    return "{:.2f}, {:.2f}".format(*np.percentile(lags_s, (50, 99))) if lags_s else "no commit"


def _following(rig: Rig, server, requests: list[bytes], events: Iterator[bytes]) -> list[str]:
    committed: list[tuple[float, int]] = []
    config = rig.connection.consumer_config({"group.id": "bench", "fetch.wait.max.ms": 100})
    with open_consumer(config) as consumer:
        rig.feed(0).await_end()
        [end] = rig.offsets(topic := rig.names.predictions)
        consumer.assign([TopicPartition(topic, 0, end)])
        # An event goes through first, so that the reader is connected when the clock starts.
        rig.producer.produce(rig.names.events, next(events))
        eventually(lambda: (it := consumer.poll(0.1)) and not it.error(), "a prediction")

        def each_tick(tick: int) -> None:
            if tick % _TICKS_PER_BATCH:
                return
            for _ in range(_TICKS_PER_BATCH):
                rig.producer.produce(rig.names.events, next(events))
            rig.producer.poll(0)
            if messages := [it for it in consumer.consume(2000, 0) if not it.error()]:
                step = decode_prediction(messages[-1].value())["model_step"]
                committed.append((time.monotonic(), step))

        cells, answers = _measured(server, requests, each_tick)
    return [*cells, _behind(committed, answers)]


def tables(run: Run) -> dict[str, str]:
    count, trained = run.size((7000, 5000), (2000, 500))
    rows, events = [], payments(trained + 2 * count)
    asked = events[trained : trained + count]
    plain = list(map(request, asked))
    explained = [request(it, "" if at % 10 else "?explain=3") for at, it in enumerate(asked)]
    values, learning = (json.dumps(it).encode() for it in events), f"{_PER_S:,} events/s"
    with local_app() as (_, rig):
        rig.create()
        for _ in range(trained):
            rig.producer.produce(rig.names.events, next(values))
        worker = rig.feed(0).spawn(*_OPTIONS, *_DEFAULT_COMMITS)
        rig.await_end()
        options = ["bodl", "serve", *rig.target, "--state-dir", rig.folder]
        with _server(rig, lambda port: [*options, "--port", port]) as server:
            rows.append(["bodl", "nothing", *_measured(server, plain[: count // 2])[0], ""])
            rows.append(["bodl", learning, *_following(rig, server, plain, values)])
            cells = _following(rig, server, explained[: count // 2], values)
            rows.append(["bodl, a tenth with 3 reasons", learning, *cells])
        worker.stop()
        river = ["benchmarks.speed.serve_river", peer.site_packages()]
        for title, per_s, some in (("nothing", 0, count // 2), (learning, _PER_S, count)):
            with _server(rig, lambda port, rate=per_s: [*river, port, rate, trained]) as server:
                rows.append(["River ARF", title, *_measured(server, plain[:some])[0], ""])
    return {"serve": f"{table(_HEADER, rows, 2)}\n\n{peer.versions('river')}."}
