"""Measuring a log's baselines, and falling back to one that a model does not beat."""

from dataclasses import replace
from typing import Any

import numpy as np

from linrank import defaults
from linrank.config import Config
from linrank.features.encoding import TableEncoding, id_features
from linrank.features.history import ITEM, RECENT_MEAN, id_keys, times_of
from linrank.features.popularity import Popularity
from linrank.features.target import LabelledRows
from linrank.features.types.knots import KnotField
from linrank.kernels.rows import Doubles
from linrank.kernels.simd import aligned_zeros
from linrank.models.model import Model
from linrank.training.dataset import PreparedLog
from linrank.training.history.replay import extent_of


def popularity_of(
    data: PreparedLog, config: Config, earlier: Popularity | None = None
) -> Popularity:
    schema, outputs, until, half_life = data.schema, data.target.outputs, 0.0, 1.0
    if schema.time is not None:
        begin, span = extent_of(data.log, schema)
        until, half_life = begin + span, defaults.POPULARITY_HALF_LIFE * span or 1.0
    half_life = earlier.half_life if earlier else half_life

    def count(rows: LabelledRows) -> Popularity:
        table, labels = rows.table, rows.labels
        weights = rows.unsampled_weights(config.negative_rate or 1)
        by_output = (
            np.bincount(labels.astype(int), weights, outputs)
            if outputs > 1
            else np.sum(weights * labels)
        )
        totals = np.r_[weights.sum(), by_output]
        times = times_of(table, schema)
        timing = until, half_life, float(times[times <= until + half_life].max(initial=until))
        if schema.item is None or outputs > 1:
            return Popularity(totals, np.zeros(0, np.int64), np.zeros((0, 2)), *timing)
        if schema.time is not None:
            weights *= np.exp2(np.nan_to_num(times - until).clip(max=0) / half_life)
        items = table[schema.item]
        sums = [np.bincount(items.codes, w, len(items.values)) for w in (weights, weights * labels)]
        used = np.flatnonzero(sums[0] * items.values.filled)
        keys = items.values.keys[used]
        return Popularity(totals, keys, np.column_stack(sums)[used].astype(float), *timing)

    def work(chunks: Any) -> Popularity:
        parts: list[Popularity] = []
        for rows in chunks:
            parts = [Popularity.merged([*parts, count(rows)])]
        return parts[0]

    found = data.log.reduce(work, Popularity.merged)
    return Popularity.merged([earlier, found]) if earlier else found


def as_baseline(model: Model, name: str) -> Model:
    """The model with the weights of "constant" or "popularity", and of its own shape."""
    weights, encoding, popularity = model.weights, model.encoding, model.popularity
    assert popularity is not None

    def link(means: Doubles) -> Doubles:
        if weights.task == "regression":
            return means
        means = means.clip(1e-9, 1 - 1e-9)
        return np.log(means if weights.outputs > 1 else means / (1 - means))

    bias, linear = link(popularity.constant), np.zeros_like(weights.linear)
    if name == "popularity" and isinstance(encoding, TableEncoding) and model.items is not None:
        if ITEM in encoding.field_names:
            number = encoding.field_names.index(ITEM)
            field = encoding.fields[number]
            assert isinstance(field, KnotField)
            first, stop = encoding.starts[number] + field.firsts[RECENT_MEAN : RECENT_MEAN + 2]
            means = field.knots[RECENT_MEAN, : stop - first - 1].astype(np.float64)
            linear[first + 1 : stop, 0] = (link(means) - bias) / field.value
        elif (features := id_features(encoding, model.items)) is not None:
            keys = id_keys(model.items.with_ids, model.items.id_column)
            linear[features, 0] = link(popularity.means(keys)) - bias
            linear[features[-1]] = 0  # That of rare and unseen items.
    factors = None if weights.factors is None else aligned_zeros(weights.factors.shape)
    weights = replace(weights, bias=bias, linear=linear, factors=factors)
    return replace(model, weights=weights, training=model.training | {"fallback": name})
