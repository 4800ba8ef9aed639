"""Writing files so that readers see the old ones or the new, never a part."""

import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import count
from pathlib import Path
from typing import TypeVar

from linrank.errors import InputError, LinrankError
from linrank.remote import Remote, remote

PathLike = str | os.PathLike[str]

Signature = tuple[int, ...]
Result = TypeVar("Result")
_DRAFTS, _LOCK = ".linrank-draft-", ".linrank-lock"
_IS_WINDOWS = sys.platform == "win32"
_PAUSES = (0.05,) * 200  # Seconds, for a reader or a virus scanner on Windows to close a file.


def place(path: PathLike | Remote) -> Path | Remote:
    """A file here, or an object at an s3:// or gs:// address."""
    return path if isinstance(path, Remote) else remote(path) or Path(path)


def check_destination(path: PathLike, inputs: Iterable[PathLike | Remote | None] = ()) -> None:
    """Refuse a path that cannot be written or is an input, before work is spent on its contents."""
    places = [place(each) for each in inputs if each]
    if far := remote(path):
        if far in places:
            raise InputError(f"{far} is an input, and would be lost; write to another file")
        far.check_bucket()
        return
    path = Path(path)
    if path.exists() and any(
        isinstance(each, Path) and each.exists() and path.samefile(each) for each in places
    ):
        raise InputError(f"{path} is an input, and would be lost; write to another file")
    if path.is_dir():
        raise InputError(f"{path} is a folder; give the name of a file")
    if not path.parent.is_dir():
        raise InputError(f"the folder {path.parent} does not exist; create it or choose another")


def signature(path: PathLike) -> Signature:
    """What changes when a file is written or replaced, but not when it is renamed."""
    with suppress(OSError):
        status = place(path).stat()
        return status.st_ino, status.st_size, status.st_mtime_ns
    return ()


