import subprocess
import sys
from pathlib import Path

import awkward_shop as shop
import numpy as np
import polars as pl
import pytest
from scipy.special import expit

from linrank import InputError, Ranker
from linrank.files import adding_to
from linrank.inference import vectors
from linrank.inference.vectors import export_vectors

CONTEXT = {
    "class": "北京",
    "unit price": 0.25,
    "when": "2024-01-05 21:00",
    "Moods": "noir|科幻",
    "shelf": 7,
}


def read(path):
    frame = pl.read_parquet(path)
    return frame["id"].to_list(), frame["vector"].to_numpy()


def check_against_rank(ranker, folder, context):
    (items, item_vectors), (users, user_vectors) = (
        read(folder / f"{side}.parquet") for side in ("items", "users")
    )
    new_user = ("a newcomer", read(folder / "new_user.parquet")[1][0])
    for user, vector in [*list(zip(users, user_vectors, strict=True))[:50], new_user]:
        scores = item_vectors @ vector
        scores = expit(scores) if ranker.model.target.task == "binary" else scores
        ranking = ranker.rank(user, context=context)
        assert len(ranking) == len(items)
        in_order = scores[[items.index(each.item) for each in ranking]]
        shop.assert_close(in_order, np.array([each.score for each in ranking]))
        shop.assert_close(in_order[:10], -np.sort(-scores)[:10])
    return users


@pytest.mark.parametrize(
    "case", [case for case in shop.CASES if "softmax" not in case and "rates" not in case]
)
def test_inner_products_are_the_scores_of_rank(tmp_path, monkeypatch, case):
    monkeypatch.setattr(vectors, "_FLOATS_PER_BATCH", 300)
    export_vectors(shop.trained(case), tmp_path / "vectors", CONTEXT)
    users = check_against_rank(shop.trained(case), tmp_path / "vectors", CONTEXT)
    assert sorted(users) == sorted(f"用户{number}" for number in range(42))


def test_context_overrides_stored_columns_of_either_side(tmp_path):
    context = CONTEXT | {"AGE": 30, "tags": ["drama"]}
    export_vectors(shop.trained("ffm"), tmp_path, context)
    check_against_rank(shop.trained("ffm"), tmp_path, context)


def test_a_model_without_users_has_one_query_vector(tmp_path):
    log = shop.tables()[0].select("item", "class", "click")
    ranker = Ranker("fm", label="click", item="item", solver="sgd").fit(log)
    export_vectors(ranker, tmp_path, {"class": "Oslo"})
    assert not (tmp_path / "users.parquet").exists()
    (items, item_vectors), (_, query) = (
        read(tmp_path / f"{n}.parquet") for n in ("items", "new_user")
    )
    expected = ranker.predict([{"item": item, "class": "Oslo"} for item in items])
    shop.assert_close(expit(item_vectors @ query[0]), expected)


@pytest.mark.parametrize("kind", ["fm", "ffm"])
def test_movielens_vectors_give_the_top_ten_of_rank(linrank_command, tmp_path, data, kind):
    folder = data / "movielens-small"
    roles = {"label": "rating", "user": "userId", "item": "movieId", "time": "timestamp"}
    ranker = Ranker(kind, **roles, threshold=4, solver="sgd", epochs=3, holdout=0)
    ranker.fit(folder / "ratings.csv", items=folder / "movies.csv").save("movies.linrank")
    linrank_command("export", "movies.linrank", "--to", "vectors", "-o", "index/today")
    items, item_vectors = read("index/today/items.parquet")
    users, user_vectors = read("index/today/users.parquet")
    for user, vector in zip(users[::20], user_vectors[::20], strict=True):
        best = np.argsort(-(item_vectors @ vector), kind="stable")[:10]
        assert [items[place] for place in best] == [each.item for each in ranker.rank(user, top=10)]


@pytest.mark.parametrize(
    ("options", "context", "message"),
    [
        ({"cross": [("age", "tags")]}, CONTEXT, "age×tags ties users to items"),
        ({"label": "outcome"}, CONTEXT, "several classes"),
        ({}, {"class": "Oslo"}, "needs 'unit price', 'when', 'Moods'"),
        ({}, CONTEXT | {"item": 3}, "take 'item' out of the context"),
    ],
)
def test_what_cannot_be_split_is_refused(tmp_path, options, context, message):
    with pytest.raises(InputError, match=message):
        export_vectors(shop.fit("lr", **options), tmp_path / "vectors", context)
    assert not list(tmp_path.iterdir())


def test_without_tensorflow_vectors_work_and_savedmodel_names_the_extra(tmp_path):
    shop.trained("fm").save(tmp_path / "model")
    program = "import sys; sys.modules['tensorflow'] = None; from linrank.cli import main; main()"

    def export(*words):
        command = [sys.executable, "-c", program, "export", "model", *words]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    refused = export("--to", "savedmodel", "-o", "saved")
    assert refused.returncode == 1
    assert refused.stderr.count("\n") == 1
    assert "'tensorflow' extra" in refused.stderr
    context = [f"--context={name}={value}" for name, value in CONTEXT.items()]
    assert export("--to", "vectors", "-o", ".", *context).returncode == 0
    check_against_rank(shop.trained("fm"), tmp_path, CONTEXT)
    assert {path.name for path in tmp_path.iterdir()} == {"model", *vectors.FILES}


def test_an_export_replaces_nothing(tmp_path):
    (tmp_path / "users.parquet").write_text("mine")
    for folder, message in (
        (tmp_path, "already holds"),
        (tmp_path / "users.parquet", "not a folder"),
    ):
        with pytest.raises(InputError, match=message):
            export_vectors(shop.trained("fm"), folder, CONTEXT)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize("folder", [".", "new"])
@pytest.mark.parametrize("while_moving", [False, True])
def test_an_interrupted_export_leaves_nothing(tmp_path, monkeypatch, folder, while_moving):
    rename = Path.rename

    def interrupted_rename(path, target):
        if Path(target).name in ("second", "new"):
            raise KeyboardInterrupt
        return rename(path, target)

    def export():
        with adding_to(tmp_path / folder, ["first", "second"]) as draft:
            (draft / "first").touch()
            (draft / "second").touch()
            if not while_moving:
                raise KeyboardInterrupt

    monkeypatch.setattr(Path, "rename", interrupted_rename)
    with pytest.raises(KeyboardInterrupt):
        export()
    assert not list(tmp_path.iterdir())
