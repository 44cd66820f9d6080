"""Options that several commands share, each group with the settings object that it makes."""

from pathlib import Path
from typing import Annotated, NamedTuple

from typer import Option

from bodl.cli.groups import Group
from bodl.cli.side_options import ContextOption, LabelsOption, TablesOption, side_options
from bodl.cli.stream_options import KindOptions, RegressionOption, ThresholdOption, by_class
from bodl.errors import SettingsError
from bodl.kafka.client.connection import Connection
from bodl.kafka.client.properties import parse_property, read_properties
from bodl.kafka.topics.names import TopicNames
from bodl.learner.settings import ENGINES, PRESETS, ModelSettings

DEFAULT_BOOTSTRAP = "127.0.0.1:9092"


def connection_options(
    bootstrap: Annotated[
        str | None,
        Option(metavar="HOST:PORT", help="Brokers, with commas.", show_default=DEFAULT_BOOTSTRAP),
    ] = None,
    kafka_property: Annotated[
        list[str] | None,
        Option("--kafka-property", "-X", metavar="NAME=VALUE", help="A librdkafka property."),
    ] = None,
    kafka_config: Annotated[
        Path | None, Option("--kafka-config", "-F", help="A file of such properties.")
    ] = None,
) -> Connection:
    properties = read_properties(kafka_config) if kafka_config else {}
    properties.update(parse_property(text, "A value of -X") for text in kafka_property or ())
    listed = [properties.pop(name, "") for name in ("bootstrap.servers", "metadata.broker.list")]
    if bootstrap is None:
        bootstrap = listed[0] or listed[1] or DEFAULT_BOOTSTRAP
    return Connection(bootstrap, properties)


def _topic(role: str, suffix: str) -> object:
    return Option(metavar="TOPIC", help=role, show_default=f"APP.{suffix}")


def topic_options(
    app: Annotated[str, Option(metavar="NAME", help="Names the group and the topics.")] = "bodl",
    events_topic: Annotated[str | None, _topic("The input.", "events")] = None,
    labels_topic: Annotated[
        str | None, Option(metavar="TOPIC", help="A second input, for labels.")
    ] = None,
    predictions_topic: Annotated[str | None, _topic("For predictions.", "predictions")] = None,
    alerts_topic: Annotated[str | None, _topic("For drift alerts.", "drift-alerts")] = None,
    dead_letters_topic: Annotated[str | None, _topic("For bad records.", "dead-letters")] = None,
    explanations_topic: Annotated[str | None, _topic("With --explain.", "explanations")] = None,
    features_topic: Annotated[str | None, _topic("With --log-features.", "features")] = None,
    state_topic: Annotated[str | None, _topic("For snapshots and progress.", "state")] = None,
    labels: LabelsOption = None,
    context_: ContextOption = None,
    tables: TablesOption = None,
) -> TopicNames:
    names = TopicNames.of(
        app,
        events=events_topic,
        labels=labels_topic,
        predictions=predictions_topic,
        alerts=alerts_topic,
        dead_letters=dead_letters_topic,
        explanations=explanations_topic,
        features=features_topic,
        state=state_topic,
    )
    return names.with_side_inputs([it for it in side_options(labels, context_, tables) if it.topic])


def model_options(
    preset: Annotated[
        str, Option(metavar="|".join(PRESETS), help="The model's design.")
    ] = ModelSettings.preset,
    seed: Annotated[int, Option(help="Seeds the model's random choices.")] = ModelSettings.seed,
    learning_rate: Annotated[
        float | None, Option(help="The optimiser's rate.", show_default="the preset's")
    ] = None,
    max_inputs: Annotated[
        int, Option(help="Numeric features and categories held at once.")
    ] = ModelSettings.max_inputs,
    class_weight: Annotated[
        list[str] | None,
        Option(metavar="CLASS=WEIGHT", help="Predict the class with the top weight times p."),
    ] = None,
    threshold: ThresholdOption = None,
    max_entities: Annotated[
        int, Option(help="Entities in history; the least recently seen makes way.")
    ] = ModelSettings.max_entities,
    regression: RegressionOption = False,
    interval: Annotated[
        float | None,
        Option(
            metavar="SHARE",
            help="The share of labels that an estimate's interval should hold.",
            show_default=str(ModelSettings.interval),
        ),
    ] = None,
    *,
    kinds: KindOptions,
) -> ModelSettings:
    if interval is not None and not regression:
        raise SettingsError("--interval is for a label that is a number. Add --regression.")
    return ModelSettings(
        regression=regression,
        interval=ModelSettings.interval if interval is None else interval,
        kinds=kinds,
        max_entities=max_entities,
        preset=preset,
        seed=seed,
        learning_rate=learning_rate,
        max_inputs=max_inputs,
        class_weights=by_class("--class-weight", class_weight),
        thresholds=by_class("--threshold", threshold),
    )


class MetricsAddress(NamedTuple):
    host: str
    port: int | None


def metrics_options(
    metrics_port: Annotated[
        int | None, Option(min=0, max=65535, help="Serve /metrics, /healthz and /readyz here.")
    ] = None,
    metrics_host: Annotated[
        str, Option(metavar="ADDRESS", help="Where to listen; 0.0.0.0 is everywhere.")
    ] = "127.0.0.1",
) -> MetricsAddress:
    return MetricsAddress(metrics_host, metrics_port)


def _known_engine(engine: str) -> str:
    if engine not in ENGINES:
        raise SettingsError(f"There is no engine {engine!r}. Choose {' or '.join(ENGINES)}.")
    return engine


ConnectionOptions = Annotated[Connection, Group(connection_options, "Kafka")]
TopicOptions = Annotated[TopicNames, Group(topic_options, "Topics")]
ModelOptions = Annotated[ModelSettings, Group(model_options, "Model")]
MetricsOptions = Annotated[MetricsAddress, Group(metrics_options, "Metrics")]
EngineOption = Annotated[
    str,
    Option(
        metavar="|".join(ENGINES),
        help="What does the arithmetic.",
        callback=_known_engine,
        rich_help_panel="Model",
    ),
]
DeviceOption = Annotated[
    str, Option(help="The torch engine's device, such as cuda.", rich_help_panel="Model")
]
