"""Opening whatever a user passes as data."""

import glob
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from linrank.config import Config, FileOptions, split_names
from linrank.errors import InputError
from linrank.features.columns import Schema, same_names
from linrank.features.types.base import COLUMN_TYPES
from linrank.io.columnar import Feather, Orc, Parquet
from linrank.io.containers import File
from linrank.io.delimited import Delimited, Worksheet
from linrank.io.formats import file_format
from linrank.io.frames import Frames
from linrank.io.impressions import Impressions, shown_lists
from linrank.io.json_lines import JsonLines, json_array
from linrank.io.lines import head_of, pieces
from linrank.io.parts import InMemory, Part
from linrank.io.sparse_text import GROUP_ENDINGS, SparseText
from linrank.io.tables import RawTable, Source
from linrank.remote import Remote, remote

_LAKE_MARKS = {
    "a Delta Lake": "_delta_log",
    "an Iceberg": "metadata/*.metadata.json*",
    "a Hudi": ".hoodie",
}


def file_options(config: Config) -> FileOptions:
    return FileOptions.among(vars(config), maps=split_names(config.weighted_tags) or ())


def open_log(source: Source, config: Config) -> RawTable:
    """The log to train on, with a row for each item that was shown."""
    options, names = file_options(config), split_names(config.columns or []) or None
    raw = open_table(source, names, n_jobs=config.n_jobs, options=options)
    given = [options.expand] if isinstance(options.expand, str) else options.expand
    asked = [name for each in given for name in split_names(each)]
    if lists := shown_lists(raw, asked, config.item, config.label):
        assert isinstance(raw, Frames)
        label = None if config.label is None else str(config.label)
        raw = raw.with_parts(lambda part: Impressions(part, lists, label))
    options = replace(options, expand=lists or ())
    raw.file_options = None if options == FileOptions() else options
    return raw


def open_table(
    source: Source,
    names: Sequence[str] | None = None,
    schema: Schema | None = None,
    n_jobs: int | None = None,
    called: str = "the table",
    empty_rows: bool = False,
    options: FileOptions | None = None,
) -> RawTable:
    """``names`` are for a file with no header. ``schema`` is that of the model to read it.

    ``called`` stands in messages for a table that has no path. With ``empty_rows``, a row of
    empty cells is a row, as it must be where answers are matched to rows by their order.
    """
    options = options or (schema and schema.file_options) or FileOptions()
    separator = _separator(options.separator)
    listing = list_files(source)
    paths = [path for path, _ in listing]
    files = [File(path, options.encoding) for path in paths]
    formats = {file_format(file, separator): file for file in files}
    if len(formats) > 1:
        mixed = " and ".join(f"{file} is {name}" for name, file in formats.items())
        raise InputError(f"{mixed}; give files of one format")
    found = next(iter(formats), None)
    origin = str(paths[0]) if paths else called
    if len(files) > 1:
        origin += f" (with {len(files) - 1} more)"
    if names and found not in ("delimited", "xlsx"):
        raise InputError(f"only CSV and TSV files take --columns, and {origin} is neither; drop it")
    if found == "libsvm" or found == "libffm":
        return SparseText(files, origin, found, n_jobs)

    specs = schema.columns.values() if schema else ()
    maps = [*options.maps, *(spec.name for spec in specs if COLUMN_TYPES[spec.kind].takes_mappings)]
    readers: dict[str, Callable[[File], Part]] = {
        "delimited": lambda file: Delimited(file, names, schema, empty_rows, separator, n_jobs),
        "xlsx": lambda file: Delimited(Worksheet(file), names, schema, empty_rows, ",", n_jobs),
        "jsonl": lambda file: JsonLines(file, schema, maps),
        "json": lambda file: json_array(file, maps),
        "parquet": Parquet,
        "feather": Feather,
        "orc": Orc,
    }
    parts: list[tuple[Part, dict[str, str]]] = (
        [(InMemory(source, origin), {})]
        if found is None
        else [(readers[found](file), keys) for file, (_, keys) in zip(files, listing, strict=True)]
    )
    if schema is not None and (lists := list(options.expand)):
        parts = [(Impressions.if_listed(part, lists, schema.label), keys) for part, keys in parts]
    return Frames(parts, paths, origin, n_jobs)


def _separator(typed: str | None) -> str | None:
    r"""A shell passes \t, \001 and \x01 on as they are typed."""
    if typed is None:
        return None
    if re.fullmatch(r"(?:\\(?:t|[0-3][0-7]{2}|x[\da-fA-F]{2}|u[\da-fA-F]{4}))+", str(typed)):
        typed = typed.encode().decode("unicode_escape")
    if not isinstance(typed, str) or not typed or re.search(r'["\r\n\0]', typed):
        raise InputError(f"the option --separator is {typed!r}; give what stands between cells")
    return "\t" if typed == "tab" else typed


