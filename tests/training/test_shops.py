import copy
import json
import logging

import numpy as np
import orders
import polars as pl
import pytest
from orders import GIN, ITEMS, ROLES, SUMMER, TONIC, WINTER, aisle

import linrank
from linrank import InputError, Ranker
from linrank.features import history as history_module
from linrank.features.history import LATEST_ITEMS, Events, History
from linrank.training.objectives import objective_of

TRAIN, TEST = orders.split(orders.orders())
NEW = [f"i{n}" for n in range(len(ITEMS), len(ITEMS) + 12)]
UNTIMED = ROLES | {"time": None}


@pytest.fixture(scope="module")
def shop():
    return Ranker(**ROLES).fit(TRAIN, items=orders.catalogue())


@pytest.fixture(scope="module")
def untimed():
    return Ranker(**UNTIMED).fit(TRAIN.drop("time"), items=orders.catalogue())


def listed(ranking):
    return [each.item for each in ranking]


def test_a_users_staples_lead_and_the_aisle_follows(shop):
    hits = [set(orders.staples(n)) <= set(listed(shop.rank(f"u{n}", top=4))) for n in range(60)]
    assert np.mean(hits) > 0.85
    had = dict(TRAIN.group_by("user").agg("item").iter_rows())
    shares = []
    for n in range(60):
        own, anyones = (shop.rank(u, top=3, exclude=had[f"u{n}"]) for u in (f"u{n}", None))
        shares.append([np.mean([aisle(e.item) == n % 6 for e in each]) for each in (own, anyones)])
    assert np.divide(*np.mean(shares, axis=0)) > 2


def test_a_stranger_gets_what_sells_now_and_not_what_sold_most(shop):
    counts = dict(TRAIN["item"].value_counts().iter_rows())
    assert counts[SUMMER] > 2 * counts[WINTER]
    order = listed(shop.rank("a stranger"))
    assert order[0] == WINTER
    assert order.index(SUMMER) > 10
    assert listed(shop.rank()) == order


def test_evaluate_measures_the_lists_of_rank_and_the_rules(shop):
    strangers = TEST.head(40).with_columns(user=pl.col("user") + "-new")
    rows, discounts = pl.concat([TEST, strangers]), 1 / np.log2(np.arange(2, 12))
    for exclude_seen in None, True:
        found, by_kind = shop.evaluate(rows, exclude_seen=exclude_seen), {True: [], False: []}
        for user, items in rows.group_by("user").agg("item").iter_rows():
            had = set(TRAIN.filter(user=user)["item"])
            if wanted := set(items) - (had if exclude_seen else set()):
                top = listed(shop.rank(user, top=10, exclude_seen=exclude_seen))
                gain = sum(d for d, item in zip(discounts, top, strict=True) if item in wanted)
                by_kind[bool(had)].append(gain / discounts[: len(wanted)].sum())
        assert found["known_users"]["ndcg"] == pytest.approx(np.mean(by_kind[True]), abs=1e-3)
        assert found["new_users"]["ndcg"] == pytest.approx(np.mean(by_kind[False]), abs=1e-3)
        assert ("buy_again" in found["baselines"]) == (not exclude_seen)
    found = shop.evaluate(TEST)
    rules = [found["baselines"][name]["ndcg"] for name in ("buy_again", "best_sellers")]
    assert found["ndcg"] > rules[0] > rules[1] > found["popularity"]["ndcg"]
    with pytest.raises(InputError, match="delay"):
        shop.evaluate(TEST, delay="1h")


@pytest.mark.parametrize("time", [None, 1_700_000_000 + 50 * orders.DAY, 1_800_000_000])
def test_rank_predict_and_a_saved_model_agree(shop, time, tmp_path):
    shop.save(tmp_path / "shop.linrank")
    context = {} if time is None else {"time": time}
    described = [{"item": item} for item in ITEMS] + orders.catalogue(NEW).to_dicts()
    scores = {each.item: each.score for each in shop.rank("u3", described, context)}
    rows = [{"user": "u3"} | each | context for each in described]
    predicted = linrank.load(tmp_path / "shop.linrank").predict(rows)
    assert predicted == pytest.approx([scores[row["item"]] for row in rows], rel=1e-4)
    assert shop.explain(rows[-1:])[0]["prediction"] == pytest.approx(predicted[-1], rel=1e-4)


