"""Blending a model that has history with one that has none, as one model of their summed rank.

The first knows what happens now, and serves new ids. The second knows old ids better.
"""

import math
from dataclasses import replace
from typing import cast

import numpy as np

from linrank import defaults
from linrank.config import Config, Settings
from linrank.features.encoding import TableEncoding
from linrank.features.history import AGE, USER, History
from linrank.kernels.rows import Doubles
from linrank.kernels.simd import aligned_zeros
from linrank.models.family import Weights
from linrank.models.model import Model
from linrank.solvers.intercept import shift_to_rate
from linrank.solvers.problem import Examples
from linrank.solvers.selection import best_of, validation_loss
from linrank.training.history.new_ids import without_new_ids
from linrank.training.local import LocalLog

_SAMPLE_ROWS = 30_000


def best_share(
    plain: Model,
    timed: Model,
    log: LocalLog,
    validation: LocalLog,
    settings: Settings,
    shares: list[float],
) -> float:
    """The plain model's share of the score. A larger one must be clearly better."""
    rows, _ = validation.sample(_SAMPLE_ROWS, timed.schema.request).examples(
        timed.encoding, Config(stream=False), timed.schema.request
    )
    examples, learnt = cast(Examples, rows), _sample(log, timed)

    pointwise = replace(settings, metric=None)
    most = validation_loss(timed.weights, examples, pointwise)

    def loss(share: float) -> float:
        weights = _blend(plain, timed, share, learnt)
        if validation_loss(weights, examples, pointwise) > most * (
            1 + defaults.LARGER_MODEL_MARGIN
        ):
            return math.inf  # A better order is not worth worse probabilities.
        return validation_loss(weights, examples, settings)

    return best_of(shares, loss, defaults.LARGER_MODEL_MARGIN)


def blended(plain: Model, timed: Model, share: float, log: LocalLog) -> Model:
    weights = _blend(plain, timed, share, _sample(log, timed))
    settings = timed.training["settings"] | {"rank": weights.rank or None}
    training = timed.training | {"plain_share": share, "settings": settings}
    return replace(timed, training=training).with_weights(weights)


def past_weights(plain: Model, timed: Model) -> Weights:
    """Rows from amid the log lean on the plain model, which learnt from both sides of them."""
    shares = np.full(timed.weights.n_features, defaults.PAST_SHARE)
    return _summed(plain.weights, timed.weights, shares, shares)


def _sample(log: LocalLog, timed: Model) -> Examples:
    """Rows as they will come, with new ids unknown."""
    rows = without_new_ids(log.sample(_SAMPLE_ROWS), timed.schema, cast(History, timed.history))
    return cast(Examples, cast(LocalLog, rows).examples(timed.encoding, Config(stream=False))[0])


def _blend(plain: Model, timed: Model, share: float, sample: Examples) -> Weights:
    """What the history says of a user's own level is not diluted: a new user has nothing else."""
    if not share:
        return timed.weights
    encoding = cast(TableEncoding, timed.encoding)
    of_user = [encoding.columns_of(n) <= {USER, AGE} for n in range(len(encoding.fields))]
    linear = np.where(np.array(of_user)[encoding.feature_fields], 0, share)
    latent = np.where(np.arange(len(linear)) < plain.weights.n_features, share, linear)
    weights = _summed(plain.weights, timed.weights, linear, latent)
    own, wanted = weights.scores(sample.rows)[:, 0], timed.weights.predict(sample.rows).mean()
    is_binary = weights.task == "binary"
    shift = shift_to_rate(own, None, wanted) if is_binary else wanted - own.mean()
    return replace(weights, bias=weights.bias + shift)


def _summed(plain: Weights, timed: Weights, linear: Doubles, latent: Doubles) -> Weights:
    """By the plain one's share of each feature's weight and vector. Its features come first."""
    n_plain, share = plain.n_features, latent.max()
    summed = ((1 - linear)[:, None] * timed.linear).astype(timed.linear.dtype)
    summed[:n_plain] += linear[:n_plain, None] * plain.linear
    weights = replace(timed, bias=share * plain.bias + (1 - share) * timed.bias, linear=summed)
    if not timed.rank:
        return weights
    family, rank = timed.family, plain.rank + timed.rank
    own, other = family.vectors(timed), family.vectors(plain)
    vectors = aligned_zeros((*own.shape[:2], rank))
    vectors[:n_plain, : other.shape[1], : plain.rank] = share**0.5 * other
    vectors[..., plain.rank :] = np.sqrt(1 - latent)[:, None, None] * own
    return replace(weights, factors=family.from_vectors(vectors, timed.fields), rank=rank)
