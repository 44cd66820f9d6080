"""Options about the records of a stream, and about the schema registry."""

import base64
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Option

from bodl import logs
from bodl.cli.groups import Group
from bodl.cli.side_options import SideOptions
from bodl.core.settings import AnswerSettings, JoinSettings, StreamSettings
from bodl.errors import SettingsError
from bodl.kafka.client.properties import parse_property, read_bytes, read_text
from bodl.kafka.client.registry import RegistrySettings
from bodl.read.settings import FieldKinds, FieldMapping, Limits
from bodl_schemas import Format, canonical_class


class FileText(str):
    """The value of an option that names a file. An app remembers the text, and not the path."""

    path: Path


def _file_option(help: str, read: Callable[[Path], str] = read_text) -> object:
    def load(name: str | None) -> FileText | None:
        if not name:
            return None
        text = FileText(read(Path(name)))
        text.path = Path(name)
        return text

    return Option(metavar="FILE", help=help, callback=load)


def _read_base64(path: Path) -> str:
    return base64.b64encode(read_bytes(path)).decode()


def split_commas(values: list[str] | None) -> tuple[str, ...]:
    """The names given to an option that may be repeated, or given a list with commas."""
    return tuple(
        name.strip() for value in values or () for name in value.split(",") if name.strip()
    )


def by_class(option: str, pairs: list[str] | None) -> dict[str, float]:
    numbers = {}
    for pair in pairs or ():
        name, _, number = pair.rpartition("=")
        try:
            if not name.strip():
                raise ValueError(pair)
            numbers[canonical_class(name.strip())] = float(number)
        except ValueError:
            raise SettingsError(
                f"{option} is {pair!r}. Give a class and a number, such as fraud=0.2."
            ) from None
    return numbers


ThresholdOption = Annotated[
    list[str] | None,
    Option(metavar="CLASS=P", help="Predict this class when its probability reaches P."),
]
WeightFieldOption = Annotated[
    str | None, Option(metavar="PATH", help="How much the record counts. It is never a feature.")
]
LabelIdOption = Annotated[
    str | None,
    Option(metavar="PATH", help="Where a label names its event.", show_default="--id-field"),
]
LabelValueOption = Annotated[
    str | None, Option(metavar="CLASS", help="Every label means this class, whatever it holds.")
]
RegressionOption = Annotated[
    bool, Option(help="The label is a number. Estimate it, with an interval.")
]
WhereOption = Annotated[
    list[str] | None, Option(metavar="PATH=VALUE", help="Score only such records. Repeatable.")
]


def field_options(
    label_field: Annotated[
        str, Option(metavar="PATH", help="The label's field, with dots if nested.")
    ] = FieldMapping.label_field,
    id_field: Annotated[
        str, Option(metavar="PATH", help="The id's field, or @key or @header:NAME.")
    ] = FieldMapping.id_field,
    label_id_field: LabelIdOption = None,
    label_value: LabelValueOption = None,
    where: WhereOption = None,
    features: Annotated[
        list[str] | None, Option(metavar="PATHS", help="Use only these fields, with commas.")
    ] = None,
    ignore: Annotated[
        list[str] | None, Option(metavar="PATHS", help="Leave these fields out, with commas.")
    ] = None,
    numeric: Annotated[
        list[str] | None,
        Option(metavar="PATHS", help="Read these fields' text as numbers or dates, with commas."),
    ] = None,
    weight_field: WeightFieldOption = None,
    avro_schema: Annotated[
        str | None, _file_option("The producer's .avsc, for Avro that has no registry.")
    ] = None,
    protobuf_descriptor: Annotated[
        str | None,
        _file_option("A descriptor set, for Protobuf that has no registry.", _read_base64),
    ] = None,
    protobuf_message: Annotated[
        str | None, Option(metavar="NAME", help="The events' message type in that set.")
    ] = None,
    protobuf_label_message: Annotated[
        str | None, Option(metavar="NAME", help="The labels topic's, if it is another.")
    ] = None,
) -> FieldMapping:
    return FieldMapping(
        label_field=label_field,
        id_field=id_field,
        label_id_field=label_id_field,
        label_value=label_value,
        where=tuple(where or ()),
        features=split_commas(features),
        ignore=split_commas(ignore),
        numeric=split_commas(numeric),
        weight_field=weight_field,
        avro_schema=None if avro_schema is None else str(avro_schema),
        protobuf_descriptor=None if protobuf_descriptor is None else str(protobuf_descriptor),
        protobuf_message=protobuf_message,
        protobuf_label_message=protobuf_label_message,
    )


def kind_options(
    time_field: Annotated[
        str | None,
        Option(
            metavar="PATH",
            help="The event's time: ISO 8601, or since 1970 in s, ms, µs or ns.",
            show_default="the message's timestamp",
        ),
    ] = None,
    entity: Annotated[
        list[str] | None,
        Option(
            metavar="PATHS", help="Ids that recur, such as card or shop+user. Each gets a history."
        ),
    ] = None,
    same_entity: Annotated[
        list[str] | None,
        Option(metavar="PATHS", help="Entities that name the same things. Repeatable."),
    ] = None,
    categorical: Annotated[
        list[str] | None, Option(metavar="PATHS", help="Codes, even if written as numbers.")
    ] = None,
    text: Annotated[
        list[str] | None, Option(metavar="PATHS", help="Free text, learned from by its words.")
    ] = None,
) -> FieldKinds:
    return FieldKinds(
        time_field=time_field,
        entities=split_commas(entity),
        categorical=split_commas(categorical),
        text=split_commas(text),
        same_entities=tuple(split_commas([group]) for group in same_entity or ()),
    )