def test_every_users_list_is_that_of_rank(shop):
    lists = shop.rank_all(["u1", "u2"], top=5)
    assert lists["item"].to_list() == [i for u in ("u1", "u2") for i in listed(shop.rank(u, top=5))]


def test_seen_items_stay_only_where_users_take_them_again(shop, untimed):
    once = TRAIN.unique(["user", "item"], keep="first", maintain_order=True)
    # Two events in one visit, as of a view and a purchase, are no reorder.
    films = Ranker(**ROLES, holdout=0).fit(pl.concat([once, once.with_columns(pl.col("time") + 9)]))
    had = set(TRAIN.filter(user="u1")["item"])
    for ranker, keeps in (shop, True), (untimed, True), (films, False):
        assert bool(had & set(listed(ranker.rank("u1")))) == keeps
        assert ("keep seen items" if keeps else "leave out seen items") in repr(ranker)
        assert len(ranker.rank("u1", list(had))) == len(had)
    assert not films.update(TEST).model.keeps_seen


def test_recent_items_bring_their_companions(shop):
    assert listed(shop.rank()).index(TONIC) > 0
    assert listed(shop.rank(recent=[GIN]))[0] == TONIC
    assert GIN not in listed(shop.rank("u1", recent=[GIN]))
    assert GIN in listed(shop.rank("u1", [GIN, TONIC], recent=[GIN]))
    with_tonic, without = (listed(shop.rank("u1", recent=r)).index(TONIC) for r in ([GIN], None))
    assert with_tonic < without
    assert shop.rank("u1", recent=["no such item"]) == shop.rank("u1", recent=[]) == shop.rank("u1")
    with pytest.raises(InputError, match="recent has 10,001"):
        shop.rank(recent=[GIN] * 10_001)
    with pytest.raises(InputError, match="one visitor"):
        shop.rank_all(recent=[GIN])


def test_the_newest_recent_item_counts_most(untimed):
    wine, pasta = ["i9", "i15", "i21"], ["i10", "i16", "i22"]
    scores = [
        {each.item: each.score for each in untimed.rank(recent=recent)}
        for recent in (wine + pasta, pasta + wine)
    ]
    assert scores[0]["i28"] > scores[1]["i28"]
    assert scores[0]["i27"] < scores[1]["i27"]
    assert np.mean([aisle(item) == 3 for item in listed(untimed.rank(recent=wine, top=6))]) > 0.6


def test_recent_items_steer_a_model_of_labels_by_likeness():
    random = np.random.default_rng(0)
    user, item = random.integers(60, size=(2, 6000))
    log = {
        "user": user,
        "item": item,
        "click": random.random(6000) < 0.1 + 0.7 * (user % 3 == item % 3),
    }
    roles = {"label": "click", "user": "user", "item": "item", "holdout": 0}
    ranking = Ranker(**roles).fit(pl.DataFrame(log)).rank(recent=[1, 4], top=10)
    assert {int(each.item) % 3 for each in ranking} == {1}
    with pytest.raises(InputError, match="recent items"):
        Ranker("lr", **roles).fit(pl.DataFrame(log)).rank(recent=[1])


@pytest.mark.parametrize("name", ["shop", "untimed"])
def test_new_items_are_placed_by_their_titles(name, request):
    ranker = copy.copy(request.getfixturevalue(name)).observe(items=orders.catalogue(NEW))
    best = [ranker.rank(f"u{n}", NEW, top=1)[0] for n in range(60)]
    assert np.mean([aisle(each.item) == n % 6 for n, each in enumerate(best)]) > 0.9
    assert best[0].shown["title"].startswith("tea")
    assert {aisle(item) for item in listed(ranker.similar(NEW[0], top=5))} == {aisle(NEW[0])}


def test_titles_that_say_nothing_are_only_shown():
    items = orders.catalogue().with_columns(pl.col("title").shuffle(0))
    assert "title" not in Ranker(**ROLES).fit(TRAIN, items=items).model.schema.features


def test_observed_orders_change_lists_and_count_once(shop):
    habit = [{"user": "u1", "item": "i50", "time": TEST["time"][n * 60]} for n in range(8)]
    rows = pl.concat([TEST, pl.DataFrame(habit)]).sort("time")
    live = copy.copy(shop).observe(rows)
    assert listed(live.rank("u1")).index("i50") < 10 < listed(shop.rank("u1")).index("i50") / 2
    assert live.evaluate(rows)["ndcg"] == pytest.approx(shop.evaluate(rows)["ndcg"])
    live.update(rows)
    assert sum(map(len, live.model.history.runs)) == len(TRAIN) + len(rows)
    assert live.report["before"]["ndcg"] == pytest.approx(shop.evaluate(rows)["ndcg"])


