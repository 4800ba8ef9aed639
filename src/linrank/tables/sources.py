"""Opening whatever a user passes as data."""

import glob
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal
from urllib.parse import unquote

from linrank.errors import InputError
from linrank.model.columns import Table
from linrank.model.schema import ColumnSpec, Kind, Schema
from linrank.tables.lines import pieces
from linrank.threads import require_polars

# Paths, globs or folders; a pandas, Polars or Arrow table; a dict of columns; or a list of dicts.
Source = Any
Format = Literal["parquet", "jsonl", "libsvm", "libffm", "delimited"]

CHUNK_CELLS = 8_000_000
HEAD_BYTES = 1 << 16

_SPARSE_LINE = re.compile(
    rb"^[ \t]*+(?:[^\s#:;]++[ \t]++)?(?:qid:\d+[ \t]+)?\d+:(\d+:)?[^\s:,;]+(?:\s|$)", re.M
)
_LAKE_MARKS = {
    "a Delta Lake": "_delta_log",
    "an Iceberg": "metadata/*.metadata.json*",
    "a Hudi": ".hoodie",
}
_FOREIGN = {
    b"PK\x03\x04": "an Excel workbook or a zip archive",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"BZh9": "compressed with bzip2",
    b"\xfd7zX": "compressed with xz",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard",
}


class RawTable(ABC):
    """A table as it was given, before its columns have kinds."""

    origin: str  # What to call it in a message.
    names: list[str]
    paths: Sequence[Path] = ()  # Its files, if it has any.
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

    @abstractmethod
    def locate(self, row: int) -> str:
        """Where a row stands, such as "ratings.csv, line 17". Rows count from 0.

        This reads the table again, so it is for error messages.
        """

    def holds_values(self, name: str) -> bool:
        """Whether a column is plainly of numbers, and more than two different ones."""
        return False

    def paths_with_rows(self) -> list[Path]:
        """Once it has been read."""
        return list(self.paths)

    def text_batches(self, names: Sequence[str]) -> Iterator[Any]:
        """These columns as they were given, as Polars frames."""
        raise InputError(f"{self.origin} has no named columns to keep; drop --keep")

    def read(self, specs: Sequence[ColumnSpec]) -> Table:
        return Table.concatenate(list(self.chunks(specs)))


def open_table(
    source: Source,
    names: Sequence[str] | None = None,
    schema: Schema | None = None,
    n_jobs: int | None = None,
    called: str = "the table",
    empty_rows: bool = False,
) -> RawTable:
    """``names`` are for a file with no header. ``schema`` is that of the model to read it.

    ``called`` stands in messages for a table that has no path. With ``empty_rows``, a row of
    empty cells is a row, as it must be where answers are matched to rows by their order.
    """
    files = list_files(source)
    paths = [path for path, _ in files]
    formats = {file_format(path): path for path in paths}
    if len(formats) > 1:
        mixed = " and ".join(f"{path} is {name}" for name, path in formats.items())
        raise InputError(f"{mixed}; give files of one format")
    found = next(iter(formats), None)
    origin = str(paths[0]) if paths else called
    if len(files) > 1:
        origin += f" (with {len(files) - 1} more)"
    if names and found != "delimited":
        raise InputError(f"--columns is for CSV and TSV files, which {origin} is not; drop it")
    if found == "libsvm" or found == "libffm":
        from linrank.tables.sparse_text import SparseText

        return SparseText(paths, origin, found, n_jobs)

    require_polars()
    # Imported late: libsvm files and the matrix estimators do without the table library.
    from linrank.tables.frames import Frames, open_part
    from linrank.tables.parts import InMemory

    if found is None:
        return Frames([(InMemory(source, origin), {})], paths, origin, n_jobs)
    parts = [(open_part(path, found, names, schema, empty_rows), keys) for path, keys in files]
    return Frames(parts, paths, origin, n_jobs)


def listed_ids(source: Source, id_column: str | None) -> list[str] | None:
    """The ids in a text file that has one on each line, and no header. None for anything else."""
    files = list_files(source)
    if len(files) != 1 or file_format(path := files[0][0]) != "delimited":
        return None
    first = _head(path).decode().splitlines()[0]
    if first.strip(' "').casefold() == (id_column or "").casefold() or re.search("[,;\t|]", first):
        return None
    lines = (line for piece in pieces(path) for line in piece.text.decode().split("\n"))
    return [line.strip().strip('"') for line in lines if line.strip()]


def same_names(typed: str, names: Sequence[str]) -> list[str]:
    """The name as typed or, failing that, in any letter case."""
    folded = typed.strip().casefold()
    return [typed] if typed in names else [name for name in names if name.casefold() == folded]


