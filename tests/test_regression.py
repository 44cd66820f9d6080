"""A label that is a number, from a task's messages to its estimates."""

import json
import pickle

import numpy as np
import pandas
import pytest

from bodl import BODL, BodlError, BODLRegressor, administration
from bodl.comparison.numbers import judge_estimates
from bodl.comparison.pairs import Answered, Pairs, PredictedEvent
from bodl.core.erasure import Erasure
from bodl.core.settings import AnswerSettings, JoinSettings, StreamSettings
from bodl.errors import SettingsError
from bodl.learner.numbers.refits import FIRST_LABELS
from bodl.learner.settings import ModelSettings
from bodl.read.records import Records
from bodl.read.settings import FieldKinds, FieldMapping, Limits
from bodl.snapshot import pack, unpack
from bodl.task import ModelTask
from bodl_schemas import (
    DecodeError,
    decode_alert,
    decode_dead_letter,
    decode_estimate,
    decode_estimate_explanation,
    decode_prediction,
)
from harness.commands import bodl

PLAIN = ModelSettings(regression=True)
WITH_HISTORY = ModelSettings(regression=True, kinds=FieldKinds(entities=("zone",)))


def task_of(model=PLAIN, **stream):
    return ModelTask(0, model, StreamSettings(**stream))


def records(messages, first=0):
    """A second apart."""
    offsets = list(range(first, first + len(messages)))
    times = [1_700_000_000_000 + 1000 * it for it in offsets]
    return Records(
        offsets, times, [None] * len(offsets), [json.dumps(it).encode() for it in messages]
    )


def messages_of(xs, labels, delay=0):
    events = [{"id": at, "x": x, "zone": f"z{at % 7}"} for at, x in enumerate(xs)]
    late = [{"id": at, "label": label} for at, label in enumerate(labels)]
    if not delay:
        return [event | label for event, label in zip(events, late, strict=True)]
    pairs = zip(events[delay:], late, strict=False)
    return [*events[:delay], *(it for pair in pairs for it in pair)]


def estimates(outputs):
    """A row for each of value, mean, lower and upper."""
    found = map(decode_estimate, outputs.predictions.values)
    return np.array(
        [[it[name] for name in ("value", "mean", "lower", "upper")] for it in found], float
    ).T


def run(xs, labels, delay=0, model=PLAIN):
    return estimates(
        task_of(model).process(records(messages_of(xs.tolist(), labels.tolist(), delay)))
    )


def noise(count, seed=0):
    random = np.random.default_rng(seed)
    return random.uniform(0, 1, count), random.normal(size=count)


@pytest.mark.parametrize(("offset", "unit"), [(-5e-7, 1e-9), (1.7e9, 1.0)])
def test_it_needs_no_scale_and_is_narrow_where_it_is_sure(offset, unit):
    xs, errors = noise(2400)
    sizes = np.where(xs > 0.5, 2.0, 0.2)
    labels = offset + unit * (20 * xs + sizes * errors)
    value, _, lower, upper = run(xs, labels, delay=30)[:, 1400:]
    labels, is_noisy = labels[1400:], xs[1400:] > 0.5
    assert np.abs(value - labels).mean() < 1.15 * unit * np.abs(sizes * errors)[1400:].mean()
    assert 0.87 < ((lower <= labels) & (labels <= upper)).mean() < 0.93
    assert (upper - lower)[~is_noisy].mean() < 0.4 * (upper - lower)[is_noisy].mean()


@pytest.mark.parametrize("at", [0, 900])
def test_one_absurd_label_does_no_lasting_harm(at):
    xs, errors = noise(2000)
    labels = 10 * xs + errors
    labels[at] = 1e25
    value, mean, lower, upper = run(xs, labels, model=WITH_HISTORY)[:, 1300:]
    assert np.abs(value - labels[1300:]).mean() < 1
    assert np.abs(mean - labels[1300:]).mean() < 1
    assert (upper - lower).mean() < 5


def test_it_follows_a_trend_beyond_every_label_so_far():
    xs, errors = noise(3000)
    labels = 0.01 * np.arange(3000) + 10 * xs + errors
    value, _, lower, upper = run(xs, labels, delay=20)[:, 2000:]
    assert np.abs(value - labels[2000:]).mean() < 1.2
    assert 0.85 < ((lower <= labels[2000:]) & (labels[2000:] <= upper)).mean() < 0.95


def test_a_jump_in_the_errors_sets_off_an_alert_and_the_interval_holds_again():
    xs, errors = noise(3000)
    labels = 10 * xs + errors * np.where(np.arange(3000) < 1500, 1, 6)
    outputs = task_of().process(records(messages_of(xs.tolist(), labels.tolist())))
    alert = next(it for it in map(decode_alert, outputs.alerts.values) if it["kind"] == "error")
    assert 1500 < alert["offset"] < 1600
    assert alert["error_before"] < 1.2 < 3 < alert["error_after"]
    assert alert["summary"].startswith("The mean absolute error rose from")
    _, _, lower, upper = estimates(outputs)[:, 1500:]
    assert 0.88 < ((lower <= labels[1500:]) & (labels[1500:] <= upper)).mean() < 0.93


