"""From Numba's typed code to LLVM's, in fewer instructions.

Numba copies an array to the stack whenever it is indexed, passes each of its numbers to a callee
apart, and counts a ``range`` down in a structure. LLVM clears all that away, but compiling takes
as long as there are instructions to write, parse and clear.
"""

from collections import Counter
from typing import Any

from numba.core import cgutils, imputils, ir, lowering, typed_passes, types
from numba.core.compiler_machinery import register_pass
from numba.core.types.containers import BaseTuple
from numba.core.types.iterators import RangeIteratorType, RangeType
from numba.extending import models, register_model


class _Whole(types.Type):
    """An argument that is passed as one value."""

    def __init__(self, kind: Any) -> None:
        self.kind = kind
        super().__init__(f"whole({kind})")


@register_model(_Whole)
class _WholeModel(models.PrimitiveModel):
    def __init__(self, manager: Any, whole: _Whole) -> None:
        super().__init__(manager, whole, manager[whole.kind].get_value_type())


class _Lower(lowering.Lower):
    def init(self) -> None:
        super().init()
        assigned = {
            label: [each.target.name for each in block.find_insts(ir.Assign)]
            for label, block in self.blocks.items()
        }
        times = Counter(name for names in assigned.values() for name in names)
        # What is set on entry and never again, as most arguments are, needs no place on the stack.
        self._singly_assigned_vars |= {name for name in assigned[self.firstblk] if times[name] == 1}
        if self.fndesc.inline:
            self.fndesc.argtypes = tuple(map(_Whole, self.fndesc.argtypes))

    def lower_expr(self, result: Any, expression: Any) -> Any:
        if expression.op in ("getiter", "iternext"):
            name = expression.value.name
            if isinstance(kind := self.typeof(name), RangeType):
                return self._start_loop(kind, self.loadvar(name))
            if isinstance(kind, RangeIteratorType):
                return self._next_turn(result, self.loadvar(name))
        if expression.op in ("getitem", "static_getitem"):
            index = expression.index if expression.op == "getitem" else expression.index_var
            if address := self._address(expression.value, index):
                dtype = self.typeof(expression.value.name).dtype
                element = self.context.unpack_value(self.builder, dtype, address)
                return self.context.cast(self.builder, element, dtype, result)
        return super().lower_expr(result, expression)

    def lower_setitem(self, array: Any, index: Any, value: Any, signature: Any) -> Any:
        if address := self._address(array, index):
            dtype = self.typeof(array.name).dtype
            element = self._cast_var(value, dtype)
            return self.context.pack_value(self.builder, dtype, element, address)
        return super().lower_setitem(array, index, value, signature)

    def _start_loop(self, kind: Any, bounds: Any) -> Any:
        start, stop, step = cgutils.unpack_tuple(self.builder, bounds, 3)
        last = cgutils.alloca_once_value(self.builder, self.builder.sub(start, step))
        return self.context.make_tuple(self.builder, kind.iterator_type, (last, stop, step, last))

    def _next_turn(self, pair: Any, iterator: Any) -> Any:
        """As C's ``for`` does it, which is the form that LLVM's passes look for."""
        builder = self.builder
        last, stop, step = cgutils.unpack_tuple(builder, iterator, 3)
        value = builder.add(builder.load(last), step, flags=["nsw"])
        builder.store(value, last)
        goes_up, goes_down = (
            builder.and_(
                builder.icmp_signed(order, step.type(0), step),
                builder.icmp_signed(order, value, stop),
            )
            for order in "<>"
        )
        return self.context.make_tuple(builder, pair, (value, builder.or_(goes_up, goes_down)))

    def _address(self, array: Any, index: Any) -> Any:
        """That of one element of a contiguous array; None for any other indexing."""
        kind, builder = self.typeof(array.name), self.builder
        if not isinstance(kind, types.Array) or index is None or self.context.enable_boundscheck:
            return None
        is_tuple = isinstance(axes := self.typeof(index.name), BaseTuple)
        axes = list(axes) if is_tuple else [axes]
        are_integers = [isinstance(axis, types.Integer) for axis in axes]
        if kind.layout != "C" or not kind.aligned or are_integers != [True] * kind.ndim:
            return None
        model, value = self.context.data_model_manager[kind], self.loadvar(array.name)
        sizes = cgutils.unpack_tuple(builder, model.get(builder, value, "shape"))
        given = self.loadvar(index.name)
        places = cgutils.unpack_tuple(builder, given) if is_tuple else [given]
        position = self.context.get_constant(types.intp, 0)
        for axis, place, size in zip(axes, places, sizes, strict=True):
            place = self.context.cast(builder, place, axis, types.intp)
            if axis.signed:
                is_negative = builder.icmp_signed("<", place, place.type(0))
                place = builder.select(is_negative, builder.add(place, size), place)
            position = builder.add(builder.mul(position, size), place)
        return builder.gep(model.get(builder, value, "data"), [position])


@register_pass(mutates_CFG=True, analysis_only=False)
class Lowering(typed_passes.NativeLowering):
    _name = "linrank_lowering"
    lowering_class = _Lower

    def run_pass(self, state: Any) -> bool:
        state.flags.no_compile = is_inline = state.flags.forceinline
        super().run_pass(state)
        if is_inline:
            # Numba knows a callee by its entry point, which must be a built-in, called or not.
            state.cr = state.cr._replace(cfunc=[].clear)
            call = imputils.user_function(state.cr.fndesc, [state.library])
            state.targetctx._defns[state.cr.cfunc].append(call, tuple(state.args))
        return True
