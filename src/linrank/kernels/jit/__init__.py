"""How kernels are compiled and combined."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

from numba import njit, types, version_info
from numba.extending import overload

from linrank.kernels.jit.cache import cache_class

Function = TypeVar("Function", bound=Callable[..., Any])

# NaN and infinity keep their meaning, so that divergence can be seen. Without Numba's runtime
# there is no reference counting in hot loops, and no allocation: callers pass scratch space.
_OPTIONS: dict[str, Any] = {
    "fastmath": {"reassoc", "contract", "arcp", "nsz", "afn"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "_nrt": False,
}
# The quicker compiler builds on private classes, so a Numba that it has not met uses its own.
NEWEST_KNOWN_NUMBA = (0, 68)
if version_info.short <= NEWEST_KNOWN_NUMBA:
    from linrank.kernels.jit.compiler import KernelCompiler

    _OPTIONS["pipeline_class"] = KernelCompiler
_INLINE_OPTIONS = _OPTIONS | {"forceinline": True, "no_cpython_wrapper": True}
_bodies: dict[Callable[..., Any], dict[type, Callable[..., Any]]] = {}


def kernel(function: Function) -> Function:
    """Compile, on first use, a function that Python calls. It releases the GIL."""
    dispatcher = njit(nogil=True, **_OPTIONS)(function)
    with suppress(RuntimeError):  # Raised where no cache folder is writable.
        try:
            dispatcher._cache = cache_class()(function)
        except (AttributeError, TypeError):  # Numba has changed, so its own cache will have to do.
            dispatcher.enable_caching()
    return cast(Function, dispatcher)


def cache_folder(function: Callable[..., Any]) -> str | None:
    """Where the kernels beside this function are saved; None if no folder is writable."""
    try:
        return str(njit(cache=True)(function).stats.cache_path)
    except RuntimeError:
        return None


def inline(function: Function) -> Function:
    """Compile a function into the kernels that call it."""
    return cast(Function, njit(**_INLINE_OPTIONS)(function))


def inline_by_type(stub: Callable[..., Any]) -> Callable[[Function], Function]:
    """Decorate a chooser, which takes Numba types and returns the body that ``stub`` gets."""
    chooser = overload(stub, jit_options=_INLINE_OPTIONS, strict=False)
    return cast(Callable[[Function], Function], chooser)


def or_one(count: int | None) -> int:
    """A count given as None is 1, known at compile time: loops over it vanish."""
    return 1 if count is None else count


@inline_by_type(or_one)
def _or_one(count: Any) -> Callable[..., int]:
    return (lambda count: 1) if isinstance(count, types.NoneType) else (lambda count: count)


def none_if_one(count: int) -> int | None:
    return None if count == 1 else count


def generic(stub: Function) -> Function:
    """Declare a function whose body is chosen at compile time, by its first argument's class.

    The classes are NamedTuples. Unlike functions passed as arguments, they are cached on disk.
    """
    bodies = _bodies[stub] = {}
    inline_by_type(stub)(lambda *types: bodies.get(types[0].instance_class) or bodies[object])
    return stub


def implements(stub: Callable[..., Any], *classes: type) -> Callable[[Function], Function]:
    """Give a generic function its body for these classes; ``object`` stands for any other."""

    def register(body: Function) -> Function:
        _bodies[stub].update(dict.fromkeys(classes, body))
        return body

    return register
