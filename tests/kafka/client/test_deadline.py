"""Closing a consumer never stops the process, whatever its group is doing."""

import time
from contextlib import ExitStack
from unittest import mock

import pytest

from bodl.kafka.client import deadline
from harness.cleanup import open_consumer
from harness.processes import eventually


def test_members_close_while_their_assignments_are_still_due(rig):
    """About one such close in fifty stops the process, unless the callback is served first."""
    rig.create()
    callbacks = []

    def all_assigned(groups):
        answers = rig.admin.describe_consumer_groups(groups).values()
        return all(it.result().state.name == "STABLE" for it in answers)

    def on_assign(*_):
        callbacks.append("assign")

    for wave in range(8):
        groups = [f"{rig.names.app}-{wave}-{number}" for number in range(20)]
        with ExitStack() as stack:
            for group in groups:
                config = rig.connection.consumer_config(
                    {"group.id": group, "group.instance.id": "a"}
                )
                consumer = stack.enter_context(open_consumer(config))
                consumer.subscribe([rig.names.events], on_assign=on_assign)
            eventually(lambda groups=groups: all_assigned(groups), "every group's assignment")
            time.sleep(0.2)  # Until the clients have heard: a late one needs `outlast_group`.
    assert len(callbacks) > 100, "Most should have had an assignment due."


def test_callbacks_are_served_first_and_a_failing_one_does_not_keep_the_consumer_open():
    consumer = mock.Mock(**{"consume.side_effect": ZeroDivisionError})
    with pytest.raises(ZeroDivisionError):
        deadline.close(consumer)
    assert [name for name, *_ in consumer.mock_calls] == ["consume", "close"]
