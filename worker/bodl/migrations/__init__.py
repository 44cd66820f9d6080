"""Brings the sections of an older snapshot to the present format, one version at a time.

A step sees only names and arrays. It imports nothing from the code that reads them, so it keeps
its meaning when that code changes.
"""

from collections.abc import Callable

from bodl.migrations import version_1, version_2
from bodl.sections import Section, checked

# The first step takes version 1 to version 2, and so on. Each edits the sections in place.
_STEPS: tuple[Callable[[dict[str, Section]], None], ...] = (version_1.upgrade, version_2.upgrade)
FORMAT_VERSION = len(_STEPS) + 1


def migrate(sections: dict[str, Section], version: int) -> dict[str, Section]:
    sections = checked(sections)
    for step in _STEPS[version - 1 :]:
        step(sections)
        sections = checked(sections)
    return sections
