"""Instructions that Numba lacks: vectors of 16 floats, prefetch, atomics and unaligned words.

LLVM lowers a vector to AVX-512, AVX2 or NEON. It is also four *quads* of four lanes, which hold
four features' optimiser slots, or four latent vectors of rank 4.

Positions count elements from the start of a contiguous array, whatever its shape, and are not
checked.

Vectors take the four arithmetic operators, where a float32 on the left stands for 16 copies.
"""

import operator
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import ConcreteTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model
from numpy.typing import DTypeLike, NDArray

INT32 = ir.IntType(32)
ARRAY = object()
LANES = 16
CACHE_LINE = 64
HALF, ONE = np.float32(0.5), np.float32(1)  # A plain Python number would make sums 64-bit.
_FLOAT = ir.FloatType()
VECTOR = ir.VectorType(_FLOAT, LANES)
ZERO = ir.Constant(VECTOR, None)
# Without "reassoc", which would turn sums that are written as trees into slow chains.
_FLAGS = ("contract", "nsz", "arcp", "afn")
QUAD = 4
_QUAD = ir.VectorType(ir.FloatType(), QUAD)
_POSITIONS = types.UniTuple(types.intp, QUAD)


def instruction(returns: Any, *parameters: Any) -> Callable[[Callable[..., Any]], Any]:
    """Make an intrinsic of ``emit(builder, *arguments)``. An ARRAY arrives as its data pointer."""

    def decorate(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, call: Any, values: Any) -> Any:
            arguments = [
                _data(context, builder, kind, value) if wanted is ARRAY else value
                for wanted, kind, value in zip(parameters, call.args, values, strict=True)
            ]
            result = emit(builder, *arguments)
            return context.get_dummy_value() if returns is types.void else result

        @wraps(emit)
        def typer(context: Any, *given: Any) -> Any:
            pairs = zip(parameters, given, strict=True)
            kinds = (kind if wanted is ARRAY else wanted for wanted, kind in pairs)
            return returns(*kinds), generate

        return intrinsic(typer)

    return decorate


def _data(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    if isinstance(kind, types.Integer):
        return builder.inttoptr(value, _FLOAT.as_pointer())
    return context.make_array(kind)(context, builder, value).data


def call_llvm(builder: Any, name: str, returns: Any, *arguments: Any, **flags: Any) -> Any:
    """Emit a call to one of LLVM's own intrinsics."""
    signature = ir.FunctionType(returns, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, signature, name)
    return builder.call(function, arguments, **flags)


def pointer(builder: Any, array: Any, position: Any, pointee: Any) -> Any:
    """The address of an element, as a pointer to ``pointee``."""
    return builder.bitcast(builder.gep(array, [position]), pointee.as_pointer())


@instruction(types.intp, ARRAY, types.intp)
def address_of(builder: Any, floats: Any, position: Any) -> Any:
    """Instructions take this in place of an array that starts at the position."""
    return builder.ptrtoint(builder.gep(floats, [position]), position.type)


def _prefetch(builder: Any, array: Any, position: Any, closeness: int, to_write: int = 0) -> None:
    address = pointer(builder, array, position, ir.IntType(8))
    data_cache = INT32(1)
    arguments = address, INT32(to_write), INT32(closeness), data_cache
    call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), *arguments)


@instruction(types.void, ARRAY, types.intp)
def prefetch(builder: Any, array: Any, position: Any) -> None:
    """Start fetching an element's cache line. Any position is safe."""
    _prefetch(builder, array, position, closeness=3)


@instruction(types.void, ARRAY, types.intp)
def prefetch_far(builder: Any, array: Any, position: Any) -> None:
    """The same, only as far as the second-level cache: for more than the first holds."""
    _prefetch(builder, array, position, closeness=2)


@instruction(types.void, ARRAY, types.intp)
def prefetch_to_write(builder: Any, array: Any, position: Any) -> None:
    """The same, taking the line away from other cores."""
    _prefetch(builder, array, position, closeness=3, to_write=1)


@instruction(types.void)
def stay_scalar(builder: Any) -> None:
    """Keep LLVM from vectorising or unrolling the short loop that this is in. It emits nothing.

    Vectorised, such a loop would gather, which is slow. Unrolled, it would mostly be preamble.
    """
    builder.fence("acq_rel", "singlethread")
    call_llvm(builder, "llvm.sideeffect", ir.VoidType(), attrs=["convergent"])


@instruction(types.int64, ARRAY, types.intp)
def acquire(builder: Any, counters: Any, position: Any) -> Any:
    """Read a counter, and see all that its writer did before releasing it."""
    return builder.load_atomic(builder.gep(counters, [position]), "acquire", 8)


@instruction(types.void, ARRAY, types.intp, types.int64)
def release(builder: Any, counters: Any, position: Any, value: Any) -> None:
    """Set a counter, publishing this thread's earlier writes."""
    builder.store_atomic(value, builder.gep(counters, [position]), "release", 8)


