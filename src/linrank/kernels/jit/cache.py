"""Compiled kernels on disk.

A kernel is compiled for this very processor. ``linrank compile`` also leaves *portable* ones, for a
wide class of processors, which serve where an image runs on another than it was built on.
"""

import hashlib
import inspect
import pickle
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from linrank.progress import logger

# LLVM's name for each class of processors, best first, and the features that it needs.
PORTABLE = {"x86-64-v3": "+avx,+avx2,+bmi,+bmi2,+f16c,+fma,+lzcnt,+movbe,+xsave", "generic": ""}
NATIVE = "native"
_filling: str | None = None
on_first_compile: list[Callable[[], None]] = []


def fill_for(target: str) -> None:
    """From now on, load and save only the kernels of this target, which Numba must be set to."""
    global _filling
    _filling = target


@cache
def portable_targets() -> list[str]:
    """Those that this processor can run, best first."""
    from numba.core.registry import cpu_target

    at_hand = {"", *cpu_target.target_context.codegen().magic_tuple()[2].split(",")}
    return [name for name, needed in PORTABLE.items() if at_hand.issuperset(needed.split(","))]


@cache
def _sources_digest() -> str:
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


@cache
def _announce_compiling() -> None:
    logger.info("Compiling kernels for this machine; later runs reuse them.")
    for listener in on_first_compile:
        listener()


def _checksum(data: bytes) -> bytes:
    return zlib.crc32(data).to_bytes(4)


def _folders(function: Callable[..., Any], locators: list[Any], writable: str) -> list[Path]:
    """Numba passes over a folder that it cannot write to, but an image's kernels may lie there."""
    from numba import config

    source = inspect.getfile(function)
    named, beside_source, users = locators[:3]
    in_order = [named, beside_source, users] if config.CACHE_DIR else [beside_source, users]
    folders = [*(each(function, source).get_cache_path() for each in in_order), writable]
    return list(map(Path, folders[: folders.index(writable) + 1]))


@cache
def cache_class() -> Any:
    """It builds on Numba's private classes. None if they are not as expected."""
    try:
        from numba.core import caching

        for name in ("_open_for_write", "_dump"):
            getattr(caching.IndexDataCacheFile, name)
        for name in ("_load_overload", "load_overload", "save_overload"):
            getattr(caching.FunctionCache, name)
        locators = caching.CompileResultCacheImpl._locator_classes
        users_folder = locators[2]
    except (ImportError, AttributeError, IndexError):
        return None

    class _LastResort(users_folder):  # type: ignore[misc, valid-type]
        """Where no folder is writable, kernels are still read."""

        def ensure_cache_path(self) -> None:
            pass

    class _Storage(caching.CompileResultCacheImpl):
        _locator_classes = (*locators, _LastResort)

    class _KernelFiles(caching.IndexDataCacheFile):
        """A file for each compiled kernel, named after all that it depends on.

        Numba's own index misses edits to callees in other files, and two processes that compile at
        once can give their kernels the same number.
        """

        folders: list[Path]  # The last is the one to write to.

        def load(self, key: Any) -> Any:
            """LLVM would crash on damaged code, so a file without its checksum counts as absent."""
            for target in [_filling] if _filling else [NATIVE, *portable_targets()]:
                for folder in self.folders:
                    with suppress(OSError):
                        stored = (folder / self._name_for(key, target)).read_bytes()
                        if stored[:4] == _checksum(stored[4:]) and stored[4:]:
                            return pickle.loads(stored[4:])
            return None

        def save(self, key: Any, data: Any) -> None:
            path = self.folders[-1] / self._name_for(key, _filling or NATIVE)
            with self._open_for_write(str(path)) as file:
                code = self._dump(data)
                file.write(_checksum(code) + code)

        def _name_for(self, key: Any, target: str) -> str:
            signature, (system, *processor), code = key
            machine = system, processor if target == NATIVE else target
            facts = repr((signature, machine, code, self._source_stamp, self._version)).encode()
            return f"{Path(self._index_name).stem}.{hashlib.sha256(facts).hexdigest()[:24]}.nbc"

    class _KernelCache(caching.FunctionCache):
        _impl_class = _Storage

        def __init__(self, function: Callable[..., Any]) -> None:
            super().__init__(function)
            files = _KernelFiles(self._cache_path, self._impl.filename_base, _sources_digest())
            files.folders = _folders(function, locators, self._cache_path)
            files._name_for((None, "..", None), NATIVE)  # Fails now, if an attribute is missing.
            self._cache_file = files

        def load_overload(self, signature: Any, context: Any) -> Any:
            # The parent first imports all that the compiler needs, which a hit has no use for.
            compiled = self._load_overload(signature, context)
            if compiled is None:
                _announce_compiling()
            return compiled

        def save_overload(self, signature: Any, compiled: Any) -> None:
            try:
                super().save_overload(signature, compiled)
            except OSError:  # A full disk costs the cache, not the run, unless that is its job.
                if _filling:
                    raise

    return _KernelCache
