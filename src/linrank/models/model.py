"""Everything that a model file holds."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from numbers import Real
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from linrank import storage
from linrank.errors import InputError, ModelFileError
from linrank.features.catalog import Catalog, RowPairs, Seen
from linrank.features.columns import (
    INDEXED_FEATURES,
    Indexed,
    Numbers,
    Schema,
    Table,
    concatenate_columns,
    folded_name,
    require,
    without_repeats,
)
from linrank.features.encoding import Encoding, TableEncoding
from linrank.features.history import AGE, ITEM, LATEST, PAIR, USER, History, times_of
from linrank.features.popularity import Popularity
from linrank.features.target import Target
from linrank.features.types import Record, table_of
from linrank.features.types.base import Field
from linrank.features.vocabulary import KeyIndex
from linrank.files import PathLike
from linrank.kernels.libsvm import FIELD_BITS
from linrank.kernels.rows import Doubles, Positions, Rows, offsets_of
from linrank.kernels.simd import aligned_zeros
from linrank.models.family import Weights, predictions, take_rows
from linrank.storage import Arrays, are_codes_below, are_offsets_to, seldom, stored

_ENTRY_NAME = re.compile(r"(?:([0-9]{1,4}):)?([0-9]{1,19})")


@stored("model")
@dataclass(frozen=True, eq=False)
class Model:
    schema: Schema
    target: Target
    encoding: Encoding
    weights: Weights
    users: Catalog | None = None
    items: Catalog | None = None
    training: dict[str, Any] = field(default_factory=dict)  # Settings and results, as JSON.
    optimizer_state: Arrays = field(default_factory=dict)  # Scoring does not need it.
    positives_only: bool = False  # Negatives were sampled, so scores are not probabilities.
    seen: Seen | None = None
    popularity: Popularity | None = None
    history: History | None = None
    past_weights: Weights | None = None  # For rows from before the training log's end.
    keeps_seen: bool = seldom(False)  # Its users take items again, so its lists keep those.

    def is_sound(self) -> bool:
        """Kernels trust their arrays, so a file's parts must agree before they meet one."""
        weights, encoding, seen = self.weights, self.encoding, self.seen
        by_feature = [a for name, a in self.optimizer_state.items() if name.startswith("feature_")]
        used = {name for catalog in self.catalogs for name in catalog.table.columns}
        used |= {*self.schema.features, *(catalog.id_column for catalog in self.catalogs)}
        return (
            (weights.task, weights.outputs) == (self.target.task, self.target.outputs)
            and weights.n_features == encoding.n_features
            and self._has_its_history()
            and (self.past is None or (self.history is not None and self.past.is_sound()))
            and (weights.fields is None or np.array_equal(weights.fields, encoding.feature_fields))
            and all(len(array) == weights.n_features for array in by_feature)
            and used <= self.schema.columns.keys()
            and (
                seen is None
                or (
                    are_offsets_to(seen.offsets, len(seen.items))
                    and are_codes_below(seen.items, self.catalogs[1].table.n_rows)
                )
            )
        )

    def _has_its_history(self) -> bool:
        subjects = {ITEM: self.items, USER: self.users, PAIR: self.users and self.items}
        held = {subject for subject, catalog in subjects.items() if catalog}
        used = {ITEM, USER, PAIR, AGE, LATEST} & set(self.encoding.field_names)
        used -= set(self.schema.features)
        if self.history is None:
            return not used
        columns = set(self.history.columns)
        return self.history.half_lives.keys() == held and columns - {LATEST} <= used <= columns

    @property
    def catalogs(self) -> list[Catalog]:
        return [catalog for catalog in (self.users, self.items) if catalog is not None]

    @property
    def catalogs_by_role(self) -> dict[str, Catalog]:
        return {role: each for role, each in (("user", self.users), ("item", self.items)) if each}

    @cached_property
    def inputs(self) -> list[str]:
        """The columns that bear on a score."""
        return list(dict.fromkeys([*self.schema.features, *self.optional]))

    @cached_property
    def optional(self) -> list[str]:
        """Those that rows may lack."""
        schema = self.schema
        time = schema.time if self.history and schema.time not in schema.features else None
        return list(filter(None, (time, schema.position)))

    def complete(self, table: Table, n_jobs: int | None = 1) -> Table:
        """Add the stored columns that the table lacks, and check that it then has all."""
        schema = self.schema
        for catalog in self.catalogs:
            table = catalog.join(table, schema.features)
        if schema.position is not None:
            given = table.columns.get(schema.position) or Numbers(np.full(table.n_rows, np.nan))
            positions = np.where(np.isnan(given.values), schema.top_position or 0, given.values)
            table = table.with_columns({schema.position: Numbers(positions)})
        require(schema.features, table.columns)
        if self.history is None or AGE in table:
            return table
        return self.history.join(table, schema, n_jobs=n_jobs)

    def with_weights(self, weights: Weights) -> "Model":
        """Without the optimiser's state, which was the old weights'. The log's counts stay."""
        learnt = "_slots", "levelling"
        state = {n: each for n, each in self.optimizer_state.items() if not n.endswith(learnt)}
        return replace(self, weights=weights, past_weights=None, optimizer_state=state)

    def extended(self, fields: Sequence[Field], linear: Any, vectors: Any) -> "Model":
        """This FM with more fields, and their weights. Shorter vectors are padded with zeros."""
        old, rank = self.weights, vectors.shape[1]
        factors = aligned_zeros((old.n_features + len(vectors), 1, rank))
        factors[: old.n_features, :, : old.rank] = old.factors
        factors[old.n_features :, 0] = vectors
        linear = np.concatenate([old.linear, linear.astype(old.linear.dtype)])
        fields = [*cast(TableEncoding, self.encoding).fields, *fields]
        return self._reshaped(fields, replace(old, linear=linear, factors=factors, rank=rank))

    def shortened(self, n_fields: int, rank: int) -> "Model":
        """This FM with only its first fields, and the first numbers of their vectors."""
        encoding, old = cast(TableEncoding, self.encoding), self.weights
        factors = aligned_zeros((size := encoding.starts[n_fields], 1, rank))
        factors[:] = old.family.vectors(old)[:size, :, :rank]
        weights = replace(old, linear=old.linear[:size], factors=factors, rank=rank)
        return self._reshaped(encoding.fields[:n_fields], weights)

    def _reshaped(self, fields: Sequence[Field], weights: Weights) -> "Model":
        sources = np.arange(weights.n_features)
        sources[self.weights.n_features :] = -1
        state = take_state(self.optimizer_state, sources)
        return replace(self, encoding=TableEncoding(fields), weights=weights, optimizer_state=state)

    def with_seen(self, exclude_seen: bool | None) -> "Model":
        """To be measured with or without the items that users have had. None changes nothing."""
        if exclude_seen and not self.positives_only:
            raise InputError("labelled rows are all measured; drop --exclude-seen")
        is_asked = exclude_seen is not None and self.positives_only
        return replace(self, keeps_seen=not exclude_seen) if is_asked else self

    def seen_pairs(self, catalogs: Sequence[Catalog]) -> list[RowPairs]:
        """The items that users have had, as rows of newer catalogues."""
        if self.seen is None:
            return []
        user_rows, item_rows = (
            after.rows_of(before.with_ids[before.id_column])
            for before, after in zip(self.catalogs, catalogs, strict=True)
        )
        users, items = self.seen.pairs()
        return [(user_rows[users], item_rows[items])]

    def encode(self, table: Table, n_jobs: int | None = None) -> Rows:
        return self.encoding.transform(self.complete(table, n_jobs), n_jobs)

    def predict(self, table: Table, n_jobs: int | None = None) -> Doubles:
        rows = self.encode(table, n_jobs)
        return self.predictions(table, rows, self.weights.scores(rows, n_jobs))

    def predictions(self, table: Table, rows: Rows, scores: Doubles) -> Doubles:
        """Given a table's encoded rows, and their scores by ``weights``, which this may change."""
        if self.past is not None and len(past := np.flatnonzero(self.is_past(table))):
            scores[past] = self.past.weights.scores(rows.take(past), 1)
        return predictions(scores, self.target.task)

    @cached_property
    def past(self) -> "Model | None":
        """The model for rows that are past, if it is another."""
        weights = self.past_weights
        return None if weights is None else replace(self, weights=weights, past_weights=None)

    def is_past(self, table: Table) -> NDArray[np.bool_]:
        times = times_of(table, self.schema)
        is_earlier = times < cast(History, self.history).learnt_until
        return np.asarray(is_earlier | (np.isnan(times) & (self.untimed is not self)))

    @cached_property
    def untimed(self) -> "Model":
        """The model for rows with no time.

        Where users come once and go, a history that nobody has fed says nothing of the present.
        """
        is_unfed = self.history is not None and self.history.end == self.history.learnt_until
        return self.past if self.past and is_unfed and self.training.get("users_pass") else self

    def table_of(self, records: Sequence[Record], names: Sequence[str]) -> Table:
        """These columns, from Python mappings. A key that one lacks takes the stored value."""
        if self.schema.sparse_format is not None:
            column = _indexed(records, with_fields=self.schema.sparse_format == "libffm")
            require(names, [INDEXED_FEATURES])
            return Table(len(records), {INDEXED_FEATURES: column})
        records = self.respelled(records)
        counts = Counter(chain.from_iterable(records))
        complete = {name for name in names if counts[name] == len(records)}
        ids = [catalog.id_column for catalog in self.catalogs]
        wanted = dict.fromkeys(
            [*ids, *(name for name in names if name in complete or counts[name])]
        )
        columns = table_of(records, [self.schema.columns[name] for name in wanted]).columns
        for catalog in self.catalogs:
            id_column = catalog.id_column
            rows = catalog.rows_of(columns[id_column])
            lacking = catalog.table.select(name for name in names if name not in complete)
            for name, column in lacking.take(rows).columns.items():
                if counts[name]:
                    given = np.array([name in record for record in records])
                    choice = np.arange(len(records)) + len(records) * given
                    column = concatenate_columns([column, columns[name]]).take(choice)
                columns[name] = column
                if counts[id_column] == len(records) or all(
                    name in record or id_column in record for record in records
                ):
                    complete.add(name)
        require(names, [*complete, *self.optional])
        return Table(len(records), columns)

    def respelled(self, records: Sequence[Record]) -> Sequence[Record]:
        """The records, with keys typed in another letter case spelled as the model's columns."""
        strange = set().union(*records).difference(self.schema.columns)
        spellings = {key: self._by_folded_name.get(folded_name(str(key))) for key in strange}
        if not any(spellings.values()):
            return records
        return [
            {spellings[key] or key: record[key] for key in record if key in strange}
            | {key: record[key] for key in record if key not in strange}
            for record in records
        ]

    @cached_property
    def _by_folded_name(self) -> dict[str, str]:
        return {folded_name(name): name for name in self.schema.columns}


