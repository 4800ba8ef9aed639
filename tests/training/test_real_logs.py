"""From files to models: saved in another way, the same rows give the same scores."""

import numpy as np
import polars as pl
import pytest

from linrank import Ranker, load
from linrank.errors import InputError

ROLES = {"label": "click", "user": "user", "item": "item"}


@pytest.fixture(scope="module")
def log():
    random = np.random.default_rng(0)
    columns = {
        "user": [f"{number:03}" for number in random.integers(20, size=200)],
        "item": random.integers(10, size=200) + 2**60,
        "price": random.uniform(1, 2000, 200).round(2),
        "seen": (random.integers(10**7, size=200) * 10**6).astype("datetime64[us]"),
        "member": random.random(200) < 0.5,
        "click": random.integers(2, size=200),
    }
    return pl.DataFrame(columns)


def fitted(source, **sides):
    return Ranker("lr", **ROLES, solver="sgd", epochs=2, holdout=0).fit(source, **sides)


def test_every_form_gives_the_same_model_and_the_same_scores(log, tmp_path):
    log.write_csv(tmp_path / "plain.csv")
    log.write_parquet(tmp_path / "log.parquet")
    log.write_ndjson(tmp_path / "log.jsonl")
    log.with_columns(pl.col("click").replace_strict({0: "no", 1: "yes"})).write_csv(
        tmp_path / "german.csv", separator=";", decimal_comma=True, datetime_format="%d.%m.%Y %T"
    )
    log.to_pandas().replace({"click": {0: -1}}).to_csv(tmp_path / "pandas.tsv.gz", sep="\t")
    sources = [log.to_pandas(), log.to_dicts(), *tmp_path.iterdir()]
    expected = fitted(log).predict(log)
    for source in sources:
        fitted(source).save(tmp_path / "model")
        ranker = load(tmp_path / "model")
        for rows in sources:
            np.testing.assert_allclose(ranker.predict(rows), expected, rtol=1e-6)


def test_a_headerless_file_is_scored_with_or_without_its_label(data, tmp_path):
    rows = (data / "adult" / "adult.data").read_text().splitlines()[:500]
    (tmp_path / "train").write_text("\n".join(rows))
    (tmp_path / "new").write_text("\n".join(row.rpartition(",")[0] for row in rows))
    ranker = Ranker("lr", label="C14", positive=">50K", holdout=0).fit(tmp_path / "train")
    assert ranker.predict(tmp_path / "new").tolist() == ranker.predict(tmp_path / "train").tolist()
    with pytest.raises(InputError, match=r"adult.test, line 2: .* '<=50K.', never seen"):
        ranker.evaluate(data / "adult" / "adult.test")


def test_side_tables(log, tmp_path, caplog):
    (tmp_path / "users.csv").write_text("user,city\n007,Oslo\n7,Oslo\n\n007,Rome\n")
    with pytest.raises(InputError, match=r"(?=.*line 5)(?=.*'007')"):
        fitted(log, users=tmp_path / "users.csv")
    fitted(log, users={"USER": ["007", "7"], "city": ["Oslo", "Oslo"]})
    assert f"19 user ids, in {(log['user'] != '007').sum()} rows" in caplog.text