def listed_ids(source: Source, id_column: str | None) -> list[str] | None:
    """The ids in a text file that has one on each line, and no header. None for anything else."""
    files = list_files(source)
    if len(files) != 1 or file_format(file := File(files[0][0])) != "delimited":
        return None
    first = head_of(file).decode().splitlines()[0]
    is_header = bool(same_names(id_column or "", [first.strip(' "')]))
    if is_header or re.search("[,;\t|\x01]|::.*::", first):
        return None
    lines = (line for piece in pieces(file) for line in piece.text.decode().split("\n"))
    return [line.strip().strip('"') for line in lines if line.strip()]


def list_files(source: Source) -> list[tuple[Any, dict[str, str]]]:
    """The files that a source names, each with the columns that folders such as day=3 give it."""
    given = source if isinstance(source, list | tuple) else [source]
    if not given or not all(isinstance(each, str | os.PathLike) for each in given):
        return []
    buckets = [remote(each) for each in given]
    found = _local_files([each for each, far in zip(given, buckets, strict=True) if not far])
    found += {pair[0]: pair for far in buckets if far for pair in _remote_files(far)}.values()
    groups = {f"{path}{ending}" for path, _ in found for ending in GROUP_ENDINGS}
    return [(path, keys) for path, keys in found if str(path) not in groups]


def _remote_files(place: Remote) -> list[tuple[Remote, dict[str, str]]]:
    """An object, the objects below a prefix, or those that a glob matches."""
    fixed = re.match(r"(?:[^/*?[]*(?:/|$))*", place.key)
    root = Remote(place.scheme, fixed[0].rstrip("/") if fixed else "")
    if root == place and place.is_file():
        return [(place, {})]
    below = {each: Path(each.key).relative_to(root.key) for each in root.objects()}
    marks = {mark.partition("/")[0]: kind for kind, mark in _LAKE_MARKS.items()}
    for path in below.values():
        if path.parts[0] in marks and (path.parts[0] != "metadata" or ".metadata." in path.name):
            raise _lake_refusal(root, marks[path.parts[0]])
    wanted = re.compile(
        "".join(
            {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}.get(part)
            or (part.replace("[!", "[^") if part.startswith("[") and part[2:] else re.escape(part))
            for part in re.findall(r"\*\*/?|\[[^]]+\]|.", place.key)
        )
        + "(?:/.*)?"
    )
    found = [
        each
        for each, path in below.items()
        if wanted.fullmatch(each.key) and each.stat().st_size and not _is_hidden(path)
    ]
    if not found:
        raise InputError(f"there is no file {place}; check the path")
    return [(each, _partition(below[each].parent)) for each in sorted(found, key=_natural_order)]


def _local_files(given: Sequence[Any]) -> list[tuple[Any, dict[str, str]]]:
    if not given:
        return []
    places = [place for each in given for place in _matches(Path(each).expanduser())]
    folders = [(place if place.is_dir() else place.parent).absolute() for place in places]
    roots = {  # Drives on Windows have no folder in common.
        anchor: os.path.commonpath([each for each in folders if each.anchor == anchor])
        for anchor in {each.anchor for each in folders}
    }
    paths = [path for place in places for path in (_contents(place) if place.is_dir() else [place])]
    by_identity = {
        ((status := path.stat()).st_dev, status.st_ino or path): path for path in paths[::-1]
    }
    if len(by_identity) < len(paths):
        paths = list(dict.fromkeys(filter(set(by_identity.values()).__contains__, paths)))
    if len(paths) > 1 or paths != [Path(each).expanduser() for each in given]:
        _refuse_lake_tables(paths)
    paths = [path for path in paths if path.stat().st_size] or paths
    parents = (path.absolute().parent for path in paths)
    below = (parent.relative_to(roots[parent.anchor]) for parent in parents)
    return list(zip(paths, map(_partition, below), strict=True))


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
        if path.is_file() and path.stat().st_size and not _is_hidden(path.relative_to(folder))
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
                raise _lake_refusal(folder, kind)


def _lake_refusal(folder: object, kind: str) -> InputError:
    return InputError(
        f"{folder} is {kind} table, whose files may hold deleted rows; read it with "
        "Spark, Polars or its own library, and give that frame or an export of it"
    )


def _is_hidden(relative: Path) -> bool:
    return any(re.match(r"\.|_[^=]*$", part) for part in relative.parts)


def _natural_order(path: object) -> str:
    """Puts day_2 before day_10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path))


def _partition(folders: Path) -> dict[str, str]:
    pairs = (part.split("=", 1) for part in folders.parts if "=" in part)
    return {
        unquote(key): "" if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for key, value in pairs
    }
