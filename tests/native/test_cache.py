"""A damaged kernel cache is compiled again, and `bodl prepare` says if it cannot be written."""

import importlib.util
import sys

import numba
import pytest

from bodl.cli.main import execute
from bodl.native import cache

pytestmark = pytest.mark.skipif(numba.config.DISABLE_JIT, reason="nothing is compiled")
SOURCE = "from bodl.native.jit import kernel\n@kernel\ndef twice(x):\n    return 2 * x\n"


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Loads a toy kernel as a new process would, and says whether the cache had it."""
    importlib.import_module("bodl.task")  # Its kernels must keep their own cache folder.
    (tmp_path / "toy_kernel.py").write_text(SOURCE)
    monkeypatch.setenv("BODL_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "unsaved", {})

    def run(value=21):
        spec = importlib.util.spec_from_file_location("toy_kernel", tmp_path / "toy_kernel.py")
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, "toy_kernel", module)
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
    monkeypatch.setenv("BODL_CACHE_DIR", str(tmp_path / "toy_kernel.py" / "cache"))
    assert not start()  # Other commands go on without a cache.
    assert execute(["prepare", "--no-jars", "--preset", "default"]) == 1
    assert "BODL_CACHE_DIR" in capsys.readouterr().err
