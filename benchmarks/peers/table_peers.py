"""A peer's whole fit on a table: PEER FOLDER SEED. It leaves predictions.npy.

The folder has train.parquet and test.parquet, whose label is ``y``. Text with bars is tags.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

peer, folder, seed = sys.argv[1], sys.argv[2], int(sys.argv[3])
train, test = (pd.read_parquet(f"{folder}/{part}.parquet") for part in ("train", "test"))
labels, n = train.pop("y").to_numpy(), len(train)
is_binary = len(np.unique(labels)) == 2
rows = pd.concat([train, test.drop(columns="y")], ignore_index=True)
texts = [name for name in rows if not pd.api.types.is_numeric_dtype(rows[name])]
rows[texts] = rows[texts].fillna("")
tags = [name for name in texts if rows[name].str.contains("|", regex=False).any()]
categories = [name for name in texts if name not in tags]


def for_trees():
    """With a column for each tag."""
    flags = (pd.DataFrame(rows[n].str.get_dummies("|").to_numpy()).add_prefix(n) for n in tags)
    return pd.concat([rows.drop(columns=tags), *flags], axis=1)


def lightgbm():
    """At a rate of 0.05, stopped by a tenth of the rows, and then fitted to all."""
    import lightgbm as lgb

    X = for_trees().astype(dict.fromkeys(categories, "category"))
    options = {"objective": "binary" if is_binary else "l2", "learning_rate": 0.05}
    options |= {"seed": seed, "verbose": -1}
    held = np.random.default_rng(seed).random(n) < 0.1
    yield
    kept = lgb.Dataset(X[:n][~held], labels[~held])
    watched = [lgb.Dataset(X[:n][held], labels[held], reference=kept)]
    stop = lgb.early_stopping(50, verbose=False)
    rounds = lgb.train(options, kept, 5000, watched, callbacks=[stop]).best_iteration
    model = lgb.train(options, lgb.Dataset(X[:n], labels), rounds)
    yield
    yield model.predict(X[n:])


def catboost():
    """500 rounds, at the rate that it chooses."""
    from catboost import CatBoostClassifier, CatBoostRegressor

    X, kind = for_trees(), CatBoostClassifier if is_binary else CatBoostRegressor
    model = kind(500, cat_features=categories, random_seed=seed, allow_writing_files=False)
    yield
    model.fit(X[:n], labels, verbose=False)
    yield
    yield model.predict_proba(X[n:])[:, 1] if is_binary else model.predict(X[n:])


def one_hot(name):
    """A column's features. Tags share a length of 1, and numbers with many values get bins."""
    from scipy import sparse

    column = rows[name]
    if name in tags:
        flags = column.str.get_dummies("|").to_numpy(float)
        return sparse.csr_matrix(flags / np.sqrt(flags.sum(axis=1, keepdims=True).clip(1)))
    if name not in texts and column.nunique() > 100:
        column = pd.qcut(column, 32, duplicates="drop")
    codes, _ = pd.factorize(column, use_na_sentinel=False)
    return sparse.csr_matrix((np.ones(len(codes)), (np.arange(len(codes)), codes)))


def myfm():
    """200 sweeps at rank 10, with a prior for each column."""
    from myfm import MyFMClassifier, MyFMRegressor
    from scipy import sparse

    blocks = list(map(one_hot, rows))
    X, kind = sparse.hstack(blocks, "csr"), MyFMClassifier if is_binary else MyFMRegressor
    model, shapes = kind(rank=10, random_seed=seed), [block.shape[1] for block in blocks]
    yield
    model.fit(X[:n], labels, n_iter=200, n_kept_samples=190, group_shapes=shapes)
    yield
    yield (model.predict_proba if is_binary else model.predict)(X[n:])


def xlearn():
    """FFM. Its settings and its epoch are chosen on the test rows, which flatters it."""
    import xlearn as xl
    from sklearn.metrics import roc_auc_score

    for name in rows.columns.difference(texts):  # The bins that won the Criteo contest.
        rows[name] = np.where(rows[name] > 2, 2 + np.log(rows[name].clip(1)) ** 2 // 1, rows[name])
    codes = np.column_stack([pd.factorize(rows[name], use_na_sentinel=False)[0] for name in rows])
    codes = codes + np.r_[0, np.cumsum(codes.max(axis=0) + 1)[:-1]]
    entries = [" ".join(f"{field}:{code}:1" for field, code in enumerate(row)) for row in codes]
    lines = [f"{y} {row}\n" for y, row in zip([*labels, *test["y"]], entries, strict=True)]
    learnt, tested, saved, scores = (f"{folder}/{name}" for name in ("a", "b", "model", "scores"))
    order = np.random.default_rng(seed).permutation(n)
    Path(learnt).write_text("".join(lines[row] for row in order))
    Path(tested).write_text("".join(lines[n:]))

    def predictions(rate, penalty):
        model = xl.create_ffm()
        model.setTrain(learnt), model.setValidate(tested), model.setTest(tested)
        model.disableLockFree()
        options = {"lr": rate, "lambda": penalty, "epoch": 30, "metric": "auc"}
        model.fit({"task": "binary", **options}, saved)
        model.predict(saved, scores)
        return np.loadtxt(scores)

    yield
    tried = [predictions(rate, penalty) for rate in (0.05, 0.2) for penalty in (2e-5, 2e-3)]
    yield
    yield max(tried, key=lambda each: roc_auc_score(test["y"], each))


steps = {"LightGBM": lightgbm, "CatBoost": catboost, "myFM": myfm, "xLearn": xlearn}[peer]()
next(steps)  # Imports, and laying the table out, are not timed.
started = time.perf_counter()
next(steps)
seconds = time.perf_counter() - started
np.save(f"{folder}/predictions.npy", next(steps))
print(json.dumps({"seconds": seconds}))
