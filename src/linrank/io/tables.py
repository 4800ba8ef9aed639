"""A table as it was given, and deciding how to read each of its columns."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any, Literal, cast

from linrank.config import FeatureOptions, FileOptions
from linrank.errors import InputError
from linrank.features.columns import ColumnSpec, Table, listed, matching, same_names
from linrank.progress import logger

# Paths, globs or folders; a pandas, Polars or Arrow table; a dict of columns; or a list of dicts.
Source = Any

CHUNK_CELLS = 8_000_000
INDEXED_REQUEST = "qid"  # The column of libsvm or libffm text that groups its rows.
# What pandas calls the row numbers that it writes, and linrank a column with no name.
_UNNAMED = re.compile(r"Unnamed: \d+|__index_level_\d+__")


class ColumnError(InputError):
    """A fault in one column, without which the table could be read."""

    column = ""

    @classmethod
    def of(cls, column: str, message: str) -> "ColumnError":
        error = cls(message)
        error.column = column
        return error


class RawTable(ABC):
    """A table as it was given, before its columns have kinds."""

    origin: str  # What to call it in a message.
    names: list[str]
    paths: Sequence[Any] = ()  # Its files, if it has any: each a Path or a Remote.
    file_options: FileOptions | None = None  # Those that later files need too.
    headerless = False
    sparse_format: Literal["libsvm", "libffm"] | None = None

    @abstractmethod
    def infer(self, name: str, kind: str | None = None) -> ColumnSpec:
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

    def holds_lists(self, name: str, typed: bool = False) -> bool:
        """Whether a column is of lists or, unless they must be ``typed`` so, of text for them."""
        return False

    def header(self) -> "RawTable":
        return header_of(self.origin, self.names, self.headerless)

    def paths_with_rows(self) -> list[Any]:
        """Once it has been read."""
        return list(self.paths)

    def text_batches(self, names: Sequence[str]) -> Iterator[Any]:
        """These columns as they were given, as Polars frames."""
        raise InputError(f"{self.origin} has no named columns to keep; drop --keep")

    def read(self, specs: Sequence[ColumnSpec]) -> Table:
        return Table.concatenate(list(self.chunks(specs)))


def header_of(origin: str, names: Sequence[str], headerless: bool = False) -> RawTable:
    """Stands for a table where only its names are needed, so that its rows need not travel."""
    header = SimpleNamespace(
        origin=origin, names=names, headerless=headerless, sparse_format=None, file_options=None
    )
    return cast(RawTable, header)


def resolve(name: str, table: RawTable) -> str:
    """The column that a user means by ``name``."""
    matches = same_names(str(name), table.names)  # pandas may name a column by a number.
    if len(matches) != 1:
        raise InputError(
            f"{table.origin} has no column {name!r}; choose from {listed(table.names)}"
        )
    return matches[0]


def chosen_kinds(
    options: FeatureOptions, tables: Sequence[RawTable], aliases: Iterable[str] = ()
) -> dict[str, str | None]:
    """The kinds that the options give, under the names that the tables use, or ``aliases``."""
    names = list(dict.fromkeys([*(name for table in tables for name in table.names), *aliases]))
    kinds: dict[str, str | None] = {}
    for typed, kind in options.kinds():
        # An object's name stands for all its fields.
        fields = [name for name in names if name.casefold().startswith(f"{typed.casefold()}.")]
        for name in same_names(typed, names) or fields or matching(typed, names):
            if kinds.setdefault(name, kind) != kind:
                raise InputError(f"column {name!r} is given two kinds; name it in one option")
    return kinds


def column_specs(
    table: RawTable, kinds: dict[str, str | None], skip: Collection[str | None] = ()
) -> dict[str, ColumnSpec]:
    """A spec for each column that is not ignored, skipped or unnamed."""
    names = [name for name in table.names if name not in skip and kinds.get(name, "") is not None]
    if table.sparse_format is not None:  # It is read only where it has a role.
        names = [name for name in names if name != INDEXED_REQUEST]
    unnamed = [name for name in names if name not in kinds and _UNNAMED.fullmatch(name)]
    if unnamed:
        logger.info("%s: columns with no name are left out (%s).", table.origin, listed(unnamed))
    return {name: table.infer(name, kinds.get(name)) for name in names if name not in unnamed}


def located(chunks: Iterable[Table], raw: RawTable) -> Iterator[tuple[Table, Callable[[int], str]]]:
    """Each chunk, with a function that says where in the input one of its rows is."""
    start = 0
    for chunk in chunks:
        yield chunk, lambda row, start=start: raw.locate(start + row)  # type: ignore[misc]
        start += chunk.n_rows


def require_label(chunk: Table, label: str, raw: RawTable) -> None:
    if label and label not in chunk:
        raise InputError(f"{raw.origin} lacks the label column {label!r}; add it")
