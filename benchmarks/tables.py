"""Eight public tables, each as rows to learn from, rows to test on, and its columns' roles.

The movies' titles are left out, since no peer here learns from text.
"""

import sys
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from benchmarks.harness import DATA

MOVIES = DATA / "movielens-small"


class Table(NamedTuple):
    train: pl.DataFrame  # Its label is the column ``y``: 0 and 1, or a rating.
    test: pl.DataFrame
    roles: dict = {}  # noqa: RUF012 (a tuple's default is never changed)
    users: pl.DataFrame | None = None
    items: pl.DataFrame | None = None

    @property
    def is_binary(self):
        return self.train["y"].n_unique() == 2

    def flat(self, rows):
        """The rows with the side tables' columns, for peers."""
        for role, side in ("user", self.users), ("item", self.items):
            if side is not None:
                rows = rows.join(side, self.roles[role], "left", maintain_order="left")
        return rows


def every_fifth(table):
    """Training rows, and every fifth row for testing."""
    held = np.arange(len(table)) % 5 == 4
    return table.filter(~held), table.filter(held)


def _ratings(rows, liked):
    rating = pl.col("rating")
    label = (rating >= 4).cast(pl.Int8) if liked else rating.cast(float)
    return rows.select(pl.nth(0, 1).cast(str), y=label)


def movielens_small(liked):
    ratings = _ratings(pl.read_csv(MOVIES / "ratings.csv"), liked)
    movies = pl.read_csv(MOVIES / "movies.csv", infer_schema=False).drop("title")
    return Table(*every_fifth(ratings), {"user": "userId", "item": "movieId"}, items=movies)


def movielens_100k(liked):
    def read(part):
        path = DATA / "ml-100k" / f"ml-100k.{part}"
        rows = pl.read_csv(path, separator="\t", infer_schema=False, quote_char=None)
        return rows.rename(lambda name: name.split(":")[0].removeprefix("movie_"))

    ratings = _ratings(read("inter").with_columns(pl.col("rating").cast(int)), liked)
    users = read("user").with_columns(pl.col("age").cast(int))
    items = (
        read("item")
        .drop("title")
        .with_columns(
            pl.col("release_year").cast(int, strict=False),
            pl.col("class").str.replace_all(" ", "|"),
        )
    )
    train = pl.concat([ratings[:40_000], ratings[60_000:]])
    roles = {"user": "user_id", "item": "item_id"}
    return Table(train, ratings[40_000:60_000], roles, users, items)


def adult():
    def read(name):
        lines = (DATA / "adult" / name).read_text().splitlines()
        text = "\n".join(line.rstrip(".").replace(", ", ",") for line in lines if "," in line)
        names = [*(f"c{column}" for column in range(14)), "y"]
        rows = pl.read_csv(text.encode(), has_header=False, new_columns=names)
        return rows.with_columns((pl.col("y") == ">50K").cast(pl.Int8))

    return Table(read("adult.data"), read("adult.test"))


def bank():
    """Without ``duration``, which leaks the label."""
    rows = pl.read_csv(DATA / "bank" / "bank-full.csv", separator=";").drop("duration")
    return Table(*every_fifth(rows.with_columns((pl.col("y") == "yes").cast(pl.Int8))))


def frappe():
    def read(part):
        path, names = DATA / "frappe" / f"frappe.{part}.libfm", ["y", *(f"c{n}" for n in range(10))]
        rows = pl.read_csv(path, separator=" ", has_header=False, new_columns=names)
        return rows.with_columns((pl.col("y") > 0).cast(pl.Int8))

    return Table(read("validation"), read("test"))


def criteo():
    schema = {"y": pl.Int8} | {f"i{n}": pl.Int64 for n in range(13)}
    schema |= {f"c{n}": pl.String for n in range(26)}
    path = DATA / "criteo" / "train_examples.txt"
    return Table(*every_fifth(pl.read_csv(path, separator="\t", has_header=False, schema=schema)))


TABLES = {
    "MovieLens small": partial(movielens_small, liked=False),
    "MovieLens small, rating ≥ 4": partial(movielens_small, liked=True),
    "Adult": adult,
    "Bank": bank,
    "MovieLens-100K": partial(movielens_100k, liked=False),
    "MovieLens-100K, rating ≥ 4": partial(movielens_100k, liked=True),
    "Frappe": frappe,
    "Criteo": criteo,
}


def available_tables():
    """Each table whose files are there, with its name."""
    for name, read in TABLES.items():
        try:
            yield name, read()
        except FileNotFoundError as error:
            print(f"{name} is skipped: {error}", file=sys.stderr)
