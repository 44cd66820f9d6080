"""How kernels are compiled."""

import contextlib
import functools
import gc
from collections.abc import Callable, Iterator
from typing import Any, cast

import numba
import numpy as np
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher
from numba.core.typing.templates import infer_global

from bodl.native.cache import KernelCache
from bodl.native.linking import Function, KernelCompiler, subroutine_type

_OPTIONS = {"nopython": True, "nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_OBJECTS_PER_COLLECTION = 200_000


@contextlib.contextmanager
def _with_rare_collections() -> Iterator[None]:
    """The compiler makes millions of objects, and would spend a tenth of its time collecting."""
    usual = gc.get_threshold()
    gc.set_threshold(usual[0] and _OBJECTS_PER_COLLECTION, *usual[1:])
    try:
        yield
    finally:
        gc.set_threshold(*usual)


class _Kernel(CPUDispatcher):  # type: ignore[misc]
    """It has machine code for Python's calls alone. To other kernels it is a subroutine."""

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        super().__init__(function, None, _OPTIONS | options, KernelCompiler)
        self._cache = KernelCache(function)

    @functools.cached_property
    def _numba_type_(self) -> Any:
        return subroutine_type(self.py_func, inline=False)

    def compile(self, signature: Any) -> Any:
        with global_compiler_lock, _with_rare_collections(), self._cache.turn():
            return super().compile(signature)


def _compile(function: Function, **options: Any) -> Function:
    if numba.config.DISABLE_JIT:  # Compiled code wraps around and divides by zero without a word.
        return np.errstate(all="ignore")(function)
    return cast(Function, _Kernel(function, **options))


def kernel(function: Function) -> Function:
    """Compile a function that allocates no arrays and returns none.

    It runs without reference counts, so passing arrays and named tuples of arrays is free.
    There is no fast-math: the order of arithmetic is the order in the source, on every processor.
    """
    return _compile(function, _nrt=False)


def allocating_kernel(function: Function) -> Function:
    """Compile a function that creates or returns arrays. Only Python can call it."""
    return _compile(function)


def subroutine(function: Function) -> Function:
    """A part of kernels, with no compiled entry point: Python calls run it as plain Python."""
    infer_global(function, subroutine_type(function, inline=False))
    return function


def inlined(function: Function) -> Function:
    """A subroutine that is always copied into its callers."""
    infer_global(function, subroutine_type(function, inline=True))
    return function


def python_or_compiled(function: Function, compiled: bool) -> Function:
    """A kernel, or its source run as plain Python. The kernels that it calls stay compiled."""
    return function if compiled else cast(Function, getattr(function, "py_func", function))


def view_maker(function: Function) -> Function:
    """Like `inlined`, for a function that returns a view of an array, which a kernel may not."""
    return cast(Function, numba.njit(inline="always")(function))
