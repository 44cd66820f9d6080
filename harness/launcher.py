"""Runs `bodl run` in a child process, with tripwires in its producer. The product has none.

A fork server imports this module once, so that its children start with the kernels loaded.
"""

import contextlib
import faulthandler
import itertools
import os
import signal
import sys
import time
from unittest import mock

from confluent_kafka import Producer

from bodl.cli.main import execute
from bodl.kafka.client import connection
from bodl.kafka.commit.schedule import SnapshotSchedule
from bodl.kafka.follow import standby
from bodl.kafka.recovery import restore as recovery
from bodl.kafka.runtime import worker  # noqa: F401
from bodl.learner.settings import ModelSettings
from bodl.learner.trees import fitting
from bodl.read.settings import FieldKinds
from bodl.task import warm_up
from harness.batch_log import BatchLog
from harness.small_blocks import shrink_blocks
from harness.tripwire import AMID_FIT, HANG, STEPS

if sys.argv[0] == "-c":  # The fork server, rather than a test that only names `launch`.
    warm_up(ModelSettings(kinds=FieldKinds(entities="card", text="note")))


def wired_producer(tripwire, batch_log):
    class WiredProducer(Producer):
        sent = 0

        def reach(self, step):
            if tripwire.trips(STEPS.index(step)):
                self.flush(5)  # The harm is greatest if what was sent has arrived.
                if tripwire.signal > 0:  # To this thread, so that it goes no further.
                    signal.raise_signal(tripwire.signal)
                while tripwire.signal == HANG:
                    time.sleep(0.01)
                recovery.log.info("past-tripwire")

        def begin_transaction(self):
            super().begin_transaction()
            self.sent = 0
            self.reach("begun")

        def produce(self, topic, value, key, *arguments, **options):
            super().produce(topic, value, key, *arguments, **options)
            if not topic.endswith(".state"):
                self.sent += 1
                if self.sent == 2:
                    self.reach("amid-outputs")
            elif key.endswith(b"/progress"):
                if batch_log:
                    super().produce(*batch_log.message(key))
                self.reach("progress-sent")
            elif key.endswith(b"/0") and value:
                self.reach("first-chunk-sent")

        def send_offsets_to_transaction(self, *arguments):
            self.reach("before-offsets")
            super().send_offsets_to_transaction(*arguments)
            self.reach("after-offsets")

        def commit_transaction(self, *arguments):
            super().commit_transaction(*arguments)
            self.reach("committed")

    return WiredProducer


def wired_fit(tripwire):
    real = fitting.fit

    def fit(*arguments):
        if tripwire.trips(STEPS.index(AMID_FIT)):
            time.sleep(0.5)  # Commits go on meanwhile, and so hold a refit that is under way.
            signal.raise_signal(tripwire.signal)
        return real(*arguments)

    return fit


def slowed_replay(seconds):
    """A number slows every replay, and a list the first few."""
    real = recovery.replay
    delays = iter(seconds) if isinstance(seconds, list) else itertools.repeat(seconds)

    def replay(*arguments):
        if delay_s := next(delays, 0):
            recovery.log.info("slow-restore")
            arguments[-1].sleep(delay_s)
        real(*arguments)

    return replay


def launch(
    group, arguments, log_path, tripwire, slow_restore_s, log_batches, block_bytes, keeps_journal
):
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    os.setpgid(0, group)
    with open(log_path, "a") as log:
        os.dup2(log.fileno(), 2)
    faulthandler.register(signal.SIGUSR1, 2)
    if block_bytes:
        shrink_blocks(setattr, block_bytes)
        standby._MOST_BYTES_APART = 32 * block_bytes
    if keeps_journal:
        SnapshotSchedule.choose = lambda *_: []
    batch_log = BatchLog() if log_batches else None
    with (
        batch_log.recording() if batch_log else contextlib.nullcontext(),
        mock.patch.object(connection, "Producer", wired_producer(tripwire, batch_log)),
        mock.patch.object(fitting, "fit", wired_fit(tripwire)),
        mock.patch.object(recovery, "replay", slowed_replay(slow_restore_s)),
    ):
        sys.exit(execute(arguments))
