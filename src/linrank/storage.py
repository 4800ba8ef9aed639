"""The model file: a safetensors file of arrays, whose metadata holds JSON. Never pickle.

Stored classes are dataclasses, written as their constructor's arguments. Renaming one of those
changes the format.
"""

import dataclasses
import json
import os
import re
import tempfile
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import save_file

from linrank.errors import LinrankError, ModelFileError
from linrank.files import PathLike, Signature, place, replacing, signature
from linrank.kernels.simd import aligned_zeros
from linrank.remote import remote
from linrank.runtime import spans

FORMAT_VERSION = 2

_LONGEST_INDEX = 100_000_000  # safetensors' own limit.
_PIECE_BYTES = 1 << 22
_TYPE = re.compile(r'\{"type": "([^"]*)"')
_DTYPES = {"BOOL": "?"} | {
    f"{kind.upper()}{8 * size}": f"<{kind}{size}" for kind in "fiu" for size in (1, 2, 4, 8)
}

Arrays = dict[str, NDArray[Any]]
Stored = TypeVar("Stored", bound=type)
_classes: dict[str, type] = {}
_names: dict[type, str] = {}
_versions: dict[str, int] = {}


def stored(name: str, version: int = 1) -> Callable[[Stored], Stored]:
    """Let a dataclass into model files, under this name, from this version of the format on.

    If it has a method ``is_sound``, a file in which that is false is refused.
    """

    def register(cls: Stored) -> Stored:
        _classes[name], _names[cls], _versions[name] = cls, name, version
        return cls

    return register


def seldom(default: Any) -> Any:
    """A field of a stored class that is left out of the file while it has its default."""
    return dataclasses.field(default=default, metadata={"seldom": True})


def write(value: Any, path: PathLike, expected: Signature | None = None) -> Signature:
    """Save a stored object. Whatever happens, ``path`` is the old file or the whole new one.

    With ``expected``, another file at ``path`` than that one is not written over.
    """
    arrays: Arrays = {}
    description = json.dumps(_flatten(value, "model", arrays), allow_nan=False)
    header = {
        # The lowest that can hold it, so that as many readers as possible can open it.
        "version": max(_versions.get(name, 1) for name in _TYPE.findall(description)),
        "checksum": _checksum(description, arrays),
        "model": description,
    }
    with replacing(path, expected) as draft:
        try:
            # One key, since safetensors writes several in an order that varies.
            save_file(arrays, draft, metadata={"linrank": json.dumps(header)})
        except SafetensorError as error:
            raise LinrankError(f"could not write {path} ({error}); check its disk") from error
        written = signature(draft)
    return signature(path) if remote(path) else written


def read(path: PathLike, mapped: bool = False) -> Any:
    """Load what ``write`` saved, after checking its version and checksum.

    Arrays are copied, so that nothing done to the file later can reach them. ``mapped`` ones take
    no memory, and are for use within ``unchanged``.
    """
    _require_file(path)
    try:
        with _opened(path) as file:
            tensors = _read_index(file)
            header = json.loads(tensors.pop("__metadata__")["linrank"])
            if header["version"] not in range(1, FORMAT_VERSION + 1):
                raise ModelFileError(
                    f"{path} has format version {header['version']!r:.20}, and this linrank "
                    f"reads up to {FORMAT_VERSION}; upgrade linrank"
                )
            # One thread sums each piece, in order, while this one reads on and checks the parts.
            checksum = zlib.crc32(header["model"].encode())

            def add(piece: NDArray[np.uint8]) -> None:
                nonlocal checksum
                checksum = zlib.crc32(piece.data, checksum)

            with ThreadPoolExecutor(1) as summing:
                arrays = _read_arrays(
                    file, tensors, mapped, lambda piece: summing.submit(add, piece)
                )
                value = _restore(json.loads(header["model"]), arrays)
        if checksum != header["checksum"]:
            raise ModelFileError(
                f"{path} is damaged (wrong checksum); copy it again, or train a new one"
            )
        return value
    except LinrankError:
        raise
    except (
        LookupError,
        TypeError,
        ValueError,
        AttributeError,
        ArithmeticError,
        RecursionError,
    ) as error:
        raise ModelFileError(
            f"{path} is not a whole linrank model; copy it again, or train a new one"
        ) from error


@contextmanager
def unchanged(path: PathLike) -> Iterator[None]:
    """Refuse the block's results if the file is written over meanwhile. Replacing it is safe."""
    _require_file(path)
    if remote(path):  # It is read from a copy.
        yield
        return
    with Path(path).open("rb") as file:
        written = os.fstat(file.fileno()).st_mtime_ns
        yield
        if os.fstat(file.fileno()).st_mtime_ns != written:
            raise ModelFileError(f"{path} was written over while in use; try again")


@contextmanager
def _opened(path: PathLike) -> Iterator[Any]:
    if (far := remote(path)) is None:
        with Path(path).open("rb") as file:
            yield file
        return
    with tempfile.TemporaryFile(prefix="linrank-") as copy:
        far.download(copy)
        copy.seek(0)
        yield copy


