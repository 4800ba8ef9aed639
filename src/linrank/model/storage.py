"""The model file: a safetensors file of arrays, whose metadata holds JSON. Never pickle.

Stored classes are dataclasses, written as their constructor's arguments. Renaming one of those
changes the format.
"""

import dataclasses
import json
import os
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
from linrank.files import PathLike, replacing
from linrank.kernels.simd import aligned_zeros
from linrank.threads import spans

FORMAT_VERSION = 1

_LONGEST_INDEX = 100_000_000  # safetensors' own limit.
_PIECE_BYTES = 1 << 22
_DTYPES = {"BOOL": "?"} | {
    f"{kind.upper()}{8 * size}": f"<{kind}{size}" for kind in "fiu" for size in (1, 2, 4, 8)
}

Arrays = dict[str, NDArray[Any]]
Stored = TypeVar("Stored", bound=type)
_classes: dict[str, type] = {}
_names: dict[type, str] = {}


def stored(name: str) -> Callable[[Stored], Stored]:
    """Let a dataclass into model files, under this name."""

    def register(cls: Stored) -> Stored:
        _classes[name], _names[cls] = cls, name
        return cls

    return register


def write(value: Any, path: PathLike) -> None:
    """Save a stored object. Whatever happens, ``path`` is the old file or the whole new one."""
    arrays: Arrays = {}
    description = json.dumps(_flatten(value, "model", arrays), allow_nan=False)
    header = {
        "version": FORMAT_VERSION,
        "checksum": _checksum(description, arrays),
        "model": description,
    }
    with replacing(path) as draft:
        try:
            # One key, since safetensors writes several in an order that varies.
            save_file(arrays, draft, metadata={"linrank": json.dumps(header)})
        except SafetensorError as error:
            raise LinrankError(f"could not write {path} ({error}); check its disk") from error


def read(path: PathLike, mapped: bool = False) -> Any:
    """Load what ``write`` saved, after checking its version and checksum.

    Arrays are copied, so that nothing done to the file later can reach them. ``mapped`` ones take
    no memory, and are for use within ``unchanged``.
    """
    _require_file(path)
    try:
        with Path(path).open("rb") as file:
            tensors = _read_index(file)
            header = json.loads(tensors.pop("__metadata__")["linrank"])
            if header["version"] != FORMAT_VERSION:
                raise ModelFileError(
                    f"{path} has format version {header['version']!r:.20}, and this linrank "
                    f"reads {FORMAT_VERSION}; upgrade linrank"
                )
            checksum = zlib.crc32(header["model"].encode())
            arrays, checksum = _read_arrays(file, tensors, checksum, mapped)
        if checksum != header["checksum"]:
            raise ModelFileError(
                f"{path} is damaged (wrong checksum); copy it again, or train a new one"
            )
        return _restore(json.loads(header["model"]), arrays)
    except ModelFileError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise ModelFileError(
            f"{path} is not a whole linrank model; copy it again, or train a new one"
        ) from error


@contextmanager
def unchanged(path: PathLike) -> Iterator[None]:
    """Refuse the block's results if the file is written over meanwhile. Replacing it is safe."""
    _require_file(path)
    with Path(path).open("rb") as file:
        written = os.fstat(file.fileno()).st_mtime_ns
        yield
        if os.fstat(file.fileno()).st_mtime_ns != written:
            raise ModelFileError(f"{path} was written over while in use; try again")


def _require_file(path: PathLike) -> None:
    if not Path(path).is_file():
        raise ModelFileError(f"there is no model file at {path}; `linrank train` makes one")


def _read_index(file: BufferedReader) -> dict[str, Any]:
    """safetensors' header: its length, and JSON that says where each array lies after it."""
    length = int.from_bytes(file.read(8), "little")
    text = file.read(length).rstrip(b" ") if length <= _LONGEST_INDEX else b""
    if not text.endswith(b"}"):
        raise ValueError("no header")
    return dict(json.loads(text))


def _read_arrays(
    file: BufferedReader, tensors: dict[str, Any], checksum: int, mapped: bool
) -> tuple[Arrays, int]:
    """The arrays and their checksum. safetensors' own reader would not align them for kernels."""
    origin = file.tell()
    places = sorted(tensor["data_offsets"] for tensor in tensors.values())
    size = os.fstat(file.fileno()).st_size - origin
    if [0, *(stop for _, stop in places)] != [*(start for start, _ in places), size]:
        raise ValueError("the arrays do not fill the file")
    arrays = {}
    # Copy-on-write, since Numba would compile its kernels again for read-only arrays.
    whole = np.asarray(np.memmap(file, mode="c"))[origin:] if mapped else None
    # One thread sums each piece, in order, while this one reads the next.
    with ThreadPoolExecutor(1) as summing:

        def add(piece: NDArray[np.uint8]) -> None:
            nonlocal checksum
            checksum = zlib.crc32(piece.data, checksum)

        for name, tensor in sorted(tensors.items()):
            start, stop = tensor["data_offsets"]
            raw = aligned_zeros((stop - start,), np.uint8) if whole is None else whole[start:stop]
            file.seek(origin + start)
            for first, last in spans(len(raw), _PIECE_BYTES):
                if whole is None:
                    file.readinto(raw[first:last].data)
                summing.submit(add, raw[first:last])
            arrays[name] = raw.view(_DTYPES[tensor["dtype"]]).reshape(tensor["shape"])
    return arrays, checksum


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
        names = (field.name for field in dataclasses.fields(value) if field.init)
        parts = {name: _flatten(getattr(value, name), f"{path}.{name}", arrays) for name in names}
        return {"type": _names[type(value)], **parts}
    return value.item() if isinstance(value, np.generic) else value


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
    return _classes[kind](**{name: _restore(item, arrays) for name, item in value.items()})
