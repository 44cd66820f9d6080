"""Files that hold users' data are their owner's alone, from the first byte."""

import os
import stat

import pytest

from bodl import BODL
from bodl.files import writing_whole
from bodl.storage.folder import BlockFiles, TemporaryStore
from harness.commands import bodl


@pytest.fixture(autouse=True)
def widest_umask():
    before = os.umask(0)
    yield
    os.umask(before)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_no_reader_of_the_old_file_sees_the_new_one(tmp_path):
    (path := tmp_path / ("m" * 250)).write_bytes(b"old")
    with path.open("rb") as held:
        with writing_whole(path) as file:
            assert [mode(it) for it in tmp_path.iterdir() if it != path] == [0o600]
            file.write(b"new")
        assert held.read() == b"old"
    assert (path.read_bytes(), mode(path), list(tmp_path.iterdir())) == (b"new", 0o600, [path])


def test_models_predictions_and_reports_are_private(tmp_path):
    outputs = {"--save": "model", "--predictions": "out.csv", "--report": "page.html"}
    (tmp_path / "out.csv").touch(0o666)
    options = [word for option, name in outputs.items() for word in (option, tmp_path / name)]
    assert bodl("evaluate", "sea:rows=50", *options).code == 0
    BODL.load(tmp_path / "model").save(tmp_path / "again")
    assert list(map(mode, tmp_path.iterdir())) == [0o600] * 4


def test_blocks_are_private_even_in_a_folder_that_is_not(tmp_path):
    (tmp_path / "old").touch(0o666)
    for name in ("old", "new"):
        BlockFiles(tmp_path).write(name, b"block")
        assert mode(tmp_path / name) == 0o600
    store = TemporaryStore()
    name, folder = store.put(b"block"), store._open().folder
    assert (mode(folder), mode(folder / name)) == (0o700, 0o600)
