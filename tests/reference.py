"""The models and optimisers as their equations read: slow, dense and in float64."""

from itertools import combinations

import numpy as np
from scipy import sparse

from linrank.estimators.matrices import rows_of
from linrank.models.family import FAMILIES, Weights


def score(x, bias, linear, vectors=None, fields=None):
    """One row's z. ``vectors`` is [feature, rank], or [feature, field, rank] with ``fields``."""
    z = bias + x @ linear
    if vectors is not None:
        for i, j in combinations(np.flatnonzero(x), 2):
            left, right = (vectors[i], vectors[j])
            if fields is not None:
                left, right = left[fields[j]], right[fields[i]]
            z += left @ right * x[i] * x[j]
    return z


def parts(weights):
    """Bias, linear weights and vectors in float64, each with the output first."""
    vectors = None
    if weights.kind == "fm":
        vectors = weights.factors.swapaxes(0, 1).astype(float)
    elif weights.kind == "ffm":
        vectors = weights.family.vectors(weights)[None].astype(float)
    return weights.bias.astype(float), weights.linear.T.astype(float), vectors


def row_scores(x, bias, linear, vectors, fields):
    return np.array(
        [
            score(x, bias[c], linear[c], None if vectors is None else vectors[c], fields)
            for c in range(len(bias))
        ]
    )


def scores(weights, matrix):
    """[row, output], for a dense matrix."""
    unpacked = parts(weights)
    return np.array([row_scores(x, *unpacked, weights.fields) for x in matrix])


def loss(task, z, label):
    if task == "regression":
        return (z[0] - label) ** 2 / 2
    if task == "binary":
        return np.logaddexp(0, z[0]) - label * z[0]
    return np.logaddexp.reduce(z) - z[int(label)]


def random_weights(random, kind, task, n_features, rank, n_fields=1, outputs=1):
    bias = random.normal(size=outputs)
    linear = random.normal(0, 0.3, (n_features, outputs)).astype(np.float32)
    spread = 0.3 / rank**0.25
    if kind == "lr":
        return Weights(kind, task, bias, linear)
    if kind == "fm":
        factors = random.normal(0, spread, (n_features, outputs, rank)).astype(np.float32)
        return Weights(kind, task, bias, linear, factors, rank)
    fields = random.permutation(np.arange(n_features) % n_fields).astype(np.int32)
    vectors = random.normal(0, spread, (n_features, fields.max() + 1, rank))
    return Weights(
        kind, task, bias, linear, FAMILIES[kind].from_vectors(vectors, fields), rank, fields
    )


def random_matrix(random, n_rows, n_features, ones):
    """Dense, with ragged rows: some are empty, and a field often has several values."""
    present = random.random((n_rows, n_features)) < random.random((n_rows, 1)) * 0.7
    values = 1 if ones else random.uniform(-1.5, 1.5, present.shape).astype(np.float32)
    return present * np.float64(values)


def as_rows(matrix):
    return rows_of(sparse.csr_array(matrix))
