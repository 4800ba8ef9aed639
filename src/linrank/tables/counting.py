"""Fitting an encoding to a log, a chunk at a time."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from linrank.errors import InputError
from linrank.model.columns import Indexed, Table
from linrank.model.encoding import Encoding, IndexEncoding, TableEncoding
from linrank.model.fields import (
    CategoryField,
    CodeField,
    CrossField,
    Field,
    NumberField,
    TagsField,
    TimeField,
    are_codes,
    pair_up,
)
from linrank.model.schema import INDEXED_FEATURES, ColumnSpec, Schema
from linrank.tables.binning import bin_edges, may_be_codes
from linrank.tables.crosses import plan_crosses
from linrank.tables.options import FeatureOptions
from linrank.tables.tally import NumberTally, Tally, TextTally
from linrank.threads import parallel_map

# A libsvm file has one column, where a table has many.
_INDICES_PER_VALUE = 10


class Census:
    """The tallies behind an encoding, by field name; for libsvm data, one tally."""

    def __init__(self, schema: Schema, options: FeatureOptions, n_jobs: int | None = None) -> None:
        self.schema, self.options, self._n_jobs = schema, options, n_jobs
        self.tallies: dict[str, Any] = {
            name: self._new_tally(schema.columns[name]) for name in schema.features
        }

    def count_columns(self, chunks: Iterable[Table]) -> None:
        for chunk in chunks:
            jobs = [(name, chunk[name]) for name in self.schema.features]
            parallel_map(self._count_column, jobs, self._n_jobs if chunk.n_rows > 20_000 else 1)

    def count_pairs(
        self, chunks: Iterable[Table], fields: Sequence[Field], crosses: Sequence[CrossField]
    ) -> None:
        """Count the pairs of slots for these crosses, whose parents are all among ``fields``."""
        encoding = TableEncoding(fields)
        tallies = [self.pair_tally(cross) for cross in crosses]
        for chunk in chunks:
            slots = encoding.slots(chunk, range(len(fields)), n_jobs=self._n_jobs)
            for cross, tally in zip(crosses, tallies, strict=True):
                tally.add(pair_up(*(slots[parent] for parent in cross.parents))[0])

    def pair_tally(self, cross: CrossField | CodeField) -> Tally:
        tally: Tally = self.tallies.setdefault(cross.name, Tally(self.options.max_values))
        return tally

    def count_codes(self, field: CodeField) -> None:
        """Add to the field's tally what its column's has counted."""
        numbers = self.tallies[field.column]
        whole = are_codes(numbers.values) & numbers.is_exact
        self.pair_tally(field).add_counted(
            numbers.values[whole].astype(np.int64), numbers.counts[whole]
        )

    def common_keys(self, name: str) -> Any:
        """The keys that get a slot of their own, commonest first."""
        tally = self.tallies[name]
        return tally.keys[tally.common(self.options.min_count, self.options.max_values)]

    def column_fields(self) -> list[Field]:
        return [field for name in self.schema.features for field in self._fields_of(name)]

    def index_encoding(self) -> IndexEncoding:
        tally = self.tallies[INDEXED_FEATURES]
        keys = np.sort(tally.keys[tally.common(1, self.most_indices)])
        return IndexEncoding.by_field(keys, self.schema.sparse_format == "libffm")

    @property
    def most_indices(self) -> int:
        return _INDICES_PER_VALUE * self.options.max_values

    def _new_tally(self, spec: ColumnSpec) -> Any:
        if spec.kind in ("category", "tags"):
            return TextTally(self.options.max_values, self.options.min_count)
        return {"number": NumberTally(), "indexed": Tally(self.most_indices)}.get(spec.kind)

    def _count_column(self, job: tuple[str, Any]) -> None:
        name, column = job
        kind, tally = self.schema.columns[name].kind, self.tallies[name]
        if isinstance(column, Indexed):
            tally.add_counted(column.keys, column.rows.feature_counts(len(column.keys)))
        elif kind == "number":
            tally.add(column.values)
        elif kind != "time":
            tally.add_column(column.items if kind == "tags" else column)

    def _fields_of(self, name: str) -> list[Field]:
        kind, tally = self.schema.columns[name].kind, self.tallies[name]
        if kind == "number":
            bins = NumberField(name, bin_edges(tally.values, tally.counts, self.options.bins))
            if self.schema.columns[name].reason == "as asked" or not may_be_codes(
                tally, bins.edges
            ):
                return [bins]
            codes = CodeField(name, np.zeros(0, np.int64))
            self.count_codes(codes)
            return [bins, replace(codes, keys=self.common_keys(codes.name))]
        if kind == "time":
            return [TimeField(name, "hour"), TimeField(name, "weekday")]
        values = tally.spell(self.common_keys(name))
        return [(TagsField if kind == "tags" else CategoryField)(name, values)]


def fit_encoding(
    chunks: Table | Iterable[Table], schema: Schema, options: FeatureOptions
) -> Encoding:
    return encode_census(Census(schema, options), [chunks] if isinstance(chunks, Table) else chunks)


def encode_census(census: Census, chunks: Iterable[Table]) -> Encoding:
    """Count the chunks into an empty census. Crosses go over them again, once for each level."""
    if census.schema.sparse_format is not None and census.options.crosses():
        raise InputError("--cross needs named columns; with libsvm data, FM learns every pair")
    census.count_columns(chunks)
    if census.schema.sparse_format is not None:
        return census.index_encoding()
    fields = census.column_fields()
    for level in plan_crosses(fields, census.options):
        census.count_pairs(chunks, fields, level)
        fields += [CrossField(c.name, c.parents, census.common_keys(c.name)) for c in level]
    return TableEncoding(fields)
