"""Fitting an encoding: counting values and pairs of them."""

from collections.abc import Sequence
from itertools import combinations, product

import numpy as np

from linrank.errors import InputError
from linrank.kernels.rows import Positions, count_codes
from linrank.model.columns import Categories, Indexed, Table
from linrank.model.encoding import Encoding, IndexEncoding, TableEncoding
from linrank.model.fields import (
    CategoryField,
    ColumnField,
    CrossField,
    Field,
    NumberField,
    TagsField,
    TimeField,
    pair_up,
)
from linrank.model.schema import INDEXED_FEATURES, ColumnSpec, Schema
from linrank.model.vocabulary import KeyIndex, Vocabulary
from linrank.tables.binning import bin_edges
from linrank.tables.options import FeatureOptions
from linrank.tables.specs import matching
from linrank.threads import parallel_map

MAX_CROSSES = 2000


def fit_encoding(table: Table, schema: Schema, options: FeatureOptions) -> Encoding:
    if schema.sparse_format is not None:
        if options.crosses():
            raise InputError("--cross needs named columns; with libsvm data, FM learns every pair")
        return _fit_indices(table[INDEXED_FEATURES], schema.sparse_format == "libffm")
    groups = parallel_map(
        lambda name: _column_fields(table, schema.columns[name], options),
        schema.features,
        None if table.n_rows > 50_000 else 1,
    )
    fields: list[Field] = [field for group in groups for field in group]
    return TableEncoding(_with_crosses(table, fields, options) if options.crosses() else fields)


def common(counts: Positions, options: FeatureOptions) -> Positions:
    """The codes that get a slot of their own, commonest first."""
    frequent = np.flatnonzero(counts >= options.min_count)
    return frequent[np.argsort(-counts[frequent], kind="stable")[: options.max_values]]


def _column_fields(table: Table, spec: ColumnSpec, options: FeatureOptions) -> list[ColumnField]:
    name, column = spec.name, table[spec.name]
    if spec.kind == "number":
        counted = np.unique(column.values[np.isfinite(column.values)], return_counts=True)
        return [NumberField(name, bin_edges(*counted, options.bins))]
    if spec.kind == "time":
        return [TimeField(name, "hour"), TimeField(name, "weekday")]
    if spec.kind == "tags":
        return [TagsField(name, _common_values(column.items, options))]
    return [CategoryField(name, _common_values(column, options))]


def _common_values(column: Categories, options: FeatureOptions) -> Vocabulary:
    return column.values.take(common(column.counts(), options))


def _fit_indices(column: Indexed, with_fields: bool) -> IndexEncoding:
    keys = np.sort(column.keys[column.rows.feature_counts(len(column.keys)) > 0])
    if with_fields:  # Keep each field's features together.
        keys = keys[
            np.argsort(IndexEncoding(keys, True).feature_fields.astype(np.int16), kind="stable")
        ]
    return IndexEncoding(keys, with_fields)


def _with_crosses(table: Table, fields: list[Field], options: FeatureOptions) -> list[Field]:
    """Add the crosses. One of three columns is a cross of the first two's cross with the third."""
    chains = _chains(fields, options)
    slots = TableEncoding(fields).slots(table, {number for chain in chains for number in chain})
    fields, made = list(fields), dict[frozenset[int], int]()
    for chain in chains:
        left = chain[0]
        for right in chain[1:]:
            if (pair := frozenset((left, right))) not in made:
                index = KeyIndex()
                codes, _ = index.add(pair_up(slots[left], slots[right])[0])
                keys = index.keys[common(count_codes(codes, len(index.keys)), options)]
                made[pair] = len(fields)
                fields.append(
                    CrossField(f"{fields[left].name}×{fields[right].name}", [left, right], keys)
                )
            cross = fields[made[pair]]
            if right != chain[-1] and isinstance(cross, CrossField):
                slots[made[pair]] = cross.slots(*(slots[parent] for parent in cross.parents))
            left = made[pair]
    return fields


def _chains(fields: Sequence[Field], options: FeatureOptions) -> list[tuple[int, ...]]:
    """The fields of each cross. A time column stands for both its hour and its weekday."""
    numbers: dict[str, list[int]] = {}
    for number, field in enumerate(fields):
        for name in {field.name, getattr(field, "column", field.name)}:
            numbers.setdefault(name, []).append(number)
    chains: list[tuple[int, ...]] = []
    for names in options.crosses():
        if names == ["all"]:
            chains += combinations(range(len(fields)), 2)
        elif len(set(names)) < max(len(names), 2):
            raise InputError(f"cannot cross {','.join(names)}; name two or more different columns")
        else:
            chains += product(*(numbers[matching(name, sorted(numbers))[0]] for name in names))
    if len(chains) > MAX_CROSSES:
        raise InputError(
            f"{len(chains)} crosses pass the limit of {MAX_CROSSES}; use FM, or name fewer"
        )
    return chains
