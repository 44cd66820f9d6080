"""A log of the batches that workers commit, from which a live merge can be repeated.

The journal forgets its batches with each snapshot. So a worker under test also writes where each
batch ended to a topic of the test's, in the transaction that commits it.
"""

import contextlib
import json
from unittest import mock

from bodl.kafka.commit.journal import JournaledTask


def batch_topic(app):
    return f"{app}.batches"


class BatchLog:
    """In the worker's process."""

    def __init__(self):
        self._checkpointed = {}  # By model.

    @contextlib.contextmanager
    def recording(self):
        process, checkpoint = JournaledTask.process, JournaledTask.checkpoint

        def recorded_process(journaled, batch, position):
            process(journaled, batch, position)
            # Compaction may have removed some of a table's records before they were read.
            places = zip(
                batch.all_sides.tolist(),
                batch.partitions.tolist(),
                batch.records.offsets,
                strict=True,
            )
            rows = [it for it in places if it[0] in journaled.task.table_sides]
            vars(journaled).setdefault("batch_ends", []).append((position, rows))

        def recorded_checkpoint(journaled, *arguments, **options):
            self._checkpointed[journaled.model] = vars(journaled).pop("batch_ends", [])
            return checkpoint(journaled, *arguments, **options)

        patches = {"process": recorded_process, "checkpoint": recorded_checkpoint}
        with mock.patch.multiple(JournaledTask, **patches):
            yield

    def message(self, progress_key):
        """The topic, value, key and partition of what to send with a progress record."""
        app, model, _ = progress_key.decode().split("/")
        return batch_topic(app), json.dumps(self._checkpointed[int(model)]), None, int(model)
