"""Hands a kernel a large named tuple at the cost of one pointer.

On every call, Numba works out the type of each array in its arguments and unpacks it. For a
model's state that takes several times as long as learning a record. `Bound` does both once.
"""

import hashlib
from typing import Any, Generic, TypeVar

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import NativeValue, lower_getattr_generic, models, register_model, unbox

from bodl.native.arrays import Int64s
from bodl.native.jit import kernel
from bodl.native.linking import compiles_to

Value = TypeVar("Value")

_MOST_WORDS = 4096  # An array takes seven.


class _BoundType(types.Type):  # type: ignore[misc]
    def __init__(self, contents: Any) -> None:
        self.contents = contents
        super().__init__(name=f"Bound({contents})")

    @property
    def key(self) -> Any:
        return self.contents

    @property
    def mangling_args(self) -> tuple[str, tuple[int]]:
        return "Bound", (_digest(self.contents),)


register_model(_BoundType)(models.OpaqueModel)
_TYPES: dict[int, _BoundType] = {}  # By digest, as `numba.typeof` takes milliseconds.


@unbox(_BoundType)  # type: ignore[untyped-decorator]
def _unbox(_: Any, bound: Any, unboxer: Any) -> Any:
    number = unboxer.pyapi.object_getattr_string(bound, "address")
    address = unboxer.pyapi.long_as_voidptr(number)
    unboxer.pyapi.decref(number)
    return NativeValue(address)


def _digest(kind: Any) -> int:
    return int.from_bytes(hashlib.sha256(str(kind).encode()).digest()[:7])


def _emit_write(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    value, kind = values[0], signature.args[0]
    if context.get_abi_sizeof(value.type) > 8 * _MOST_WORDS:
        raise TypeError("The tuple is too large to bind. Raise _MOST_WORDS.")
    words = context.make_array(signature.args[1])(context, builder, values[1])
    builder.store(value, builder.bitcast(words.data, value.type.as_pointer()))
    return context.get_constant(types.int64, _digest(kind))


@compiles_to(types.int64, _emit_write)
def _write(value: Any, words: Int64s) -> int:
    """Store a value as compiled code lays it out, and return a digest of its type."""
    raise NotImplementedError


@kernel
def _unpack(value: Any, words: Int64s) -> tuple[int, int]:
    return _write(value, words), words.ctypes.data


class Bound(Generic[Value]):
    """A tuple of numbers, arrays and such tuples. The arrays are shared, and kept alive."""

    def __init__(self, value: Value) -> None:
        self.value = value
        if numba.config.DISABLE_JIT:
            return
        self._words = np.empty(_MOST_WORDS, np.int64)
        digest, self.address = _unpack(value, self._words)
        if digest not in _TYPES:
            _TYPES[digest] = _BoundType(numba.typeof(value))
        self._numba_type_ = _TYPES[digest]

    def __reduce__(self) -> tuple[Any, ...]:
        return Bound, (self.value,)  # A copy must point at its own arrays.


class _InPlaceType(types.Type):  # type: ignore[misc]
    """A named tuple that is left where it is bound, and is passed on as its address."""

    def __init__(self, contents: Any) -> None:
        self.contents = contents
        super().__init__(name=f"bound {contents.instance_class.__name__} (read it by field name)")

    @property
    def key(self) -> Any:
        return self.contents

    @property
    def mangling_args(self) -> tuple[str, tuple[int]]:
        return self.contents.instance_class.__name__, (_digest(self.contents),)


register_model(_InPlaceType)(models.OpaqueModel)


def _holds_arrays(kind: Any) -> bool:
    is_tuple = isinstance(kind, types.BaseTuple)
    return is_tuple and any(isinstance(it, types.Array) or _holds_arrays(it) for it in kind)


def _as_read(kind: Any) -> Any:
    """A tuple of tuples is too large to copy: most of the compiler's time would go to that."""
    is_large = isinstance(kind, types.BaseNamedTuple) and any(map(_holds_arrays, kind))
    return _InPlaceType(kind) if is_large else kind


def _load_unchanging(builder: Any, address: Any) -> Any:
    """Word by word, each marked so that LLVM may keep it in a register across stores."""
    layout = address.type.pointee
    if not isinstance(layout, ir.Aggregate):
        word = builder.load(address)
        word.set_metadata("invariant.load", builder.module.add_metadata([]))
        return word
    value = layout(ir.Undefined)
    for index in range(len(layout)):
        member = _load_unchanging(builder, cgutils.gep_inbounds(builder, address, 0, index))
        value = builder.insert_value(value, member, index)
    return value


def _read(context: Any, builder: Any, kind: Any, address: Any) -> Any:
    address = builder.bitcast(address, cgutils.voidptr_t)
    if isinstance(kind, _InPlaceType):
        return address
    layout = context.get_value_type(kind)
    shape = ir.FunctionType(layout, [address.type])
    load = cgutils.get_or_insert_function(builder.module, shape, f"load.{_digest(layout)}")
    if load.is_declaration:
        load.linkage = "linkonce_odr"
        load.attributes.add("alwaysinline")
        body = ir.IRBuilder(load.append_basic_block())
        body.ret(_load_unchanging(body, body.bitcast(load.args[0], layout.as_pointer())))
    return builder.call(load, [address])


@infer_getattr
class _Fields(AttributeTemplate):  # type: ignore[misc]
    key = _InPlaceType

    def generic_resolve(self, kind: _InPlaceType, name: str) -> Any:
        fields = kind.contents.fields
        return _as_read(kind.contents[fields.index(name)]) if name in fields else None


@lower_getattr_generic(_InPlaceType)  # type: ignore[untyped-decorator]
def _emit_field(context: Any, builder: Any, kind: _InPlaceType, value: Any, name: str) -> Any:
    index = kind.contents.fields.index(name)
    whole = builder.bitcast(value, context.get_value_type(kind.contents).as_pointer())
    address = cgutils.gep_inbounds(builder, whole, 0, index)
    return _read(context, builder, _as_read(kind.contents[index]), address)


def _emit_contents(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return _read(context, builder, signature.return_type, values[0])


@compiles_to(lambda bound: _as_read(bound.contents)(bound), _emit_contents)
def contents(bound: Bound[Value]) -> Value:
    """Only for a `kernel`, since the arrays come without reference counts.

    A named tuple that holds tuples of arrays can be read only by field name, and not unpacked.
    """
    return bound.value
