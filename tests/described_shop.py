"""A small log whose items have titles and embeddings, and whose rows have weighted tags."""

from functools import cache

import numpy as np
import polars as pl

from linrank import Ranker

WORDS = ["Red", "blue", "MUG", "lamp", "Café", "чашка", "红色", "茶杯", "台灯", "２４ｃｍ"]
TASTES = ["drama", "科幻", "a b", "27", "16:9"]
ROLES = {"label": "click", "user": "user", "item": "item"}
CROSSES = [("user", "title"), ("tastes", "look")]
CASES = {"lr": {"cross": CROSSES}, "fm": {}, "ffm": {}}
AWKWARD_TEXTS = [
    *(None, "", " ", "?!", "17.0", "TRUE", "unseen words", "RED\tmug\nred", "ＲＥＤ　ｍｕｇ"),
    *(
        "红色茶杯lamp台灯",
        "红",
        "红 色",
        "红😀色 mug❤️",
        "ЧАШКА, cafe\u0301",
        "a\0b",
        "𠀀茶杯",
        "ถ้วยแดง",
    ),
]


def _tastes(random, count):
    chosen = (random.choice(TASTES, random.integers(4), replace=False) for _ in range(count))
    return [[f"{tag}:{random.normal():.2f}" for tag in tags] for tags in chosen]


@cache
def tables(n_items=150, n_rows=3000):
    """The log and the items. An item's appeal follows its words and its embeddings."""
    random = np.random.default_rng(0)
    words = random.random((n_items, len(WORDS))).argsort()[:, :3]
    look, causes = random.normal(size=(n_items, 3)), random.normal(size=(n_items, 4))
    sound = causes @ random.normal(size=(4, 70)) + random.normal(size=(n_items, 70)) / 10
    items = {
        "item": range(n_items),
        "title": [" ".join([*(WORDS[w] for w in own), f"#{n}"]) for n, own in enumerate(words)],
        "look": [None, *(look * [1, 100, 0.01] + 5).tolist()[1:]],
        "sound": sound.tolist(),
    }
    item, tastes = random.integers(n_items, size=n_rows), _tastes(random, n_rows)
    drama = [sum(float(tag[6:]) for tag in own if tag.startswith("drama")) for own in tastes]
    appeal = (np.linspace(-2, 2, len(WORDS))[words].sum(axis=1) + look[:, 1] + causes[:, 0])[item]
    log = {
        "user": random.integers(20, size=n_rows),
        "item": item,
        "tastes": tastes,
        "click": (appeal + 3 * np.array(drama) + random.normal(size=n_rows) > 0).astype(int),
    }
    return pl.DataFrame(log), pl.DataFrame(items)


@cache
def trained(kind):
    log, items = tables()
    options = {"text": ["title"], "solver": "sgd", "epochs": 4, "holdout": 0, "threads": 1}
    return Ranker(kind, **ROLES, **options, **CASES[kind]).fit(log, items=items)


def requests(n_rows=60):
    """Rows with every column, among them missing, unseen and far-off values."""
    random, (_, items) = np.random.default_rng(1), tables()
    titles = [*AWKWARD_TEXTS, *items["title"]]
    odd = ["drama"], ["drama:0"], ["drama:2", "drama:3"], ["new:4", "newer:-1"], [" 27.0 : 1e3 "]
    tastes = [*odd, ['"a b": 0.5', ":3", ""], *_tastes(random, n_rows)]
    looks = [None, [1e30, 0.0, -1e30], *items["look"].to_list()[1:]]
    sounds = [*items["sound"].to_list()[:9], None, *random.normal(size=(n_rows, 70)).tolist()]
    columns = {"title": titles, "tastes": tastes, "look": looks, "sound": sounds}
    return [
        {"user": str(row % 22), "item": str(3 * row)}
        | {n: each[row] for n, each in columns.items()}
        for row in range(n_rows)
    ]


def without_stored(rows):
    return [{name: row[name] for name in ("user", "item", "tastes")} for row in rows]