@pytest.mark.parametrize("for_serving", [False, True])
def test_an_update_goes_on_from_the_taste_that_was_learnt(shop, for_serving, tmp_path):
    first, second = orders.split(TEST, 112)
    shop.save(tmp_path / "m.linrank", for_serving)
    updated = linrank.load(tmp_path / "m.linrank").update(first)
    observed = copy.copy(shop).observe(first)
    assert updated.model.is_sound()
    assert updated.model.encoding.field_names == shop.model.encoding.field_names
    assert updated.evaluate(second)["ndcg"] > observed.evaluate(second)["ndcg"] - 0.02
    old, new = (objective_of(m).unfinished(m).weights for m in (shop.model, updated.model))
    assert np.corrcoef(old.factors[1:100].ravel(), new.factors[1:100].ravel())[0, 1] > 0.9


def test_a_small_update_leaves_scores_alone_and_a_large_one_refits_demand(shop):
    few, rows = TEST[:5], TEST[100:].filter(~pl.col("user").is_in(TEST["user"][:5].implode()))
    observed = copy.copy(shop).observe(few).predict(rows)
    updated = copy.copy(shop).update(few, seed=1)
    assert np.median(np.abs(np.log(updated.predict(rows) / observed))) < 0.01
    assert updated.report["demand_rows"] == len(TRAIN)
    assert updated.update(TEST[5:]).report["demand_rows"] == len(TRAIN) + len(TEST)


def test_latest_items_are_those_of_a_slow_search(monkeypatch):
    monkeypatch.setattr(history_module, "MOST_EVENTS", 400)
    random = np.random.default_rng(0)
    half_lives = dict.fromkeys(
        [history_module.ITEM, history_module.USER, history_module.PAIR], np.ones(4)
    )
    history, told = History(half_lives, 0, 0, 1, 0, of_positives=True), []
    for start, size in enumerate([300, 200, 60, 12, 2]):
        # Some come late, and many share a time.
        times = np.sort(random.integers(start * 50, start * 50 + 70, size)).astype(float)
        users, items = random.integers(0, 12, size), random.integers(1, 99, size)
        ones = np.ones(size, np.float32)
        history = history.added(Events(times, users, items, ones, ones)).trimmed()
        told += zip(times, users, items, strict=True)
    assert history.archived_latest is not None
    assert len(history.runs) > 1
    for moment in history.archived_until, 130.0, 205.0, np.inf:
        found = history.latest(np.arange(13), np.full(13, moment)).values
        for user in range(13):
            own = sorted(
                (e for e in told if e[1] == user > 0 and e[0] <= moment), key=lambda e: e[0]
            )
            assert found[user].tolist() == [*(e[2] for e in own[::-1]), *[0] * 99][:LATEST_ITEMS]


@pytest.mark.parametrize("options", [{"model": "lr"}, {"cross": ["user,item"]}], ids=str)
def test_history_is_refused_where_it_cannot_be_had(options):
    with pytest.raises(InputError, match="history"):
        Ranker(**ROLES, **options, history=True).fit(TRAIN)


@pytest.mark.parametrize("n_rows", [12, 300])
def test_a_tiny_log_with_missing_cells_can_have_history(n_rows):
    gaps = (
        pl.when(pl.int_range(pl.len()) % 11 != n).then(c).alias(c)
        for n, c in enumerate(TRAIN.columns)
    )
    ranker = Ranker(**ROLES, history=True, rank=2).fit(TRAIN.head(n_rows).with_columns(gaps))
    assert all(0 < each.score < 1 and each.item for each in ranker.rank("u1", recent=[SUMMER]))


