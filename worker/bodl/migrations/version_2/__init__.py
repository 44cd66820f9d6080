"""From format version 2 to 3."""

from bodl.migrations.version_2 import (
    clock,
    flag_rate,
    history,
    learner,
    library,
    protobuf,
    readings,
    repeats,
)
from bodl.sections import Section


def upgrade(sections: dict[str, Section]) -> None:
    """Each part has a step of its own."""
    protobuf.upgrade(sections)
    library.upgrade(sections)
    flag_rate.upgrade(sections)
    history.upgrade(sections)
    learner.upgrade(sections)
    repeats.upgrade(sections)
    readings.upgrade(sections)
    clock.upgrade(sections)
