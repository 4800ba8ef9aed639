"""A score as a sum: the intercept, a term for each feature, and one for each pair of fields.

With T[f, g] = Σ xᵢv[i, g] over a row's features i in field f, fields f and g add
⟨T[f, g], T[g, f]⟩. An FM has one vector for every g. A field with several features, such as
tags, also pairs with itself.
"""

import math
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from linrank.errors import check_range
from linrank.features.columns import Table
from linrank.inference.prediction import read_chunks
from linrank.io.tables import Source
from linrank.kernels.linear import add_vectors
from linrank.kernels.rows import Doubles, Floats, Rows
from linrank.models.family import predictions
from linrank.models.model import Model
from linrank.runtime import spans

_FLOATS_AT_ONCE = 1 << 23
_MOST_CLASSES = 10


class Influence(NamedTuple):
    """How far fields move the score, as standard deviations over some rows."""

    fields: Doubles  # [field]: what is lost if the field is replaced by its average
    pairs: Doubles | None  # [field, field]: what two add beyond their separate effects


class _Terms(NamedTuple):
    """The parts of some rows' scores, for one output each."""

    linear: Doubles  # [entry]
    cells: Any  # [entry]: row × fields + field
    within: Doubles  # [row, field]: the pairs inside a field
    sums: Floats | None  # [row, f, g, rank]: T, where g has length 1 for an FM

    @classmethod
    def of(cls, model: Model, rows: Rows, outputs: Any) -> "_Terms":
        weights, n_fields = model.weights, len(model.encoding.field_names)
        fields, values = model.encoding.feature_fields[rows.features], rows.dense_values()
        owners = rows.row_numbers()
        cells, shape = owners * n_fields + fields, (rows.n_rows, n_fields)
        linear = weights.linear[rows.features, outputs[owners]].astype(np.float64) * values
        if weights.factors is None:
            return cls(linear, cells, np.zeros(shape), None)
        vectors, entries = weights.family.vectors(weights, rows.features), np.arange(len(fields))
        if not weights.family.is_field_aware:
            vectors = vectors[entries, outputs[owners], None]
        own = vectors[entries, fields % vectors.shape[1]]
        sums = np.zeros((*shape, *vectors.shape[1:]), np.float32)
        width = math.prod(vectors.shape[1:])
        by_entry = rows._replace(features=np.arange(len(fields), dtype=np.int32))
        add_vectors(by_entry, vectors.reshape(-1, width), fields, sums.reshape(*shape, width))
        own_sums = sums[:, np.arange(n_fields), np.arange(n_fields) % vectors.shape[1]]
        squares = _cell_sums(cells, _squared(own * values[:, None]), shape)
        several = _cell_sums(cells, None, shape) > 1
        return cls(linear, cells, several * (_squared(own_sums) - squares) / 2, sums)


def explanations(
    model: Model, rows: Source, top: int | None, first: int | None, n_jobs: int | None = None
) -> Iterator[dict[str, Any]]:
    """Those of the ``first`` rows, one at a time: together they may not fit in memory."""
    check_range("top", top, 1, whole=True)
    check_range("first", first, 1, whole=True)
    chunks = read_chunks(model, rows, model.inputs, n_jobs)
    return islice((each for chunk in chunks for each in explain(model, chunk, top)), first)


def explain(model: Model, table: Table, top: int | None = None) -> Iterator[dict[str, Any]]:
    """Each row's ``score``, the ``contributions`` that sum to it, and its ``prediction``.

    Contributions come largest first, after the intercept. Those beyond ``top`` are added into
    one. With several classes, they are those of the likeliest ``class``.
    """
    if model.past is not None and (is_past := model.is_past(table)).any():
        parts = [
            explain(each, table.take(np.flatnonzero(mask)), top)
            for each, mask in ((model, ~is_past), (model.past, is_past))
        ]
        yield from (next(parts[each]) for each in is_past.tolist())
        return
    encoded = model.encode(table)
    for start, stop in spans(table.n_rows, _rows_at_once(model, encoded)):
        rows = encoded.take(np.arange(start, stop))
        scores = model.weights.scores(rows)
        outputs = scores.argmax(axis=1)
        predicted = predictions(scores, model.target.task).reshape(len(scores), -1)
        terms = _Terms.of(model, rows, outputs)
        between = None if terms.sums is None else _products(terms.sums, terms.sums)
        for row, output in enumerate(outputs):
            entries = slice(*rows.offsets[row : row + 2])
            pairs = np.diag(terms.within[row])
            if between is not None:
                pairs += np.triu(between[row], 1)
            contributions = [
                _contribution("intercept", "intercept", model.weights.bias[output]),
                *_largest(model, rows.features[entries], terms.linear[entries], pairs, top),
            ]
            which = {"class": model.target.classes[output]} if model.weights.outputs > 1 else {}
            yield which | {
                "prediction": float(predicted[row, output]),
                "score": math.fsum(each["value"] for each in contributions),
                "contributions": contributions,
            }


