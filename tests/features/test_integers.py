"""Whole numbers may be codes or quantities, whatever their column is called."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import linrank
from linrank import FeatureEncoder, Ranker


def brands(n_rows, seed, first=0):
    rates, random = np.random.default_rng(0).beta(1, 2, 600), np.random.default_rng(seed)
    brand = random.integers(first, first + 500, n_rows)
    return pl.DataFrame({"brand": brand, "click": random.random(n_rows) < rates[brand]})


@pytest.mark.parametrize("in_a_side_table", [False, True])
def test_evenly_used_codes_are_learnt_whatever_their_name(in_a_side_table):
    def auc(name):
        log, test = (brands(20_000, seed).rename({"brand": name}) for seed in (1, 2))
        if not in_a_side_table:
            return Ranker("lr", label="click").fit(log).evaluate(test)["auc"]
        items = log.with_row_index("item").drop("click")
        ranker = Ranker("lr", label="click", item="item")
        ranker.fit(log.with_row_index("item").drop(name), items=items)
        return ranker.evaluate(test.with_columns(item=-1))["auc"]

    assert auc("brand") == pytest.approx(auc("brand_id"), abs=0.01)
    assert auc("brand") > 0.75


def test_codes_survive_saving_and_new_ones_join(tmp_path):
    ranker, later = Ranker("lr", label="click").fit(brands(20_000, 1)), brands(20_000, 2, 100)
    ranker.save(tmp_path / "model")
    assert_allclose(linrank.load(tmp_path / "model").predict(later), ranker.predict(later))
    assert ranker.update(later).report["new_features"] == 100
    assert ranker.evaluate(brands(20_000, 3, 100).filter(pl.col("brand") >= 500))["auc"] > 0.73


def test_a_column_that_is_said_to_be_numeric_has_only_bins():
    assert FeatureEncoder(numeric=["brand"]).fit_transform(brands(9000, 1)[["brand"]]).shape[1] < 70


@pytest.mark.parametrize("n_items", [5, 50, 500])
def test_running_counts_are_numbers(n_items):
    random = np.random.default_rng(0)
    log = pl.DataFrame(
        {"item": random.zipf(1.3, 30_000) % n_items, "hit": random.random(30_000) < 0.1}
    )
    counts = log.select(
        shown=pl.int_range(pl.len()).over("item"), clicked=pl.col("hit").cum_sum().over("item")
    )
    assert FeatureEncoder().fit(counts).kinds_ == {"shown": "number", "clicked": "number"}


def test_skewed_codes_are_still_codes_in_a_file_that_is_sorted_by_them():
    random = np.random.default_rng(0)
    log = {"brand": np.sort(random.permutation(500)[random.zipf(1.3, 20_000) % 500])}
    assert FeatureEncoder().fit_transform(log).shape[1] > 450
