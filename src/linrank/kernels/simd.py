"""Vectors of 16 floats for Numba kernels. LLVM lowers them to AVX-512, AVX2 or NEON.

Vectors take the four arithmetic operators, where a float32 on the left stands for 16 copies.
"""

import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.typing.templates import ConcreteTemplate, infer_global
from numba.extending import lower_builtin, models, register_model
from numpy.typing import DTypeLike, NDArray

from linrank.kernels.intrinsics import ARRAY, INT32, call_llvm, instruction, pointer

LANES = 16
CACHE_LINE = 64
HALF, ONE = np.float32(0.5), np.float32(1)  # A plain Python number would make sums 64-bit.

_FLOAT = ir.FloatType()
VECTOR = ir.VectorType(_FLOAT, LANES)
ZERO = ir.Constant(VECTOR, None)
# Without "reassoc", which would turn sums that are written as trees into slow chains.
_FLAGS = ("contract", "nsz", "arcp", "afn")


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """An array of zeros that starts on a cache line."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.zeros(size + CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % CACHE_LINE
    return raw[start : start + size].view(dtype).reshape(shape)


class _VectorType(types.Type):
    pass


vector = _VectorType("float32x16")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, VECTOR)


def lane_numbers(numbers: Any) -> Any:
    numbers = list(numbers)
    return ir.Constant(ir.VectorType(INT32, len(numbers)), numbers)


def broadcast(builder: Any, scalar: Any) -> Any:
    empty = ir.Constant(ir.VectorType(scalar.type, LANES), None)
    first = builder.insert_element(empty, scalar, INT32(0))
    return builder.shuffle_vector(first, empty, lane_numbers([0] * LANES))


def _first_lanes(builder: Any, count: Any) -> Any:
    limit = broadcast(builder, builder.trunc(count, INT32))
    return builder.icmp_signed("<", lane_numbers(range(LANES)), limit)


def _define_operator(operations: tuple[Any, ...], opcode: str) -> None:
    class Typing(ConcreteTemplate):
        cases = (vector(vector, vector), vector(types.float32, vector))

    def lower(context: Any, builder: Any, call: Any, values: Any) -> Any:
        left, right = values
        if call.args[0] != vector:
            left = broadcast(builder, left)
        return getattr(builder, opcode)(left, right, flags=_FLAGS)

    for operation in operations:
        infer_global(operation)(Typing)
        for case in Typing.cases:
            lower_builtin(operation, *case.args)(lower)


_define_operator((operator.add, operator.iadd), "fadd")
_define_operator((operator.sub, operator.isub), "fsub")
_define_operator((operator.mul,), "fmul")
_define_operator((operator.truediv,), "fdiv")


@instruction(vector)
def zeros(builder: Any) -> Any:
    return ZERO


@instruction(vector, ARRAY, types.intp)
def load(builder: Any, array: Any, position: Any) -> Any:
    return builder.load(pointer(builder, array, position, VECTOR), align=4, typ=VECTOR)


@instruction(types.void, ARRAY, types.intp, vector)
def store(builder: Any, array: Any, position: Any, value: Any) -> None:
    builder.store(value, pointer(builder, array, position, VECTOR), align=4)


@instruction(vector, ARRAY, types.intp, types.intp)
def load_first(builder: Any, array: Any, position: Any, count: Any) -> Any:
    """Read ``count`` floats, 16 at most; the other lanes are zero."""
    address, mask = pointer(builder, array, position, VECTOR), _first_lanes(builder, count)
    name = "llvm.masked.load.v16f32.p0"
    return call_llvm(builder, name, VECTOR, address, INT32(4), mask, ZERO)


@instruction(types.void, ARRAY, types.intp, types.intp, vector)
def store_first(builder: Any, array: Any, position: Any, count: Any, value: Any) -> None:
    """Write the first ``count`` lanes, 16 at most."""
    address, mask = pointer(builder, array, position, VECTOR), _first_lanes(builder, count)
    call_llvm(builder, "llvm.masked.store.v16f32.p0", ir.VoidType(), value, address, INT32(4), mask)


@instruction(types.float32, vector)
def total(builder: Any, value: Any) -> Any:
    """The sum of the lanes."""
    name = "llvm.vector.reduce.fadd.v16f32"
    return call_llvm(builder, name, _FLOAT, _FLOAT(0), value, fastmath=("reassoc", "nsz"))


@instruction(vector, vector)
def root(builder: Any, value: Any) -> Any:
    return call_llvm(builder, "llvm.sqrt.v16f32", VECTOR, value, fastmath=_FLAGS)


@instruction(vector, vector, types.float32)
def clip(builder: Any, value: Any, limit: Any) -> Any:
    """Bring each lane within ±``limit``."""
    high = broadcast(builder, limit)
    low = builder.fneg(high)
    value = builder.select(builder.fcmp_ordered(">", value, high), high, value)
    return builder.select(builder.fcmp_ordered("<", value, low), low, value)
