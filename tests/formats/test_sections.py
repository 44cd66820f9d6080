"""A snapshot that lacks a part, or has no known version, is refused with the reason."""

import struct

import pytest

from bodl import snapshot
from bodl.errors import NewerFormatError, SnapshotError
from bodl.task import ModelTask
from tests.core.helpers import delayed, learnable, messages, new_task


@pytest.fixture(scope="module")
def blob():
    task = new_task()
    task.process(messages(delayed(learnable(40), 5)[:60]))
    return snapshot.pack(task.state())


def test_any_missing_array_or_fact_is_named(blob):
    whole = snapshot.unpack(blob)
    parts = [
        (section, side, name)
        for section, content in whole.items()
        for side in (0, 1)
        for name in content[side]
    ]
    assert len(parts) > 50
    for section, side, name in parts:
        value = whole[section][side].pop(name)
        with pytest.raises(SnapshotError, match="incomplete") as raised:
            ModelTask.from_state(whole)
        assert repr(name) in str(raised.value) and repr(section) in str(raised.value)
        whole[section][side][name] = value


def test_a_missing_section_is_named(blob):
    sections = snapshot.unpack(blob)
    del sections["encode"]
    with pytest.raises(SnapshotError, match="the section 'encode' is missing"):
        ModelTask.from_state(sections)


@pytest.mark.parametrize(
    ("version", "error"), [(0, SnapshotError), (snapshot.FORMAT_VERSION + 1, NewerFormatError)]
)
def test_a_version_that_no_release_wrote_is_refused(blob, version, error):
    with pytest.raises(error, match=f"format version {version}"):
        snapshot.unpack(blob[:4] + struct.pack("<I", version) + blob[8:])
