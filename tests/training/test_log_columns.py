"""Labels, side tables and the options that name their columns."""

import numpy as np
import pandas as pd
import pytest

from linrank import Ranker
from linrank.errors import InputError

RANDOM = np.random.default_rng(0)
LOG = pd.DataFrame(
    {
        "user": RANDOM.integers(20, size=200),
        "item": RANDOM.integers(10, size=200),
        "price": RANDOM.uniform(1, 99, 200).round(2),
        "y": RANDOM.integers(2, size=200),
    }
)
USERS = pd.DataFrame({"user": range(20), "country": list("ab") * 10, "age": range(20, 40)})
ITEMS = pd.DataFrame({"item": range(10), "size": [1, 2] * 5, "Country": list("cd") * 5})


def fitted(log=LOG, users=None, items=None, **options):
    options = {"label": "y", "user": "user", "item": "item", "holdout": 0} | options
    return Ranker("lr", solver="sgd", epochs=2, **options).fit(log, users, items)


def feature_kinds(ranker):
    schema = ranker.model.schema
    return {name: schema.columns[name].kind for name in schema.features}


@pytest.mark.parametrize(("scale", "dtype"), [(1e6, np.float32), (1e17, np.float64)])
def test_a_large_label_is_a_value_and_no_id(scale, dtype):
    log = LOG.assign(y=(LOG.price * scale).astype(dtype))
    assert fitted(log).scored(log).labels.tolist() == log.y.tolist()
    scored = fitted(log, threshold=50 * scale).scored(log)
    assert scored.labels.tolist() == (LOG.price >= 50).tolist()


@pytest.mark.parametrize(
    ("label", "fault"), [(None, "no label"), ("n/a", "no label"), ("x", "'x'"), ("inf", "inf")]
)
def test_a_faulty_value_is_refused_with_its_row(label, fault):
    with pytest.raises(InputError, match=f"row 2: column 'y' has.* {fault}"):
        fitted(LOG.assign(y=[1.5, label, *LOG.price[2:]]))


@pytest.mark.parametrize(("threshold", "side"), [(2, "below 2"), (0, "at or above 0")])
def test_a_threshold_must_split_the_labels(threshold, side):
    with pytest.raises(InputError, match=f"every 'y' is {side}"):
        fitted(threshold=threshold)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label": "price", "categorical": "price"}, "task='multiclass'"),
        ({"time": "price", "categorical": "price"}, "is the time column"),
        ({"numeric": "user"}, "is the user column"),
        ({"columns": "a,b,c,d"}, "only CSV and TSV files take `columns`"),
    ],
)
def test_an_option_that_would_do_nothing_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        fitted(**options)


@pytest.mark.parametrize("source", [LOG.to_dict(), [LOG, LOG], None])
def test_what_is_no_table_is_refused(source):
    with pytest.raises(InputError, match="cannot be read as a table"):
        fitted(source)


def test_columns_may_be_named_by_numbers():
    ranker = fitted(LOG.set_axis(range(4), axis=1), label=3, user=0, item=1, ignore=2)
    assert ranker.model.schema.features == ["0", "1"]


def test_durations_are_seconds():
    log = LOG.assign(price=pd.to_timedelta(LOG.price, unit="s"))
    ranker, expected = fitted(log), fitted().predict(LOG)
    for rows in log, log.to_dict("records"), LOG:
        np.testing.assert_allclose(ranker.predict(rows), expected)
    np.testing.assert_allclose(fitted(log, label="price").scored(log).labels, LOG.price, atol=1e-5)


def test_a_quantity_that_is_read_as_categories_is_remarked_on(caplog):
    ranker = fitted(LOG.assign(price=LOG.price.astype(object).where(LOG.y > 0, "unknown")))
    assert feature_kinds(ranker)["price"] == "category"
    assert "'price' is read as categories, since it has values such as 'unknown'" in caplog.text


