"""A model as a SavedModel of stock ops, which takes raw columns and gives ``score``."""

import json
import keyword
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from linrank.errors import InputError
from linrank.features.columns import ColumnSpec
from linrank.features.encoding import IndexEncoding
from linrank.files import PathLike, adding_to
from linrank.keras.encoder import NO_TIME, Columns, IndexEncoder, TableEncoder, frozen
from linrank.keras.equations import Entries, Tensor, own_squares, pairs
from linrank.keras.history import HistoryLookup
from linrank.models.family import Weights
from linrank.models.model import Model
from linrank.ranker import Ranker

# A server takes a folder with the last of these for a whole model.
_ENTRIES = "variables", "assets", "assets.extra", "fingerprint.pb", "saved_model.pb"
_DESCRIPTION = "assets.extra/linrank.json"
_FORMS: dict[str, tuple[str, list[None]]] = {
    "category": ("string", [None]),
    "number": ("float64", [None]),
    "time": ("int64", [None]),
    "tags": ("string", [None, None]),
    "weighted tags": ("string", [None, None]),
    "text": ("string", [None]),
    "vector": ("float32", [None]),
}


class Scorer(tf.Module):
    """The encoder, the terms of its kind of model as [row, output], and the task's link."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        encoding, weights = model.encoding, model.weights
        self._encoder = (
            IndexEncoder(encoding)
            if isinstance(encoding, IndexEncoding)
            else TableEncoder(encoding, model.catalogs)
        )
        self._task, self._bias = weights.task, frozen(weights.bias)
        self._terms = _TERMS[weights.kind](weights)
        self._past = None
        if (past := model.past_weights) is not None and model.history is not None:
            self._past, self._past_bias = _TERMS[past.kind](past), frozen(past.bias)
            self._untimed_is_past = model.untimed is not model
            self._time, self._until = model.schema.time, model.history.learnt_until
        self._history = None if model.history is None else HistoryLookup(model, model.history)
        self._position, self._top = (
            model.schema.position,
            np.float64(model.schema.top_position or 0),
        )

    def __call__(self, columns: Columns) -> Tensor:
        if self._history is not None:
            columns = {**columns, **self._history(columns)}
        if self._position is not None:
            top = tf.fill(tf.shape(next(iter(columns.values())))[:1], self._top)
            given = columns.get(self._position, top)
            columns = {**columns, self._position: tf.where(tf.math.is_nan(given), top, given)}
        entries = self._encoder(columns)
        scores = self._bias + tf.cast(self._terms(entries), tf.float64)
        if self._past is not None and (self._time in columns or self._untimed_is_past):
            times = tf.reshape(columns.get(str(self._time), np.int64(NO_TIME)), [-1, 1])
            is_earlier = tf.cast(times, tf.float64) < self._until
            is_past = tf.where(times == NO_TIME, self._untimed_is_past, is_earlier)
            past = self._past_bias + tf.cast(self._past(entries), tf.float64)
            scores = tf.where(is_past, past, scores)
        if self._task == "multiclass":
            return tf.nn.softmax(scores)
        return (tf.sigmoid(scores) if self._task == "binary" else scores)[:, 0]


class _Linear(tf.Module):
    def __init__(self, weights: Weights) -> None:
        super().__init__()
        self._linear = frozen(weights.linear)

    def __call__(self, parts: list[Entries]) -> Tensor:
        return tf.add_n([part.sums(self._linear) for part in parts])


class _Fm(tf.Module):
    """Keeps uᵢ = wᵢ − ½|vᵢ|² after each vector, so that one pass over a row sums both.

    z − w₀ = ½|Σ xᵢvᵢ|² + Σ xᵢuᵢ + ½ Σ (xᵢ − xᵢ²)|vᵢ|², and the last sum is 0 where x is 1.
    """

    def __init__(self, weights: Weights) -> None:
        super().__init__()
        squares = own_squares(weights.factors, None)
        own_terms = tf.cast(weights.linear, tf.float32) - squares / 2
        self._vectors = frozen(tf.concat([weights.factors, own_terms[:, :, None]], axis=2))
        self._squares = frozen(squares)

    def __call__(self, parts: list[Entries]) -> Tensor:
        sums = tf.add_n([part.sums(self._vectors) for part in parts])
        vectors, own_terms = tf.split(sums, [-1, 1], axis=2)
        scores = tf.reduce_sum(tf.square(vectors), axis=2) / 2 + tf.squeeze(own_terms, 2)
        for features, values in parts:
            if values is not None:
                scores += Entries(features, values - tf.square(values)).sums(self._squares) / 2
        return scores


class _Ffm(_Linear):
    def __init__(self, weights: Weights) -> None:
        super().__init__(weights)
        factors = tf.constant(weights.family.vectors(weights))
        self._factors, self._fields = frozen(factors), frozen(weights.fields)
        self._squares = frozen(own_squares(factors, weights.fields))

    def __call__(self, parts: list[Entries]) -> Tensor:
        linear = super().__call__(parts)
        paired = pairs(Entries.joined(parts), self._factors, self._squares, self._fields)
        return linear + tf.cast(paired, linear.dtype)


_TERMS: dict[str, type[_Linear | _Fm]] = {"lr": _Linear, "fm": _Fm, "ffm": _Ffm}


class _Input(NamedTuple):
    column: str
    dtype: str
    shape: list[int | None]

    @classmethod
    def of(cls, spec: ColumnSpec) -> "_Input":
        dtype, shape = _FORMS[spec.kind]
        return cls(spec.name, dtype, [*shape, spec.length] if spec.length else [*shape])


def export_savedmodel(ranker: Ranker, folder: PathLike) -> dict[str, Any]:
    """Write a SavedModel, and return its description, which is also in ``assets.extra``.

    The signature ``serving_default`` takes every column that the model uses. If the model stores
    columns per user or item, ``by_id`` looks those up, and takes the ids and the rest.
    Both hold the position at the top, and take the latest history. ``as_logged`` is like the first,
    but also takes the position and the time.
    """
    model = ranker.model
    signatures = _signatures(model)
    description = {
        "model": model.weights.kind,
        "task": model.target.task,
        "classes": model.target.classes if model.target.task == "multiclass" else None,
        "signatures": {
            signature: {name: each._asdict() for name, each in inputs.items()}
            for signature, inputs in signatures.items()
        },
    }
    with adding_to(folder, _ENTRIES) as draft, tf.device("CPU"):
        scorer = Scorer(model)
        traced = {name: _trace(scorer, inputs) for name, inputs in signatures.items()}
        try:
            tf.saved_model.save(scorer, str(draft), traced)
        except tf.errors.OpError as error:
            raise OSError(error.message.rpartition("; ")[2].partition(" [Op:")[0]) from error
        (draft / _DESCRIPTION).parent.mkdir()
        text = json.dumps(description, indent=2, ensure_ascii=False)
        (draft / _DESCRIPTION).write_text(text + "\n", "utf-8")
    return description


def _trace(scorer: Scorer, inputs: dict[str, _Input]) -> Any:
    def score(**given: Tensor) -> dict[str, Tensor]:
        return {"score": scorer({inputs[name].column: each for name, each in given.items()})}

    specs = {name: tf.TensorSpec(each.shape, each.dtype, name) for name, each in inputs.items()}
    return tf.function(score, autograph=False).get_concrete_function(**specs)


def _signatures(model: Model) -> dict[str, dict[str, _Input]]:
    """Each signature's inputs, by name."""
    if isinstance(model.encoding, IndexEncoding):
        dtypes = {"indices": "int64", "values": "float32"}
        dtypes |= {"fields": "int64"} if model.encoding.with_fields else {}
        return {
            "serving_default": {n: _Input(n, dtype, [None, None]) for n, dtype in dtypes.items()}
        }
    features = [name for name in model.inputs if name not in model.optional]
    if model.history is not None:
        features = list(dict.fromkeys([*features, *(each.id_column for each in model.catalogs)]))
    for kind in {model.schema.columns[name].kind for name in features} - _FORMS.keys():
        raise InputError(f"a SavedModel cannot read {kind} columns; train without them")
    stored = {
        name: catalog.id_column
        for catalog in model.catalogs
        for name in catalog.table.select(features).columns
    }
    names = _input_names(list(dict.fromkeys([*features, *stored.values(), *model.optional])))
    taken = {"serving_default": features}
    if stored:
        taken["by_id"] = [name for name in names if name not in (*stored, *model.optional)]
    if model.optional:
        taken["as_logged"] = features + model.optional
    return {
        signature: {names[c]: _Input.of(model.schema.columns[c]) for c in columns}
        for signature, columns in taken.items()
    }


def _input_names(columns: Sequence[str]) -> dict[str, str]:
    """A name for each column that TensorFlow accepts: its own, wherever it can be.

    Names must differ by more than their letter case.
    """
    names: dict[str, str] = {}
    used = set()
    for column in sorted(columns, key=lambda column: not _is_usable(column)):
        stem = column if _is_usable(column) else "_".join(re.findall(r"[A-Za-z0-9]+", column))
        name = stem = stem if _is_usable(stem) else f"column_{stem}".rstrip("_")
        count = 1
        while name.lower() in used:
            count += 1
            name = f"{stem}_{count}"
        used.add(name.lower())
        names[column] = name
    return {column: names[column] for column in columns}


def _is_usable(name: str) -> bool:
    is_reserved = keyword.iskeyword(name.lower()) or name == "self"
    return bool(re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII)) and not is_reserved
