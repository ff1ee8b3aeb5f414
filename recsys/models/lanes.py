"""Sixteen float32 as one value in a kernel, so that sums of vectors stay in registers.

Numba vectorises only the innermost loop, and then keeps its sums in memory. LLVM maps these values
to the registers that the processor has. Places count through a C-contiguous array, unchecked.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

LANES = 16
_in_kernels: Any = intrinsic  # whose callers leave out the first argument
_VECTOR = ir.VectorType(ir.FloatType(), LANES)


class _Lanes(types.Type):
    pass


_lanes = _Lanes("Lanes")
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _is_floats(array: Any) -> bool:
    return isinstance(array, types.Array) and array.dtype == types.float32 and array.layout == "C"


def _address(context: Any, builder: Any, kind: Any, array: Any, place: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [place]), _VECTOR.as_pointer())


def _call(builder: Any, name: str, result: Any, values: Any) -> Any:
    kind = ir.FunctionType(result, [each.type for each in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)


@_in_kernels
def load(_: Any, array: Any, place: Any) -> Any:
    """The LANES numbers from `place` on."""

    def code(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, array, *values), align=4)

    return (_lanes(array, types.intp), code) if _is_floats(array) else None


@_in_kernels
def store(_: Any, array: Any, place: Any, lanes: Any) -> Any:
    """The reverse of `load`."""

    def code(context: Any, builder: Any, _: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, array, *values[:2]), align=4)

    return (types.void(array, types.intp, _lanes), code) if _is_floats(array) else None


@_in_kernels
def prefetch(_: Any, array: Any, place: Any) -> Any:
    """Start to bring what is at `place` into the cache."""

    def code(context: Any, builder: Any, _: Any, values: Any) -> None:
        address = builder.bitcast(_address(context, builder, array, *values), cgutils.voidptr_t)
        to_read_soon = [cgutils.int32_t(each) for each in (0, 3, 1)]
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), [address, *to_read_soon])

    return types.void(array, types.intp), code


@_in_kernels
def spread(_: Any, number: Any) -> Any:
    """The number in every lane."""

    def code(_: Any, builder: Any, signature: Any, values: Any) -> Any:
        first = builder.insert_element(_VECTOR(None), values[0], ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))

    return _lanes(types.float32), code


@_in_kernels
def multiply_add(_: Any, left: Any, right: Any, added: Any) -> Any:
    """left × right + added, lane by lane."""

    def code(_: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _call(builder, f"llvm.fmuladd.v{LANES}f32", _VECTOR, values)

    return _lanes(_lanes, _lanes, _lanes), code