@contextmanager
def writing(place: object) -> Iterator[None]:
    """Name what was being written, which the system's errors do not."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        cause = error.strerror or str(error)
        raise LinrankError(f"could not write {place} ({cause}); check its disk") from error


@contextmanager
def replacing(path: PathLike, expected: Signature | None = None) -> Iterator[Path]:
    """Yield a temporary path, which takes the place of ``path`` if the block succeeds.

    With ``expected``, a file that has another signature by then is left as it is.
    """
    check_destination(path)
    if far := remote(path):
        with writing(far), tempfile.TemporaryDirectory(prefix="linrank-") as scratch:
            yield (draft := Path(scratch) / far.name)
            _check_unreplaced(path, expected)
            far.upload(draft)
        return
    path = Path(path).resolve()
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not a regular file; give the name of a file")
    with _drafting(path, path.parent) as folder:
        (draft := folder / path.name).touch()
        usual_mode = draft.stat().st_mode
        yield draft
        with draft.open("r+b") as written:
            _flush(written.fileno())
        draft.chmod(path.stat().st_mode if path.exists() else usual_mode)
        _replace(draft, path, expected)
    with suppress(OSError), _descriptor(path.parent) as parent:  # Windows opens no folder.
        _flush(parent)


def _replace(draft: Path, path: Path, expected: Signature | None) -> None:
    def attempt() -> None:
        with _locked(path.parent, wait=True):
            _check_unreplaced(path, expected)
            draft.replace(path)

    try:
        _patiently(attempt)
    except PermissionError as error:
        if not _IS_WINDOWS:
            raise
        spares = (path.with_stem(f"{path.stem}-new{number}") for number in count(1))
        spare = draft.rename(next(each for each in spares if not each.exists()))
        raise LinrankError(
            f"{path} is read-only or open in another program, so the result is in {spare}; "
            "close that program, and rename the result"
        ) from error


def _patiently(attempt: Callable[[], Result]) -> Result:
    """Windows will not replace or move what any process has open or mapped."""
    for pause in _PAUSES if _IS_WINDOWS else ():
        with suppress(PermissionError):
            return attempt()
        time.sleep(pause)
    return attempt()


def _flush(descriptor: int) -> None:
    os.fsync(descriptor)
    if sys.platform == "darwin":  # There, fsync leaves the data in the drive's own cache.
        import fcntl

        with suppress(OSError):  # Not every file system can.
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)


@contextmanager
def _descriptor(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _check_unreplaced(path: PathLike, expected: Signature | None) -> None:
    if expected is not None and signature(path) not in (expected, ()):
        raise LinrankError(
            f"{place(path)} was replaced while this update ran, and that change would be lost; "
            "run this update again"
        )


@contextmanager
def adding_to(folder: PathLike, names: Sequence[str]) -> Iterator[Path]:
    """Yield a draft folder, whose entries of these names join ``folder`` if the block succeeds.

    A new folder appears whole. One that exists gets the entries in the order of ``names``.
    """
    if far := remote(folder):
        raise InputError(f"{far} is not on this machine; write the folder here, and copy it")
    _check_room(folder := Path(folder), names)
    existed = folder.exists()
    with _drafting(folder, folder if existed else folder.parent) as drafts:
        (draft := drafts / "folder").mkdir()
        yield draft
        _check_room(folder, names)
        if existed:
            _move_all([draft / name for name in names if (draft / name).exists()], folder)
        else:
            _patiently(partial(draft.rename, folder))


@contextmanager
def _drafting(destination: Path, parent: Path) -> Iterator[Path]:
    """A folder for drafts, since a library may write files of its own beside the one asked for."""
    with writing(destination):
        parent.mkdir(parents=True, exist_ok=True)
        _remove_abandoned_drafts(parent)
        with (
            tempfile.TemporaryDirectory(
                prefix=_DRAFTS, dir=parent, ignore_cleanup_errors=True
            ) as folder,
            _locked(Path(folder)),
        ):
            yield Path(folder)


def _check_room(folder: Path, names: Sequence[str]) -> None:
    if os.path.lexists(folder) and not folder.is_dir():
        raise InputError(f"{folder} is not a folder; give the name of one")
    for name in names:
        if os.path.lexists(folder / name):
            raise InputError(f"{folder} already holds {name}; remove it, or choose another folder")


def _move_all(entries: Sequence[Path], folder: Path) -> None:
    try:
        for entry in entries:
            _patiently(partial(entry.rename, folder / entry.name))
    except BaseException:
        for entry in entries:
            if not entry.exists():
                (folder / entry.name).rename(entry)
        raise


def _remove_abandoned_drafts(parent: Path) -> None:
    """Clear up after killed runs. A living run holds a lock on its folder."""
    for folder in parent.glob(f"{_DRAFTS}*"):
        with suppress(OSError):
            # An empty, new folder may be one that its run is just about to lock.
            if any(folder.iterdir()) or time.time() - folder.stat().st_mtime > 60:
                with _locked(folder) as ours:
                    is_abandoned = ours
                if is_abandoned:
                    shutil.rmtree(folder)


@contextmanager
def _locked(folder: Path, wait: bool = False) -> Iterator[bool]:
    """Yield whether the lock was had. The system frees it however the process ends."""
    with ExitStack() as held:
        try:
            if _IS_WINDOWS:
                held.enter_context(_kept_open(folder / _LOCK))
            else:
                import fcntl

                mode = fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB)
                fcntl.flock(held.enter_context(_descriptor(folder)), mode)
            ours = True
        except OSError as error:  # Held by another, or this file system has no such locks.
            if _IS_WINDOWS and wait:
                raise PermissionError(f"{folder} is locked") from error  # So it is tried again.
            ours = False
        yield ours


@contextmanager
def _kept_open(lock: Path) -> Iterator[None]:
    """A lock for Windows, where a file can be removed only if no process has it open."""
    lock.unlink(missing_ok=True)
    try:
        with lock.open("xb"):
            yield
    finally:
        with suppress(OSError):
            lock.unlink()
