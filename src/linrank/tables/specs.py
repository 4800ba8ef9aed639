"""Choosing the spec of each column, from the user's options and the data."""

import re
from collections.abc import Collection, Iterable, Sequence

from linrank.errors import InputError
from linrank.model.schema import ColumnSpec, Kind
from linrank.progress import log
from linrank.tables.options import FeatureOptions
from linrank.tables.sources import RawTable, listed, same_names

# What pandas calls the row numbers that it writes, and linrank a column with no name.
_UNNAMED = re.compile(r"Unnamed: \d+|__index_level_\d+__")


def chosen_kinds(
    options: FeatureOptions, tables: Sequence[RawTable], aliases: Iterable[str] = ()
) -> dict[str, Kind | None]:
    """The kinds that the options give, under the names that the tables use, or ``aliases``."""
    names = list(dict.fromkeys([*(name for table in tables for name in table.names), *aliases]))
    kinds: dict[str, Kind | None] = {}
    for typed, kind in options.kinds():
        for name in matching(typed, names):
            if kinds.setdefault(name, kind) != kind:
                raise InputError(f"column {name!r} is given two kinds; name it in one option")
    return kinds


def matching(typed: str, names: Sequence[str]) -> list[str]:
    found = same_names(typed, names)
    if not found:
        raise InputError(f"there is no column {typed!r}; choose from {listed(names)}")
    return found


def column_specs(
    table: RawTable, kinds: dict[str, Kind | None], skip: Collection[str | None] = ()
) -> dict[str, ColumnSpec]:
    """A spec for each column that is not ignored, skipped or unnamed."""
    names = [name for name in table.names if name not in skip and kinds.get(name, "") is not None]
    unnamed = [name for name in names if name not in kinds and _UNNAMED.fullmatch(name)]
    if unnamed:
        log.info("%s: columns with no name are left out (%s).", table.origin, listed(unnamed))
    return {name: table.infer(name, kinds.get(name)) for name in names if name not in unnamed}