def test_with_a_timeout_label_of_0_the_value_is_0_and_the_mean_adds_up():
    xs, errors = noise(2500)
    labels = np.where(noise(2500, 1)[0] < 0.4 * xs, 100 + 10 * errors, 0)
    sent = [it for it in messages_of(xs.tolist(), labels.tolist(), 5) if it.get("label") != 0]
    task = task_of(WITH_HISTORY, join=JoinSettings(timeout_label="0", label_timeout_s=60))
    value, mean, lower, _ = estimates(task.process(records(sent)))[:, 1500:]
    assert np.median(value) < 0.5
    assert lower.min() == 0
    assert mean.sum() == pytest.approx(labels[1500:].sum(), rel=0.2)
    assert mean[xs[1500:] > 0.7].mean() > 2 * mean[xs[1500:] < 0.3].mean()


def test_weights_and_corrections_decide_which_labels_count():
    """Every first label is 100, and is corrected. Those of 50 weigh next to nothing."""
    sent = []
    for at in range(FIRST_LABELS + 500):
        weight, label = (1, 7 + at % 2) if at % 3 == 0 else (0.001, 50)
        sent += [{"id": at, "x": at % 5, "w": weight, "label": 100}, {"id": at, "label": label}]
    task = task_of(join=JoinSettings(corrections=True), fields=FieldMapping(weight_field="w"))
    value = estimates(task.process(records([*sent, sent[-1]])))[0]
    assert 6.5 < np.median(value[-100:]) < 8.5
    assert task.counters["corrected_labels"] == len(sent) // 2
    assert task.counters["duplicate_labels"] == 1


@pytest.mark.parametrize("by_change", [False, True])
def test_neither_batching_nor_a_snapshot_changes_an_output(by_change):
    xs, errors = noise(1500)
    sent = messages_of(xs.tolist(), (np.arange(1500) % 7 * xs + errors).tolist(), delay=40)
    sent.insert(2500, sent[2400])  # A repeat.
    join = JoinSettings(timeout_label="0", label_timeout_s=200, corrections=True)
    whole, task = task_of(WITH_HISTORY, join=join), task_of(WITH_HISTORY, join=join)
    expected, found = whole.process(records(sent)).predictions.values, []
    for first, end in zip(cuts := (0, 1, 90, 2300, 2450), (*cuts[1:], None), strict=True):
        found += task.process(records(sent[first:end], first)).predictions.values
        sections = unpack(pack(task.state(by_change=by_change)))
        task = ModelTask.from_state(sections, blocks=task.core.blocks)
    assert whole.learner.fits.schedule.in_effect
    assert found == expected
    assert (task.digest, task.accounts.quality()) == (whole.digest, whole.accounts.quality())


def trained(model=WITH_HISTORY, **stream):
    """In zone z6 a label is 30 higher."""
    xs, errors = noise(400)
    labels = 20 * xs + 30 * (np.arange(400) % 7 == 6) + errors
    task = task_of(model, **stream)
    return task, task.process(records(messages_of(xs.tolist(), labels.tolist())))


def test_a_request_gets_the_next_estimate_with_reasons_in_the_labels_units():
    task, _ = trained()
    task.retune(WITH_HISTORY, StreamSettings(answers=AnswerSettings(explain=2)))
    event = records([{"id": "next", "x": 0.0, "zone": "z6"}], 400)
    [answer], outputs = task.peek(event, 2), task.process(event)
    estimate = decode_estimate(outputs.predictions.values[0])
    explanation = decode_estimate_explanation(outputs.explanations.values[0])
    assert answer.pop("reasons") == explanation["reasons"]
    assert answer.items() <= estimate.items()
    zone, x = explanation["reasons"]
    assert (zone["field"], x["field"]) == ("zone", "x")
    assert 10 < zone["effect"] < 40
    assert -15 < x["effect"] < -2
    with pytest.raises(DecodeError):
        decode_prediction(outputs.predictions.values[0])


def test_an_erased_entity_leaves_the_trees_sample():
    task, _ = trained()
    Erasure(task.core, {"zone": ["z6"]}).finish()
    sample = task.learner.fits.sample
    assert sample.sizes[0]["rows"] == len(sample.rows) == 400 - 57
    assert sample.rows["number"].max() < 25


def test_a_label_moves_with_its_waiting_event_to_another_model():
    join = JoinSettings(timeout_label="0", label_timeout_s=100)
    task, other = task_of(join=join), task_of(join=join)
    other.process(records(messages_of([1] * 20, [2.5] * 20)))
    administration.take_waiting(task, other)
    found = estimates(task.process(records(messages_of([1] * 200, [9] * 200)[100:], 20)))
    assert found[0][~np.isnan(found[0])][0] == 2.5


