"""Probes tell stuck from restoring; metrics, the dashboard and `bodl status` show a real worker."""

import json
import re
import time

import pytest
from prometheus_client.parser import text_string_to_metric_families

from bodl.core.quality.label_warnings import time_text
from bodl.errors import BodlError
from bodl.kafka.runtime.stats import ModelReport, WorkerReport
from bodl.observe.server import serve
from bodl_schemas import encode_event
from harness.commands import bodl, bodl_process
from tests.helpers import ROOT, create_topic, events, get, send, wait_until


def report(phase, silent_s, *model_phases):
    models = tuple(ModelReport(model=number, phase=one) for number, one in enumerate(model_phases))
    return WorkerReport(phase=phase, heartbeat=time.monotonic() - silent_s, models=models)


def scrape(port):
    return {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(get(port, "/metrics")[1])
        for sample in family.samples
    }


@pytest.mark.parametrize(
    ("situation", "state", "health", "readiness"),
    [
        (("starting", 300), "starting", 200, 503),
        (("joining", 0), "joining", 200, 503),
        (("running", 0, "serving", "restoring"), "restoring", 200, 503),
        (("running", 0, "waiting", "serving"), "waiting", 200, 503),
        (("running", 0, "serving"), "serving", 200, 200),
        (("running", 0), "serving", 200, 200),
        (("stopping", 0, "serving"), "stopping", 200, 503),
        (("running", 300, "serving"), "stuck", 503, 503),
    ],
)
def test_probes_tell_stuck_from_restoring(situation, state, health, readiness):
    with serve("127.0.0.1", 0, lambda: report(*situation)) as port:
        status, body = get(port, "/healthz")
        assert (status, json.loads(body)["state"]) == (health, state)
        assert get(port, "/readyz?verbose")[0] == readiness
        assert scrape(port)["bodl_state", state] == 1


@pytest.mark.parametrize(("chosen", "label"), [(False, "partition"), (True, "model")])
def test_an_app_without_the_models_option_keeps_its_partition_label(chosen, label):
    model = ModelReport(model=1, phase="serving", partitions=(1, 4, 7), model_step=9)
    worker = WorkerReport(phase="running", heartbeat=0, models=(model,), models_chosen=chosen)
    with serve("127.0.0.1", 0, lambda: worker) as port:
        assert f'bodl_model_step{{{label}="1"}} 9.0' in get(port, "/metrics")[1]
        assert (scrape(port)["bodl_models",], scrape(port)["bodl_partitions",]) == (1, 3)


def test_a_taken_port_is_named_and_a_finished_server_frees_its_own():
    with serve("127.0.0.1", 0, lambda: report("running", 0)) as port:
        assert get(port, "/")[0] == 404
        with (
            pytest.raises(BodlError, match="another --metrics-port"),
            serve("127.0.0.1", port, None),
        ):
            pass
    assert get(port, "/healthz")[0] == 0


def test_the_docs_list_exactly_the_metrics_that_are_served():
    with serve("127.0.0.1", 0, lambda: report("running", 0)) as port:
        served = set(re.findall(r"^# TYPE (bodl_\w+)", get(port, "/metrics")[1], re.MULTILINE))
    page = (ROOT / "docs/reference/monitoring.md").read_text(encoding="utf-8")
    assert set(re.findall(r"`(bodl_(?!schemas)\w+)", page)) == served


def test_a_running_worker_is_seen_in_metrics_dashboard_and_status(connection, bootstrap, app):
    where = ("--bootstrap", bootstrap, "--app", app)
    assert "has no state and no topic" in bodl("status", *where).err
    create_topic(connection, f"{app}.events", partitions=2)
    waiting = [encode_event({"id": "late", "features": {"x": 1}})]
    orphans = [encode_event({"id": name, "label": True}) for name in ("a", "b")]
    send(connection, f"{app}.events", [*events(400), *waiting, *orphans, b"junk"])
    before = json.loads(bodl("status", "--json", *where).out)
    assert [(row["owner"], row["lag"]) for row in before] == [(None, 404), (None, 0)]

    options = ("--metrics-port", 0, "--instance-id", "w-1", "--snapshot-interval-s", 0.2)
    with bodl_process("run", *options, *where) as worker:
        started = next(line for line in map(json.loads, worker.stderr) if "port" in line)
        assert started["host"] == "127.0.0.1"
        port = started["port"]
        assert any(line["event"] == "serving" for line in map(json.loads, worker.stderr))
        wait_until(lambda: scrape(port)[("bodl_records_total",)] == 404)
        wait_until(lambda: get(port, "/readyz")[0] == 200)
        wait_until(lambda: scrape(port)["bodl_lag_offsets", "0"] == 0)
        metrics = scrape(port)
        header, first, second, _, _, *periods = bodl("status", *where).out.splitlines()
        worker.terminate()
        assert worker.wait(60) == 0

    expected = {
        ("bodl_predictions_total",): 401,
        ("bodl_dead_letters_total",): 1,
        ("bodl_partitions",): 2,
        ("bodl_model_step", "0"): 400,
        ("bodl_pending_events", "0"): 1,
        ("bodl_unmatched_labels", "0"): 2,
    }
    assert {name: metrics[name] for name in expected} == expected
    accuracy = metrics["bodl_accuracy", "0"]
    assert accuracy > 0.8
    assert metrics["bodl_snapshot_size_bytes", "0"] > 1000

    dashboard = json.loads((ROOT / "docker" / "grafana" / "dashboard.json").read_text())
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    queried = {name for query in queries for name in re.findall(r"(bodl_\w+)\{", query)}
    assert len(queried) > 10
    of_numbers = {"bodl_mean_absolute_error", "bodl_interval_coverage", "bodl_interval_width"}
    assert queried - {name for name, *_ in metrics} == of_numbers
    [(positive, precision)] = [(k[1], v) for k, v in metrics.items() if k[0] == "bodl_precision"]

    assert header.split()[:3] == ["Model", "Owner", "Lag"]
    assert first.split()[:5] == ["0", "w-1", "0", "400", f"{accuracy:.1%}"]
    assert first.endswith("s ago")
    assert second.split()[:3] == ["1", "w-1", "0"]
    send(connection, f"{app}.events", events(7))
    after = json.loads(bodl("status", "--json", *where).out)[0]
    assert (after["owner"], after["lag"], after["model_step"]) == (None, 7, 400)
    quality = after["quality"]
    assert (quality["positive_class"], quality["precision"]) == (positive, precision)
    assert precision > 0.7 and f"(est. {quality['estimated_accuracy']:.1%} ±" in first
    low, high = (metrics[f"bodl_figure_{it}", "accuracy", "0"] for it in ("low", "high"))
    assert [low, high] == quality["intervals"]["latest_accuracy"] and low < accuracy < high
    assert first.split()[5] == f"±{accuracy - low:.1%}"
    last_ms = quality["periods"]["latest_accuracy"][1]
    assert metrics["bodl_figure_end_timestamp_seconds", "accuracy", "0"] == last_ms / 1000
    assert "Accuracy" in periods[0] and time_text(last_ms) in periods[0]
