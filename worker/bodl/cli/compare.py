"""`bodl compare`."""

from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Annotated

import msgspec
from typer import Argument, Option

from bodl.cli.options import ConnectionOptions
from bodl.cli.remembered import remembered_topics
from bodl.cli.state import moment_ms
from bodl.cli.stream_options import RegistryOptions, split_commas
from bodl.errors import BodlError, SettingsError
from bodl.kafka.client.registry import Registry
from bodl.read.codec.schema_source import RegistryUnavailable
from bodl.text import printable_json
from bodl_schemas import canonical_class


def compare(
    app_a: Annotated[str, Argument(help="The app in use.")],
    app_b: Annotated[str, Argument(help="Its shadow, which reads the same events.")],
    *,
    since: Annotated[
        str | None,
        Option(
            metavar="WHEN",
            help="Only events sent since a time (2026-03-01T14:00) or an age (2h, 7d).",
        ),
    ] = None,
    positive: Annotated[
        str | None,
        Option(
            "--class",
            metavar="CLASS",
            help="Judge by this class's average precision.",
            show_default="a rare class, if there is one",
        ),
    ] = None,
    json: Annotated[bool, Option("--json", help="Print one object instead.")] = False,
    predictions_topics: Annotated[
        str | None, Option(metavar="A,B", help="In place of those that the apps remember.")
    ] = None,
    state_topics: Annotated[
        str | None, Option(metavar="A,B", help="If they are not APP.state.")
    ] = None,
    connection: ConnectionOptions,
    registry: RegistryOptions,
) -> None:
    """Say which of two apps predicts the same labelled events better, and how surely."""
    from bodl.comparison.terminal import show
    from bodl.comparison.topics import compare_apps

    if app_a == app_b:
        raise SettingsError(f"Both apps are {app_a}. Name an app and its shadow.")
    predictions = _one_each("--predictions-topics", predictions_topics)
    states = _one_each("--state-topics", state_topics)
    since_ms = None if since is None else int(moment_ms(since, "--since", end_of_second=False))
    connection.check()
    known = map(partial(remembered_topics, connection), (app_a, app_b), states)
    first, second = (
        replace(names, predictions=given or names.predictions)
        for names, given in zip(known, predictions, strict=True)
    )
    with ExitStack() as stack:
        schemas = Registry(registry, first) if registry else None
        if schemas:
            stack.callback(schemas.close)
        chosen = canonical_class(positive) if positive else None
        try:
            comparison = compare_apps(connection, (first, second), schemas, since_ms, chosen)
        except RegistryUnavailable as error:
            raise BodlError(str(error)) from error
    if json:
        print(printable_json(msgspec.json.encode(comparison).decode()))
    else:
        show(comparison)


def _one_each(option: str, text: str | None) -> tuple[str | None, ...]:
    if text is None:
        return (None, None)
    if len(topics := split_commas([text])) != 2:
        raise SettingsError(
            f"{option} is {text!r}. Give two topics with a comma, one for each app."
        )
    return topics
