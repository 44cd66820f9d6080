"""`bodl serve`."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

from typer import Option

from bodl import logs
from bodl.cli.groups import Group
from bodl.cli.options import ConnectionOptions, TopicOptions
from bodl.cli.signals import stop_requests
from bodl.cli.stream_options import RegistryOptions, field_options
from bodl.read.settings import FieldMapping
from bodl.serve.settings import Partitioner, ServeSettings


def server_options(
    host: Annotated[
        str,
        Option(
            metavar="ADDRESS",
            help="Where to listen; 0.0.0.0 is everywhere. Beyond loopback it needs --token.",
            envvar="BODL_SERVE_HOST",
            show_envvar=False,
        ),
    ] = ServeSettings.host,
    port: Annotated[
        int,
        Option(
            min=0,
            max=65535,
            help="With 0, a free port is chosen and logged.",
            envvar="BODL_SERVE_PORT",
            show_envvar=False,
        ),
    ] = ServeSettings.port,
    token: Annotated[
        str | None, Option(help="The bearer token that /predict and /metrics ask for.")
    ] = None,
    max_body_bytes: Annotated[
        int, Option(help="The largest request.")
    ] = ServeSettings.max_body_bytes,
    max_stale_s: Annotated[
        float | None, Option(help="/readyz fails while a model is staler than this.")
    ] = None,
    key: Annotated[
        str | None,
        Option(metavar="FIELD", help="The field that the topic is keyed by, to choose the model."),
    ] = None,
    partitioner: Annotated[
        Partitioner, Option(help="How the events' producer places keys.")
    ] = ServeSettings.partitioner,
) -> ServeSettings:
    if token:
        logs.conceal(token)
    return ServeSettings(
        host=host,
        port=port,
        token=token,
        max_body_bytes=max_body_bytes,
        max_stale_s=max_stale_s,
        key_field=key,
        partitioner=partitioner,
    )


def serve(
    *,
    model: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="Serve this saved model, without Kafka, in place of following --app.",
            envvar="BODL_SERVE_MODEL",
            show_envvar=False,
        ),
    ] = None,
    state_dir: Annotated[
        Path | None,
        Option(
            metavar="DIR",
            help="Where the copy keeps waiting events. It may be a worker's folder too.",
        ),
    ] = None,
    settings: Annotated[ServeSettings, Group(server_options, "Server")],
    connection: ConnectionOptions,
    topics: TopicOptions,
    fields: Annotated[FieldMapping, Group(field_options, "Records, with --model")],
    registry: RegistryOptions,
) -> None:
    """Score records over HTTP with an app's current model. Nothing is learned from them."""
    from bodl.kafka.client.reader import LogReader
    from bodl.kafka.client.registry import Registry
    from bodl.serve import models, server

    with ExitStack() as stack:
        served = models.from_file(model, fields) if model else None
        if served is None:
            connection.check()
        stop = stack.enter_context(stop_requests())
        if served is None:
            schemas = Registry(registry, topics) if registry else None
            if schemas:
                stack.callback(schemas.close)
                schemas.check()
            reader = stack.enter_context(LogReader(connection, topics.app))
            served = models.FollowedModels(reader, topics, schemas, stop, state_dir)
        server.serve(served, settings, stop)
