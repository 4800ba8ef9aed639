"""Opening whatever a user passes as data."""

import gzip
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any, Literal

from linrank.errors import InputError
from linrank.model.columns import Table
from linrank.model.schema import ColumnSpec, Kind, Schema

# A path or several, a pandas, Polars or Arrow table, a dict of columns, or a list of dicts.
Source = Any
Format = Literal["parquet", "jsonl", "libsvm", "libffm", "delimited"]

CHUNK_CELLS = 8_000_000

_SPARSE_LINE = re.compile(rb"^[^\s#]*(?:[ \t]+qid:\d+)?[ \t]+\d+:(\d+:)?[^\s:,;]+(?:\s|$)", re.M)


class RawTable(ABC):
    """A table as it was given, before its columns have kinds."""

    origin: str  # What to call it in a message.
    names: list[str]
    headerless = False
    sparse_format: Literal["libsvm", "libffm"] | None = None

    @abstractmethod
    def infer(self, name: str, kind: Kind | None = None) -> ColumnSpec:
        """Decide how to read a column; its kind too, unless that is given."""

    @abstractmethod
    def chunks(self, specs: Sequence[ColumnSpec]) -> Iterator[Table]:
        """Those of the specs' columns that the table has, in pieces of about CHUNK_CELLS.

        There is at least one piece, and each has its own vocabularies.
        """

    def locate(self, row: int) -> str:
        """Where a row stands, such as "ratings.csv, line 17". Rows count from 0."""
        return f"{self.origin}, row {row + 1}"

    def read(self, specs: Sequence[ColumnSpec]) -> Table:
        return Table.concatenate(list(self.chunks(specs)))


def open_table(
    source: Source,
    names: Sequence[str] | None = None,
    schema: Schema | None = None,
    n_jobs: int | None = None,
) -> RawTable:
    """``names`` are for a file with no header. ``schema`` is that of the model to read it."""
    paths = _paths(source)
    formats = {file_format(path) for path in paths}
    if len(formats) > 1:
        raise InputError(f"the files mix formats ({', '.join(sorted(formats))}); give one kind")
    found = formats.pop() if formats else None
    if found == "libsvm" or found == "libffm":
        from linrank.tables.sparse_text import SparseText

        return SparseText(paths, found, n_jobs)

    # Imported late: libsvm files and the matrix estimators do without the table library.
    from linrank.tables.frames import frame_of, read_files

    return frame_of(source) if found is None else read_files(paths, found, names, schema)


def listed_ids(source: Source, id_column: str | None) -> list[str] | None:
    """The ids in a text file that has one on each line, and no header. None for anything else."""
    paths = _paths(source)
    if len(paths) != 1 or file_format(paths[0]) != "delimited":
        return None
    with open_bytes(paths[0]) as file:
        lines = [
            line for line in file.read().decode("utf-8-sig", "replace").splitlines() if line.strip()
        ]
    has_header = lines[0].strip().strip('"').casefold() == (id_column or "").casefold()
    return (
        None if has_header or re.search(r"[,;\t|]", lines[0]) else [line.strip() for line in lines]
    )


def resolve(name: str, table: RawTable) -> str:
    """The column that a user means by ``name``, in any letter case."""
    matches = [each for each in table.names if each.casefold() == name.strip().casefold()]
    if name in table.names:
        return name
    if len(matches) != 1:
        raise InputError(
            f"{table.origin} has no column {name!r}; choose from {listed(table.names)}"
        )
    return matches[0]


def listed(names: Sequence[str]) -> str:
    return ", ".join([*names[:60], *(["…"] if len(names) > 60 else [])])


def open_bytes(path: Path) -> IO[bytes]:
    return gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")  # type: ignore[return-value]


def file_format(path: Path) -> Format:
    with open_bytes(path) as file:
        head = file.read(1 << 16)
    if head.startswith(b"PAR1"):
        return "parquet"
    head = head.removeprefix(b"\xef\xbb\xbf").lstrip()
    if not head:
        raise InputError(f"{path} is empty; give a file with rows")
    if head.startswith(b"{"):
        return "jsonl"
    line = _SPARSE_LINE.search(head)
    # Before the first entry, a libsvm file has only comments and bare labels.
    if (
        line
        and re.fullmatch(rb"(?:\s*+(?:#.*+|[-+.\deE]++))*+\s*+", head[: line.start()])
        and not re.search(rb"[:;]|\d[-/]\d", line[0].split()[0])
    ):
        return "libffm" if line[1] else "libsvm"
    return "delimited"


def _paths(source: Source) -> list[Path]:
    given = source if isinstance(source, list | tuple) else [source]
    if not all(isinstance(each, str | os.PathLike) for each in given):
        return []
    for each in given:
        if not Path(each).is_file():
            raise InputError(f"there is no file {os.fspath(each)}; check the path")
    return [Path(each) for each in given]
