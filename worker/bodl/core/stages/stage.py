"""What every stage of a task has: settings, a section of the snapshot, counters and warnings."""

from typing import ClassVar

from bodl.core.join.plan import Recalled
from bodl.core.settings import StreamSettings
from bodl.learner.settings import ModelSettings
from bodl.native.arrays import Int64s
from bodl.native.byte_rows import ByteRows
from bodl.sections import Section


class Stage:
    """A stage adds one method of its own, which takes what the stages before it made."""

    section: ClassVar[str]
    setting_names: ClassVar[tuple[str, ...]] = ()  # Those of StreamSettings that its section holds.

    def use_model(self, model: ModelSettings) -> None:
        """Called before `configure`, and again if another model takes the place of this one."""

    def configure(self, settings: StreamSettings) -> None:
        """Called before the first batch, and whenever the settings change."""

    def load_waiting(self, recalled: Recalled) -> None:
        """Before a batch: take back into slots what `export_waiting` once gave for these events."""

    def export_waiting(self, slots: Int64s) -> dict[str, ByteRows]:
        """After a batch: what the stage keeps for each event that still waits, in named parts.

        The names and the bytes are part of the snapshot format.
        """
        return {}

    def clear_waiting(self, slots: int) -> None:
        """Last: empty the batch's slots, of which there were so many."""

    def state(self) -> Section:
        return Section({}, {})

    def state_by_change(self) -> Section:
        """Like `state`, but a large table may go to blocks, as far as it has changed."""
        return self.state()

    @property
    def block_names(self) -> list[str]:
        """The blocks that its state refers to."""
        return []

    def restore(self, section: Section) -> None:
        """Go on from what `state` gave."""

    @property
    def counters(self) -> dict[str, int]:
        return {}

    def warnings(self) -> dict[str, str | None]:
        """A sentence by code, or None where all is well."""
        return {}
