"""Choosing the spec of each column, from the user's options and the data."""

from collections.abc import Collection, Sequence

from linrank.errors import InputError
from linrank.model.schema import ColumnSpec, Kind
from linrank.tables.options import FeatureOptions
from linrank.tables.sources import RawTable, listed


def chosen_kinds(options: FeatureOptions, tables: Sequence[RawTable]) -> dict[str, Kind | None]:
    """The kinds that the options give, under the names that the tables use."""
    names = list(dict.fromkeys(name for table in tables for name in table.names))
    kinds: dict[str, Kind | None] = {}
    for typed, kind in options.kinds():
        for name in matching(typed, names):
            if kinds.setdefault(name, kind) != kind:
                raise InputError(f"column {name!r} is given two kinds; name it in one option")
    return kinds


def matching(typed: str, names: Sequence[str]) -> list[str]:
    """The name as typed or, failing that, in any letter case."""
    found = [typed] if typed in names else [n for n in names if n.casefold() == typed.casefold()]
    if not found:
        raise InputError(f"there is no column {typed!r}; choose from {listed(names)}")
    return found


def column_specs(
    table: RawTable, kinds: dict[str, Kind | None], skip: Collection[str | None] = ()
) -> dict[str, ColumnSpec]:
    """A spec for each column that is neither ignored nor skipped."""
    names = [name for name in table.names if name not in skip and kinds.get(name, "") is not None]
    return {name: table.infer(name, kinds.get(name)) for name in names}
