"""What the demo runs: a source of the user's as it is, or the built-in story of card fraud."""

import json
import shlex
from dataclasses import dataclass, field, replace
from datetime import timedelta
from pathlib import Path

from bodl.core.settings import AnswerSettings, JoinSettings, StreamSettings
from bodl.kafka.client.connection import Connection
from bodl.learner.settings import ModelSettings
from bodl.paths import cache_dir
from bodl.read.settings import FieldKinds
from bodl_producers.replay.schedule import Schedule
from bodl_schemas import Event

FRAUD_SOURCE, FRAUD_PARTITIONS = "payments", 3
_FLAG_RATE = 0.02
_LABEL_DELAY, _LABEL_TIMEOUT = timedelta(hours=12), timedelta(days=1)
FRAUD_STORY = (
    "A month of raw card payments, and logins on a topic of their own. Only frauds are labelled, "
    f"12 hours late. The model flags {_FLAG_RATE:.0%} for review. "
    "On day 21 a new kind of fraud begins."
)


@dataclass(frozen=True, kw_only=True)
class DemoSettings:
    model: ModelSettings
    partitions: int
    rate: float
    duration_s: float
    cluster: Connection | None = None  # None starts a throwaway broker.
    models: int | None = None
    stream: StreamSettings = field(default_factory=StreamSettings)
    schedule: Schedule = field(default_factory=Schedule)
    model_file: Path | None = None  # Where the model is left at the end.


def as_fraud_demo(settings: DemoSettings) -> DemoSettings:
    kinds = FieldKinds(time_field="time", entities=("customer", "terminal"))
    rates = {} if settings.model.thresholds else {"1": _FLAG_RATE}
    return replace(
        settings,
        model=replace(settings.model, kinds=kinds),
        models=1,
        stream=StreamSettings(
            join=JoinSettings(timeout_label="0", label_timeout_s=_LABEL_TIMEOUT.total_seconds()),
            answers=AnswerSettings(flag_rates=rates, explain=2),
        ),
        # Keyed by terminal, so that the simulated broker's several models still see its labels.
        schedule=Schedule(
            label_delay=_LABEL_DELAY, time_field="time", timeout_label="0", key_field="terminal"
        ),
        model_file=cache_dir() / "demo.bodl",
    )


def next_steps(model_file: Path, last_event: Event) -> str:
    features = last_event["features"]
    assert isinstance(features, dict)
    record = shlex.quote(json.dumps(features | {"amount": 480.0}))
    return f"""
Score a payment with the model that you have just watched learn:
  bodl serve --model {shlex.quote(str(model_file))} --port 8080 &
  curl 'http://127.0.0.1:8080/predict?explain=2' --json {record}

Then run it on your own topic. The first command prints the second, with the right fields:
  bodl inspect --bootstrap HOST:9092 --events-topic payments --labels-topic chargebacks
  bodl run --bootstrap HOST:9092 --app fraud --events-topic payments --labels-topic chargebacks \\
      --time-field time --entity customer,terminal \\
      --timeout-label 0 --label-timeout-s 604800 --flag-rate 1=0.01 --explain 3"""
