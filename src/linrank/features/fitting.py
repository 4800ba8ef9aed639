"""Fitting an encoding to the counts of a log's values, and growing one with a new log's."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from linrank.config import FeatureOptions
from linrank.errors import InputError
from linrank.features.columns import INDEXED_FEATURES, Indexed, Schema, Table
from linrank.features.encoding import Encoding, IndexEncoding, TableEncoding
from linrank.features.tallies import Tally
from linrank.features.types.base import COLUMN_TYPES, ColumnType, Field, VocabularyField
from linrank.features.types.cross import pair_up, plan_crosses
from linrank.features.vocabulary import KeyIndex
from linrank.kernels.rows import Positions
from linrank.kernels.text import ABSENT
from linrank.runtime import parallel_map
from linrank.storage import Arrays

_INDICES_PER_VALUE = 10  # A libsvm file has one column, where a table has many.
_NONE_WAITING = np.zeros((2, 0), np.int64)


class Counts:
    """A tally for each column that needs one and for each cross, by name.

    ``over`` does some counting on every chunk of the log, wherever those are.
    """

    def __init__(
        self,
        schema: Schema,
        options: FeatureOptions,
        over: "CountingOver",
        n_jobs: int | None = None,
    ) -> None:
        self.schema, self.options, self._over, self._n_jobs = schema, options, over, n_jobs
        self.tallies: dict[str, Any] = {}
        for name in schema.features:
            if (tally := self.new_tally(name)) is not None:
                self.tallies[name] = tally

    def new_tally(self, name: str) -> Any:
        if self.schema.sparse_format is not None:
            return Tally(_INDICES_PER_VALUE * self.options.max_values)
        if name not in self.schema.features:
            return Tally(self.options.max_values)
        return self._type(name).new_tally(self.options)

    def count_columns(self) -> None:
        self._over(self, Counts._count_columns)

    def count_pairs(self, fields: Sequence[Field], crosses: Sequence[Field]) -> None:
        """For these crosses, whose parents are all among ``fields``."""
        self.tallies |= {cross.name: self.new_tally(cross.name) for cross in crosses}
        self._over(self, partial(Counts._count_pairs, fields=fields, crosses=crosses))

    def tally(self, name: str) -> Any:
        return self.tallies.setdefault(name, self.new_tally(name))

    def fit(self) -> Encoding:
        """Count the log. Crosses go over it again, once for each level."""
        schema, options = self.schema, self.options
        if schema.sparse_format is not None and options.crosses():
            raise InputError(
                "with libsvm data, FM learns every pair, and --cross has no columns to name"
            )
        self.count_columns()
        if schema.sparse_format is not None:
            tally = self.tallies[INDEXED_FEATURES]
            keys = tally.keys[tally.common(1, tally.limit)]
            if schema.sparse_format == "libffm":  # Common features share pages of memory.
                return IndexEncoding.by_field(keys)
            return IndexEncoding(np.sort(keys), False)  # The indices' order hints at the fields.
        fields: list[Field] = []
        for name in schema.features:
            fields += self._type(name).fields(schema.columns[name], self.tallies.get(name), options)
        for level in plan_crosses(fields, options):
            self.count_pairs(fields, level)
            fields += [cross.fitted(self.tallies, options) for cross in level]
        return TableEncoding(fields)

    def waiting(self, encoding: Encoding) -> Arrays:
        """For each field, the keys and counts of values with no feature yet; never their text."""
        waiting = {}
        for field in encoding.fields if isinstance(encoding, TableEncoding) else ():
            if isinstance(field, VocabularyField):
                tally = self.tallies.get(field.name) or field.tally(self.tallies)
                counted = tally.common(1, len(tally.keys))
                counted = counted[KeyIndex(field.value_keys).find(tally.keys[counted]) == ABSENT]
                counted = counted[: self.options.max_values]
                # A value that the cap kept out must come again, which also brings its text.
                counts = np.minimum(tally.counts[counted], self.options.min_count - 1)
                waiting[f"waiting/{field.name}"] = np.stack([tally.keys[counted], counts])
        return waiting

    def grow(self, old: Encoding, waiting: Arrays, ages: Positions) -> tuple[Encoding, Positions]:
        """Give features to the values that now earn them. Each feature's old number comes too.

        At the cap, old values that the log lacks make room, those of greatest age first.
        """
        if isinstance(old, IndexEncoding):
            self.count_columns()
            tally = self.tallies[INDEXED_FEATURES]
            kept, new = _admit(old.keys, ages, tally, 1, tally.limit)
            keys = np.concatenate([old.keys[kept], new])
            return replace(old, keys=keys), np.concatenate([kept, np.full(len(new), ABSENT)])
        # These come first, since a tally keeps a value's text when it reaches the least count.
        for name in self.tallies:
            if f"waiting/{name}" in waiting:
                self.tallies[name].add_counted(*waiting[f"waiting/{name}"])
        self.count_columns()
        fields: list[Field] = []
        sources: list[Positions] = []  # For each field, the old index of each of its own.
        limits = self.options.min_count, self.options.max_values
        for number, field in enumerate(old.fields):
            moved = partial(_moved, field.parents, old, sources)
            if not isinstance(field := field.renumbered(moved), VocabularyField):
                fields.append(field)
                sources.append(np.arange(field.size))
                continue
            keys, counts = waiting.get(f"waiting/{field.name}", _NONE_WAITING)
            alive = np.arange(field.size - 1)
            if field.pairs_parents:
                if field.name not in self.tallies:
                    later = [f for f in old.fields[number:] if f.name not in self.tallies]
                    level = [f for f in later if f.pairs_parents and max(f.parents) < number]
                    self.count_pairs(fields, level)
                keys, alive = moved(keys), np.flatnonzero(field.value_keys >= 0)
                self.tallies[field.name].add_counted(keys[keys >= 0], counts[keys >= 0])
            elif field.name not in self.tallies:
                tally = field.tally(self.tallies)
                if tally not in self.tallies.values():  # Else it is a column's, which has had them.
                    tally.add_counted(keys, counts)
                self.tallies[field.name] = tally
            tally, own_ages = self.tallies[field.name], ages[old.starts[number] + 1 + alive]
            kept, new = _admit(field.value_keys[alive], own_ages, tally, *limits)
            fields.append(field.with_values(alive[kept], new, tally))
            sources.append(np.concatenate([[0], alive[kept] + 1, np.full(len(new), ABSENT)]))
        shifted = (
            np.where(own == ABSENT, ABSENT, own + start)
            for own, start in zip(sources, old.starts, strict=False)
        )
        return TableEncoding(fields), np.concatenate(list(shifted))

    def _type(self, name: str) -> ColumnType:
        return COLUMN_TYPES[self.schema.columns[name].kind]

    def _count_columns(self, chunks: Iterable[Table]) -> None:
        def count(job: tuple[str, Any]) -> None:
            name, column = job
            if isinstance(column, Indexed):
                self.tallies[name].add_counted(
                    column.indices, column.rows.feature_counts(len(column.indices), self._n_jobs)
                )
            else:
                self._type(name).count(self.tallies[name], column)

        for chunk in chunks:
            jobs = chunk.select(self.tallies).columns.items()
            parallel_map(count, jobs, self._n_jobs if chunk.n_rows > 20_000 else 1)

    def _count_pairs(
        self, chunks: Iterable[Table], fields: Sequence[Field], crosses: Sequence[Field]
    ) -> None:
        encoding, tallies = TableEncoding(fields), [self.tally(cross.name) for cross in crosses]
        for chunk in chunks:
            indices = encoding.indices(chunk, range(len(fields)), self._n_jobs)
            for cross, tally in zip(crosses, tallies, strict=True):
                tally.add(pair_up(*(indices[parent] for parent in cross.parents))[0])


Counting = Callable[[Counts, Iterable[Table]], None]
CountingOver = Callable[[Counts, Counting], None]


def _moved(
    parents: Sequence[int], old: TableEncoding, sources: list[Positions], keys: Positions
) -> Positions:
    """Pairs of old indices as pairs of new ones; negative where either is gone."""
    halves = []
    for parent, old_indices in zip(parents, np.divmod(keys, 1 << 32), strict=True):
        stays, moves = sources[parent] != ABSENT, np.full(old.fields[parent].size, ABSENT)
        moves[sources[parent][stays]] = np.flatnonzero(stays)
        halves.append(moves[old_indices])
    return np.asarray(halves[0] << 32 | halves[1])


def _admit(
    old_keys: Positions, ages: Positions, tally: Tally, min_count: int, most: int
) -> tuple[Positions, Positions]:
    """The positions of the old keys that stay, and the new keys that join them."""
    places = KeyIndex(old_keys).find(tally.keys)
    common = tally.common(min_count, len(tally.keys))
    idle = np.ones(len(old_keys), bool)
    idle[places[(places != ABSENT) & (tally.counts > 0)]] = False
    new = tally.keys[common[places[common] == ABSENT]][: max(most - np.count_nonzero(~idle), 0)]
    # Among equally stale values, the later ones are the rarer or the less established.
    leaving = min(max(len(old_keys) + len(new) - most, 0), int(idle.sum()))
    staying = np.argsort(np.where(idle, ages + 1, 0), kind="stable")[: len(old_keys) - leaving]
    return np.sort(staying), new
