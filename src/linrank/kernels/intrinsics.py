"""Single instructions that Numba lacks: prefetch, atomics and unaligned words.

Positions count elements from the start of a contiguous array, whatever its shape, and are not
checked.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

INT32 = ir.IntType(32)
ARRAY = object()


def instruction(returns: Any, *parameters: Any) -> Callable[[Callable[..., Any]], Any]:
    """Make an intrinsic of ``emit(builder, *arguments)``. An ARRAY arrives as its data pointer."""

    def decorate(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, call: Any, values: Any) -> Any:
            arguments = [
                context.make_array(kind)(context, builder, value).data if wanted is ARRAY else value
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


def call_llvm(builder: Any, name: str, returns: Any, *arguments: Any, **flags: Any) -> Any:
    """Emit a call to one of LLVM's own intrinsics."""
    signature = ir.FunctionType(returns, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, signature, name)
    return builder.call(function, arguments, **flags)


def pointer(builder: Any, array: Any, position: Any, pointee: Any) -> Any:
    """The address of an element, as a pointer to ``pointee``."""
    return builder.bitcast(builder.gep(array, [position]), pointee.as_pointer())


def _prefetch(builder: Any, array: Any, position: Any, closeness: int) -> None:
    address = pointer(builder, array, position, ir.IntType(8))
    for_reading, data_cache = INT32(0), INT32(1)
    arguments = address, for_reading, INT32(closeness), data_cache
    call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), *arguments)


@instruction(types.void, ARRAY, types.intp)
def prefetch(builder: Any, array: Any, position: Any) -> None:
    """Start fetching an element's cache line. Any position is safe."""
    _prefetch(builder, array, position, closeness=3)


@instruction(types.void, ARRAY, types.intp)
def prefetch_far(builder: Any, array: Any, position: Any) -> None:
    """The same, only as far as the second-level cache: for more than the first holds."""
    _prefetch(builder, array, position, closeness=2)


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