@instruction(types.uint64, ARRAY, types.intp)
def load_word(builder: Any, data: Any, position: Any) -> Any:
    """Eight bytes as one integer, the first byte lowest."""
    word = ir.IntType(64)
    return builder.load(pointer(builder, data, position, word), align=1, typ=word)


@instruction(types.void, ARRAY, types.intp, types.int64)
def store_word(builder: Any, data: Any, position: Any, word: Any) -> None:
    builder.store(word, pointer(builder, data, position, word.type), align=1)


@instruction(types.int64, types.uint64)
def count_ones(builder: Any, word: Any) -> Any:
    return builder.ctpop(word)


@instruction(types.int64, types.uint64)
def trailing_zeros(builder: Any, word: Any) -> Any:
    """The number of zero bits below the lowest one; 64 for zero."""
    return builder.cttz(word, ir.IntType(1)(0))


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


@instruction(types.float32, ARRAY, types.intp)
def number_at(builder: Any, array: Any, position: Any) -> Any:
    return builder.load(builder.gep(array, [position]))


@instruction(vector)
def zeros(builder: Any) -> Any:
    return ZERO


@instruction(vector, ARRAY, types.intp)
def load(builder: Any, array: Any, position: Any) -> Any:
    return builder.load(pointer(builder, array, position, VECTOR), align=4, typ=VECTOR)


@instruction(vector, ARRAY, types.intp, ARRAY, types.intp)
def byte_products(builder: Any, table: Any, position: Any, weights: Any, start: Any) -> Any:
    """For each lane, the product of eight signed bytes with eight 16-bit ``weights``.

    The bytes lie as [pair, lane, 2], so that each pair takes one instruction on x86.
    """
    bytes_, shorts, wide = (ir.VectorType(ir.IntType(bits), 2 * LANES) for bits in (8, 16, 32))
    sums = ir.Constant(ir.VectorType(INT32, LANES), None)
    for pair in range(QUAD):
        own = pointer(
            builder, table, builder.add(position, position.type(2 * LANES * pair)), bytes_
        )
        two = pointer(builder, weights, builder.add(start, start.type(2 * pair)), INT32)
        copies = builder.bitcast(broadcast(builder, builder.load(two, align=2, typ=INT32)), shorts)
        terms = builder.mul(
            builder.sext(builder.load(own, align=1, typ=bytes_), wide), builder.sext(copies, wide)
        )
        halves = (lane_numbers(range(odd, 2 * LANES, 2)) for odd in (0, 1))
        sums = builder.add(
            sums, builder.add(*(builder.shuffle_vector(terms, terms, each) for each in halves))
        )
    return builder.sitofp(sums, VECTOR)


@instruction(types.void, ARRAY, types.intp, vector)
def store(builder: Any, array: Any, position: Any, value: Any) -> None:
    builder.store(value, pointer(builder, array, position, VECTOR), align=4)


def _either(builder: Any, condition: Any, *emitters: Callable[[], Any]) -> Any:
    """Like ``select``, but only the chosen one of the two values is worked out."""
    ends = []
    with builder.if_else(condition) as branches:
        for branch, emit in zip(branches, emitters, strict=True):
            with branch:
                ends.append((emit(), builder.block))
    result = builder.phi(ends[0][0].type)
    for value, block in ends:
        result.add_incoming(value, block)
    return result


