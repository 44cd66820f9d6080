"""When the committer commits, snapshots and holds input back. No broker."""

import pytest
from confluent_kafka import KafkaError

from bodl.errors import BodlError
from bodl.kafka.commit.committer import Committer
from bodl.kafka.commit.journal import JournaledTask
from bodl.kafka.commit.transactions import CommitFailed, Transactions
from bodl.kafka.runtime.counters import WorkerCounters
from bodl.kafka.runtime.task_factory import TaskFactory
from bodl.kafka.settings import WorkerSettings
from bodl.read.merge import merge
from bodl.read.records import Records
from harness.fakes import FakeConnection, fake_layout
from tests.helpers import events

GENERATION = 7


class App:
    def __init__(self):
        self.connection, layout = FakeConnection(), fake_layout()
        self.clock, self.committed = self.connection.clock, self.connection.committed
        transactions = Transactions(self.connection, layout, "a", self.clock)
        self.committer = Committer(transactions, WorkerSettings(), WorkerCounters(0), self.clock)
        self.tasks = [
            JournaledTask(n, TaskFactory().new(n, layout.names), [(0,)], None, self.clock)
            for n in range(2)
        ]

    def feed(self, partition=0):
        offset = self.tasks[partition].position[0]
        records = Records([offset], [1], [None], events(1), [None])
        self.tasks[partition].process(merge(records), (offset + 1,))
        return self

    def step(self, after_s=0):
        self.clock.time += after_s
        return self.committer.step(self.tasks, GENERATION)

    def commit(self, after_s):
        self.step(after_s)
        self.committer.await_pending()
        return [transaction.offsets for transaction in self.committed]


@pytest.fixture
def app():
    return App()


def test_only_changed_partitions_are_committed_and_only_once_an_interval(app):
    assert app.commit(1) == []
    assert app.feed().commit(0) == [{0: 1}]
    assert app.feed(1).commit(0.07) == [{0: 1}]
    assert app.commit(0.04) == [{0: 1}, {1: 1}]
    assert {transaction.generation for transaction in app.committed} == {GENERATION}


def test_snapshots_come_with_the_first_commit_and_after_the_interval(app):
    for after_s in (0, 30, 31):
        app.feed().commit(after_s)
    app.commit(3600)
    assert [it.has_snapshot for it in app.committed] == [True, False, True]


def test_learning_goes_on_during_a_commit_but_no_second_commit_begins(app):
    app.clock.stalled = True
    began = app.clock.now()
    assert app.feed().step() and app.feed().step(5)
    assert app.committer.busy_since == began and app.tasks[0].changed
    assert app.tasks[0].stored is None and app.committer.counters.report().records == 0
    app.clock.stalled = False
    assert app.commit(0) == [{0: 1}, {0: 2}]
    assert app.tasks[0].stored.sequence == app.committer.counters.report().records == 2


def test_full_buffers_commit_early_and_hold_input_back_during_a_commit(app, monkeypatch):
    app.feed().commit(0)
    monkeypatch.setattr("bodl.kafka.commit.committer._FULL_BYTES", 1)
    app.clock.stalled = True
    assert app.feed().step() and app.committer.busy_since
    assert not app.feed().step()


def test_snapshots_that_would_overfill_a_transaction_wait_with_their_offsets(app, monkeypatch):
    monkeypatch.setattr("bodl.kafka.commit.committer._FULL_BYTES", 1)
    app.feed(0).feed(1).committer.drain(app.tasks, GENERATION)
    assert [(it.offsets, it.has_snapshot) for it in app.committed] == [
        ({0: 1}, True),
        ({1: 1}, True),
    ]


def test_draining_commits_the_outputs_before_it_spends_time_on_a_snapshot(app):
    app.feed().commit(0)
    app.feed().committer.drain(app.tasks, GENERATION)
    last = [(it.offsets, it.has_snapshot) for it in app.committed[1:]]
    assert last == [({0: 2}, False), ({0: 2}, True)]


@pytest.mark.parametrize(
    ("code", "raised"),
    [(KafkaError._TIMED_OUT, CommitFailed), (KafkaError.MSG_SIZE_TOO_LARGE, BodlError)],
)
def test_a_failed_commit_counts_for_nothing_and_its_producer_is_replaced(app, code, raised):
    app.connection.commit_errors.append(code)
    with pytest.raises(raised):
        app.feed().commit(0)
    assert app.tasks[0].stored is None and app.committer.counters.report().records == 0
    app.feed(1).commit(1)
    assert len(app.connection.producers) == 2


@pytest.mark.parametrize(("models", "commits"), [(None, 1), (1, 2)])
def test_an_idle_model_renews_offsets_that_no_subscription_keeps_alive(app, models, commits):
    app.committer.transactions.layout = fake_layout(2 if models else 1, models=models)
    app.tasks = [JournaledTask(0, app.tasks[0].task, [(0,) * (1 + bool(models))], None, app.clock)]
    app.tasks[0].require_snapshot()
    app.commit(0)
    assert len(app.commit(500)) == 1
    assert len(app.commit(101)) == len(app.commit(1)) == commits
