"""``rank`` against ``predict``, and the rules for requests."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from feed import DAY, EARLIER, FEED, LATER, ROLES, START, with_history
from hypothesis import given
from hypothesis import strategies as st
from varied_shop import CONTEXT, ITEMS, MODELS, USERS, tables, trained

from linrank import InputError, Ranker
from linrank.features.catalog import Seen
from linrank.features.types import column_of
from linrank.inference import request_scorer

VALUES = {
    "age": [None, 18, 44.0, "67"],
    "region": [None, "north", "东部", "moon"],
    "likes": [None, [], "a|b", ["d", "zzz", "yyy"]],
    "brand": [None, "acme", "unheard of"],
    "styles": [None, "red", ["new", "old", "new"]],
    "price": [None, 0, 20.25, 1e9],
    "device": [None, "phone", " laptop ", "watch"],
    "when": [None, "2026-03-07T03:00:00", 1772400000],
    "basket": [None, "tea|jam", ["pot", "nothing"]],
    "speed": [None, 0.5, 7],
}
COLUMNS = {name: st.sampled_from(values) for name, values in VALUES.items()}
some_columns = st.lists(st.sampled_from(list(COLUMNS)), max_size=3).flatmap(
    lambda names: st.fixed_dictionaries({name: COLUMNS[name] for name in names})
)
user_ids = st.sampled_from(["u0", "u7", USERS[-1], "stranger", None])
item_ids = st.sampled_from([100, 101, "102", 103.0, " 104", ITEMS[-1], 999, 5, "new", None])


def predicted(ranker, user, candidates, context):
    user = user if isinstance(user, dict) else {"user": user}
    candidates = [each if isinstance(each, dict) else {"item": each} for each in candidates]
    return ranker.predict([{"user": None} | user | context | each for each in candidates])


def assert_ranks_as_predicted(ranker, user, candidates, context):
    ranking = ranker.rank(user, candidates, context)
    ids = [each["item"] if isinstance(each, dict) else each for each in candidates]
    expected = list(zip(ids, predicted(ranker, user, candidates, context), strict=True))
    scores = [each.score for each in ranking]
    assert scores == sorted(scores, reverse=True)
    found, expected = (
        sorted((repr(each[0]), each[1]) for each in pairs) for pairs in (ranking, expected)
    )
    assert [item for item, _ in found] == [item for item, _ in expected]
    np.testing.assert_allclose([s for _, s in found], [s for _, s in expected], atol=1e-5, rtol=0)


@pytest.mark.parametrize("name", MODELS)
@given(
    user=user_ids | some_columns | st.builds(dict.__or__, st.just({"user": "u3"}), some_columns),
    candidates=st.lists(item_ids, min_size=1, max_size=6)
    | st.lists(
        item_ids | st.builds(lambda i, c: {"item": i} | c, item_ids, some_columns), min_size=1
    ),
    context=some_columns,
)
def test_rank_gives_the_scores_of_predict(name, user, candidates, context):
    assert_ranks_as_predicted(trained(name), user, candidates, CONTEXT | context)


@pytest.mark.parametrize("name", MODELS)
def test_the_catalogue_scores_as_a_table_joined_by_hand(name):
    _, users, items = tables()
    context = pl.DataFrame([CONTEXT])
    rows = items.join(users.filter(user="u5"), how="cross").join(context, how="cross")
    expected = dict(zip(map(str, ITEMS), trained(name).predict(rows), strict=True))
    ranking = trained(name).rank("u5", context=CONTEXT)
    assert {each.item: each.score for each in ranking} == pytest.approx(expected, abs=1e-5)
    assert np.std(list(expected.values())) > 1e-3


@pytest.mark.parametrize("name", ["lr crossed", "fm", "ffm"])
def test_threads_share_a_ranker_while_its_catalogues_are_prepared(name, monkeypatch):
    monkeypatch.setattr(request_scorer, "_BLOCK_ROWS", 3)
    monkeypatch.setattr(request_scorer, "_MOST_PLANS", 2)
    ranker, extras = Ranker.of(trained(name).model), [{}, {"age": 20}, {}, {"price": 2}]

    def check(n):
        assert_ranks_as_predicted(ranker, USERS[n % 40], ITEMS[n % 9 :: 9], CONTEXT | extras[n % 4])

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(check, range(60)))


@given(
    st.lists(st.sampled_from([0, 1, True, False, 100, -100, 2**63 - 1, -(2**63), 2**70]))
    | st.lists(st.integers(-(2**63), 2**63 - 1) | st.integers(99, 103))
    | st.lists(
        st.sampled_from(["100", " 100\t", "100.0", "0100", "", "é", "a\0b", "\ud800", "TRUE"])
    )
)
def test_the_quick_look_up_of_ids_agrees_with_the_general_one(ids):
    log = [
        {"item": str(each).lower(), "y": n % 2} for n, each in enumerate(ids) if each != "\ud800"
    ]
    log += [{"item": "100", "y": 0}, {"item": "1", "y": 1}]
    model = trained("lr").model
    spec = model.schema.columns["item"]
    items = replace(model.items, ids=column_of([row["item"] for row in log], spec).values)
    assert items.rows_of_values(ids, spec).tolist() == items.rows_of(column_of(ids, spec)).tolist()


@pytest.mark.parametrize(
    "wrap",
    [
        tuple,
        iter,
        np.array,
        pd.Series,
        pl.Series,
        lambda ids: {"item": ids},
        lambda ids: pd.DataFrame({"item": ids, "unused": 1}),
        lambda ids: pl.DataFrame({"item": ids}),
        lambda ids: pa.table({"item": ids}),
        lambda ids: [{"ITEM": each} for each in ids],
    ],
)
def test_candidates_come_in_many_forms_and_keep_their_ids(wrap):
    ids, ranker = [130, 101, 5, 144], trained("fm")
    assert ranker.rank("u1", wrap(ids), CONTEXT) == ranker.rank("u1", ids, CONTEXT)


def test_a_candidate_table_overrides_stored_columns_and_supplies_context():
    table = pd.DataFrame(
        {
            "item": [100, 7],
            "price": [75.0, None],
            "device": ["phone", "laptop"],
            "title": ["A", "B"],
        }
    )
    context = {name: value for name, value in CONTEXT.items() if name != "device"}
    ranking = trained("ffm").rank("u1", table, context)
    expected = predicted(trained("ffm"), "u1", table.to_dict("records"), context)
    assert {each.item: each.score for each in ranking} == pytest.approx(
        {100: expected[0], 7: expected[1]}, abs=1e-5
    )
    assert {each.item: each.shown["title"] for each in ranking} == {100: "A", 7: "B"}


def test_overrides_change_the_scores_in_any_letter_case():
    ranker = trained("fm")
    stored = ranker.rank("u1", [100], CONTEXT)
    moved = ranker.rank({"user": "u1", "region": "moon"}, [100], CONTEXT)
    assert moved != stored
    assert ranker.rank({"User": "u1", "REGION": "moon"}, [100], CONTEXT) == moved
    assert ranker.rank("u1", [100], CONTEXT) == stored


@pytest.mark.parametrize("name", ["fm", "ffm crossed"])
def test_a_user_with_weights_but_no_room_in_the_catalogue_keeps_them(name):
    model, kept = trained(name).model, np.array([0, 1, 2, -1])
    users = replace(
        model.users,
        ids=model.users.ids.take(kept[:-1]),
        table=model.users.table.take(kept % model.users.table.n_rows),
        log_counts=model.users.log_counts[kept],
    )
    for user in ("u1", "u9", "who"):
        assert_ranks_as_predicted(Ranker.of(replace(model, users=users)), user, ITEMS, CONTEXT)


def test_top_empty_and_repeated_candidates():
    ranker = trained("fm")
    everything = ranker.rank("u1", context=CONTEXT)
    for top in (1, 7, len(ITEMS), 1000):
        assert ranker.rank("u1", context=CONTEXT, top=top) == everything[:top]
    for name in ("fm", "ffm crossed"):
        assert trained(name).rank("u1", [], CONTEXT, top=3) == []
    tied = ["new 3", "new 1", "new 2", "new 1"]
    assert [each.item for each in ranker.rank("u1", tied, CONTEXT)] == tied
    assert [each.item for each in ranker.rank("u1", tied, CONTEXT, top=2)] == tied[:2]


def test_strangers_are_flagged_and_titles_shown():
    ranker = trained("fm")
    for user, unknown in [
        ("u1", False),
        ("who", True),
        (USERS[-1], True),
        (None, True),
        ({}, True),
    ]:
        assert ranker.rank(user, [100], CONTEXT).unknown_user is unknown
    ranking = ranker.rank("u1", [100, ITEMS[-1], 5], CONTEXT)
    assert (ranking.scored_candidates, ranking.unseen_candidates) == (3, 2)
    titles = {each.item: each.shown["title"] for each in ranking}
    assert titles == {100: "Thing no. 100", ITEMS[-1]: "Thing no. 159", 5: ""}


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"context": {"device": "phone", "when": None}}, "'basket', 'speed'"),
        ({"context": CONTEXT | {"speed": "fast"}}, "'speed'"),
        ({"context": CONTEXT | {"device": {"a": 1}}}, "'device'"),
        ({"context": ["device"]}, "context"),
        ({"user": ["u1", "u2"]}, "'user'"),
        ({"candidates": [100, [101]]}, "'item'"),
        ({"candidates": [100, {"price": 3}]}, "candidates.*index 1.*'item'"),
        ({"candidates": [{"item": 100, "price": "dear"}]}, "'price'"),
        ({"candidates": {"price": [1.0]}}, "'item'"),
        ({"candidates": 100}, "candidates"),
        ({"candidates": [{"item": 1, "speed": 2}, 2], "context": {"device": None}}, "'speed'"),
        ({"top": 0}, "top"),
        ({"top": 2.5}, "top"),
    ],
)
def test_a_bad_request_names_its_fault(change, named):
    with pytest.raises(InputError, match=named):
        trained("fm").rank(**{"user": "u1", "candidates": [100], "context": CONTEXT} | change)


def test_predict_names_the_column_that_one_record_lacks():
    whole = {"user": "u1", "item": 100} | CONTEXT
    for name in ("speed", "item"):
        with pytest.raises(InputError, match=f"'{name}'"):
            trained("fm").predict([whole, {key: whole[key] for key in whole if key != name}])


def test_seen_items_are_left_out_on_request_or_for_positives_only():
    model, log = trained("fm").model, tables()[0].head(600)
    pairs = [
        catalog.rows_of_values(log[catalog.id_column].to_list(), model.schema.columns["item"])
        for catalog in model.catalogs
    ]
    clicks = Ranker.of(replace(model, seen=Seen.of([pairs])))
    purchases = Ranker.of(replace(clicks.model, positives_only=True))
    had = set(log.filter(user="u1")["item"])
    everything = clicks.rank("u1", ITEMS, CONTEXT)
    fresh = [each for each in everything if each.item not in had]
    assert 5 < len(fresh) < len(everything) == len(ITEMS)
    assert clicks.rank("u1", ITEMS, CONTEXT, top=5, exclude_seen=True) == fresh[:5]
    assert purchases.rank("u1", ITEMS, CONTEXT) == everything
    assert purchases.rank("u1", ITEMS, CONTEXT, exclude_seen=True) == fresh
    assert [int(each.item) for each in purchases.rank("u1", context=CONTEXT)] == [
        each.item for each in fresh
    ]
    assert len(purchases.rank("u1", context=CONTEXT, exclude_seen=False)) == len(ITEMS)
    for stranger in ("who", None):
        assert len(purchases.rank(stranger, context=CONTEXT)) == len(ITEMS)


@pytest.mark.parametrize("kind", ["lr", "fm", "ffm"])
def test_a_candidate_has_the_history_of_its_own_time(kind):
    ranker, end = with_history(kind), EARLIER["ts"].max()
    times = [None, START - 5, START + 7 * DAY, end, end + 60, end + 2 * DAY]
    candidates = ["i45", *({"item": f"i{n}", "ts": time} for n in (44, 47) for time in times)]
    for context in ({}, {"ts": START + 7 * DAY + 999}):
        assert_ranks_as_predicted(ranker, "u3", candidates, context)
    table = pl.DataFrame(candidates[1:])
    assert ranker.rank("u3", table) == ranker.rank("u3", candidates[1:])
    assert len({each.score for each in ranker.rank("u3", table)}) > 6


@pytest.mark.parametrize("kind", ["lr", "fm", "ffm"])
def test_a_pair_s_history_meets_crosses_and_given_columns(kind, monkeypatch):
    monkeypatch.setattr(request_scorer, "_BLOCK_ROWS", 32)
    log = FEED.with_columns(slot=pl.format("s{}", pl.row_index() % 3))
    options = {"history": True, "solver": "sgd", "epochs": 1, "holdout": 0, "threads": 1}
    ranker = Ranker(kind, **ROLES, cross=[("slot", "item")], **options).fit(log[: len(EARLIER)])
    for size in 1000, 100, 10:  # Each becomes a run of its own.
        ranker.observe(log[-len(LATER) :].filter(pl.col("ts") > ranker.model.history.end)[:size])
    ids = [f"i{n}" for n in range(70)]
    some_given = [{"item": each, "slot": "s2"} if "5" in each else each for each in ids]
    for candidates in ids, ids, ids[::-3], some_given:
        assert_ranks_as_predicted(ranker, "u3", candidates, {"slot": "s1"})


@pytest.mark.parametrize("slip", ["Devce", "devise", "deivce", "de_vice", "devices", "spede"])
def test_a_context_key_that_is_nearly_a_column_is_refused(slip):
    meant = "speed" if slip == "spede" else "device"
    context = {slip if name == meant else name: value for name, value in CONTEXT.items()}
    with pytest.raises(InputError, match=f"'{slip}'.*did you mean '{meant}'"):
        trained("fm").rank("u1", [100], context)


def test_a_slip_in_a_stored_column_is_refused_and_other_keys_are_ignored():
    with pytest.raises(InputError, match="did you mean 'region'"):
        trained("fm").rank("u1", [100], CONTEXT | {"Regon": "north"})
    others = {"page": 2, "user_agent": "x", "devices": 3, "click": 1, 7: 7}
    assert trained("fm").rank("u1", [100], CONTEXT | others) == trained("fm").rank(
        "u1", [100], CONTEXT
    )


@pytest.mark.parametrize("kind", ["lr", "fm", "ffm"])
@pytest.mark.parametrize("roles", [{}, {"user": "user"}])
def test_ratings_rank_with_ids_alone_and_with_no_user_column(kind, roles):
    log = tables()[0].select("item", "speed", *roles)
    ranker = Ranker(kind, label="speed", item="item", solver="sgd", epochs=1, holdout=0, **roles)
    assert_ranks_as_predicted(ranker.fit(log), "u1", [100, 101, 5], {})


def test_the_command_ranks_a_file_of_ids_without_the_heavy_libraries(tmp_path):
    trained("fm").save(tmp_path / "shop")
    (tmp_path / "ids").write_text("130\n101\n5\n")
    context = CONTEXT | {"basket": "tea|pot"}
    words = ["rank", "shop", "--user", "who", "--candidates", "ids", "--top", "2", "--json"]
    words += [f"--context={name}={value}" for name, value in context.items()]
    script = (
        f"import sys, atexit; sys.path[:] = {sys.path}; from linrank.cli import main;"
        "atexit.register(lambda: print({'sklearn', 'polars'} & set(sys.modules), file=sys.stderr));"
        "main()"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, *words], cwd=tmp_path, capture_output=True, text=True
    )
    expected = trained("fm").rank("who", ["130", "101", "5"], CONTEXT, top=2)
    assert json.loads(done.stdout) == [
        {"item": item, "score": pytest.approx(score), "unknown_user": True} | shown
        for item, score, shown in expected
    ]
    assert "'who' is unknown" in done.stderr
    assert done.stderr.endswith("set()\n")