def resolve(name: str, table: RawTable) -> str:
    """The column that a user means by ``name``."""
    matches = same_names(str(name), table.names)  # pandas may name a column by a number.
    if len(matches) != 1:
        raise InputError(
            f"{table.origin} has no column {name!r}; choose from {listed(table.names)}"
        )
    return matches[0]


def listed(names: Sequence[str]) -> str:
    return ", ".join([*(name[:60] for name in names[:60]), *(["…"] if len(names) > 60 else [])])


def list_files(source: Source) -> list[tuple[Path, dict[str, str]]]:
    """The files that a source names, each with the columns that folders such as day=3 give it."""
    given = source if isinstance(source, list | tuple) else [source]
    if not given or not all(isinstance(each, str | os.PathLike) for each in given):
        return []
    places = [place for each in given for place in _matches(Path(each).expanduser())]
    root = os.path.commonpath([(p if p.is_dir() else p.parent).absolute() for p in places])
    paths = [path for place in places for path in (_contents(place) if place.is_dir() else [place])]
    by_identity = {
        ((status := path.stat()).st_dev, status.st_ino or path): path for path in paths[::-1]
    }
    if len(by_identity) < len(paths):
        paths = list(dict.fromkeys(filter(set(by_identity.values()).__contains__, paths)))
    if len(paths) > 1 or paths != [Path(each).expanduser() for each in given]:
        _refuse_lake_tables(paths)
    paths = [path for path in paths if path.stat().st_size] or paths
    return [(path, _partition(path.absolute().parent.relative_to(root))) for path in paths]


def file_format(path: Path) -> Format:
    try:
        with path.open("rb") as file:
            magic = file.read(4)
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}); check it") from error
    if magic == b"PAR1":
        return "parquet"
    if magic in _FOREIGN:
        raise InputError(f"{path} is {_FOREIGN[magic]}; unpack it, or save it as CSV or Parquet")
    head = _head(path)
    if re.match(rb'\[\s*\{\s*"', head):
        raise InputError(f"{path} is one JSON array; write an object on each line (JSON Lines)")
    if re.match(rb"(?:(?://|```).*\s+)?\{", head):
        return "jsonl"
    if b"\0" in head.partition(b"\n")[0]:
        raise InputError(f"{path} is not text; save it as UTF-8 CSV, or as Parquet")
    line = _SPARSE_LINE.search(head, 0, HEAD_BYTES)
    # Before the first entry, a libsvm file has only comments and bare labels.
    if (
        line
        and re.fullmatch(rb"(?:\s*+(?:#.*+|qid:|[-+.\deE]++))*+\s*+", head[: line.start()])
        and not re.search(rb"\d[-/]\d", line[0].split()[0])
    ):
        return "libffm" if line[1] else "libsvm"
    return "delimited"


def _head(path: Path) -> bytes:
    for piece in pieces(path, size=HEAD_BYTES):
        if head := piece.text.lstrip():
            return head
    raise InputError(f"{path} is empty; give a file with rows")


def _matches(path: Path) -> list[Path]:
    if path.exists():
        if not (path.is_file() or path.is_dir()):
            raise InputError(
                f"{path} is a pipe or a device; save its rows to a file, and give that"
            )
        return [path]
    found = [Path(name) for name in glob.glob(str(path), recursive=True)]  # noqa: PTH207
    if "**" in str(path):  # It matches folders as well as the files in them.
        found = [each for each in found if each.is_file()]
    found = [each for each in found if not each.name.startswith("_")]
    if not found:
        raise InputError(f"there is no file {path}; check the path")
    return sorted(found, key=_natural_order)


def _contents(folder: Path) -> list[Path]:
    """A folder's files, less the empty ones and those such as _SUCCESS and .part-0.crc."""
    paths = [
        path
        for path in folder.rglob("*")
        if path.is_file()
        and path.stat().st_size
        and not any(re.match(r"\.|_[^=]*$", part) for part in path.relative_to(folder).parts)
    ]
    if not paths:
        raise InputError(f"the folder {folder} has no data files; check the path")
    return sorted(paths, key=_natural_order)


def _refuse_lake_tables(paths: Sequence[Path]) -> None:
    """Such a table's files hold its deleted and superseded rows too."""
    parents = {path.absolute().parent for path in paths if path.suffix in (".parquet", ".orc")}
    for folder in {folder for parent in parents for folder in (parent, *parent.parents)}:
        for kind, mark in _LAKE_MARKS.items():
            if any(folder.glob(mark)):
                raise InputError(
                    f"{folder} is {kind} table, whose files may hold deleted rows; read it with "
                    "Spark, Polars or its own library, and give that frame or an export of it"
                )


def _natural_order(path: Path) -> str:
    """Puts day_2 before day_10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path))


def _partition(folders: Path) -> dict[str, str]:
    pairs = (part.split("=", 1) for part in folders.parts if "=" in part)
    return {
        unquote(key): "" if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for key, value in pairs
    }