def take_state(state: Arrays, sources: Positions) -> Arrays:
    """State whose name starts with ``feature_`` has a row for each feature."""
    return {
        name: take_rows(array, sources) if name.startswith("feature_") else array
        for name, array in state.items()
    }


def _indexed(records: Sequence[Record], with_fields: bool) -> Indexed:
    """Rows for a model of libsvm text, as {"index": value}; of libffm, {"field:index": value}."""
    keys, values = [], []
    for record in records:
        for name, value in record.items():
            parts = _ENTRY_NAME.fullmatch(str(name))
            if (
                not parts
                or bool(parts[1]) != with_fields
                or int(parts[1] or 0) >> FIELD_BITS
                or int(parts[2]) >> (63 - FIELD_BITS * with_fields)
                or not (isinstance(value, Real) and abs(cast(float, value)) < 1e18)
            ):
                example = '{"0:12": 0.5}' if with_fields else '{"12": 0.5}'
                raise InputError(
                    f"{name!r:.40}: {value!r:.40} is no index and number; write rows as {example}"
                )
            keys.append(int(parts[2]) << FIELD_BITS * with_fields | int(parts[1] or 0))
            values.append(value)
    index = KeyIndex()
    features, _ = index.add(np.array(keys, np.int64))
    offsets = offsets_of(np.array([len(record) for record in records], np.int64))
    rows = Rows(offsets, features, np.array(values, np.float32))
    return Indexed(index.keys, without_repeats(rows, len(index.keys)))


def read_model(path: PathLike, mapped: bool = False) -> Model:
    model = storage.read(path, mapped)
    if not isinstance(model, Model):
        raise ModelFileError(f"{path} holds no ranker; give a file that `linrank train` wrote")
    return model
