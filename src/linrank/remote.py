"""Objects in S3 and Google Cloud Storage, through PyArrow's file systems."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from linrank.errors import InputError

_ADDRESS = re.compile(r"(s3|gs):/+(.+)", re.S)  # pathlib leaves one slash of the two.
_COPY_BYTES = 1 << 23


@dataclass(frozen=True)
class Remote:
    """An object or a prefix. It has those methods of ``Path`` that reading a file needs."""

    scheme: str
    key: str  # With its bucket.
    listed: Any = field(default=None, compare=False)  # What a listing said of it.

    def __str__(self) -> str:
        return f"{self.scheme}://{self.key}"

    @property
    def name(self) -> str:
        return self.key.rpartition("/")[2]

    def with_name(self, name: str) -> "Remote":
        return Remote(self.scheme, self.key.removesuffix(self.name) + name)

    def is_file(self) -> bool:
        return bool(self._info().is_file)

    def stat(self) -> Any:
        info = self._info()
        if not info.is_file:
            raise FileNotFoundError(str(self))
        times = {"st_mtime": info.mtime_ns / 1e9, "st_mtime_ns": info.mtime_ns, "st_ctime_ns": 0}
        return SimpleNamespace(st_ino=0, st_size=info.size, **times)

    def open(self, mode: str = "rb") -> Any:
        with self._reached() as system:
            return system.open_input_file(self.key)

    def objects(self) -> list["Remote"]:
        """Every object below this prefix."""
        from pyarrow.fs import FileSelector

        with self._reached() as system:
            found = system.get_file_info(
                FileSelector(self.key, allow_not_found=True, recursive=True)
            )
        return [Remote(self.scheme, info.path, info) for info in found if info.is_file]

    def check_bucket(self) -> None:
        bucket = Remote(self.scheme, self.key.partition("/")[0])
        if bucket._info().type.name == "NotFound":
            raise InputError(f"the bucket {bucket} does not exist; create it or choose another")

    def download(self, target: Any) -> None:
        with self._reached(), self.open() as source:
            while data := source.read(_COPY_BYTES):
                target.write(data)

    def upload(self, source: Path) -> None:
        """The object changes only once all of it has arrived."""
        from pyarrow.fs import copy_files

        with self._reached() as system:
            copy_files(str(source), self.key, destination_filesystem=system, chunk_size=_COPY_BYTES)

    def _info(self) -> Any:
        with self._reached() as system:
            return self.listed or system.get_file_info(self.key)

    @contextmanager
    def _reached(self) -> Iterator[Any]:
        import pyarrow

        endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
        try:
            yield _file_system(self.scheme, self.key.partition("/")[0], endpoint, os.getpid())
        except (OSError, pyarrow.ArrowException) as error:
            cause = str(error).partition("\n")[0]
            raise InputError(
                f"{self} cannot be reached ({cause}); check the address and your credentials"
            ) from error


def remote(path: str | os.PathLike[str]) -> Remote | None:
    """None for a path on this machine."""
    address = _ADDRESS.fullmatch(os.fspath(path).replace(os.sep, "/"))  # As pathlib on Windows.
    return Remote(address[1], address[2].rstrip("/")) if address else None


@cache
def _file_system(scheme: str, bucket: str, endpoint: str | None, process: int) -> Any:
    """One for each process, since a fork must not share connections."""
    from pyarrow import fs

    if scheme == "s3" and endpoint:  # Another store than Amazon's, so Amazon is asked nothing.
        region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
        return fs.S3FileSystem(endpoint_override=endpoint, region=region)
    return fs.FileSystem.from_uri(f"{scheme}://{bucket}")[0]