@pytest.mark.parametrize("label", ["late", True, "inf", "1_000", 1e31])
def test_a_label_that_is_no_number_is_a_dead_letter(label):
    sent = [{"x": 1, "label": "1"}, {"x": 1, "label": label}, {"x": 1, "label": "2.5e1"}]
    outputs = task_of(output_format="json").process(records(sent))
    [letter] = map(decode_dead_letter, outputs.dead_letters.values)
    assert (letter["offset"], letter["reason"]) == (1, "bad-label")
    assert [decode_estimate(it)["label"] for it in outputs.predictions.values] == [1, 25]


@pytest.mark.parametrize(
    ("option", "model", "stream"),
    [
        ("--threshold", {"thresholds": {"1": 0.2}}, {}),
        ("--class-weight", {"class_weights": {"1": 2}}, {}),
        ("--preset paper", {"preset": "paper"}, {}),
        ("--interval", {"interval": 90}, {}),
        ("--flag-rate", {}, {"answers": AnswerSettings(flag_rates={"1": 0.1})}),
        ("--max-classes", {}, {"limits": Limits(max_classes=5)}),
        ("--timeout-label", {}, {"join": JoinSettings(timeout_label="ok")}),
    ],
)
def test_an_option_that_makes_no_sense_is_refused_by_name(option, model, stream):
    with pytest.raises(SettingsError, match=option):
        task_of(ModelSettings(regression=True, **model), **stream)


def test_a_model_of_classes_cannot_take_over():
    assert "--regression" in PLAIN.misfits(ModelSettings())[0]
    with pytest.raises(SettingsError, match="--regression"):
        administration.adopt_model(task_of(), task_of(ModelSettings()).model_state())


def test_evaluate_the_library_and_a_task_give_one_answer(tmp_path):
    xs, errors = noise(300)
    rows = [{"x": x, "zone": f"z{at % 7}"} for at, x in enumerate(xs.tolist())]
    labels = (10 * xs + errors).tolist()
    source, written, saved, page = (tmp_path / it for it in ("a.csv", "b.csv", "c.bodl", "d.html"))
    pandas.DataFrame(rows).assign(label=labels).to_csv(source, index=False)
    outputs = "--predictions", written, "--save", saved, "--report", page, "--json"
    outcome = bodl("evaluate", source, "--regression", "--interval", 0.5, *outputs)
    assert outcome.code == 0, outcome.err
    expected = run(xs, np.array(labels), model=ModelSettings(regression=True, interval=0.5))
    table = pandas.read_csv(written)
    np.testing.assert_allclose(table[["value", "mean", "lower", "upper"]].T, expected, 1e-12)
    summary = json.loads(outcome.out)
    assert summary["mean_absolute_error"] == pytest.approx(np.abs(expected[0] - labels)[1:].mean())
    assert 0.4 < summary["interval_coverage"] < 0.6
    assert "Labels in the 50% interval" in page.read_text()

    model = BODLRegressor(interval=0.5)
    assert model.test_then_train(rows, labels) == [0, *expected[0, 1:]]
    for other in (BODLRegressor.load(saved), pickle.loads(pickle.dumps(model))):
        assert other.estimate_one(rows[0]) == model.estimate_one(rows[0])
    with pytest.raises(BodlError, match="BODLRegressor"):
        BODL.load(saved)
    with pytest.raises(BodlError, match="not a number"):
        model.learn_one(rows[0], "long")


def test_compare_finds_the_app_with_the_smaller_errors():
    labels, errors = noise(1000)
    pairs = Pairs(JoinSettings())
    pairs.add_events(PredictedEvent(0, at, 0, "", at, at, str(it)) for at, it in enumerate(labels))
    for app, size in enumerate((2, 1)):
        said = (
            {"value": it, "mean": it, "lower": it - size, "upper": it + size}
            for it in (labels + size * errors).tolist()
        )
        pairs.add_answers(app, (Answered(0, at, "", "value", it) for at, it in enumerate(said)))
    comparison = judge_estimates(("old", "new"), pairs, 0.9)
    pairs.close()
    error, _, coverage, width = comparison.metrics
    assert (comparison.better, error.b) == ("new", pytest.approx(np.abs(errors).mean()))
    assert (coverage.a, width.a) == pytest.approx(((np.abs(errors) <= 1).mean(), 4))


def test_a_new_models_intervals_are_not_stretched_by_its_first_late_labels():
    """Those are of estimates that rested on one label or two, and had next to no width."""
    held = []
    for seed in range(4):
        xs, errors = noise(300, seed)
        labels = (3 + 20 * xs) * np.exp(0.2 * errors)
        _, _, lower, upper = run(xs, labels, delay=30)[:, 31:]
        assert (upper - lower).max() < 3 * np.ptp(labels)
        held.append((lower <= labels[31:]) & (labels[31:] <= upper))
    assert np.mean(held) == pytest.approx(0.9, abs=0.04)