def importance(model: Model, table: Table) -> dict[str, float]:
    """How far each field moves the score on these rows, farthest first."""
    spreads = zip(model.encoding.field_names, influence(model, table).fields.tolist(), strict=True)
    return dict(sorted(spreads, key=lambda each: -each[1]))


def influence(model: Model, table: Table) -> Influence:
    """Measured on as many of these rows as fit in some tens of megabytes.

    With many classes, it is the mean over those with the highest intercepts.
    """
    rows = model.encode(table)
    rows = rows.take(np.arange(0, rows.n_rows, -(-rows.n_rows // _rows_at_once(model, rows))))
    chosen = np.argsort(-model.weights.bias, kind="stable")[:_MOST_CLASSES]
    outputs = len(chosen)
    fields: Any = 0.0
    pairs: Any = 0.0
    for output in chosen:
        terms = _Terms.of(model, rows, np.full(rows.n_rows, output))
        effects = terms.within + _cell_sums(terms.cells, terms.linear, terms.within.shape)
        if terms.sums is not None:
            # Paired with another field's average, a field acts alone: that is no interaction.
            centred = terms.sums - terms.sums.mean(axis=0)
            apart = 1 - np.eye(effects.shape[1])
            effects += (_products(centred, terms.sums) * apart).sum(axis=2)
            pairs += _products(centred, centred).var(axis=0) * apart / outputs
        fields += effects.var(axis=0) / outputs
    return Influence(np.sqrt(fields), None if model.weights.factors is None else np.sqrt(pairs))


def _largest(
    model: Model, features: Any, linear: Doubles, pairs: Doubles, top: int | None
) -> Iterator[dict[str, Any]]:
    names, (left, right) = model.encoding.field_names, np.nonzero(pairs)
    values = np.concatenate([linear, pairs[left, right]])
    order = np.argsort(-np.abs(values), kind="stable")
    for place in order[:top].tolist():
        if (pair := place - len(features)) < 0:
            name = model.encoding.feature_name(features[place])
            yield _contribution("feature", name, values[place])
        else:
            name = f"{names[left[pair]]} × {names[right[pair]]}"
            yield _contribution("pair", name, values[place])
    if top is not None and len(order) > top:
        yield _contribution("rest", f"{len(order) - top:,} more", values[order[top:]].sum())


def _contribution(kind: str, name: str, value: Any) -> dict[str, Any]:
    return {"name": name, "kind": kind, "value": float(value)}


def _products(left: Floats, right: Floats) -> Doubles:
    """⟨left[f, g], right[g, f]⟩, as [row, f, g]."""
    if left.shape[2] == 1:
        return np.asarray(left[:, :, 0].astype(np.float64) @ right[:, :, 0].swapaxes(1, 2))
    return np.asarray(np.einsum("rfgk,rgfk->rfg", left, right, dtype=np.float64))


def _squared(vectors: Floats) -> Doubles:
    return np.asarray(np.square(vectors, dtype=np.float64).sum(axis=-1))


def _cell_sums(cells: Any, values: Doubles | None, shape: tuple[int, ...]) -> Doubles:
    return np.bincount(cells, values, math.prod(shape)).reshape(shape).astype(np.float64)


def _rows_at_once(model: Model, rows: Rows) -> int:
    weights, n_fields = model.weights, len(model.encoding.field_names)
    width = max(n_fields, weights.rank * weights.n_fields) if weights.rank else 1
    return 1 + _FLOATS_AT_ONCE // (width * max(n_fields, rows.n_entries // max(rows.n_rows, 1)))
