"""Reasons name the true cause in the user's terms, and change nothing."""

import math
import pickle
import random
from collections import Counter
from datetime import timedelta
from statistics import fmean

import pytest

from bodl import BODL
from bodl.evaluation import evaluate
from bodl.learner.settings import ModelSettings
from bodl.read.settings import FieldKinds
from bodl.task import ModelTask
from bodl_producers.datasets.payments import PaymentSettings, events_with_causes
from bodl_schemas import decode_explanation
from tests.core.helpers import delayed, messages, predictions, restored, settings

KINDS = FieldKinds(time_field="time", entities=("customer", "terminal"))
FIELDS_OF_CAUSE = {
    "amount": {"amount"},
    "terminal": {"terminal"},
    "customer": {"customer", "amount"},
}


def test_the_first_reason_names_the_generators_cause():
    pairs = list(events_with_causes(PaymentSettings(rows=30_000, days=20, new_fraud=0)))
    rows = []
    evaluate(
        [event for event, _ in pairs],
        ModelSettings(kinds=KINDS),
        label_delay=timedelta(days=1),
        stream=settings(flag_rates={"1": 0.01}, explain=2),
        write_predictions=rows.extend,
    )
    assert all(("reasons" in row) == (row["prediction"] == "1") for row in rows[5000:])
    verdicts = Counter(
        row["reasons"][0]["field"] in FIELDS_OF_CAUSE[cause]
        for row, (_, cause) in zip(rows[10_000:], pairs[10_000:], strict=True)
        if cause and "reasons" in row
    )
    assert verdicts.total() > 40 and verdicts[True] >= 0.85 * verdicts.total()
    for row, (event, _) in zip(rows, pairs, strict=True):
        for reason in row.get("reasons", ()):
            field = reason["field"]
            assert reason["detail"].startswith(field) and field in event["features"]
            if field in KINDS.entities:
                assert reason["detail"].startswith(f"{field} {event['features'][field]:.0f}: ")


def rare_events(count, width=3):
    rng, events = random.Random(0), []
    for row in range(count):
        features = {f"x{at}": rng.gauss(0, 1) for at in range(width)}
        label = "rare" if features["x1"] > 1.2 else "usual"
        events.append({"id": str(row), "features": features, "label": label})
    return events


@pytest.mark.parametrize(
    "choice", [{}, {"thresholds": {"rare": 0.3}}, {"class_weights": {"rare": 4}}]
)
@pytest.mark.parametrize("delay", [0, 20])
def test_explaining_changes_nothing_and_no_batching_changes_it(choice, delay):
    events = rare_events(900)
    records = messages(delayed(events, delay) if delay else events)
    plain, whole, pieced = (
        ModelTask(0, ModelSettings(**choice), settings(explain=count)) for count in (0, 2, 2)
    )
    outputs, silent = whole.process(records), plain.process(records)
    assert outputs.predictions == silent.predictions and whole.digest == plain.digest
    assert not silent.explanations.values

    found = []
    for start in range(0, len(records.offsets), 211):
        pieced = restored(pieced)
        found += pieced.process(records.cut(start, start + 211)).explanations.values
    assert found == outputs.explanations.values

    explained = {it["offset"]: it for it in map(decode_explanation, found)}
    for each in predictions(outputs)[200:]:
        explanation = explained.get(each["offset"])
        assert (explanation is not None) == (each["prediction"] == "rare")
        if explanation:
            assert explanation["probability"] == each["probabilities"]["rare"]
    fields = Counter(it["field"] for each in explained.values() for it in each["reasons"])
    assert fields["x1"] > 0.8 * max(fields.total(), len(explained))


@pytest.mark.parametrize("width", [3, 150])
def test_an_effect_is_the_rise_in_the_models_log_odds_over_typical_values(width):
    model, events = BODL(), rare_events(1500, width)
    model.learn_many([it["features"] for it in events], [it["label"] for it in events])
    record = events[0]["features"] | {"x1": 2.5}

    def log_odds(features):
        chances = model.predict_proba_one(features)
        return math.log(chances["rare"] / chances["usual"])

    [only] = model.explain_one(record, 3)
    assert (only["field"], only["detail"]) == ("x1", "x1 is 2.50")
    others = [log_odds(record | {"x1": it["features"]["x1"]}) for it in events[:100]]
    assert only["effect"] == pytest.approx(log_odds(record) - fmean(others), rel=0.3)
    assert "x1" not in [it["field"] for it in model.explain_one(record, 3, label="usual")]
    assert pickle.loads(pickle.dumps(model)).explain_one(record, 3) == [only]


def test_no_constant_and_no_noise_is_a_reason_or_leads_the_report():
    rng, rows = random.Random(0), []

    def event(row):
        features = {"at": 1_767_225_600 + 60 * row, "type": "payment", "version": 3, "shop": "s"}
        features |= {"agent": f"agent/{rng.randrange(300)}", "noise": rng.gauss(50, 5)}
        features |= {"note": f"({rng.randrange(999)}).", "amount": (amount := rng.expovariate(1))}
        features |= {"country": "XX" if rng.random() < 0.02 else rng.choice(["DE", "FR"])}
        is_fraud = (amount > 3.5 or features["country"] == "XX") and rng.random() < 0.9
        return {"id": str(row), "features": features, "label": is_fraud}

    kinds = FieldKinds(time_field="at", entities=("shop",), text=("note",))
    outcome = evaluate(
        map(event, range(6000)),
        ModelSettings(kinds=kinds),
        label_delay=50,
        stream=settings(flag_rates={"true": 0.03}, explain=5),
        write_predictions=rows.extend,
    )
    named = Counter(it["field"] for row in rows for it in row.get("reasons", ()))
    assert not named.keys() & {"type", "version", "shop"}
    named = Counter(it["field"] for row in rows[2000:] for it in row.get("reasons", ()))
    assert named.keys() == {"amount", "country"} and named.total() > 80, named
    _, ranking = outcome.latest_rows.importance(outcome.task.core, "true")
    assert set(list(ranking)[:2]) == {"amount", "country"} and "type" not in ranking


def test_an_erased_entity_is_no_longer_among_the_typical_events():
    model = BODL(entities=["user"])
    for row in range(40):
        model.predict_one({"user": f"u{row % 2}", "lat": 10.5 + row % 2}, id=row)

    def kept():
        return {it for event in model._core.typical.events for it in event.features.values}

    assert {10.5, 11.5} <= kept()
    model.forget("user", "u0")
    assert {10.5, 11.5} & kept() == {11.5}


def test_text_is_explained_by_its_words_and_stays_text():
    model, rng = BODL(text=["note"]), random.Random(0)
    assert model.explain_one({"note": "hello"}) == []
    for _ in range(600):
        words = rng.sample(["call", "me", "later", "home", "soon", "prize", "okay", "then"], 3)
        spam = "prize" in words
        model.learn_one({"note": " ".join(words), "from": "a\x1b[2J" if spam else "b"}, spam)
    reasons = model.explain_one({"note": "call for the Prize", "from": "a\x1b[2J"})
    details = {reason["field"]: reason["detail"] for reason in reasons}
    assert details["note"].startswith('note contains "prize"')
    assert details["from"] == "from is a\\x1b[2J"
