"""``similar``, against cosines worked out from the model's weights."""

import json

import numpy as np
import polars as pl
import pytest
from varied_shop import ITEMS, trained

from linrank import InputError, Ranker


def test_scores_are_cosines_of_the_items_factors():
    random = np.random.default_rng(0)
    users, kinds = random.integers(60, size=(2, 8000))
    items = [f"{'abc'[kind % 3]}{kind % 10}" for kind in kinds]
    log = {"user": users, "item": ["rare", "scarce", *items[2:]], "y": users % 3 == kinds % 3}
    ranker = Ranker(label="y", user="user", item="item", solver="sgd", epochs=10, holdout=0)
    ranker.fit(pl.DataFrame(log))
    model = ranker.model
    names = map(model.encoding.feature_name, range(model.encoding.n_features))
    factors = dict(zip(names, model.weights.factors[:, 0], strict=True))
    units = {item: (v := factors[f"item={item}"]) / np.linalg.norm(v) for item in set(items)}
    expected = {item: units["a0"] @ unit for item, unit in units.items() if item != "a0"}
    found = {each.item: each.score for each in ranker.similar("a0", top=None)}
    assert found == pytest.approx(expected, abs=1e-5)
    assert {each.item for each in ranker.similar("a0", top=9)} == {f"a{n}" for n in range(1, 10)}
    listed = ranker.similar("a0", candidates=["rare", "a0"])
    assert [each[:2] for each in listed] == [("a0", pytest.approx(1)), ("rare", 0)]
    with pytest.raises(InputError, match="too little of the item 'rare'"):
        ranker.similar("rare")


@pytest.mark.parametrize("name", ["fm", "fm crossed", "ffm", "ffm crossed"])
def test_a_new_item_is_compared_by_its_columns(name):
    ranker, table = trained(name), trained(name).model.items.table
    columns = {name: table[name].cell(len(ITEMS) - 1) for name in ("brand", "styles", "price")}
    unsold = ranker.similar(ITEMS[-1], top=5)
    assert unsold[0].shown == {"title": f"Thing no. {unsold[0].item}"}
    for new in (columns, columns | {"ITEM": "just in"}):
        assert ranker.similar(new, top=5, exclude=ITEMS[-1]) == unsold
    twin = ranker.similar(ITEMS[-1], candidates=[100, {"item": "twin"} | columns])[0]
    assert twin[:2] == ("twin", pytest.approx(1))


def test_what_cannot_be_compared_is_refused(linrank_command):
    with pytest.raises(InputError, match="no latent vectors"):
        trained("lr").similar(100)
    with pytest.raises(InputError, match="'item'"):
        trained("fm").similar([100, 101])
    with pytest.raises(InputError, match="the item has 'brnd'"):
        trained("fm").similar({"item": 100, "brnd": "acme"})
    trained("fm").save("shop")
    assert (
        "does not know the item '5'"
        in linrank_command("similar", "shop", "--item=5", fails=True).err
    )
    assert "--item ID" in linrank_command("similar", "shop", fails=True).err
    found = json.loads(linrank_command("similar", "shop", "--column=brand=acme", "--json").out)
    assert [each["item"] for each in found] == [
        each.item for each in trained("fm").similar({"brand": "acme"})
    ]
