import numpy as np
import orders
import polars as pl
import pytest
import tensorflow as tf
from feed import DAY, EARLIER, FEED, LATER, ROLES
from numpy.testing import assert_allclose

from linrank import Ranker, defaults
from linrank.features import history
from linrank.keras import export_savedmodel


def with_context(log):
    places = np.arange(len(log)) % 5 + 1
    return log.with_columns(slot=places, price=np.random.default_rng(0).lognormal(size=len(log)))


@pytest.mark.parametrize(("model", "most_events"), [("lr", 10**6), ("fm", 3000), ("ffm", 10**6)])
def test_a_savedmodel_carries_the_history(model, most_events, monkeypatch, tmp_path):
    monkeypatch.setattr(history, "MOST_EVENTS", most_events)
    monkeypatch.setattr(defaults, "PLAIN_SHARES", [0.3])
    options = ROLES | {"position": "slot", "history": True, "epochs": 2}
    ranker = Ranker(model, **options).fit(with_context(EARLIER)).observe(with_context(LATER[:900]))
    described = export_savedmodel(ranker, tmp_path / "saved")["signatures"]
    rows = with_context(
        pl.concat([FEED[::37], FEED[:9].with_columns(pl.col("ts") - DAY, user=pl.lit("new"))])
    )
    assert set(described["serving_default"]) == {"user", "item", "price"}
    for name, signature in tf.saved_model.load(str(tmp_path / "saved")).signatures.items():
        given = {
            n: tf.constant(rows[n].to_list(), each["dtype"]) for n, each in described[name].items()
        }
        assert_allclose(signature(**given)["score"], ranker.predict(rows[list(given)]), atol=2e-5)


@pytest.mark.parametrize("most_events", [10**6, 3000])
def test_a_savedmodel_carries_latest_items_and_places_new_ones(most_events, monkeypatch, tmp_path):
    monkeypatch.setattr(history, "MOST_EVENTS", most_events)
    log, new = orders.orders(), orders.catalogue(["i200", "i201"])
    ranker = Ranker(**orders.ROLES, text=["title"], holdout=0, rank=8, epochs=1)
    ranker.fit(log, items=orders.catalogue()).observe(items=new)
    rows = pl.concat([log[::41], log[-9:].with_columns(user=pl.lit("new"))])
    rows = pl.concat([rows, rows[-20:].with_columns(item=pl.lit("i200"))])
    rows = rows.join(pl.concat([orders.catalogue(), new]), "item")
    described = export_savedmodel(ranker, tmp_path / "saved")["signatures"]
    assert len(described) == 3
    for name, signature in tf.saved_model.load(str(tmp_path / "saved")).signatures.items():
        given = {
            n: tf.constant(rows[n].to_list(), each["dtype"]) for n, each in described[name].items()
        }
        assert_allclose(signature(**given)["score"], ranker.predict(rows[list(given)]), rtol=2e-4)
