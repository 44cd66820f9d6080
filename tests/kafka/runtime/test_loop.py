"""What the main loop does on rebalances, failed commits and the input's end. No broker.

Each test has a script, which runs up to its next `yield` whenever the loop polls. The loop is
told to stop when the script ends.
"""

from unittest import mock

import pytest
from confluent_kafka import KafkaError

from bodl.core.quality.accounts import Accounts
from bodl.kafka.client.retry import Retry
from bodl.kafka.commit.committer import Committer
from bodl.kafka.commit.journal import JournaledTask
from bodl.kafka.commit.transactions import Transactions
from bodl.kafka.recovery.restore import Recovered
from bodl.kafka.runtime.batch_limits import FIRST_RECORDS
from bodl.kafka.runtime.counters import WorkerCounters
from bodl.kafka.runtime.loop import Loop
from bodl.kafka.runtime.membership import Member
from bodl.kafka.runtime.task_factory import TaskFactory
from bodl.kafka.settings import WorkerSettings
from bodl.kafka.state.block_cache import BlockUnavailable
from bodl.observe.health import assess
from harness.fakes import FakeConnection, fake_layout
from tests.helpers import events

LAYOUT = fake_layout()
EVENTS = LAYOUT.names.events


class App:
    """The real loop, member, committer and transactions. The test says when a restore ends."""

    def __init__(self, layout=LAYOUT, **settings):
        connection, settings = (
            FakeConnection(),
            WorkerSettings(commit_interval_ms=60_000, **settings),
        )
        self.layout = layout
        self.connection, self.committed = connection, connection.committed
        self.clock = clock = connection.clock
        self.counters, self._ready = WorkerCounters(clock.now()), []
        self.restorer = mock.Mock(others_done=False, restored=self._restored)
        transactions = Transactions(connection, layout, "a", clock)
        committer = Committer(transactions, settings, self.counters, clock)
        member = Member(connection, layout, "a", clock)
        self._loop = Loop(member, committer, self.restorer, layout, settings, self.counters, clock)
        [self.consumer] = connection.consumers

    def _restored(self):
        while self._ready:
            yield self._ready.pop()

    def run(self, script):
        """Whether the loop ended before the script did."""
        retry = Retry(clock=self.clock)
        self.consumer.on_poll = lambda: next(script, "ended") and retry.cancel()
        self._loop.run(retry)
        return not retry.cancelled

    def assign(self, *partitions):
        self.consumer.rebalance("on_assign", self.layout.subscription, partitions)
        yield

    def restore(self, partition, offset=0):
        task = TaskFactory().new(partition, LAYOUT.names)
        ends = dict.fromkeys(self.layout.sources(partition), 10**6)
        journaled = JournaledTask(partition, task, [(offset,) * len(ends)], None, self.clock)
        self._ready.append(Recovered(journaled, ends, "new"))
        yield

    def feed(self, partition, offsets):
        for offset, value in zip(offsets, events(len(offsets)), strict=True):
            self.consumer.deliver(EVENTS, partition, offset, value)
        while self.consumer.messages:
            yield
        yield

    def begin_batch(self, partition, offsets):
        """Ends in the poll that is made while a large batch is being learned."""
        for offset, value in zip(offsets, events(len(offsets)), strict=True):
            self.consumer.deliver(EVENTS, partition, offset, value)
        while self._loop._batch_thread._job is None:
            assert self.consumer.messages
            yield

    def serve(self):
        """Two partitions, each with a committed record. The next commit is a minute away."""
        yield from self.assign(0, 1)
        for partition in (0, 1):
            yield from self.restore(partition)
            self.clock.time += 60
            yield from self.feed(partition, [0])
            yield
        assert [it.offsets for it in self.committed] == [{0: 1}, {1: 1}]
        self.committed.clear()

    @property
    def suspended(self):
        """The partitions whose models the latest restore was offered."""
        return sorted(self.restorer.begin.call_args.args[1])


@pytest.fixture
def app():
    return App()


