"""Reasons name the true cause in the user's terms, and change nothing."""

import math
import random
from collections import Counter
from datetime import timedelta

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
            assert len(explanation["reasons"]) == 2
    first_fields = Counter(it["reasons"][0]["field"] for it in explained.values())
    assert first_fields["x1"] > 0.8 * first_fields.total()


@pytest.mark.parametrize("width", [3, 70])
def test_an_effect_is_the_fall_in_the_whole_models_log_odds(width):
    model, events = BODL(), rare_events(1500, width)
    model.learn_many([it["features"] for it in events], [it["label"] for it in events])
    record = events[0]["features"] | {"x1": 2.5}

    def log_odds(features):
        chances = model.predict_proba_one(features)
        return math.log(chances["rare"] / chances["usual"])

    first, _ = model.explain_one(record, 2)
    assert (first["field"], first["detail"]) == ("x1", "x1 is 2.50")
    without = {name: value for name, value in record.items() if name != "x1"}
    assert first["effect"] == pytest.approx(log_odds(record) - log_odds(without), abs=0.05)
    assert model.explain_one(record, 3, label="usual")[0]["field"] != "x1"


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
