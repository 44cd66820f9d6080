"""What a worker adds to its checkpoints as it writes them. No task's result depends on it."""

from collections.abc import Sequence

from msgspec.structs import replace

from bodl.kafka.commit.transactions import Checkpoint, Transactions
from bodl.kafka.state.app_settings import SettingsInForce
from bodl.kafka.state.progress import Progress
from bodl.kafka.topics.old_timestamps import with_lasting_timestamps


class StampingTransactions(Transactions):
    in_force: SettingsInForce | None = None
    renews_old_timestamps = False

    def commit(
        self,
        checkpoints: Sequence[Checkpoint],
        group_metadata: object,
        retired: Sequence[Checkpoint] = (),
    ) -> list[Progress]:
        return super().commit(list(map(self._stamped, checkpoints)), group_metadata, retired)

    def _stamped(self, checkpoint: Checkpoint) -> Checkpoint:
        progress, outputs = checkpoint.progress, checkpoint.outputs
        if self.in_force:
            progress = replace(progress, settings=self.in_force.settings)
        if self.renews_old_timestamps:
            now_ms = self._clock.unix_ms()
            outputs = [with_lasting_timestamps(it, self.layout, now_ms) for it in outputs]
        return checkpoint._replace(progress=progress, outputs=outputs)
