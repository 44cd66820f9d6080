"""What a member decides about assignments, fencing and a group that never answers. No broker."""

from unittest import mock

import pytest
from confluent_kafka import KafkaError, KafkaException

from bodl.errors import BodlError
from bodl.kafka.runtime.membership import Member, PositionLost
from bodl.read.merge import InputPartition
from harness.fakes import FakeConnection, fake_layout

LAYOUT = fake_layout(labels="labels")
NAMES = LAYOUT.names


class Group:
    def __init__(self, layout=LAYOUT):
        self.connection, self.listener = FakeConnection(), mock.Mock()
        self.consumers = self.connection.consumers
        self.member = Member(self.connection, layout, "a", self.connection.clock)
        self.member.join(self.listener)

    def poll(self, after_s=0):
        self.connection.clock.time += after_s
        return list(self.member.poll(100, 0))

    def assign(self, partitions=(0, 1), topics=NAMES.inputs):
        self.consumers[-1].rebalance("on_assign", topics, partitions)
        self.poll()

    def fail(self, code, after_s=0):
        self.consumers[-1].deliver(NAMES.events, 0, 0, error=code)
        return self.poll(after_s)


@pytest.fixture
def group():
    return Group()


def test_partitions_arrive_paused_and_are_read_from_where_they_are_resumed(group):
    group.assign([1, 0])
    group.listener.assigned.assert_called_once_with([0, 1])
    [consumer] = group.consumers
    assert len(consumer.paused) == 4
    group.member.resume(InputPartition(1, 1), 0, 50)
    assert consumer.positions == {("labels", 1): 0} and ("labels", 1) not in consumer.paused


def test_the_owner_of_a_model_assigns_itself_all_of_its_sources():
    group = Group(fake_layout(5, labels="labels", models=2))
    group.assign([1], topics=["app.models-2"])
    group.listener.assigned.assert_called_once_with([1])
    assert group.consumers[0].paused == {(topic, n) for topic in NAMES.inputs for n in (1, 3)}


def test_a_revoked_member_may_commit_until_its_listener_returns(group):
    group.assign()
    during = []
    group.listener.revoked = lambda: during.append(group.member.group_metadata)
    group.consumers[0].rebalance("on_revoke")
    group.poll()
    assert (during, group.member.group_metadata) == ([1], None)


def test_a_listeners_error_comes_from_the_poll_and_no_record_with_it(group):
    group.listener.assigned.side_effect = ZeroDivisionError
    group.consumers[0].deliver(NAMES.events, 0, 0, b"x")
    with pytest.raises(ZeroDivisionError):
        group.assign()
    assert group.poll() == []


def test_records_come_in_runs_of_one_partition_and_in_order_with_its_end(group):
    deliver = group.consumers[0].deliver
    for place in [(NAMES.events, 0, 5), (NAMES.events, 0, 6), (NAMES.events, 1, 0)]:
        deliver(*place, b"x")
    deliver(NAMES.events, 0, 7, error=KafkaError._PARTITION_EOF)
    deliver("labels", 1, 3, b"x")
    runs = [(it.source.partition, it.source.side, len(it.messages), it.end) for it in group.poll()]
    assert runs == [(0, 0, 2, None), (1, 0, 1, None), (0, 0, 0, 7), (1, 1, 1, None)]


def test_an_assignment_without_the_labels_is_stale_at_first_and_then_a_mistake(group):
    group.assign(topics=[NAMES.events])
    assert group.consumers[0].subscriptions == 2 and not group.listener.assigned.called
    with pytest.raises(BodlError, match="same --labels-topic"):
        group.assign(topics=[NAMES.events])


def test_only_a_second_fencing_within_half_a_minute_stops_the_worker(group):
    for after_s in (0, 31):
        group.assign()
        group.fail(KafkaError.FENCED_INSTANCE_ID, after_s)
    assert group.listener.lost.call_count == 2
    assert [it.closed for it in group.consumers] == [True, True, False]
    group.assign()
    with pytest.raises(BodlError, match="--instance-id of its own"):
        group.fail(KafkaError.FENCED_INSTANCE_ID, 29)


def test_a_consumer_is_replaced_only_if_it_has_no_assignment_well_past_a_session(group):
    group.poll(19)
    assert len(group.consumers) == 1
    group.poll(2)
    old, new = group.consumers
    assert old.closed and new.subscribed
    old.callbacks["on_assign"](old, [])
    assert not group.listener.assigned.called
    group.assign()
    group.poll(3600)
    assert len(group.consumers) == 2


@pytest.mark.parametrize("callback", ["on_assign", "on_revoke", "on_lost"])
def test_a_callback_that_falls_due_while_closing_waits_for_the_group_to_end(group, callback):
    [consumer] = group.consumers
    consumer.close = lambda: consumer.callbacks[callback](consumer, [])
    with mock.patch("bodl.kafka.client.deadline.outlast_group") as wait:
        group.member.leave()
    assert wait.called and not group.listener.mock_calls


@pytest.mark.parametrize("code", [KafkaError._STATE, KafkaError._OUTDATED])
def test_a_partition_that_cannot_be_resumed_stays_paused_until_the_member_joins_again(group, code):
    group.assign()
    group.consumers[0].seek = mock.Mock(side_effect=KafkaException(KafkaError(code)))
    group.member.resume(InputPartition(0, 0), 5, 9)
    assert (NAMES.events, 0) in group.consumers[0].paused
    group.poll(21)
    assert group.listener.lost.called and len(group.consumers) == 2


def test_the_consumers_errors_are_passing_lasting_or_a_lost_position(group):
    assert group.fail(KafkaError._TRANSPORT) == []
    with pytest.raises(PositionLost):
        group.fail(KafkaError._AUTO_OFFSET_RESET)
    with pytest.raises(BodlError, match="An ACL is missing"):
        group.fail(KafkaError.GROUP_AUTHORIZATION_FAILED)


def test_leaving_gives_up_the_static_membership_before_closing(group):
    group.member.leave()
    assert group.consumers[0].closed and not group.consumers[0].subscribed
