"""Data sets for the exact solvers, and their objective, worked out apart from linrank."""

from functools import cache

import numpy as np
from scipy import sparse
from scipy.special import logsumexp
from sklearn import datasets
from sklearn.preprocessing import OneHotEncoder


def objective(X, y, coef, intercept, C, l1_ratio=0.0, sample_weight=1.0):
    """scikit-learn's, for classes numbered from 0."""
    scores = X @ np.asarray(coef, np.float64).T + intercept
    if scores.shape[1] == 1:
        scores = np.column_stack([np.zeros(len(y)), scores])
    losses = logsumexp(scores, axis=1) - scores[np.arange(len(y)), y.astype(int)]
    if np.isinf(C):
        return np.sum(sample_weight * losses)
    penalty = (1 - l1_ratio) * np.square(coef).sum() / 2 + l1_ratio * np.abs(coef).sum()
    return C * np.sum(sample_weight * losses) + penalty


@cache
def real(name, folder):
    """X and y for "a9a", "dna", "MovieLens" (one-hot) or "Bank" (dense and unscaled)."""
    import pandas as pd

    if name == "MovieLens":
        ratings = pd.read_csv(folder / "movielens-small" / "ratings.csv")
        X, y = OneHotEncoder().fit_transform(ratings[["userId", "movieId"]]), ratings.rating >= 4
    elif name == "Bank":
        table = pd.read_csv(folder / "bank" / "bank-full.csv", sep=";")
        X, y = pd.get_dummies(table.drop(columns="y")).to_numpy(float), table.y
    else:
        X, y = datasets.load_svmlight_file(folder / "libsvm" / name.replace("dna", "dna.scale"))
        # liblinear and saga refuse the loader's 64-bit indices.
        X = sparse.csr_matrix((X.data, X.indices.astype("i4"), X.indptr.astype("i4")), X.shape)
    return X, np.unique(y, return_inverse=True)[1]
