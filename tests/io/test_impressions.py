"""A log with a row for each request trains as the same log with a row for each item does."""

import json
import random

import numpy as np
import polars as pl
import pytest

import linrank
from linrank import Ranker
from linrank.errors import InputError

SHOWN = [random.Random(n).sample(range(10, 30), n % 6) for n in range(90)]
LABELS = [
    [int((item + n) % 5 == 0 or item < 13) for item in items] for n, items in enumerate(SHOWN)
]
PAIRS = [list(zip(*pair, strict=True)) for pair in zip(SHOWN, LABELS, strict=True)]
CLICKED = [[item for item, label in pairs if label] for pairs in PAIRS]
USERS = [f"u{n % 7}" for n in range(90)]
FLAT = [
    {"user": user, "item": item, "click": label}
    for user, pairs in zip(USERS, PAIRS, strict=True)
    for item, label in pairs
]


def spelled(spell, lists):
    return [spell(list(map(str, each))) for each in lists]


FORMS = {
    "clicked ids": {"item": SHOWN, "click": CLICKED},
    "a label for each": {"item": SHOWN, "click": LABELS},
    "spaces": {"item": spelled(" ".join, SHOWN), "click": spelled(" ".join, CLICKED)},
    "bars": {"item": spelled("|".join, SHOWN), "click": spelled("|".join, LABELS)},
    "NumPy's": {
        "item": [str(np.array(each, int)) for each in SHOWN],
        "click": [str(np.array(each, int)) for each in CLICKED],
    },
    "suffixes": {"item": [" ".join(f"{i}-{y}" for i, y in pairs) for pairs in PAIRS]},
}


def fit(log, item="item", label="click", **options):
    return Ranker("lr", user="user", item=item, label=label, holdout=0, **options).fit(log)


@pytest.fixture(scope="module")
def expected():
    return fit(FLAT).predict(FLAT)


@pytest.mark.parametrize("form", FORMS)
def test_lists_are_expanded_for_training_and_later(tmp_path, small_pieces, expected, form):
    frame, path = pl.DataFrame({"user": USERS} | FORMS[form]), tmp_path / "log"
    (frame.write_csv if frame["item"].dtype == pl.String else frame.write_parquet)(path)
    fit(path).save(tmp_path / "m")
    ranker = linrank.load(tmp_path / "m")
    for rows in path, FLAT, pl.DataFrame(FLAT):
        np.testing.assert_allclose(ranker.predict(rows), expected, rtol=1e-4)
    assert ranker.evaluate(path)["auc"] == pytest.approx(ranker.evaluate(pl.DataFrame(FLAT))["auc"])


def test_a_list_of_objects(write, expected):
    records = (
        {"user": user, "results": [{"id": item, "click": bool(y)} for item, y in pairs]}
        for user, pairs in zip(USERS, PAIRS, strict=True)
    )
    path = write("\n".join(map(json.dumps, records)))
    ranker = fit(path, "results.id", "results.click")
    np.testing.assert_allclose(ranker.predict(path), expected, rtol=1e-4)


def test_lists_side_by_side_and_one_clicked_id():
    firsts = [clicked[0] if clicked else None for clicked in CLICKED]
    slots = [list(range(len(items))) for items in SHOWN]
    log = {"user": USERS, "item": spelled(",".join, SHOWN), "slot": slots, "click": firsts}
    flat = [
        {"user": user, "item": item, "slot": slot, "click": int(item == first)}
        for user, items, first in zip(USERS, SHOWN, firsts, strict=True)
        for slot, item in enumerate(items)
    ]
    ranker = fit(log, expand="slot,item")
    np.testing.assert_allclose(ranker.predict(flat), fit(flat).predict(flat), rtol=1e-4)
    slots[8] = [0]
    with pytest.raises(InputError, match="row 9 has 2 items in 'item', but 1 in 'slot'"):
        fit(log, expand=["item", "slot"])


def test_a_fault_is_placed_at_its_request(write):
    path = write("user,item\n" + "a,N1-0 N2-1\n" * 5000 + "b,N1-0 N2\n")
    with pytest.raises(InputError, match="line 5002: column 'click' has no label"):
        fit(path, expand=["item"])


def test_lists_that_may_be_ids_are_reported(caplog):
    fit({"user": USERS, "item": spelled("|".join, SHOWN), "click": [0, 1] * 45})
    assert "'item' looks like lists" in caplog.text


def test_clicks_on_items_that_were_not_shown_are_reported(caplog):
    fit({"user": USERS, "item": SHOWN, "click": [[*clicked, 99] for clicked in CLICKED]})
    assert "'click' names items that are not in 'item'" in caplog.text
