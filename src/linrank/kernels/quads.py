"""A vector as four *quads* of four lanes: four features' slots, or four rank-4 vectors."""

from typing import Any

from llvmlite import ir
from numba import types

from linrank.kernels.intrinsics import ARRAY, INT32, instruction, pointer
from linrank.kernels.simd import LANES, VECTOR, ZERO, broadcast, lane_numbers, vector

QUAD = 4

_QUAD = ir.VectorType(ir.FloatType(), QUAD)
_POSITIONS = types.UniTuple(types.intp, QUAD)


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