def test_side_tables_need_no_header(tmp_path):
    paths = [tmp_path / name for name in ("log.csv", "users.csv", "items.csv")]
    for table, path in zip((LOG, USERS, ITEMS), paths, strict=True):
        table.to_csv(path, header=False, index=False)
    ranker = fitted(*paths, user="c0", item="c1", label="c3")
    assert list(feature_kinds(ranker))[3:] == ["user_c1", "user_c2", "item_c1", "item_c2"]
    assert ranker.predict(paths[0]).tolist() == fitted(LOG, USERS, ITEMS).predict(LOG).tolist()
    paths[1].write_text("user,1,2\nu1,0.5,0.25\n")
    with pytest.raises(InputError, match="line 1 has numbers for column names"):
        fitted(users=paths[1])


@pytest.mark.parametrize(("ignored", "kept"), [("country", []), ("user_country", ["item_country"])])
def test_a_column_of_both_side_tables_goes_by_either_name(ignored, kept):
    ranker = fitted(LOG, USERS, ITEMS.rename(columns={"Country": "country"}), ignore=ignored)
    assert [name for name in feature_kinds(ranker) if "country" in name] == kept


def test_the_log_overrides_a_side_table_in_any_letter_case():
    ranker = fitted(LOG.assign(Country="z"), USERS)
    assert list(feature_kinds(ranker)) == ["user", "item", "price", "Country", "age"]


def test_a_side_table_without_its_id_column_is_refused():
    with pytest.raises(InputError, match="the table of users has no column 'user' to join on"):
        fitted(users=USERS.set_index("user"))


@pytest.mark.parametrize(("no", "yes", "stray"), [(0, 1, 2), (0, 1, 0.5), ("no", "yes", "yse")])
@pytest.mark.parametrize("row", [3, 59_000])
def test_one_stray_label_does_not_change_the_task(no, yes, stray, row):
    labels = [no] * 59_500 + [yes] * 500
    labels[1], labels[row] = yes, stray
    log = {"x": np.arange(60_000) % 3, "y": list(map(str, labels))}
    with pytest.raises(InputError, match=f"but also '{stray}' in 1 of 60,000 rows"):
        Ranker("lr", label="y").fit(log)
    task = "multiclass" if no else "regression"
    assert Ranker("lr", label="y", task=task, holdout=0).fit(log).inspect()["task"] == task


@pytest.mark.parametrize(
    "words", [["--positive", "buy", "--positive", "cart"], ["--positive", "buy,cart"]]
)
def test_several_labels_may_be_positive(words, linrank_command):
    from linrank import load

    log = LOG.assign(y=np.array(["buy", "cart", "view", "view"])[LOG.item % 4])
    log.to_csv("log.csv", index=False)
    outcome = linrank_command(
        "train", "log.csv", "--label", "y", *words, "--model", "lr", "-o", "m"
    )
    assert "y = buy or cart" in outcome.out
    assert load("m").scored(log).labels.tolist() == (log.y != "view").tolist()


@pytest.mark.parametrize(
    "words",
    [
        ["train", "log.csv", "--label", "a", "--label", "b", "-o", "m"],
        ["train", "log.csv", "-o", "a", "--output", "b"],
        ["train", "log.csv", "-o", "m", "--stream", "--no-stream"],
        ["rank", "m", "--user", "1", "--user", "2"],
    ],
)
def test_any_other_repeat_is_refused(words, linrank_command):
    assert "given 2 times" in linrank_command(*words, fails=True).err


@pytest.mark.parametrize("heavy", [1e12, 1e15, 1e25])
def test_only_the_ratios_of_huge_weights_matter(heavy):
    ranker, ratios = fitted(), RANDOM.uniform(1, 3, 200)
    usual, huge = (
        ranker.evaluate(LOG.assign(w=ratios * scale), weight="w") for scale in (100, heavy)
    )
    for name in "auc", "gauc", "ndcg":
        assert huge[name] == pytest.approx(usual[name], abs=1e-9)


def test_a_few_stray_labels_are_refused_too():
    with pytest.raises(InputError, match="but also '2' in 2 of 1,500 rows"):
        Ranker("lr", label="y").fit(
            {"x": np.arange(1500) % 3, "y": [0] * 1183 + [1] * 315 + [2] * 2}
        )
