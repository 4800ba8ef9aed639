"""``exclude``, ``where`` and ``max_per``, against a walk down the whole list."""

import json
from collections import Counter
from datetime import UTC, datetime
from functools import cache

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from varied_shop import CONTEXT, ITEMS, tables, trained

import linrank
from linrank import InputError, Ranker
from linrank.serve.messages import RankRequest, SimilarRequest, parse
from linrank.serve.service import Service

STORED = {row["item"]: row for row in tables()[2].to_dicts()}
CONDITIONS = [
    ("brand", "acme", lambda item: item["brand"] == "acme"),
    ("BRAND", ["bolt", None, "?"], lambda item: item["brand"] in ("bolt", None)),
    ("brand", {"not": "cove"}, lambda item: item["brand"] != "cove"),
    ("styles", "red", lambda item: "red" in values_of(item, "styles")),
    ("styles", {"not": ["old", "new"]}, lambda item: item["styles"] in ("red", None)),
    ("price", ["9.990", 75], lambda item: item["price"] in (9.99, 75)),
    ("price", None, lambda item: item["price"] is None),
    ("price", {"min": 2, "max": 20.25}, lambda item: item["price"] in (9.99, 20.25)),
    ("title", [], lambda item: False),
]
limits = st.dictionaries(st.sampled_from(["brand", "styles", "price", "item"]), st.integers(1, 3))
some_ids = st.lists(st.sampled_from([*ITEMS[:25], 5, 6]), max_size=30)


def values_of(item, name):
    return [] if item[name] is None else str(item[name]).split("|")


def walked(ranking, exclude, tests, max_per):
    kept, counts = [], Counter()
    for each in ranking:
        item = STORED.get(int(each.item), dict.fromkeys(STORED[100]) | {"item": each.item})
        groups = [(name, value) for name in max_per for value in values_of(item, name)]
        has_room = all(counts[group] < max_per[group[0]] for group in groups)
        if has_room and item["item"] not in exclude and all(test(item) for test in tests):
            kept.append(each)
            counts.update(groups)
    return kept


@given(
    candidates=st.none() | some_ids,
    exclude=some_ids,
    conditions=st.lists(st.sampled_from(CONDITIONS), max_size=2, unique_by=lambda c: c[0]),
    max_per=limits,
    top=st.sampled_from([None, 1, 2, 5]),
)
def test_rules_apply_before_the_cut(candidates, exclude, conditions, max_per, top):
    ranker, tests = trained("fm"), [test for *_, test in conditions]
    rules = {"exclude": exclude, "where": {c[0]: c[1] for c in conditions}, "max_per": max_per}
    expected = walked(ranker.rank("u1", candidates, CONTEXT), exclude, tests, max_per)
    assert ranker.rank("u1", candidates, CONTEXT, top, **rules) == expected[:top]
    expected = walked(ranker.similar(101, None, candidates=candidates), exclude, tests, max_per)
    assert ranker.similar(101, top, candidates=candidates, **rules) == expected[:top]


@cache
def stock():
    log, _, items = tables()
    items = items.with_columns(in_stock=pl.col("item") % 3 == 0, flag=pl.col("item") % 2)
    options = {"solver": "sgd", "epochs": 1, "holdout": 0, "show": "in_stock,flag,price"}
    ranker = Ranker(label="click", user="user", item="item", **options)
    return ranker.fit(log.select("user", "item", "click"), items=items), items


def ids_of(ranking):
    return {int(each.item) for each in ranking}


def test_columns_that_are_not_learnt_serve_rules_and_are_refreshed_by_an_update(tmp_path):
    ranker, items = stock()
    assert {"in_stock", "flag", "price"}.isdisjoint(ranker.model.schema.features)
    ranker.save(tmp_path / "shop")
    ranker = linrank.load(tmp_path / "shop")
    cheap = ranker.rank("u1", where={"price": {"max": 10}})
    assert ids_of(cheap) == set(items.filter(pl.col("price") <= 10)["item"])
    where = {"in_stock": True, "flag": True}
    assert ids_of(ranker.rank("u1", where=where)) == {item for item in ITEMS if item % 6 == 3}
    ranker.update(tables(1)[0], items=items.with_columns(in_stock=pl.col("item") < 104))
    assert ids_of(ranker.rank("u1", where=where)) == {101, 103}