def test_a_partition_is_read_from_its_restored_position_while_another_restores(app):
    def script():
        yield from app.assign(0, 1)
        yield from app.feed(0, range(3))  # Fetched before the pause took effect.
        yield from app.restore(0, offset=5)
        assert (app.consumer.paused, app.consumer.positions) == ({(EVENTS, 1)}, {(EVENTS, 0): 5})
        app.clock.time += 1
        yield from app.feed(0, range(3, 7))
        assert [it.phase for it in app.counters.report().models] == ["serving", "restoring"]

    app.run(script())
    assert app.counters.report().predictions == 2 and app.committed[-1].offsets == {0: 7}


def test_a_backlog_that_does_not_arrive_holds_a_model_up_for_the_merge_wait():
    """Time in which the worker itself stood still does not count."""
    app = App(fake_layout(2, models=1), merge_wait_s=3)

    def predictions():
        return app.counters.report().models[0].counters.get("predictions", 0)

    def script():
        yield from app.assign(0)
        yield from app.restore(0)
        yield from app.feed(0, range(5))
        app.clock.time += 100
        began = app.clock.now()
        while not predictions():
            yield
        assert 2.5 < app.clock.now() - began < 3.5
        yield from app.feed(1, range(1))  # It is back, and so is waited for again.
        yield from app.feed(0, range(5, 10))
        yield from [None] * 30
        assert predictions() == 5

    app.run(script())
    assert app.counters.report().predictions == 5


def test_a_revocation_commits_in_the_old_generation_and_keeps_the_models_that_return(app):
    def script():
        yield from app.serve()
        yield from app.feed(0, [1, 2])
        assert not app.committed
        app.consumer.rebalance("on_revoke")
        yield from app.assign(0)

    app.run(script())
    assert {(it.offsets[0], it.generation) for it in app.committed} == {(3, 1)}
    assert app.committed[-1].has_snapshot and app.suspended == [0]


def test_a_revocation_during_a_batch_commits_that_batch_and_reads_no_further(app):
    def script():
        yield from app.serve()
        yield from app.begin_batch(0, range(1, 2000))
        app.consumer.messages.clear()
        app.consumer.rebalance("on_revoke")
        yield from app.assign(0)
        assert (EVENTS, 0) in app.consumer.paused

    app.run(script())
    assert {it.offsets[0] for it in app.committed if 0 in it.offsets} == {1 + 1 + 64 + 256}
    assert app.counters.report().predictions == 323 and app.suspended == [0]


def fail_large_batches(monkeypatch, error):
    record = Accounts.record

    def failing(accounts, processed, is_label):
        if len(processed.inputs.ids) > FIRST_RECORDS:
            raise error
        return record(accounts, processed, is_label)

    monkeypatch.setattr(Accounts, "record", failing)


def test_a_batch_that_fails_during_a_revocation_is_not_committed(app, monkeypatch):
    def script():
        yield from app.serve()
        fail_large_batches(monkeypatch, ZeroDivisionError())
        yield from app.begin_batch(0, range(1, 2000))
        app.consumer.rebalance("on_revoke")
        yield from app.assign(0)

    with pytest.raises(ZeroDivisionError):
        app.run(script())
    assert not app.committed


@pytest.mark.parametrize("callback", ["on_revoke", "on_lost"])
def test_a_block_that_fails_during_a_rebalance_discards_the_models(app, monkeypatch, callback):
    def script():
        yield from app.serve()
        fail_large_batches(monkeypatch, BlockUnavailable("The state topic is away."))
        yield from app.begin_batch(0, range(1, 2000))
        app.consumer.rebalance(callback)
        yield
        yield
        report = app.counters.report()
        assert (report.phase, report.models) == ("joining", ())

    app.run(script())
    assert not app.committed


def test_a_lost_membership_commits_nothing_and_keeps_only_committed_models(app):
    def script():
        yield from app.serve()
        yield from app.feed(0, [1, 2])
        app.consumer.rebalance("on_lost")
        yield from app.assign(0, 1)

    app.run(script())
    assert not app.committed and app.suspended == [1]