def _require_file(path: PathLike) -> None:
    if not (found := place(path)).is_file():
        raise ModelFileError(f"there is no model file at {found}; `linrank train` makes one")


def _read_index(file: BufferedReader) -> dict[str, Any]:
    """safetensors' header: its length, and JSON that says where each array lies after it."""
    length = int.from_bytes(file.read(8), "little")
    text = file.read(length).rstrip(b" ") if length <= _LONGEST_INDEX else b""
    if not text.endswith(b"}"):
        raise ValueError("no header")
    return dict(json.loads(text))


def _read_arrays(
    file: BufferedReader, tensors: dict[str, Any], mapped: bool, add: Callable[[Any], Any]
) -> Arrays:
    """Pieces go to ``add`` in turn. safetensors' own reader would not align them for kernels."""
    origin = file.tell()
    places = sorted(tensor["data_offsets"] for tensor in tensors.values())
    size = os.fstat(file.fileno()).st_size - origin
    if [0, *(stop for _, stop in places)] != [*(start for start, _ in places), size]:
        raise ValueError("the arrays do not fill the file")
    arrays = {}
    # Copy-on-write, since Numba would compile its kernels again for read-only arrays.
    whole = np.asarray(np.memmap(file, mode="c"))[origin:] if mapped else None
    for name, tensor in sorted(tensors.items()):
        start, stop = tensor["data_offsets"]
        raw = aligned_zeros((stop - start,), np.uint8) if whole is None else whole[start:stop]
        file.seek(origin + start)
        for first, last in spans(len(raw), _PIECE_BYTES):
            if whole is None:
                file.readinto(raw[first:last].data)
            add(raw[first:last])
        arrays[name] = raw.view(_DTYPES[tensor["dtype"]]).reshape(tensor["shape"])
    return arrays


def _checksum(description: str, arrays: Arrays) -> int:
    checksum = zlib.crc32(description.encode())
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name].reshape(-1).view(np.uint8).data, checksum)
    return checksum


def _flatten(value: Any, path: str, arrays: Arrays) -> Any:
    """``value`` as JSON, with its arrays moved to ``arrays``."""
    if isinstance(value, np.ndarray):
        arrays[path] = np.asarray(value, order="C")
        return {"type": "array", "name": path, "dtype": value.dtype.name, "shape": value.shape}
    if isinstance(value, list | tuple):
        return [_flatten(item, f"{path}.{index}", arrays) for index, item in enumerate(value)]
    if isinstance(value, dict):
        items = _flatten(list(value.values()), path, arrays)
        return {"type": "map", "items": dict(zip(value, items, strict=True))}
    if dataclasses.is_dataclass(value):
        names = (field.name for field in dataclasses.fields(value) if _is_saved(field, value))
        parts = {name: _flatten(getattr(value, name), f"{path}.{name}", arrays) for name in names}
        return {"type": _names[type(value)], **parts}
    return value.item() if isinstance(value, np.generic) else value


def _is_saved(field: dataclasses.Field[Any], owner: Any) -> bool:
    if field.metadata.get("seldom") and getattr(owner, field.name) == field.default:
        return False
    return field.init and field.metadata.get("saved", True)


def _restore(value: Any, arrays: Arrays) -> Any:
    if isinstance(value, list):
        return [_restore(item, arrays) for item in value]
    if not isinstance(value, dict):
        return value
    kind = value.pop("type")
    if kind == "array":
        # The checksum covers this dtype and shape, but not those in safetensors' own header.
        array = arrays[value["name"]]
        if [array.dtype.name, list(array.shape)] != [value["dtype"], value["shape"]]:
            raise ValueError("the headers disagree")
        return array
    if kind == "map":
        return {key: _restore(item, arrays) for key, item in value["items"].items()}
    restored = _classes[kind](**{name: _restore(item, arrays) for name, item in value.items()})
    if hasattr(restored, "is_sound") and not restored.is_sound():
        raise ValueError(f"the parts of its {kind} disagree, or are not finite")
    return restored


def is_array(array: Any, dtype: Any, *shape: int | None) -> bool:
    """Whether this is an array of this type and shape, in which None is any length."""
    sizes = zip(shape, array.shape, strict=True)
    return np.issubdtype(array.dtype, dtype) and all(want in (None, have) for want, have in sizes)


def are_codes_below(codes: Any, limit: int) -> bool:
    return (
        is_array(codes, np.int32, None)
        and codes.min(initial=0) >= 0
        and codes.max(initial=-1) < limit
    )


def are_offsets_to(offsets: Any, end: int) -> bool:
    is_ordered = is_array(offsets, np.int64, None) and (offsets[1:] >= offsets[:-1]).all()
    return bool(is_ordered and offsets[0] == 0 and offsets[-1] == end)


def is_finite(array: NDArray[Any]) -> bool:
    """A sum needs no array of answers. Weights so large that it overflows are no use either."""
    with np.errstate(all="ignore"):
        return bool(np.isfinite(np.einsum("i->", array.reshape(-1))))
