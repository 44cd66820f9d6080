"""`bodl tail`."""

import contextlib
import functools
from collections.abc import Callable
from typing import Annotated, Any, Literal

from typer import Argument, Option

from bodl.cli.options import ConnectionOptions, TopicOptions
from bodl.cli.signals import stop_requests
from bodl.errors import SettingsError
from bodl.kafka.client.subscriber import Subscriber, Subscription
from bodl.observe import sentences
from bodl.text import printable_json
from bodl_schemas import (
    DecodeError,
    decode_alert,
    decode_dead_letter,
    decode_estimate,
    decode_estimate_explanation,
    decode_explanation,
    decode_features,
    decode_prediction,
    to_json,
)
from bodl_schemas.ids import folded_id

_READERS: dict[str, tuple[Callable[..., Any], Callable[[Any], str]]] = {
    "predictions": (decode_prediction, sentences.describe_prediction),
    "alerts": (decode_alert, sentences.describe_alert),
    "dead-letters": (decode_dead_letter, sentences.describe_dead_letter),
    "explanations": (decode_explanation, sentences.describe_explanation),
    "features": (decode_features, sentences.describe_features),
}
_OF_NUMBERS: dict[str, tuple[Callable[..., Any], Callable[[Any], str]]] = {
    "predictions": (decode_estimate, sentences.describe_estimate),
    "explanations": (decode_estimate_explanation, sentences.describe_estimate_explanation),
}


def _read(output: str, *message: Any) -> tuple[Any, Callable[[Any], str]]:
    """A record shows whether it is about a number. Reading the app's settings would need an ACL."""
    if output in _OF_NUMBERS:
        decode, describe = _OF_NUMBERS[output]
        with contextlib.suppress(DecodeError):
            return decode(*message), describe
    decode, describe = _READERS[output]
    return decode(*message), describe


def tail(
    *,
    output: Annotated[
        Literal["predictions", "alerts", "dead-letters", "explanations", "features"],
        Argument(help="What to print."),
    ],
    connection: ConnectionOptions,
    topics: TopicOptions,
    id: Annotated[
        list[str] | None,
        Option(metavar="ID", help="Print only this event's records, old ones too. Repeatable."),
    ] = None,
    json: Annotated[bool, Option("--json", help="Print whole records, as JSON Lines.")] = False,
    from_beginning: Annotated[
        bool, Option("--from-beginning", help="Print the old records too.")
    ] = False,
    stop_at_end: Annotated[
        bool, Option("--stop-at-end", help="Print what the topic holds now, and exit.")
    ] = False,
) -> None:
    """Print an output topic's committed records as they come."""
    decode = functools.partial(_read, output)
    if (wanted := set(map(folded_id, id or ()))) and output in ("alerts", "dead-letters"):
        raise SettingsError(
            f"The {output} have no id. Drop --id, or tail predictions, explanations or features."
        )
    subscription = Subscription(
        topic=getattr(topics, output.replace("-", "_")),
        group=f"{topics.app}.tail",
        from_beginning=from_beginning or stop_at_end or bool(wanted),
        stop_at_end=stop_at_end,
    )
    with stop_requests() as stop:
        for (record, describe), _, _ in Subscriber(connection, subscription, decode, stop):
            if wanted and (record["id"] is None or folded_id(record["id"]) not in wanted):
                continue
            line = printable_json(to_json(record)) if json else describe(record)
            print(line, flush=not stop_at_end)
