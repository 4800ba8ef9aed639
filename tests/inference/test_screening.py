"""Screening a catalogue, against scoring all of it."""

import numpy as np
import pytest
from feed import DAY, EARLIER, START, with_history
from hypothesis import given
from hypothesis import strategies as st
from varied_shop import CONTEXT, trained

from linrank import Ranker
from linrank.inference import screening
from linrank.inference.screening import Screen


@given(
    seed=st.integers(0, 99),
    n_items=st.sampled_from([1, 63, 64, 700, 5000]),
    width=st.sampled_from([1, 5, 64]),
    top=st.sampled_from([1, 10, 100]),
    spread=st.sampled_from([0, 0.01, 3]),
)
def test_the_best_and_their_equals_are_among_the_contenders(seed, n_items, width, top, spread):
    random = np.random.default_rng(seed)
    # Items come in near twins, which bytes cannot tell apart. Some have no vector.
    vectors = random.normal(size=(50, width))[random.integers(50, size=n_items)]
    vectors += random.normal(0, 0.003, vectors.shape)
    vectors = (vectors * random.integers(3, size=(n_items, 1))).astype("f4")
    constants, user = random.normal(0, spread, n_items), random.normal(size=width).astype("f4")
    allowed = random.random(n_items) < 0.7
    found = Screen(vectors, constants).contenders(user, allowed, top)
    scores = constants + vectors.astype(float) @ user
    least = np.sort(scores[allowed])[-top:].min(initial=np.inf)
    assert allowed[found].all()
    assert (np.diff(found) > 0).all()
    assert set(np.flatnonzero(allowed & (scores >= least))) <= set(found)


def test_few_of_many_items_contend():
    vectors = np.random.default_rng(0).normal(size=(20_001, 64)).astype("f4")
    assert len(Screen(vectors[1:], np.zeros(20_000)).contenders(vectors[0], None, 10)) < 30


def assert_screening_changes_nothing(monkeypatch, lists):
    expected, calls, contenders = lists(), [], Screen.contenders
    monkeypatch.setattr(screening, "_FEWEST_ITEMS", 1)
    monkeypatch.setattr(Screen, "contenders", lambda *each: calls.append(1) or contenders(*each))
    assert lists() == expected
    assert calls


@pytest.mark.parametrize(
    "rules",
    [
        {},
        {"exclude": list(range(100, 155))},
        {"where": {"price": {"max": 10}}},
        {"max_per": {"brand": 1}},
        {"max_per": {"styles": 1}, "where": {"brand": "acme"}},
    ],
)
def test_lists_with_rules_are_the_same(rules, monkeypatch):
    ranker = Ranker.of(trained("fm").model).warm()

    def lists():
        ranked = [ranker.rank(f"u{n}", None, CONTEXT, n, **rules) for n in (1, 3, 9)]
        return ranked + [ranker.similar(100 + n, n, **rules) for n in (1, 3, 9)]

    assert_screening_changes_nothing(monkeypatch, lists)


@pytest.mark.parametrize("exclude_seen", [False, True])
def test_lists_with_a_history_are_the_same(exclude_seen, monkeypatch):
    ranker = Ranker.of(with_history("fm").model).warm()
    contexts = {}, {"ts": EARLIER["ts"].max() + DAY}, {"ts": START + DAY}

    def lists():
        users = "u1", "u2", "new"
        return [ranker.rank(user, None, c, 3, exclude_seen) for user in users for c in contexts]

    assert_screening_changes_nothing(monkeypatch, lists)


@pytest.mark.parametrize(("size", "level", "spread"), [(1e-4, -3, 1e-7), (1, 1e8, 1)])
def test_constants_that_float32_cannot_tell_apart_lose_no_item(size, level, spread):
    random = np.random.default_rng(0)
    for _ in range(30):
        vectors = random.normal(0, size, (5001, 16)).astype(np.float32)
        constants = random.normal(level, spread, 5000)
        best = np.argsort(constants + vectors[1:].astype(float) @ vectors[0])[-10:]
        assert set(best) <= set(Screen(vectors[1:], constants).contenders(vectors[0], None, 10))
