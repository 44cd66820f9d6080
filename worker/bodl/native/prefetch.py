"""A hint to the processor to fetch memory that will soon be read. It changes no result."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numpy.typing import NDArray

from bodl.native.linking import compiles_to


def _emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, values[0])
    offset = builder.mul(values[1], builder.extract_value(array.strides, 0))
    address = cgutils.pointer_add(builder, array.data, offset, cgutils.voidptr_t)
    number = ir.IntType(32)
    shape = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, number, number, number])
    function = cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0")
    read, every_cache, data = number(0), number(3), number(1)
    builder.call(function, [address, read, every_cache, data])
    return context.get_dummy_value()


@compiles_to(lambda array, row: types.void(array, types.intp), _emit)
def prefetch(array: NDArray[Any], row: int) -> None:
    """Fetch the start of a row. A row that does not exist does no harm."""
