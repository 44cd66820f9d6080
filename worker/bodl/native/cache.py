"""The cache of compiled kernels.

Numba's own watches only the file that defines a function, so it serves stale code when a callee in
another file changes. It also refuses a read-only installation, and fails on a damaged file. Ours is
keyed by the text of the module and of all our modules that it reaches. What it cannot read is
compiled again, and what it cannot write is only noted.
"""

import contextlib
import hashlib
import pickle
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from numba.core import caching, serialize
from numba.core.runtime import rtsys

from bodl.native.fingerprint import fingerprint
from bodl.paths import cache_dir

unsaved: dict[str, OSError] = {}  # By kernel: why it was compiled but could not be kept.
_LONGEST_WAIT_S = 120.0  # For another process, which may have been stopped.


class _Locator:
    def __init__(self, source: Path, module: str, line: int) -> None:
        self._py_file = str(source)
        self._folder = cache_dir() / "kernels" / f"{source.stem}-{fingerprint(source, module)}"
        self._line = line

    @classmethod
    def from_function(cls, function: Any, source: str) -> "_Locator":
        return cls(Path(source), function.__module__, function.__code__.co_firstlineno)

    def ensure_cache_path(self) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)

    def get_cache_path(self) -> str:
        return str(self._folder)

    def get_source_stamp(self) -> str:
        return self._folder.name

    def get_disambiguator(self) -> str:
        return str(self._line)


class _CacheImpl(caching.CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes = (_Locator,)


class _CheckedFiles(caching.IndexDataCacheFile):  # type: ignore[misc]
    """Damaged machine code would unpickle well and then crash, so each entry has a checksum."""

    def save(self, key: Any, data: Any) -> None:
        payload = serialize.dumps((key, data))
        super().save(key, (hashlib.sha256(payload).digest(), payload))

    def load(self, key: Any) -> Any:
        try:
            checksum, payload = super().load(key)
            if hashlib.sha256(payload).digest() != checksum:
                return None
            stored_key, data = pickle.loads(payload)
        except Exception:  # No entry, or a damaged pickle, which can raise anything.
            return None
        # Two processes that compile at once can give one file name to two signatures.
        return data if stored_key == key else None

    def _load_index(self) -> dict[Any, str]:
        try:
            return dict(super()._load_index())
        except Exception:  # Saving reads the index too, and so replaces a damaged one.
            return {}


def _lock(file: Any) -> None:
    if sys.platform == "win32":
        return
    import fcntl

    deadline = time.monotonic() + _LONGEST_WAIT_S
    while time.monotonic() < deadline:
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return
        time.sleep(0.02)


class KernelCache(caching.FunctionCache):  # type: ignore[misc]
    _impl_class = _CacheImpl

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _CheckedFiles(self.cache_path, self._impl.filename_base, stamp)

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        """Of the processes that need a kernel at once, one compiles it and the others load it."""
        with contextlib.ExitStack() as held:
            with contextlib.suppress(OSError):  # The cache is read-only, or has no locks.
                self._impl.locator.ensure_cache_path()
                path = Path(self.cache_path, f"{self._impl.filename_base}.lock")
                _lock(held.enter_context(path.open("a")))
            yield

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Numba's own first imports its whole compiler, which takes longer than all the loading."""
        rtsys.initialize(context)
        return self._load_overload(signature, context)

    def save_overload(self, signature: Any, result: Any) -> None:
        try:
            super().save_overload(signature, result)
        except OSError as error:
            unsaved[self._name] = error.with_traceback(None)