@pytest.mark.parametrize("roles", [ROLES, UNTIMED], ids=["in time", "untimed"])
def test_guests_say_what_sells_and_are_no_one_person(roles, caplog):
    times = TRAIN["time"].tail(3000).unique().sort()
    guests = pl.DataFrame({"user": None, "item": ["i40", "i41"] * len(times)})
    guests = guests.with_columns(time=np.repeat(times.to_numpy(), 2) + np.tile([1, 2], len(times)))
    log = pl.concat([TRAIN, guests], how="vertical_relaxed").select(
        filter(None, [*TRAIN.columns[:2], roles["time"]])
    )
    with caplog.at_level(logging.WARNING, "linrank"):
        ranker = Ranker(**roles, holdout=0).fit(log)
    assert f"{len(guests):,} rows have no user" in caplog.text
    assert set(listed(ranker.rank("a stranger", top=2))) == {"i40", "i41"}
    assert ranker.rank(None) == ranker.rank("a stranger")


def test_guests_do_not_cost_a_users_own_column():
    log = TRAIN.select("user", "item", country=(pl.col("user").str.len_chars() > 3).cast(pl.String))
    guests = log.sample(1500, seed=0).with_columns(user=None)
    ranker = Ranker(**UNTIMED, holdout=0, epochs=1).fit(
        pl.concat([log, guests], how="vertical_relaxed")
    )
    assert "country" in ranker.model.users.table


def test_skewed_weights_do_no_harm():
    once = TRAIN.unique(["user", "item"], maintain_order=True).drop("time")
    plays = once.with_columns(plays=np.random.default_rng(0).pareto(0.7, len(once)).round() + 1)
    plain = Ranker(**UNTIMED, holdout=0).fit(once).evaluate(TEST)["ndcg"]
    weighed = Ranker(**UNTIMED, holdout=0, weight="plays").fit(plays).evaluate(TEST)["ndcg"]
    assert weighed > 0.95 * plain


def test_the_commands_take_recent_items_and_seen_ones(shop, linrank_command, tmp_path):
    shop.save(model := tmp_path / "shop.linrank")
    TEST.write_csv(test := tmp_path / "test.csv")
    result = linrank_command("rank", model, "--recent", f"nothing,{GIN}", "--json")
    assert json.loads(result.out)[0]["item"] == TONIC
    assert "'nothing' is unknown" in result.err
    assert "buy again" in linrank_command("evaluate", model, test).out
    found = json.loads(linrank_command("evaluate", model, test, "--exclude-seen", "--json").out)
    assert found["ndcg"] == pytest.approx(shop.evaluate(TEST, exclude_seen=True)["ndcg"])


def test_a_young_shop_keeps_seen_items_though_most_visits_are_first_ones():
    firsts = orders.orders(seed=1).with_columns(user=pl.col("time").cast(pl.String))
    log = pl.concat([TRAIN.head(700), firsts])
    assert Ranker(**ROLES, holdout=0, history=False, epochs=1).fit(log).model.keeps_seen


def test_a_blank_or_a_note_does_not_replace_a_title():
    log = TRAIN.join(orders.catalogue(), "item")
    texts = [("i7", None), ("i8", "damaged"), *[("i9", "a new name")] * 3]
    later = [("u1", item, 1_710_000_000 + n, text) for n, (item, text) in enumerate(texts)]
    log = pl.concat([log, pl.DataFrame(later, log.columns, orient="row")])
    ranker = Ranker(**ROLES, holdout=0, history=False, epochs=1).fit(log)
    titles = {each.item: each.shown["title"] for each in ranker.rank("u1", ["i7", "i8", "i9"])}
    assert titles == {"i7": "cheese ccc no7", "i8": "soap ddd no8", "i9": "a new name"}


def test_threads_change_no_bit():
    one, two = (Ranker(**ROLES, n_jobs=n).fit(TRAIN).predict(TEST) for n in (1, 2))
    np.testing.assert_array_equal(one, two)


def test_a_real_shops_file_trains_with_all_its_columns(data):
    rows = pl.read_parquet(data / "online-retail" / "onlineretail.parquet")
    rows = rows.filter(pl.col("Quantity") > 0, pl.col("StockCode").str.contains("^(22|B$)"))
    assert rows["InvoiceNo"].str.starts_with("A").arg_max() > 100_000  # All before it are digits.
    roles = {"user": "CustomerID", "item": "StockCode", "time": "InvoiceDate"}
    ranker = Ranker(positives_only=True, history=False, holdout=0, epochs=1, **roles).fit(rows)
    assert ranker.model.keeps_seen
    assert ranker.rank("12347", ["22427"])[0].shown == {"Description": "ENAMEL FLOWER JUG CREAM"}
