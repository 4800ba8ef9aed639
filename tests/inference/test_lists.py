"""``rank_all`` against ``rank``, and its kernel against a whole product."""

import io
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from feed import DAY, EARLIER, LATER, START, with_history
from polars.testing import assert_frame_equal
from varied_shop import CONTEXT, ITEMS, MODELS, USERS, trained

from linrank import InputError, Ranker
from linrank.features import history
from linrank.inference import lists
from linrank.inference.retriever import Retriever
from linrank.kernels.rows import Rows, offsets_of
from linrank.models.family import Embeddings

RULES = [
    {"top": 5},
    {"top": 1000, "exclude_seen": True},
    {"top": 2, "max_per": {"brand": 1, "styles": 1}, "where": {"brand": {"not": None}}},
    {"top": 9, "max_per": {"price": 1}, "where": {"price": {"min": 2}}, "exclude": ITEMS[:9]},
    {"top": 3, "candidates": [130, 101, 5, 144], "exclude_seen": True},
    {"top": 3, "candidates": [101, 101, {"item": 5, "price": 2}]},
    {"top": 3, "where": {"brand": "nobody's"}, "max_per": {"brand": 1}},
    {"top": 3, "candidates": []},
]


def assert_lists_as_ranked(ranker, users, **options):
    expected = [
        (user, place, str(each.item), each.score)
        for user in users
        for place, each in enumerate(ranker.rank(user, **options), 1)
    ]
    schema = {"user": pl.String, "rank": pl.Int64, "item": pl.String, "score": pl.Float64}
    expected = pl.DataFrame(expected, schema, orient="row")
    assert_frame_equal(ranker.rank_all(users, **options), expected, abs_tol=1e-5)


@pytest.mark.parametrize("name", MODELS)
def test_lists_are_those_of_rank(name, monkeypatch):
    monkeypatch.setattr(lists, "_USERS_PER_JOB", 3)
    for rules in RULES:
        users = ["u3", "who", USERS[-1], "u3", "u0"]
        assert_lists_as_ranked(trained(name), users, context=CONTEXT, **rules)
    assert_lists_as_ranked(trained(name), USERS[:2], context=CONTEXT | {"price": 3}, top=4)


@pytest.mark.parametrize("kind", ["lr", "fm", "ffm"])
def test_lists_use_the_history_and_are_made_together(kind, monkeypatch):
    ranker = Ranker.of(with_history(kind).model)
    users = ["u1", "u22", "a visitor", "who"]
    assert_lists_as_ranked(ranker, users, top=8, context={"ts": START + 5 * DAY})
    monkeypatch.setattr(lists, "_one_by_one", None)
    assert_lists_as_ranked(ranker, users, top=8)
    ranker.observe(LATER.with_columns(pl.col("user").replace("u2", "a visitor")))
    for options in ({}, {"exclude_seen": True}, {"context": {"ts": START + 11 * DAY}}):
        assert_lists_as_ranked(ranker, users, top=8, **options)


def test_pairs_that_only_the_archive_has_still_count(monkeypatch):
    monkeypatch.setattr(history, "MOST_EVENTS", 400)
    model = Ranker.of(with_history("fm").model).observe(LATER).model
    ranker = Ranker.of(replace(model, history=model.history.trimmed()))
    assert ranker.model.history.archived_until > EARLIER["ts"].max()
    assert_lists_as_ranked(ranker, ["u1", "u22"], top=70)


@pytest.mark.parametrize(("width", "depth"), [(0, 3), (1, 1), (5, 10), (64, 40), (3, 600)])
def test_the_kernel_finds_what_a_whole_product_does(width, depth):
    random = np.random.default_rng(width)
    # Whole numbers make sums exact, and many ties. Users come in opposite pairs, so none is usual.
    users = random.integers(-3, 4, (19, width)).astype("f4")
    users = np.concatenate([users, -users])
    items = (random.integers(-2, 3, (500, width)) * random.integers(3, size=(500, 1))).astype("f4")
    constants = random.integers(-20, 20, 500).astype(float)
    sides = SimpleNamespace(
        n_users=38,
        width=width,
        of_users=lambda rows: Embeddings(rows * 1.0, users[rows]),
        of_items=lambda rows: Embeddings(constants[rows], items[rows]),
    )
    scores = users @ items.T + constants + np.arange(38)[:, None]
    is_settled = random.random(scores.shape) < 0.1
    scores[is_settled] = random.choice([np.nan, -50, 25, 90], is_settled.sum())
    settled = Rows(offsets_of(is_settled.sum(axis=1)), is_settled.nonzero()[1].astype("i4"), None)
    retriever = Retriever(sides, np.arange(500), np.arange(500))
    best = retriever.best(sides.of_users(np.arange(38)), settled, scores[is_settled], depth)
    for own, places, found in zip(scores, *best, strict=True):
        expected = np.argsort(-own, kind="stable")[: np.isfinite(own).sum()][:depth]
        assert places[places >= 0].tolist() == expected.tolist()
        assert found[places >= 0].tolist() == own[expected].tolist()


def test_everyone_is_written_to_either_format(linrank_command, tmp_path, monkeypatch):
    monkeypatch.setattr(lists, "_USERS_PER_JOB", 1)
    ranker = with_history("fm")
    ranker.save("feed")
    expected = ranker.rank_all(top=3)
    assert sorted(expected["user"]) == sorted(3 * [f"u{n}" for n in range(40)])
    assert ranker.rank_all(top=3, output="python.parquet") is None
    words = "rank", "feed", "--all-users", "--top=3"
    for name in ("lists.csv", "lists.parquet"):
        linrank_command(*words, "-o", name)
    printed = pl.read_csv(io.StringIO(linrank_command(*words, "--threads=1").out))
    for found in (
        printed,
        pl.read_csv("lists.csv"),
        *map(pl.read_parquet, tmp_path.glob("*.parquet")),
    ):
        assert_frame_equal(found, expected, check_exact=True)

    before = (tmp_path / "lists.csv").read_bytes()
    for more, named in [
        ("-o lists.csv --where colour=red", "no column 'colour'"),
        ("-o lists.json", ".csv or .parquet"),
        ("-o feed", "is an input"),
        ("--user u1", "drop it"),
    ]:
        assert named in linrank_command(*words, *more.split(), fails=True).err
    assert "--all-users" in linrank_command("rank", "feed", "-o", "lists.csv", fails=True).err
    assert (tmp_path / "lists.csv").read_bytes() == before


def test_odd_users(tmp_path):
    ranker = with_history("fm")
    assert ranker.rank_all([]).shape == (0, 4)
    ranker.rank_all(["=1+1"], 1, output=tmp_path / "lists.csv")
    assert pl.read_csv(tmp_path / "lists.csv")["user"].to_list() == ["'=1+1"]
    for users in ("users.csv", EARLIER, [["u1"]]):
        with pytest.raises(InputError, match="user"):
            ranker.rank_all(users)