def _load_part(builder: Any, array: Any, position: Any, count: Any, lanes: int) -> Any:
    """Fewer than ``lanes`` floats and then zeros, in one load for each bit of their count."""
    kind = ir.VectorType(_FLOAT, max(lanes // 2, 1))
    if lanes == 1:
        return ir.Constant(kind, None)
    half = builder.and_(count, count.type(kind.count))
    rest = _load_part(builder, array, builder.add(position, half), count, kind.count)
    join = partial(builder.shuffle_vector, mask=lane_numbers(range(lanes)))
    return _either(
        builder,
        builder.icmp_signed("!=", half, half.type(0)),
        lambda: join(
            builder.load(pointer(builder, array, position, kind), align=4, typ=kind), rest
        ),
        lambda: join(rest, ir.Constant(kind, None)),
    )


@instruction(vector, ARRAY, types.intp, types.intp)
def load_first(builder: Any, array: Any, position: Any, count: Any) -> Any:
    """Read ``count`` floats, 16 at most; the other lanes are zero.

    It uses no mask, which NEON lacks. There is no store to match: a masked one takes dozens of
    cycles on AMD's Zen 3, so whatever a kernel writes is padded to whole vectors.
    """
    return _either(
        builder,
        builder.icmp_signed(">=", count, count.type(LANES)),
        lambda: builder.load(pointer(builder, array, position, VECTOR), align=4, typ=VECTOR),
        lambda: _load_part(builder, array, position, count, LANES),
    )


@instruction(types.float32, vector)
def total(builder: Any, value: Any) -> Any:
    """The sum of the lanes."""
    name = "llvm.vector.reduce.fadd.v16f32"
    return call_llvm(builder, name, _FLOAT, _FLOAT(0), value, fastmath=("reassoc", "nsz"))


@instruction(types.uint64, vector, vector)
def lanes_at_least(builder: Any, value: Any, floor: Any) -> Any:
    """A bit for each lane in which ``value`` reaches ``floor``, the first lane lowest."""
    bits = builder.bitcast(builder.fcmp_ordered(">=", value, floor), ir.IntType(LANES))
    return builder.zext(bits, ir.IntType(64))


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


def _pick_quads(builder: Any, left: Any, right: Any, *quads: int) -> Any:
    lanes = lane_numbers(QUAD * quad + lane for quad in quads for lane in range(QUAD))
    return builder.shuffle_vector(left, right, lanes)


def _join(builder: Any, quads: list[Any]) -> Any:
    low, high = (_pick_quads(builder, *quads[half : half + 2], 0, 1) for half in (0, 2))
    return _pick_quads(builder, low, high, 0, 1, 2, 3)


def _keep(builder: Any, value: Any, labels: Any, wanted: Any) -> Any:
    mask = builder.icmp_signed("==", labels, broadcast(builder, builder.trunc(wanted, INT32)))
    return builder.select(mask, value, ZERO)


def _permute(builder: Any, value: Any, sources: list[Any]) -> Any:
    """Lane i of the result is lane ``sources[i]``. With constant sources, this is one shuffle."""
    result = ZERO
    for lane, source in enumerate(sources):
        result = builder.insert_element(result, builder.extract_element(value, source), INT32(lane))
    return result


@instruction(vector, ARRAY, _POSITIONS)
def load_quads(builder: Any, array: Any, positions: Any) -> Any:
    places = (builder.extract_value(positions, quad) for quad in range(QUAD))
    addresses = (pointer(builder, array, place, _QUAD) for place in places)
    return _join(builder, [builder.load(address, align=4, typ=_QUAD) for address in addresses])


@instruction(types.void, ARRAY, _POSITIONS, vector)
def store_quads(builder: Any, array: Any, positions: Any, value: Any) -> None:
    for quad in range(QUAD):
        address = pointer(builder, array, builder.extract_value(positions, quad), _QUAD)
        builder.store(_pick_quads(builder, value, value, quad), address, align=4)


@instruction(vector, types.UniTuple(types.float32, QUAD))
def fill_quads(builder: Any, numbers: Any) -> Any:
    """Each quad is four copies of its number."""
    packed = ir.Constant(_QUAD, None)
    for quad in range(QUAD):
        packed = builder.insert_element(packed, builder.extract_value(numbers, quad), INT32(quad))
    return builder.shuffle_vector(packed, packed, lane_numbers(n // QUAD for n in range(LANES)))


@instruction(vector, vector, types.intp)
def only_quad(builder: Any, value: Any, quad: Any) -> Any:
    """Zero all quads but one."""
    return _keep(builder, value, lane_numbers(lane // QUAD for lane in range(LANES)), quad)


@instruction(vector, vector, types.intp)
def only_slot(builder: Any, value: Any, slot: Any) -> Any:
    """Zero all lanes but one of each quad."""
    return _keep(builder, value, lane_numbers(lane % QUAD for lane in range(LANES)), slot)


@instruction(vector, vector, types.intp)
def slot_of(builder: Any, value: Any, slot: Any) -> Any:
    """Each quad is four copies of one of its lanes. ``slot`` should be a constant."""
    sources = [builder.add(slot, slot.type(lane - lane % QUAD)) for lane in range(LANES)]
    return _permute(builder, value, sources)


@instruction(types.float32, vector, types.intp)
def first_of_quad(builder: Any, value: Any, quad: Any) -> Any:
    return builder.extract_element(value, builder.mul(quad, quad.type(QUAD)))


@instruction(types.UniTuple(vector, QUAD), types.UniTuple(vector, QUAD))
def transposed(builder: Any, rows: Any) -> Any:
    """Four vectors as a 4 by 4 grid of quads, transposed."""
    a, b, c, d = (builder.extract_value(rows, row) for row in range(QUAD))
    result = ir.Constant(ir.ArrayType(VECTOR, QUAD), None)
    for half in (0, 2):
        quads = half, half + 1, half + 4, half + 5
        top, bottom = _pick_quads(builder, a, b, *quads), _pick_quads(builder, c, d, *quads)
        for odd in (0, 1):
            column = _pick_quads(builder, top, bottom, odd, odd + 2, odd + 4, odd + 6)
            result = builder.insert_value(result, column, half + odd)
    return result
