"""The kernel cache: when it is damaged, cannot be written, or is filled by several processes."""

import fcntl
import importlib.util
import logging
import os
import sys
import time
from types import SimpleNamespace

import numba
import pytest

from bodl import compiling
from bodl.cli.main import execute
from bodl.native import cache
from harness.processes import eventually

pytestmark = pytest.mark.skipif(numba.config.DISABLE_JIT, reason="nothing is compiled")
SOURCE = "from bodl.native.jit import kernel\n@kernel\ndef twice(x):\n    return 2 * x\n"


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Loads a toy kernel as a new process would, and says whether the cache had it."""
    importlib.import_module("bodl.task")  # Its kernels must keep their own cache folder.
    (tmp_path / "bodl_toy.py").write_text(SOURCE)
    monkeypatch.setenv("BODL_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "unsaved", {})

    def run(value=21):
        spec = importlib.util.spec_from_file_location("bodl_toy", tmp_path / "bodl_toy.py")
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, "bodl_toy", module)
        spec.loader.exec_module(module)
        assert module.twice(value) == 2 * value
        return bool(module.twice.stats.cache_hits)

    return run


def with_a_flipped_bit(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


@pytest.mark.parametrize(
    ("files", "damage"),
    [
        *((files, lambda _: b"") for files in ("*.nbi", "*.nbc")),
        *((files, lambda content: content[: len(content) // 2]) for files in ("*.nbi", "*.nbc")),
        ("*.nb?", lambda content: bytes(len(content))),
        ("*.nbc", with_a_flipped_bit),
    ],
)
def test_a_damaged_file_is_compiled_again_and_replaced(tmp_path, start, files, damage):
    assert not start()
    for path in tmp_path.rglob(files):
        path.write_bytes(damage(path.read_bytes()))
    assert [start(), start()] == [False, True]


def test_the_code_of_another_signature_is_not_run(tmp_path, start):
    assert [start(1), start(1.5)] == [False, False]
    first, second = sorted(tmp_path.rglob("*.nbc"))
    second.write_bytes(first.read_bytes())
    assert [start(1.5), start(1.5), start(1)] == [False, True, True]


def test_prepare_fails_only_if_it_cannot_keep_what_it_compiled(
    tmp_path, start, monkeypatch, capsys
):
    monkeypatch.setattr("bodl.task.warm_up", lambda *_: start())
    assert execute(["prepare", "--no-jars", "--preset", "default"]) == 0
    monkeypatch.setenv("BODL_CACHE_DIR", str(tmp_path / "bodl_toy.py" / "cache"))
    assert not start()  # Other commands go on without a cache.
    assert execute(["prepare", "--no-jars", "--preset", "default"]) == 1
    assert "BODL_CACHE_DIR" in capsys.readouterr().err


@pytest.mark.parametrize("is_given_up", [True, False])
def test_it_waits_for_a_process_that_has_the_kernel_in_hand_but_not_for_ever(
    tmp_path, start, monkeypatch, is_given_up
):
    start(1)
    [path], waits = tmp_path.rglob("*.lock"), []
    with path.open() as other:
        fcntl.flock(other, fcntl.LOCK_EX)

        def sleep(_):
            waits.append(is_given_up and other.close())

        monkeypatch.setattr(cache, "_LONGEST_WAIT_S", 600 if is_given_up else 0.2)
        monkeypatch.setattr(cache, "time", SimpleNamespace(monotonic=time.monotonic, sleep=sleep))
        assert not start(1.5)
    assert len(waits) == 1 if is_given_up else waits


def test_only_a_start_that_compiles_says_so_and_has_a_helper(tmp_path, start, monkeypatch, caplog):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1}, raising=False)
    caplog.set_level(logging.INFO, "bodl")
    helper = "import os, sys, time; os.mkdir(f'{sys.argv[1]}/{os.getpid()}.pid'); time.sleep(600)"
    with compiling.shared_with(helper, str(tmp_path)):
        assert not start()
        eventually(lambda: list(tmp_path.glob("*.pid")), "the helper")
    [started] = tmp_path.glob("*.pid")
    with pytest.raises(ProcessLookupError):
        os.kill(int(started.stem), 0)
    with compiling.shared_with(helper, str(tmp_path)):
        assert start()
    assert [it.startswith("Compiling kernels") for it in caplog.messages] == [True]
