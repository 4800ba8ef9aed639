"""LightGBM's ranker, stopped by a tenth of the requests and then fitted to all: FOLDER.

It leaves predictions.npy. The folder has train.parquet and test.parquet, in order of
``request``, whose label is ``y``.
"""

import json
import sys
import time

import lightgbm as lgb
import numpy as np
import polars as pl

folder = sys.argv[1]
train, test = (pl.read_parquet(f"{folder}/{part}.parquet") for part in ("train", "test"))
features = [name for name in train.columns if name not in ("request", "y")]
ids = [number for number, name in enumerate(features) if train[name].dtype.is_integer()]


def dataset(rows, **options):
    sizes = rows["request"].rle().struct.field("len").to_numpy()
    matrix, labels = rows[features].to_numpy(), rows["y"].to_numpy()
    return lgb.Dataset(matrix, labels, group=sizes, categorical_feature=ids, **options)


started = time.perf_counter()
is_held = train["request"].rle_id() % 10 == 0
kept = dataset(train.filter(~is_held))
watched = [dataset(train.filter(is_held), reference=kept)]
options = {"objective": "lambdarank", "eval_at": 10, "verbose": -1}
stop = lgb.early_stopping(20, verbose=False)
rounds = lgb.train(options, kept, 1000, watched, callbacks=[stop]).best_iteration
model = lgb.train(options, dataset(train), rounds)
seconds = time.perf_counter() - started
np.save(f"{folder}/predictions.npy", model.predict(test[features].to_numpy()))
print(json.dumps({"seconds": seconds}))
