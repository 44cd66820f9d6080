"""The server's Prometheus metrics."""

import functools
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from bodl.serve.models import Models

_BUCKETS_S = (0.0005, 0.001, 0.002, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5)


class _ModelCollector(Collector):
    def __init__(self, models: Models) -> None:
        self._models = models

    def collect(self) -> Iterator[Metric]:
        steps = GaugeMetricFamily("bodl_serve_model_step", "Labels learned.", labels=["model"])
        stale = GaugeMetricFamily(
            "bodl_serve_stale_seconds",
            "Since the model was last known to be the newest that is committed.",
            labels=["model"],
        )
        for number, step in self._models.served().steps.items():
            steps.add_metric([str(number)], step)
            if (seconds := self._models.stale_s(number)) is not None:
                stale.add_metric([str(number)], seconds)
        yield from (steps, stale)
        yield CounterMetricFamily("bodl_serve_loads", "Snapshots loaded.", self._models.loads)


class ServeMetrics:
    def __init__(self, models: Models) -> None:
        self.registry = registry = CollectorRegistry()
        registry.register(_ModelCollector(models))
        ProcessCollector(registry=registry)
        requests = Counter(
            "bodl_serve_requests", "Requests to /predict.", ["status"], registry=registry
        )
        self.requests_with = functools.cache(lambda status: requests.labels(int(status)))
        self.records = Counter("bodl_serve_predictions", "Records scored.", registry=registry)
        self.seconds = Histogram(
            "bodl_serve_request_seconds", "Time to answer.", buckets=_BUCKETS_S, registry=registry
        )
