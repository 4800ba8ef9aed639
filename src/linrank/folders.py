"""Writing several files into a folder: all of them or none, and over nothing that is there."""

import os
import secrets
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from linrank.errors import InputError
from linrank.files import PathLike, writing


@contextmanager
def adding_to(folder: PathLike, names: Sequence[str]) -> Iterator[Path]:
    """Yield a draft folder, whose entries of these names join ``folder`` if the block succeeds.

    A new folder appears whole. One that exists gets the entries in the order of ``names``.
    """
    folder = Path(folder)
    _check_room(folder, names)
    existed = folder.exists()
    draft = (folder if existed else folder.parent) / f".linrank.{secrets.token_hex(4)}.tmp"
    try:
        with writing(folder):
            draft.mkdir(parents=True)
            yield draft
        _check_room(folder, names)
        if existed:
            _move_all([draft / name for name in names if (draft / name).exists()], folder)
        else:
            draft.rename(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _check_room(folder: Path, names: Sequence[str]) -> None:
    if os.path.lexists(folder) and not folder.is_dir():
        raise InputError(f"{folder} is not a folder; give the name of one")
    for name in names:
        if os.path.lexists(folder / name):
            raise InputError(f"{folder} already holds {name}; remove it, or choose another folder")


def _move_all(entries: Sequence[Path], folder: Path) -> None:
    try:
        for entry in entries:
            entry.rename(folder / entry.name)
    except BaseException:
        for entry in entries:
            if not entry.exists():
                (folder / entry.name).rename(entry)
        raise
