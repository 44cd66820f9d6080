"""Names for the array types used throughout, and how arrays are made, grown and stored."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
Flags = NDArray[np.bool_]
Int32s = NDArray[np.int32]
Int64s = NDArray[np.int64]
Keys = NDArray[np.uint64]
Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Structs = NDArray[Any]  # A structured array: its dtype stands where it is made.
Struct = Any  # One element of it. Writing to a field writes to the array.
Arrays = dict[str, NDArray[Any]]


def struct_of(kind: type, *names: str) -> np.dtype[Any]:
    """Fields of one type, which can also be read as attributes."""
    return np.dtype((np.record, [(name, kind) for name in names]))


def aligned(shape: tuple[int, ...], item: np.dtype[Any]) -> NDArray[Any]:
    """Zeros that start on a cache line, so that no vector straddles two."""
    raw = np.zeros(math.prod(shape) * item.itemsize + 64, np.uint8)
    return np.ndarray(shape, item, raw, -raw.__array_interface__["data"][0] % 64)


def filled(shape: int | tuple[int, ...], value: float, kind: Any = np.int64) -> NDArray[Any]:
    """Half the cost of `np.full`, which counts in a batch of one."""
    array = np.empty(shape, kind)
    array.fill(value)
    return array


def grown(array: NDArray[Any], length: int) -> NDArray[Any]:
    """A copy of the array, cut or padded with zeros to a new length."""
    copy = np.zeros((length, *array.shape[1:]), array.dtype)
    copy[: min(length, len(array))] = array[:length]
    return copy


def by_field(arrays: Arrays) -> Arrays:
    """Views, with a structured array as `name.field`. Stored so, its layout is free to change."""
    views: Arrays = {}
    for name, array in arrays.items():
        fields = {f"{name}.{field}": array[field] for field in array.dtype.names or ()}
        views |= fields or {name: array}
    return views


def copied(arrays: Arrays) -> Arrays:
    return {path: view.copy() for path, view in by_field(arrays).items()}


def from_fields(stored: Arrays, name: str, item: np.dtype[Any]) -> NDArray[Any]:
    """A new array from what `by_field` gave."""
    first = stored[f"{name}.{item.names[0]}" if item.names else name]
    array = aligned(first.shape[: first.ndim - (item[0].ndim if item.names else 0)], item)
    for path, view in by_field({name: array}).items():
        view[...] = stored[path]
    return array
