"""Opening whatever a user passes as data."""

import glob
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal
from urllib.parse import unquote

from linrank.errors import InputError
from linrank.features.catalog import check_ids, outer_join
from linrank.features.columns import ColumnSpec, Schema, Table, listed, same_names
from linrank.io.delimited import Delimited
from linrank.io.frames import Frames
from linrank.io.json_lines import JsonLines
from linrank.io.lines import HEAD_BYTES, pieces
from linrank.io.parts import InMemory, Parquet, Part
from linrank.io.sparse_text import SparseText
from linrank.io.tables import RawTable, Source

Format = Literal["parquet", "jsonl", "libsvm", "libffm", "delimited"]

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
        raise InputError(f"only CSV and TSV files take --columns, and {origin} is neither; drop it")
    if found == "libsvm" or found == "libffm":
        return SparseText(paths, origin, found, n_jobs)

    if found is None:
        return Frames([(InMemory(source, origin), {})], paths, origin, n_jobs)
    readers: dict[str, Callable[[Path], Part]] = {
        "delimited": lambda path: Delimited(path, names, schema, empty_rows),
        "jsonl": lambda path: JsonLines(path, schema),
        "parquet": Parquet,
    }
    return Frames([(readers[found](path), keys) for path, keys in files], paths, origin, n_jobs)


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


def open_side(source: Source, role: str, id_column: str, n_jobs: int | None = None) -> RawTable:
    """Files with the same columns hold further rows. Tables with other columns are joined by id."""

    def opened(source: Source) -> RawTable:
        return open_table(source, n_jobs=n_jobs, called=f"the table of {role}s")

    if not isinstance(source, list | tuple) or not source or isinstance(source[0], Mapping):
        return opened(source)
    alike: dict[object, list[Source]] = {}
    for place, each in enumerate(source):
        names = frozenset(map(str.casefold, opened(each).names)) if list_files(each) else place
        alike.setdefault(names, []).append(each)
    tables = [opened(group if group[1:] else group[0]) for group in alike.values()]
    return Joined(tables, id_column) if tables[1:] else tables[0]


class Joined(RawTable):
    """An id that one of the tables lacks has missing values in that table's columns."""

    def __init__(self, tables: Sequence[RawTable], id_column: str) -> None:
        self.origin = " with ".join(table.origin for table in tables)
        self._tables, self._id_column, self.names = tables, id_column, [id_column]
        for table in tables:
            ids = same_names(id_column, table.names)
            if not ids:
                raise InputError(f"{table.origin} has no column {id_column!r} to join on; add it")
            own = [name for name in table.names if name not in ids]
            if shared := [name for name in own if same_names(name, self.names)]:
                raise InputError(f"{self.origin}: two tables have {listed(shared)}; keep one")
            self.names += own

    def infer(self, name: str, kind: str | None = None) -> ColumnSpec:
        return next(table for table in self._tables if name in table.names).infer(name, kind)

    def chunks(self, specs: Sequence[ColumnSpec]) -> Iterator[Table]:
        parts = [table.read(specs) for table in self._tables]
        for table, part in zip(self._tables, parts, strict=True):
            check_ids(part[self._id_column], self._id_column, table.locate)
        yield outer_join(parts, self._id_column, {spec.name: spec for spec in specs})

    def locate(self, row: int) -> str:
        return self.origin
