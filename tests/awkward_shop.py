"""A small log with every kind of column, awkward names and awkward values, for exported models."""

from functools import cache, partial
from unittest import mock

import numpy as np
import polars as pl

from linrank import Ranker
from linrank.training import pipeline

CITIES = ["北京", "上海", "Oslo", "São Paulo", "17", "-3", "true", "false", None]
TAGS = ["科幻", "drama", "a b", "27", "noir"]
KINDS = {"timestamps": ["when"], "numeric": ["unit price", "age"], "tags": ["Moods", "tags"]}
CROSSES = [
    ("class", "unit price"),
    ("Moods", "tags"),
    ("when", "用户城市"),
    ("class", "Moods", "age"),
]
RATES = [("userId", "item"), ("class", "unit price"), ("when.hour", "age")]
CASES = {
    "lr with crosses": ("lr", {"label": "click", "cross": CROSSES}),
    "softmax": ("lr", {"label": "outcome"}),
    "fm": ("fm", {"label": "click"}),
    "softmax fm": ("fm", {"label": "outcome", "rank": 5}),
    "fm regression with crosses": ("fm", {"label": "spent", "cross": CROSSES}),
    "fm with rates": ("fm", {"label": "click", "rates": RATES}),
    "ffm": ("ffm", {"label": "click", "rank": 6}),
    "ffm with crosses": ("ffm", {"label": "click", "cross": CROSSES}),
}


def _lists(random, count):
    return [random.choice(TAGS, random.integers(4)).tolist() for _ in range(count)]


def _pick(random, values, count):
    return [values[place] for place in random.integers(len(values), size=count)]


@cache
def tables():
    """The log, the users and the items."""
    random, n_rows = np.random.default_rng(0), 3000
    users = {
        "userId": [f"用户{number}" for number in range(40)],
        "age": [None, *random.integers(18, 70, 39).tolist()],
        "用户城市": _pick(random, CITIES, 40),
    }
    items = {"item": list(range(60)), "tags": _lists(random, 60)}
    user, item = random.integers(43, size=n_rows), random.integers(62, size=n_rows)
    appeal = np.sin(user * item) + item % 3 - 1 + random.normal(size=n_rows)
    log = {
        "userId": [f"用户{number}" if number < 42 else None for number in user],
        "item": item,
        "class": _pick(random, CITIES, n_rows),
        "unit price": np.where(random.random(n_rows) < 0.1, np.nan, random.normal(size=n_rows)),
        "when": random.integers(1_700_000_000, 1_710_000_000, n_rows),
        "Moods": _lists(random, n_rows),
        "click": (appeal > 0).astype(int),
        "outcome": np.array(["skip", "view", "买"])[np.digitize(appeal, [-0.5, 0.5])],
        "spent": 20 + 3 * appeal,
        "shelf": random.integers(200, size=n_rows),
    }
    return pl.DataFrame(log), pl.DataFrame(users), pl.DataFrame(items)


@cache
def trained(case):
    kind, options = CASES[case]
    return fit(kind, **options)


def fit(kind, label="click", rates=(), **options):
    log, users, items = tables()
    log = log.drop({"click", "outcome", "spent"} - {label})
    options = KINDS | {"solver": "sgd", "epochs": 8, "holdout": 0, "threads": 1} | options
    options |= {"learning_rate": 0.2}
    ranker = Ranker(kind, label=label, user="userId", item="item", **options)
    # No trial would find these pairs worth it, on so few rows.
    with mock.patch.object(pipeline, "Choice", partial(pipeline.Choice, rated_pairs=rates)):
        ranker.fit(log, users, items)
    assert sum(name.startswith("rate(") for name in ranker.model.encoding.field_names) == len(rates)
    return ranker


def requests(ranker, n_rows=400):
    """Rows with every column: unseen and untidy values, nulls, and numbers on the bins' edges."""
    random = np.random.default_rng(1)
    untidy = [" 北京\t", "17.0", "-3.0", " 17.0 ", "17.00", "17.5", "017", "+17", "新", "", " "]
    untidy += [
        "Oslo\n",
        "\u3000Oslo",
        "Oslo\u00a0",
        "oslo",
        "True",
        "FALSE",
        "falſe",
        "1.7e1",
        ".0",
        "-.0",
        "NaN",
    ]
    tags = [*TAGS, *TAGS, " noir ", "27.0", "unseen", "未见", "", " ", "drama|noir"]
    users = [f"用户{number}" for number in range(45)]
    columns = {
        "userId": _pick(random, [*users, " 用户3 ", None], n_rows),
        "item": _pick(random, [*map(str, range(64)), "7.0", None], n_rows),
        "when": _pick(random, [None, 0, -1, 3599, 3600, *range(-(10**9), 10**10, 10**8)], n_rows),
    }
    for name in ("class", "用户城市"):
        columns[name] = _pick(random, CITIES * 3 + untidy, n_rows)
    for name in ("Moods", "tags"):
        columns[name] = [_pick(random, tags, random.integers(6)) for _ in range(n_rows)]
    for field in ranker.model.encoding.fields:
        if hasattr(field, "edges"):
            near = [field.edges, *(np.nextafter(field.edges, way) for way in (-np.inf, np.inf))]
            numbers = [*np.concatenate(near).tolist(), None, np.nan, -1e300, 1e300]
            columns[field.column] = _pick(random, numbers, n_rows)
    columns["shelf"] = _pick(random, [*range(-5, 210), 7.5, None, 1e300], n_rows)
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def without_stored(rows):
    return [{n: v for n, v in row.items() if n not in ("age", "用户城市", "tags")} for row in rows]


def write_sparse_text(path, kind, n_rows, n_indices):
    """Write libffm for an FFM, or else libsvm. Returns the fields, indices and values."""
    random = np.random.default_rng(n_rows)
    indices = random.random((n_rows, n_indices)).argsort()[:, :6]
    values = random.uniform(-1, 1, indices.shape).round(2).astype(np.float32)
    form = "{0}:{1}:{2}" if kind == "ffm" else "{1}:{2}"
    lines = (
        " ".join([str(row[0] % 2), *map(form.format, row % 3, row, each)]) + "\n"
        for row, each in zip(indices, values, strict=True)
    )
    path.write_text("".join(lines))
    return indices % 3, indices, values


def assert_close(found, expected):
    """To 1e-5: relative above 1, and absolute below."""
    assert np.shape(found) == np.shape(expected)
    assert np.max(np.abs(found - expected) / np.maximum(np.abs(expected), 1)) <= 1e-5