@pytest.mark.parametrize("wrap", [list, pl.DataFrame])
def test_rules_see_the_columns_that_candidates_bring(wrap):
    candidates = wrap(
        [
            {"item": 100, "in_stock": True, "Seller": "a", "km": 3, "sizes": ["s", "m"]},
            {"item": 102, "in_stock": False, "Seller": "a", "km": 30.5, "sizes": ["l"]},
            {"item": 7, "in_stock": True, "Seller": "b", "km": None, "sizes": ["m"]},
        ]
    )
    ranker = stock()[0]
    for where, expected in [
        ({"in_stock": True}, {100, 7}),
        ({"seller": "a"}, {100, 102}),
        ({"km": {"max": 10}}, {100}),
        ({"sizes": "m"}, {100, 7}),
    ]:
        assert ids_of(ranker.rank("u1", candidates, where=where)) == expected
    assert len(ranker.rank("u1", candidates, max_per={"Seller": 1})) == 2


def test_a_candidate_that_brings_no_value_has_the_stored_one():
    candidates = [{"item": 100, "in_stock": True}, 101, 102]
    assert ids_of(stock()[0].rank("u1", candidates, where={"in_stock": True})) == {100, 102}


@pytest.mark.parametrize(
    ("rules", "named"),
    [
        ({"where": {"colour": "red"}}, "where: items have no column 'colour', only item, title"),
        ({"where": {"region": "north"}}, "no column 'region'"),
        ({"where": "brand=acme"}, "where is"),
        ({"where": {"price": "dear"}}, "where: .*'price'"),
        ({"where": {"price": {"under": 3}}}, "'under'"),
        ({"where": {"price": {"min": None}}}, "min of 'price'"),
        ({"where": {"brand": {"min": 3}}}, "no column of numbers"),
        ({"where": {"brand": [["acme"]]}}, "'brand'"),
        ({"where": dict.fromkeys(map(str, range(99)))}, "64 at most"),
        ({"max_per": {"brand": 0}}, "max_per: 'brand' has 0"),
        ({"max_per": {"brand": 1.5}}, "whole number"),
        ({"max_per": ["brand"]}, "max_per is"),
        ({"exclude": [{"item": 100}]}, "exclude: .*'item'"),
    ],
)
def test_a_bad_rule_names_its_fault(rules, named):
    with pytest.raises(InputError, match=named):
        trained("fm").rank("u1", context=CONTEXT, **rules)


def test_python_the_command_line_and_the_service_agree(linrank_command):
    ranker = stock()[0]
    ranker.save("shop")
    service = Service(ranker.model, datetime.now(UTC), "model")
    where = {"in_stock": True, "price": {"max": 30}, "brand": {"in": ["acme", "bolt"]}}
    rules = {"exclude": [102, "105"], "where": where, "max_per": {"brand": 1}, "top": 3}
    words = "--exclude 102,105 --max-per brand=1 --top 3 --json --where in_stock=true --where"
    words += " price<=30 --where brand=acme --where brand=bolt"
    for name, asked, kind in [
        ("rank", {"user": "u1"}, RankRequest),
        ("similar", {"item": 101}, SimilarRequest),
    ]:
        ranking = getattr(ranker, name)(**asked, **rules)
        expected = [{"item": i, "score": pytest.approx(s)} | shown for i, s, shown in ranking]
        assert expected
        flags = [f"--{key}={value}" for key, value in asked.items()]
        assert json.loads(linrank_command(name, "shop", *flags, *words.split()).out) == expected
        request = parse(kind, json.dumps(asked | rules).encode())
        assert getattr(service, name)(request, 100).body == {"items": expected}


def test_the_command_needs_no_user_and_refuses_bad_rules(linrank_command):
    stock()[0].save("shop")
    done = linrank_command("rank", "shop", "--json")
    assert [each["item"] for each in json.loads(done.out)] == [
        each.item for each in stock()[0].rank(top=10)
    ]
    assert "unknown" not in done.err
    assert "No item" in linrank_command("rank", "shop", "--where", "brand=nobody's").err
    for words, named in [
        ("--where price<3", "no condition"),
        ("--where price<=3 --where price<=4", "twice"),
        ("--max-per brand", "--max-per brand has no value"),
        ("--max-per brand=two", "--max-per: 'brand' has 'two'"),
        ("--context Brnd=acme", "did you mean 'brand'"),
    ]:
        assert named in linrank_command("rank", "shop", *words.split(), fails=True).err
