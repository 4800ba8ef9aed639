"""The encoder, read back through its features' names."""

from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from linrank import FeatureEncoder, InputError
from linrank.features.tallies import NumberTally, Tally
from linrank.features.vocabulary import Text, intern


def named_rows(encoder, table):
    names, matrix = encoder.get_feature_names_out(), encoder.transform(table)
    return [
        dict(zip(names[row.indices], row.data.round(4).tolist(), strict=True))
        for row in matrix.astype(float)
    ]


def test_rare_unseen_and_missing_values():
    encoder = FeatureEncoder(min_count=2).fit({"city": ["Oslo", "Oslo", "Rome", None, None]})
    rows = named_rows(encoder, {"city": ["Oslo", "Rome", "Lima", None]})
    assert rows == [{"city=Oslo": 1}, {"city=(rare)": 1}, {"city=(rare)": 1}, {"city=(missing)": 1}]


def test_the_cap_keeps_the_commonest_values():
    encoder = FeatureEncoder(min_count=1, max_values=2).fit({"c": list("abbcccdddd")})
    assert list(encoder.get_feature_names_out()) == ["c=(rare)", "c=d", "c=c"]


def test_each_number_falls_in_the_bin_that_names_it():
    prices = np.random.default_rng(0).lognormal(3, 2, 4000)
    encoder = FeatureEncoder(bins=10).fit({"price": prices})
    rows = named_rows(encoder, {"price": [*prices[:300], None]})
    assert rows.pop() == {"price=(missing)": 1}
    for price, (name,) in zip(prices, rows, strict=False):
        low, high = map(float, name.removeprefix("price=[").removesuffix(")").split(","))
        assert low <= price < high
    assert encoder.transform({"price": prices}).sum(axis=0).max() < 800


@pytest.mark.parametrize(
    "column",
    [
        ["27|9", "9", ""],
        ["[27, 9]", "[9]", "[]"],
        ["['27', '9']", '["9"]', None],
        [[27, 9, 9], [9], []],
    ],
)
def test_tag_lists_in_every_spelling(column):
    encoder = FeatureEncoder(min_count=1).fit({"t": column})
    assert encoder.kinds_ == {"t": "tags"}
    expected = [{"t=27": 0.7071, "t=9": 0.7071}, {"t=9": 1}, {"t=(missing)": 1}]
    assert named_rows(encoder, {"t": column}) == expected


@given(st.integers(400_000_000, 4_000_000_000))
def test_hour_and_weekday_match_the_calendar(seconds):
    moment = datetime.fromtimestamp(seconds, UTC)
    expected = [{f"ts.hour={moment.hour}": 1, f"ts.weekday={moment:%A}": 1}]
    for value in (seconds, seconds * 1000, moment, moment.isoformat()):
        assert named_rows(FeatureEncoder().fit({"ts": [value]}), {"ts": [value]}) == expected


def test_crosses_of_two_and_three_columns_and_of_tags():
    table = {"a": ["x", "y"], "b": ["p", "q"], "t": ["m|n", "m"]}
    encoder = FeatureEncoder(min_count=1, cross=[("a", "b", "t")]).fit(table)
    seen, new = named_rows(encoder, {"a": ["x", "x"], "b": ["p", "q"], "t": ["m|n", "m"]})
    assert {name: value for name, value in seen.items() if "×" in name} == {
        "a×b=x × p": 1,
        "a×b×t=x × p × m": 0.7071,
        "a×b×t=x × p × n": 0.7071,
    }
    assert [name for name in new if "×" in name] == ["a×b=(rare)", "a×b×t=(rare)"]
    assert len(set(FeatureEncoder(cross="all").fit(table).fields_)) == 6


def test_long_integer_ids_stay_distinct():
    ids = pl.Series([2**62, 2**62 + 1] * 2)
    encoder = FeatureEncoder().fit({"account": ids})
    assert named_rows(encoder, {"account": ids[:2]}) == [{f"account={each}": 1} for each in ids[:2]]


def test_overrides_win_and_unknown_names_are_listed():
    table = {"size": [1, 2, 3], "note": ["a", "b", "c"]}
    assert FeatureEncoder(categorical=["size"], ignore=["note"]).fit(table).kinds_ == {
        "size": "category"
    }
    with pytest.raises(InputError, match=r"'sise'.*size, note"):
        FeatureEncoder(categorical=["sise"]).fit(table)


@given(st.lists(st.text(max_size=20)))
def test_interning_agrees_with_a_dict(strings):
    values, codes = intern(Text.of(strings))
    assert values.strings() == list(dict.fromkeys(strings))
    assert [values[code] for code in codes] == strings


def test_a_tally_stays_bounded_and_keeps_the_common_keys():
    tally = Tally(limit=100)
    for chunk in range(50):
        tally.add(np.concatenate([np.arange(5), 1000 * (chunk + 1) + np.arange(150)]))
        assert len(tally.keys) <= 355
    common = tally.common(2, 100)
    assert dict(zip(tally.keys[common], tally.counts[common], strict=True)) == dict.fromkeys(
        range(5), 50
    )


def test_a_tally_of_numbers_stays_bounded_and_keeps_the_quantiles(monkeypatch):
    monkeypatch.setattr(NumberTally, "_MOST", 4000)
    tally, values = NumberTally(), np.random.default_rng(0).normal(size=(40, 2000))
    for chunk in values:
        tally.add(chunk)
    assert len(tally.values) <= 6000
    quartiles = np.quantile(np.repeat(tally.values, tally.counts), [0.25, 0.5, 0.75])
    np.testing.assert_allclose(quartiles, np.quantile(values, [0.25, 0.5, 0.75]), atol=0.02)
