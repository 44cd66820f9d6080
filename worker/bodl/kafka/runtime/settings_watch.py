"""Hearing of a change of settings that another worker has stored with its own models."""

import contextlib
from collections.abc import Callable, Iterator

from confluent_kafka import KafkaException

from bodl.errors import BodlError
from bodl.kafka.client.connection import Connection
from bodl.kafka.client.reader import LogReader
from bodl.kafka.client.retry import Cancelled, Retry
from bodl.kafka.clock import Clock
from bodl.kafka.state.app_settings import SettingsChanged, SettingsInForce
from bodl.kafka.state.recall import StoredApp
from bodl.kafka.topics.names import TopicNames

_EVERY_S = 15.0


@contextlib.contextmanager
def watching_settings(
    connection: Connection,
    names: TopicNames,
    in_force: SettingsInForce,
    stop: Callable[[], None],
    clock: Clock,
) -> Iterator[None]:
    """On a change it calls `stop`, and raises SettingsChanged once the block has ended."""
    retry = Retry(clock=clock)

    def watch() -> SettingsChanged | None:
        try:
            retry.sleep(_EVERY_S)
            with LogReader(connection, names.app) as reader:
                while True:
                    # Recovery and the commits report what is wrong with the state topic.
                    with contextlib.suppress(BodlError, KafkaException):
                        for progress in StoredApp(reader, names, retry).records:
                            in_force.reconcile(progress.settings)
                    reader.unassign()
                    retry.sleep(_EVERY_S)
        except SettingsChanged as change:
            stop()
            return change
        except Cancelled:
            return None

    with clock.executor("bodl-settings") as thread:
        watched = thread.submit(watch)
        try:
            yield
        finally:
            retry.cancel()
            if change := watched.result():  # However the block ended: the stop was ours.
                raise change