KindOptions = Annotated[FieldKinds, Group(kind_options, "Field kinds")]


def limit_options(
    max_record_bytes: Annotated[int, Option(help="The largest record.")] = Limits.max_record_bytes,
    max_depth: Annotated[int, Option(help="The deepest nesting.")] = Limits.max_depth,
    max_features: Annotated[int, Option(help="The most in one record.")] = Limits.max_features,
    max_classes: Annotated[int, Option(help="The most in one model.")] = Limits.max_classes,
) -> Limits:
    return Limits(
        max_record_bytes=max_record_bytes,
        max_depth=max_depth,
        max_features=max_features,
        max_classes=max_classes,
    )


TimeoutLabelOption = Annotated[
    str | None,
    Option(metavar="CLASS", help="An event that gets no label by the timeout is of this class."),
]


def join_options(
    max_pending: Annotated[
        int, Option(help="The most events of a model that wait for labels. Beyond, a sample does.")
    ] = JoinSettings.max_pending,
    max_pending_bytes: Annotated[
        int, Option(help="The most that those may take on disk, and in Kafka.")
    ] = JoinSettings.max_pending_bytes,
    label_timeout_s: Annotated[
        float, Option(help="How long an event waits, in seconds of event time.")
    ] = JoinSettings.label_timeout_s,
    corrections: Annotated[
        bool, Option(help="A second, different label corrects the first.")
    ] = False,
    label_grace_s: Annotated[
        float | None,
        Option(
            help="How long after its timeout an event takes late labels and corrections.",
            show_default="the timeout",
        ),
    ] = None,
    timeout_label: TimeoutLabelOption = None,
    unknown_label: Annotated[
        str | None,
        Option(metavar="VALUE", help="This label says that the outcome will never be known."),
    ] = None,
) -> JoinSettings:
    return JoinSettings(
        unknown_label=unknown_label,
        timeout_label=timeout_label,
        max_pending=max_pending,
        max_pending_bytes=max_pending_bytes,
        label_timeout_s=label_timeout_s,
        corrections=corrections,
        label_grace_s=label_grace_s,
    )


def answer_options(
    flag_rate: Annotated[
        list[str] | None,
        Option(metavar="CLASS=SHARE", help="Predict this class for the likeliest share of events."),
    ] = None,
    explain: Annotated[
        int, Option(metavar="N", help="Give up to N reasons for each flagged event.")
    ] = 0,
    threshold: ThresholdOption = None,
) -> AnswerSettings:
    rates = by_class("--flag-rate", flag_rate)
    if both := rates.keys() & by_class("--threshold", threshold).keys():
        raise SettingsError(
            f"Class {min(both)!r} has both a --threshold and a --flag-rate, which sets its "
            "threshold. Drop one."
        )
    return AnswerSettings(flag_rates=rates, explain=explain)


AnswerOptions = Annotated[AnswerSettings, Group(answer_options, "Answers")]
LimitOptions = Annotated[Limits, Group(limit_options, "Limits")]
JoinOptions = Annotated[JoinSettings, Group(join_options, "Late labels")]


def stream_options(
    fields: Annotated[FieldMapping, Group(field_options)],
    limits: LimitOptions,
    join: JoinOptions,
    answers: AnswerOptions,
    side_inputs: SideOptions,
    kinds: KindOptions,
    label_time_field: Annotated[
        str | None, Option(metavar="PATH", help="When a label arrived. Never a feature.")
    ] = None,
    frozen: Annotated[bool, Option(help="Predict and score, but do not learn.")] = False,
    log_features: Annotated[
        bool, Option(help="Write each event's features, as the model saw them, to a topic.")
    ] = False,
    output_format: Annotated[Format, Option(help="For every output topic.")] = "avro",
) -> StreamSettings:
    if label_time_field:
        if not kinds.time_field:
            raise SettingsError(
                "--label-time-field gives the labels a time, but the events have none. Name theirs "
                "with --time-field."
            )
        fields = replace(fields, ignore=(*fields.ignore, label_time_field))
    return StreamSettings(
        side_inputs=side_inputs,
        label_time_field=label_time_field,
        fields=fields,
        limits=limits,
        join=join,
        answers=replace(answers, log_features=log_features),
        frozen=frozen,
        output_format=output_format,
    )


def registry_options(
    registry_url: Annotated[
        str | None, Option(metavar="URL", help="A Confluent Schema Registry.")
    ] = None,
    registry_property: Annotated[
        list[str] | None,
        Option(metavar="NAME=VALUE", help="A setting of its client, such as basic.auth.user.info."),
    ] = None,
    registry_id_in_header: Annotated[
        bool, Option(help="Put outputs' schema ids in a header.")
    ] = False,
) -> RegistrySettings | None:
    origin = "A value of --registry-property"
    properties = dict(parse_property(text, origin) for text in registry_property or ())
    for name, value in properties.items():
        if logs.is_secret(name):
            logs.conceal(value)
    if registry_url:
        return RegistrySettings(
            url=registry_url, properties=properties, id_in_header=registry_id_in_header
        )
    if properties or registry_id_in_header:
        option = "--registry-property" if properties else "--registry-id-in-header"
        raise SettingsError(f"There is {option}, but no registry. Add --registry-url.")
    return None


StreamOptions = Annotated[StreamSettings, Group(stream_options, "Records")]
RegistryOptions = Annotated[RegistrySettings | None, Group(registry_options, "Schema registry")]
