"""`bodl alerts`."""

import hashlib
from typing import TYPE_CHECKING, Annotated, NamedTuple

from typer import Option

from bodl.cli.groups import Group
from bodl.cli.options import ConnectionOptions, TopicOptions
from bodl.cli.signals import stop_requests
from bodl.errors import SettingsError
from bodl.kafka.client.properties import parse_property
from bodl.kafka.client.subscriber import Subscriber, Subscription
from bodl.observe.forms import Form
from bodl.observe.sentences import describe_alert
from bodl_schemas import decode_alert

if TYPE_CHECKING:  # Every command would wait for its HTTP client to load.
    from bodl.observe.webhook import Webhook


class Destination(NamedTuple):
    webhook: "Webhook"
    name: str


def webhook_options(
    webhook: Annotated[str | None, Option(metavar="URL", help="Post each alert here.")] = None,
    webhook_format: Annotated[
        Form | None, Option(help="The body's form.", show_default="slack for Slack, else json")
    ] = None,
    webhook_header: Annotated[
        list[str] | None, Option(metavar="NAME=VALUE", help="An HTTP header to send.")
    ] = None,
    webhook_attempts: Annotated[
        int | None, Option(min=1, help="Exit if an alert fails this often.", show_default="never")
    ] = None,
) -> Destination | None:
    if webhook is None:
        return None
    from bodl.observe.webhook import Webhook

    headers = dict(parse_property(text, "A --webhook-header") for text in webhook_header or ())
    # Two webhooks in one group would each get only some of the alerts.
    name = hashlib.sha256(webhook.encode(errors="replace")).hexdigest()[:8]
    return Destination(Webhook(webhook, webhook_format, headers, webhook_attempts), name)


def alerts(
    *,
    connection: ConnectionOptions,
    topics: TopicOptions,
    destination: Annotated[Destination | None, Group(webhook_options, "Webhook")],
    group: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="The consumer group that remembers which alerts are done.",
            show_default="one for each webhook",
        ),
    ] = None,
    from_beginning: Annotated[
        bool, Option("--from-beginning/--from-now", help="Where a new subscriber starts.")
    ] = True,
    stop_at_end: Annotated[
        bool, Option("--stop-at-end", help="Exit after the alerts that are there now.")
    ] = False,
) -> None:
    """Print each drift alert as a sentence, and post it to a webhook at least once."""
    from bodl.observe.webhook import idempotency_key

    if group == topics.app:
        raise SettingsError(f"The group {group} is the workers' own. Give --group another name.")
    if destination and not group:
        group = f"{topics.app}.alerts-{destination.name}"
    subscription = Subscription(
        topic=topics.alerts,
        group=group or f"{topics.app}.tail",
        durable=bool(group),
        from_beginning=from_beginning,
        stop_at_end=stop_at_end,
    )
    with stop_requests() as stop:
        for alert, partition, offset in Subscriber(connection, subscription, decode_alert, stop):
            print(describe_alert(alert), flush=True)
            key = idempotency_key(topics.app, partition, offset, alert)
            if destination and not destination.webhook.deliver(topics.app, key, alert, stop):
                return
