"""A model's scores and rankings as a DataFrame's ``COMPUTED`` column, made on the executors."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as sql
from pyspark.sql.pandas.types import from_arrow_type
from pyspark.sql.types import ArrayType, DoubleType

from linrank.errors import InputError
from linrank.features.columns import (
    INDEXED_FEATURES,
    Categories,
    Indexed,
    Table,
    require,
    same_names,
)
from linrank.features.encoding import IndexEncoding
from linrank.features.spellings import text_of
from linrank.features.types import column_of
from linrank.features.vocabulary import KeyIndex
from linrank.kernels.libsvm import FIELD_BITS
from linrank.models.model import Model
from linrank.ranker import Ranker
from linrank.spark.columns import (
    lists_of,
    rows_in,
    struct_of,
    table_in,
    vector_column,
    with_computed,
)
from linrank.spark.sessions import Shared

_RANKING = pa.list_(pa.struct({"item": pa.string(), "score": pa.float64()}))


def with_scores(model: Model, frame: DataFrame) -> DataFrame:
    """A probability or value per row; for several classes, an array with one for each."""
    if isinstance(model.encoding, IndexEncoding):
        given, read = vector_column(frame, INDEXED_FEATURES), _vector_reader(model.encoding, frame)
    else:
        ids = [catalog.id_column for catalog in model.catalogs]
        names = _present(frame, dict.fromkeys([*model.inputs, *ids]))
        specs = [model.schema.columns[name] for name in names]
        no_rows = Table(0, {spec.name: column_of([], spec) for spec in specs})
        model.complete(no_rows)  # Refuses now what tasks would later.
        given = struct_of(frame, names)

        def read(batch: pa.StructArray) -> Table:
            return table_in(pa.RecordBatch.from_struct_array(batch), specs)

    shared = Shared(frame, replace(model, optimizer_state={}, seen=None))

    def score(batch: pa.Array) -> pa.Array:
        values = shared.value.predict(read(batch), n_jobs=1)
        return pa.array(values) if values.ndim == 1 else lists_of(values)

    kind = ArrayType(DoubleType()) if model.target.task == "multiclass" else DoubleType()
    return with_computed(frame, given, score, kind)


def with_rankings(model: Model, users: DataFrame, excluded: Column, **options: Any) -> DataFrame:
    """For each row, an array of ``item`` and ``score``. The options are ``Ranker.rank``'s."""
    names = _present(users, model.schema.columns)
    ranker = Ranker.of(replace(model, optimizer_state={}), threads=1)
    ranker.rank(dict.fromkeys(names), **options)  # Refuses now what tasks would later.
    if not names:
        require(filter(None, [model.schema.user]), names)
    shared = Shared(users, (ranker, options))

    def rank(batch: pa.Array) -> pa.Array:
        (own, own_options), (requests, unwanted) = shared.value, batch.flatten()
        found = []
        for request, items in zip(requests.to_pylist(), unwanted.to_pylist(), strict=True):
            record = dict(zip(names, request.values(), strict=False))
            ranking = own.rank(record, exclude=items, **own_options)
            spelled = _spellings([each.item for each in ranking])
            found.append(list(zip(spelled, (each.score for each in ranking), strict=True)))
        return pa.array(found, _RANKING)

    given = sql.struct(struct_of(users, names).alias("request"), excluded.alias("excluded"))
    return with_computed(users, given, rank, from_arrow_type(_RANKING))


def _spellings(ids: list[Any]) -> list[str]:
    column = Categories.of(text_of(ids))
    return [column.cell(row) for row in range(len(ids))]


def _present(frame: DataFrame, names: Iterable[str]) -> list[str]:
    return [name for name in names if same_names(name, frame.columns)]


def _vector_reader(encoding: IndexEncoding, frame: DataFrame) -> Any:
    """Position i of a vector is libffm's index i, or libsvm's i + 1, as Spark reads that."""
    positions = encoding.keys >> FIELD_BITS if encoding.with_fields else encoding.keys - 1
    index = KeyIndex(positions)
    if len(index.keys) < len(positions):
        raise InputError("the model has an index in two fields, as no vector can; score it locally")
    shared = Shared(frame, (index, np.append(encoding.keys, -1)))

    def read(batch: pa.StructArray) -> Table:
        (own_index, keys), rows = shared.value, rows_in(batch, None, INDEXED_FEATURES)
        present = KeyIndex()
        codes, _ = present.add(keys[own_index.find(rows.features.astype(np.int64))])
        column = Indexed(present.keys, rows._replace(features=codes))
        return Table(rows.n_rows, {INDEXED_FEATURES: column})

    return read
