"""From format version 2 to 3."""

from bodl.migrations import (
    version_2_clock,
    version_2_flag_rate,
    version_2_history,
    version_2_learner,
    version_2_library,
    version_2_protobuf,
    version_2_readings,
    version_2_repeats,
)
from bodl.sections import Section


def upgrade(sections: dict[str, Section]) -> None:
    """Each part has a step of its own."""
    version_2_protobuf.upgrade(sections)
    version_2_library.upgrade(sections)
    version_2_flag_rate.upgrade(sections)
    version_2_history.upgrade(sections)
    version_2_learner.upgrade(sections)
    version_2_repeats.upgrade(sections)
    version_2_readings.upgrade(sections)
    version_2_clock.upgrade(sections)
