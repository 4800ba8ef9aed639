"""The model file: a safetensors file of arrays, whose metadata holds JSON. Never pickle.

Stored classes are dataclasses, written as their constructor's arguments. Renaming one of those
changes the format.
"""

import dataclasses
import json
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from linrank.errors import LinrankError, ModelFileError
from linrank.files import PathLike, replacing

FORMAT_VERSION = 1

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


def read(path: PathLike) -> Any:
    """Load what ``write`` saved, after checking its version and checksum."""
    if not Path(path).is_file():
        raise ModelFileError(f"there is no model file at {path}; `linrank train` makes one")
    try:
        with safe_open(path, "numpy") as file:
            header = json.loads((file.metadata() or {})["linrank"])
            version, checksum, description = header["version"], header["checksum"], header["model"]
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise ModelFileError(
            f"{path} is not a whole linrank model; copy it again, or train a new one"
        ) from error
    if version != FORMAT_VERSION:
        raise ModelFileError(
            f"{path} has format version {version}, and this linrank reads {FORMAT_VERSION}; "
            "upgrade linrank"
        )
    if checksum != _checksum(description, arrays):
        raise ModelFileError(f"{path} is damaged (wrong checksum); copy it again, or train anew")
    return _restore(json.loads(description), arrays)


def _checksum(description: str, arrays: Arrays) -> int:
    checksum = zlib.crc32(description.encode())
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name].reshape(-1).view(np.uint8).data, checksum)
    return checksum


def _flatten(value: Any, path: str, arrays: Arrays) -> Any:
    """``value`` as JSON, with its arrays moved to ``arrays``."""
    if isinstance(value, np.ndarray):
        arrays[path] = np.ascontiguousarray(value)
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
        return arrays[value["name"]].reshape(-1).view(value["dtype"]).reshape(value["shape"])
    if kind == "map":
        return {key: _restore(item, arrays) for key, item in value["items"].items()}
    return _classes[kind](**{name: _restore(item, arrays) for name, item in value.items()})
