"""The monitor's alerts and state depend only on the steps, and its memory has a bound."""

import json
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bodl import snapshot
from bodl.drift import Monitor
from bodl.learner.steps import Steps
from bodl.read.batch import features_from_matrix, features_from_rows
from bodl_schemas import decode_alert, encode_alert
from tests.drift.helpers import Stream, errors

ROWS = 4000


def eventful(reverse=False, extra=0):
    """A stream with one alert of each kind, and with more columns than the first table holds."""
    random = np.random.default_rng(0)
    rows = []
    for row in range(ROWS):
        shifted = row >= 2500
        features = {"x": random.normal() + 2 * shifted, "twin": float(shifted), "id": f"u{row}"}
        features |= {"other twin": float(shifted), "kind": f"k{random.integers(50)}"}
        features |= {f"wide{n}": 1.0 for n in range(extra * (row % 1000 == 7))}
        rows.append(dict(reversed(features.items())) if reverse else features)
    labels = np.arange(ROWS) % 2
    labels[3500] = 2
    wrong = errors(0, (2500, 0.1), (1500, 0.4))
    return Stream(features_from_rows(rows), wrong, labels, ["a", "b", "c"])


def packed(monitor):
    return snapshot.pack({"alerts": monitor.state()})


def outcome(stream, cuts=()):
    monitor, alerts = Monitor(), []
    for start, end in zip([0, *cuts], [*cuts, stream.count], strict=True):
        alerts += [replace(alert, step=row) for row, alert in stream.feed(monitor, start, end)]
        if end % 2:
            monitor = Monitor.from_state(snapshot.unpack(packed(monitor))["alerts"])
    return alerts, packed(monitor)


@pytest.fixture(scope="module")
def stream():
    return eventful()


@settings(max_examples=30, derandomize=True, deadline=None)
@given(cuts=st.lists(st.integers(0, ROWS), max_size=30).map(sorted))
def test_batching_and_restoring_change_nothing(stream, cuts):
    """Any cuts, with a save and restore at about half of them, give the same alerts and bytes."""
    expected = outcome(stream)
    assert [alert.kind for alert in expected[0]] == ["error", "feature", "class"]
    assert outcome(stream, cuts) == expected


@pytest.mark.parametrize("extra", [0, 5000])
def test_the_order_of_features_changes_nothing(extra):
    """That holds even when a record has more features than there is room for."""
    assert outcome(eventful(True, extra), [3008]) == outcome(eventful(False, extra))
    short = [eventful(reverse, extra) for reverse in (False, True)]
    monitors = [Monitor(), Monitor()]
    for one, monitor in zip(short, monitors, strict=True):
        one.feed(monitor, 0, 10)
    assert packed(monitors[0]) == packed(monitors[1])


def test_compiled_code_does_the_arithmetic_of_plain_python(stream):
    """The state is the same bytes without the compiler, so no processor's features enter it."""
    code = (
        "import sys; from tests.drift.test_monitor import eventful, outcome;"
        "sys.stdout.buffer.write(outcome(eventful())[1])"
    )
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    plain = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True)
    assert plain.stdout == outcome(stream)[1], plain.stderr.decode()


def test_alerts_fit_their_schema(stream):
    """Each survives Avro and strict JSON unchanged."""
    for _, alert in stream.alerts():
        record = {"partition": 0, "offset": 7} | alert.record()
        assert decode_alert(encode_alert(record)) == record
        assert json.loads(json.dumps(record, allow_nan=False)) == record


def test_unique_strings_do_not_grow_the_state():
    """They are dropped as each block ends."""
    stream = Stream(features_from_rows({"id": f"u{row}", "x": 1.0} for row in range(20_030)))
    monitor = Monitor()
    assert stream.feed(monitor, 0, stream.count) == []
    assert len(packed(monitor)) < 110_000


def test_the_state_has_a_bound():
    """However many columns a stream has, only so many are watched."""
    stream = Stream(features_from_matrix(np.ones((130, 6000))))
    monitor = Monitor()
    stream.feed(monitor, 0, stream.count)
    assert 1_000_000 < len(packed(monitor)) < 2_500_000


def test_only_a_class_that_comes_after_the_warm_up_is_reported():
    """It is reported once."""
    labels = np.arange(3000) % 2
    labels[[100, 2000, 2500]] = 2, 3, 3
    [(row, alert)] = Stream(None, np.zeros(3000, bool), labels, list("abcd")).alerts()
    assert (row, alert.kind, alert.action) == (2000, "class", "added_class")
    assert alert.classes[0].label == "d"
    assert alert.summary == "A new class appeared: d. The learner added it."


def test_a_frozen_model_reports_each_class_that_it_cannot_learn_once():
    """All such classes share one index, and are told apart by name."""
    labels = np.arange(3000) % 2
    labels[[1000, 1500, 2000]] = 2
    stream = Stream(None, np.zeros(3000, bool), labels, list("abc"))
    stream.names[2000] = "d"
    results = stream.results._replace(
        known_classes=np.full(3000, 2, np.int32), model_steps=np.full(3000, 9)
    )
    steps = Steps.in_order(stream.features, stream.names)
    alerts = Monitor().observe(steps, results, ["a", "b"], results.adapted)
    found = [(alert.step, alert.classes[0].label, alert.action) for alert in alerts]
    assert found == [(1000, "c", "none"), (2000, "d", "none")]


def test_warming_up_reaches_every_kernel():
    """After it, no alert compiles or loads anything."""
    code = """
from numba.core import event
from bodl.drift import warm_up
from tests.drift.test_monitor import eventful, outcome
stream = eventful()
warm_up()
with event.install_recorder("numba:compiler_lock") as recorder:
    assert len(outcome(stream, [99])[0]) == 3
assert not recorder.buffer
"""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)
