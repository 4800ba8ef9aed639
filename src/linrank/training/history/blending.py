"""Blending a model that has history with one that has none, as one model of their summed rank.

The first, the *timed* one, knows what happens now and serves new ids. The second, the *plain* one,
knows old ids better.
"""

import math
from dataclasses import replace
from typing import cast

import numpy as np

from linrank import defaults
from linrank.config import Config, Settings
from linrank.features.encoding import Encoding, TableEncoding
from linrank.features.history import AGE, USER, History
from linrank.kernels.rows import Doubles
from linrank.kernels.simd import aligned_zeros
from linrank.models.family import Weights
from linrank.models.model import Model
from linrank.solvers.intercept import shift_to_rate
from linrank.solvers.problem import Examples
from linrank.solvers.selection import best_of, validation_loss
from linrank.training.dataset import Dataset
from linrank.training.history.new_ids import without_new_ids
from linrank.training.local import LocalLog

_SAMPLE_ROWS = 30_000


def best_share(
    plain: Model,
    timed: Model,
    log: Dataset,
    validation: Dataset,
    settings: Settings,
    shares: list[float],
) -> float:
    """The plain model's share of the score. A larger one must be clearly better."""
    shifts, request = _shifts(plain, timed, shares, log), timed.schema.request
    encoding, own, other = timed.encoding, timed.weights, plain.weights
    pointwise, margin = replace(settings, metric=None), defaults.LARGER_MODEL_MARGIN

    def choose(rows: LocalLog) -> float:
        examples = cast(Examples, rows.examples(encoding, Config(stream=False), request)[0])
        most = validation_loss(own, examples, pointwise) * (1 + margin)

        def loss(share: float) -> float:
            weights = _blend(other, own, encoding, share, shifts[share])
            if validation_loss(weights, examples, pointwise) > most:
                return math.inf  # A better order is not worth worse probabilities.
            return validation_loss(weights, examples, settings)

        return best_of(shares, loss, margin)

    return validation.gather(choose, _SAMPLE_ROWS, request)


def blended(plain: Model, timed: Model, share: float, log: Dataset) -> Model:
    shift = _shifts(plain, timed, [share], log)[share]
    weights = _blend(plain.weights, timed.weights, timed.encoding, share, shift)
    settings = timed.training["settings"] | {"rank": weights.rank or None}
    training = timed.training | {"plain_share": share, "settings": settings}
    return replace(timed, training=training).with_weights(weights)


def past_weights(plain: Model, timed: Model) -> Weights:
    """Rows from amid the log lean on the plain model, which learnt from both sides of them."""
    shares = np.full(timed.weights.n_features, defaults.PAST_SHARE)
    return _summed(plain.weights, timed.weights, shares, shares)


def _shifts(plain: Model, timed: Model, shares: list[float], log: Dataset) -> dict[float, float]:
    """What gives each blend the timed model's mean, on rows as they will come: new ids unknown."""
    encoding, own, other, schema = timed.encoding, timed.weights, plain.weights, timed.schema
    extent = replace(cast(History, timed.history), runs=(), archive={})

    def measure(sample: LocalLog) -> dict[float, float]:
        sample = cast(LocalLog, without_new_ids(sample, schema, extent))
        rows = cast(Examples, sample.examples(encoding, Config(stream=False))[0]).rows
        wanted = own.predict(rows).mean()

        def shift(share: float) -> float:
            scores = _blend(other, own, encoding, share, 0.0).scores(rows)[:, 0]
            is_binary = own.task == "binary"
            return shift_to_rate(scores, None, wanted) if is_binary else wanted - scores.mean()

        return {share: share and shift(share) for share in shares}

    return log.gather(measure, _SAMPLE_ROWS)


def _blend(
    plain: Weights, timed: Weights, encoding: Encoding, share: float, shift: float
) -> Weights:
    """What the history says of a user's own level is not diluted: a new user has nothing else."""
    if not share:
        return timed
    assert isinstance(encoding, TableEncoding)
    of_user = [encoding.columns_of(n) <= {USER, AGE} for n in range(len(encoding.fields))]
    linear = np.where(np.array(of_user)[encoding.feature_fields], 0, share)
    latent = np.where(np.arange(len(linear)) < plain.n_features, share, linear)
    weights = _summed(plain, timed, linear, latent)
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
