"""LR on ids and on words or main components: train|predict ROWS MODEL [PREDICTIONS].

The rows have ``user``, ``click``, and either ``title`` or ``picture``. Polars reads them.
"""

import pickle
import sys
from pathlib import Path

import polars as pl
from scipy import sparse
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import OneHotEncoder


def read(path):
    rows = pl.read_csv(path) if Path(path).suffix == ".csv" else pl.read_parquet(path)
    if "title" in rows:
        return rows, rows["title"].to_list()
    lists = rows["picture"]
    lists = lists.str.json_decode(pl.List(pl.Float32)) if lists.dtype == pl.String else lists
    return rows, lists.explode().to_numpy().reshape(len(rows), -1)


def train(path):
    rows, described = read(path)
    ids = OneHotEncoder(handle_unknown="ignore")
    content = HashingVectorizer(n_features=1 << 16) if "title" in rows else PCA(64)
    blocks = ids.fit_transform(rows["user"].to_numpy()[:, None]), content.fit_transform(described)
    model = LogisticRegression(solver="liblinear", dual=True)  # Its quickest solver for these rows.
    return ids, content, model.fit(sparse.hstack(blocks, "csr"), rows["click"])


def predict(path, ids, content, model):
    rows, described = read(path)
    blocks = ids.transform(rows["user"].to_numpy()[:, None]), content.transform(described)
    return model.predict_proba(sparse.hstack(blocks, "csr"))[:, 1]


if __name__ == "__main__":
    job, rows, saved, *output = sys.argv[1:]
    if job == "train":
        Path(saved).write_bytes(pickle.dumps(train(rows)))
    else:
        predictions = predict(rows, *pickle.loads(Path(saved).read_bytes()))
        pl.DataFrame({"prediction": predictions}).write_csv(*output)
