"""A file whose checksum is good, but whose parts disagree, never reaches a kernel."""

from dataclasses import fields, is_dataclass, replace
from pathlib import Path

import numpy as np
import pytest

import linrank
from linrank import storage

FILES = sorted((Path(__file__).parents[1] / "fixtures" / "models").glob("*.linrank"))


def spoiled(value, spoil, place=""):
    """Copies of a stored value, each with one array spoiled, and where that is."""
    if isinstance(value, np.ndarray):
        if value.size and (array := spoil(value.copy(), place)) is not None:
            yield place, array
    elif isinstance(value, list | dict):
        for key in range(len(value)) if isinstance(value, list) else value:
            for where, part in spoiled(value[key], spoil, f"{place}.{key}"):
                copy = value.copy()
                copy[key] = part
                yield where, copy
    elif is_dataclass(value):
        for name in {each.name for each in fields(value)} - {"optimizer_state"}:
            for where, part in spoiled(getattr(value, name), spoil, f"{place}.{name}"):
                yield where, replace(value, **{name: part})


def shorter(array, place):
    return array[:-1]


def narrower(array, place):
    return array.astype(np.float16 if array.dtype.kind == "f" else np.int8)


def out_of_range(array, place):
    if place.startswith(".weights") or place.endswith(("codes", "offsets", "seen.items")):
        array.flat[-1] = np.nan if array.dtype.kind == "f" else 10**6
        return array
    return None


@pytest.mark.parametrize("spoil", [shorter, narrower, out_of_range])
@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_any_spoiled_array_is_refused(path, spoil, tmp_path):
    accepted = []
    for place, model in (cases := list(spoiled(linrank.load(path).model, spoil))):
        storage.write(model, tmp_path / "model")
        try:
            linrank.load(tmp_path / "model")
            accepted.append(place)
        except linrank.ModelFileError:
            pass
    assert cases
    assert not accepted
