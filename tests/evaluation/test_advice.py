import numpy as np
import pytest

from linrank import Ranker

ROWS = 3000


def columns(**more):
    random = np.random.default_rng(0)
    user, item = random.integers(100, size=ROWS), random.integers(30, size=ROWS)
    click = np.sort(random.random(ROWS) < 0.1).astype(int)  # The file is sorted by its label.
    honest = {
        "user": [f"u{n}" for n in user],
        "item": [f"i{n}" for n in item],
        "age": 20 + user % 40 + 0.5,
        "price": random.lognormal(size=ROWS) + click,
        "click": click,
    }
    return honest | {name: make(click, random) for name, make in more.items()}


def advice(table, model="fm", label="click", **options):
    ranker = Ranker(model, label=label, solver="sgd", epochs=1, holdout=0, **options)
    return ranker.fit(table).report["advice"]


def test_an_honest_log_gets_no_advice():
    assert advice(columns(), user="user", item="item") == []


@pytest.mark.parametrize(
    ("cross", "warned"), [((), True), (["user,age"], True), (["age,item"], False), ("all", False)]
)
def test_lr_needs_a_cross_of_user_and_item(cross, warned):
    found = advice(columns(), "lr", user="user", item="item", cross=cross)
    assert any("same order" in each for each in found) == warned


def test_lr_with_no_items_to_order_is_left_alone():
    assert advice(columns(), "lr") == []


@pytest.mark.parametrize(
    "leak",
    [
        lambda click, random: np.where(click ^ (random.random(ROWS) < 0.005), "paid", "none"),
        lambda click, random: click * random.lognormal(size=ROWS),
        lambda click, random: np.where(click, random.random(ROWS), np.nan),
    ],
    ids=["text", "amount", "missing"],
)
def test_a_column_that_all_but_equals_the_label_is_named(leak, caplog):
    (found,) = advice(columns(receipt=leak))
    assert "'receipt' all but equals the label" in found
    assert found in caplog.text


def test_a_copy_of_a_quantity_is_named():
    table = columns()
    (found,) = advice(table | {"with_tax": table["price"] * 1.2}, label="price")
    assert "'with_tax' all but equals the label" in found


@pytest.mark.parametrize("min_count", [1, 2])
@pytest.mark.parametrize(
    "unique",
    [
        lambda click, random: [f"request-{n}" for n in range(ROWS)],
        lambda click, random: random.permutation(ROWS),
    ],
    ids=["text", "row number"],
)
def test_a_column_that_is_unique_per_row_is_named(unique, min_count):
    (found,) = advice(columns(line=unique), min_count=min_count)
    assert "'line' is unique per row" in found


def test_real_tables_get_no_false_alarm(data):
    assert advice(data / "bank" / "bank-full.csv", label="y") == []