def test_a_failed_commit_discards_every_model_and_restores_them(app):
    def script():
        yield from app.serve()
        app.connection.commit_errors.append(KafkaError._TIMED_OUT)
        app.clock.time += 60
        yield from app.feed(0, [1])
        yield
        assert app.consumer.paused == {(EVENTS, 0), (EVENTS, 1)}

    app.run(script())
    assert app.restorer.begin.call_args_list[1:] == [mock.call([0, 1], {})]
    assert not app.committed and app.counters.report().failed_commits == 1


def test_a_lost_position_commits_what_was_read_and_joins_again(app):
    def script():
        yield from app.serve()
        yield from app.feed(1, [1])
        app.consumer.deliver(EVENTS, 0, 1, error=KafkaError._AUTO_OFFSET_RESET)
        yield
        assert app.committed[0].offsets == {1: 2} and app.consumer.subscriptions == 2

    app.run(script())


def test_an_error_leaves_the_group_and_commits_nothing(app):
    def script():
        yield from app.serve()
        yield from app.feed(0, [1])
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        app.run(script())
    assert not app.committed and app.consumer.closed


def test_the_heartbeat_stops_while_a_commit_is_stuck(app):
    def script():
        yield from app.serve()
        app.clock.stalled = True
        app.clock.time += 60
        yield from app.feed(0, [1])
        app.clock.time += 500
        yield
        assert app.clock.now() - app.counters.report().heartbeat >= 500

    app.run(script())


def test_an_idle_loop_asks_for_one_record_and_a_busy_one_for_growing_batches(app):
    def script():
        yield from app.serve()
        yield
        assert app.consumer.polls[-1][0] == 1
        app.consumer.polls.clear()
        yield from app.feed(0, range(1, 1400))
        # A poll for one record, between two batches, only listens to the group.
        assert [most for most, _ in app.consumer.polls if most > 1][:4] == [64, 256, 1024, 4095]

    app.run(script())


@pytest.mark.parametrize(
    ("ended", "others_done", "stops"),
    [([0, 1], True, True), ([0], True, False), ([0, 1], False, False)],
)
def test_stop_at_end_waits_for_every_partition_of_every_worker(ended, others_done, stops):
    app = App(stop_at_end=True)
    app.restorer.others_done = others_done

    def script():
        yield from app.serve()
        yield from app.feed(0, [1])
        for partition in ended:
            app.consumer.deliver(EVENTS, partition, 2, error=KafkaError._PARTITION_EOF)
        yield from [None] * 20

    assert app.run(script()) == stops
    assert app.counters.report().records == 3


@pytest.mark.parametrize("fault", ["commits fail", "nothing arrives"])
def test_a_model_that_commits_none_of_its_input_makes_the_worker_unhealthy(app, fault):
    def state():
        return assess(app.counters.report(), app.clock.now()).state

    def script():
        yield from app.assign(0)
        yield from app.restore(0)
        for _ in range(20):
            app.clock.time += 60
            if fault == "commits fail":
                app.connection.commit_errors.append(KafkaError.NOT_ENOUGH_REPLICAS)
                yield from app.feed(0, [0])
                yield
                yield from app.restore(0)
            yield
        assert state() == "stuck"
        app.clock.time += 60
        yield from app.feed(0, [0])
        yield from [None] * 30
        assert state() == "serving"

    assert not app.run(script())


def test_a_model_with_no_input_stays_healthy(app):
    def script():
        yield from app.assign(0)
        yield from app.restore(0)
        app.consumer.deliver(EVENTS, 0, 0, error=KafkaError._PARTITION_EOF)
        for _ in range(20):
            app.clock.time += 60
            yield
        assert app.counters.report().stalled_s == 0

    assert not app.run(script())


def test_only_the_first_model_with_records_checks_the_fields(app):
    def checkers():
        return [it.model for it in app._loop._tasks() if it.task.watch.checks_fields]

    def script():
        yield from app.assign(0, 1)
        for partition in (0, 1):
            yield from app.restore(partition)
        yield
        assert checkers() == []
        for partition in (1, 0):
            yield from app.feed(partition, range(3))
            assert checkers() == [1]

    assert not app.run(script())
