"""How kernels are compiled, cached and combined."""

import hashlib
import pickle
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

from numba import njit, types
from numba.extending import overload

from linrank.progress import logger

Function = TypeVar("Function", bound=Callable[..., Any])

# NaN and infinity keep their meaning, so that divergence can be seen. Without Numba's runtime
# there is no reference counting in hot loops, and no allocation: callers pass scratch space.
_OPTIONS: dict[str, Any] = {
    "fastmath": {"reassoc", "contract", "arcp", "nsz", "afn"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "_nrt": False,
}
_INLINE_OPTIONS = _OPTIONS | {"forceinline": True, "no_cpython_wrapper": True}
_bodies: dict[Callable[..., Any], dict[type, Callable[..., Any]]] = {}


@cache
def _sources_digest() -> str:
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


@cache
def _announce_compiling() -> None:
    logger.info("Compiling kernels for this machine; later runs reuse them.")


def _checksum(data: bytes) -> bytes:
    return zlib.crc32(data).to_bytes(4)


@cache
def _cache_class() -> Any:
    """It builds on Numba's private classes. None if they are not as expected."""
    try:
        from numba.core import caching

        for name in ("_data_path", "_open_for_write", "_dump"):
            getattr(caching.IndexDataCacheFile, name)
        for name in ("_load_overload", "load_overload", "save_overload"):
            getattr(caching.FunctionCache, name)
    except (ImportError, AttributeError):
        return None

    class _KernelFiles(caching.IndexDataCacheFile):
        """A file for each compiled kernel, named after all that it depends on.

        Numba's own index misses edits to callees in other files, and two processes that compile at
        once can give their kernels the same number.
        """

        def load(self, key: Any) -> Any:
            """LLVM would crash on damaged code, so a file without its checksum counts as absent."""
            with suppress(OSError):
                stored = Path(self._data_path(self._name_for(key))).read_bytes()
                if stored[:4] == _checksum(stored[4:]) and stored[4:]:
                    return pickle.loads(stored[4:])
            return None

        def save(self, key: Any, data: Any) -> None:
            with self._open_for_write(self._data_path(self._name_for(key))) as file:
                code = self._dump(data)
                file.write(_checksum(code) + code)

        def _name_for(self, key: Any) -> str:
            facts = repr((key, self._source_stamp, self._version)).encode()
            return f"{Path(self._index_name).stem}.{hashlib.sha256(facts).hexdigest()[:24]}.nbc"

    class _KernelCache(caching.FunctionCache):
        def __init__(self, function: Callable[..., Any]) -> None:
            super().__init__(function)
            files = _KernelFiles(self._cache_path, self._impl.filename_base, _sources_digest())
            files._name_for(None)  # Fails now, if an attribute is not as expected.
            self._cache_file = files

        def load_overload(self, signature: Any, context: Any) -> Any:
            # The parent first imports all that the compiler needs, which a hit has no use for.
            compiled = self._load_overload(signature, context)
            if compiled is None:
                _announce_compiling()
            return compiled

        def save_overload(self, signature: Any, compiled: Any) -> None:
            with suppress(OSError):  # A full disk costs the cache, not the run.
                super().save_overload(signature, compiled)

    return _KernelCache


def kernel(function: Function) -> Function:
    """Compile, on first use, a function that Python calls. It releases the GIL."""
    dispatcher = njit(nogil=True, **_OPTIONS)(function)
    with suppress(RuntimeError):  # Raised where no cache folder is writable.
        try:
            dispatcher._cache = _cache_class()(function)
        except (AttributeError, TypeError):  # Numba has changed, so its own cache will have to do.
            dispatcher.enable_caching()
    return cast(Function, dispatcher)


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
