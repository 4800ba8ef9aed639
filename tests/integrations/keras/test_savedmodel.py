import json
import subprocess
import sys
from pathlib import Path

import awkward_shop as shop
import described_shop
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from linrank import Ranker
from linrank.keras import dataset, export_savedmodel, to_keras


def score_elsewhere(jobs):
    script = Path(__file__).with_name("score_savedmodels.py")
    done = subprocess.run(
        [sys.executable, script],
        input=json.dumps(jobs, default=str),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return [np.array(scores) for scores in json.loads(done.stdout)]


def rows_for(case, signature):
    rows = shop.requests(shop.trained(case))
    return shop.without_stored(rows) if signature == "by_id" else rows


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folders = {case: tmp_path_factory.mktemp("export") / "1" for case in shop.CASES}
    for case, folder in folders.items():
        export_savedmodel(shop.trained(case), folder)
    return folders


@pytest.fixture(scope="module")
def scored(exported):
    jobs = [(case, signature) for case in shop.CASES for signature in ("serving_default", "by_id")]
    scores = score_elsewhere([(exported[case], name, rows_for(case, name)) for case, name in jobs])
    return dict(zip(jobs, scores, strict=True))


@pytest.mark.parametrize("signature", ["serving_default", "by_id"])
@pytest.mark.parametrize("case", shop.CASES)
def test_scores_without_linrank_equal_predict(scored, case, signature):
    expected = shop.trained(case).predict(rows_for(case, signature))
    assert expected.std() > 0.05
    shop.assert_close(scored[case, signature], expected)


def test_text_vectors_and_weighted_tags_score_as_in_predict(tmp_path):
    rows, jobs, expected = described_shop.requests(), [], []
    for kind in described_shop.CASES:
        ranker = described_shop.trained(kind)
        export_savedmodel(ranker, tmp_path / kind)
        for name, own in ("serving_default", rows), ("by_id", described_shop.without_stored(rows)):
            jobs.append((tmp_path / kind, name, own))
            expected.append(ranker.predict(own))
    shop.assert_close(np.array(score_elsewhere(jobs)), np.array(expected))
    in_keras = to_keras(ranker).predict(dataset(rows, ranker=ranker), verbose=0)
    shop.assert_close(in_keras.ravel(), expected[-2])


def test_lists_that_start_with_a_blank_are_immune_to_a_servers_padding(tmp_path):
    """TensorFlow Serving widens a request's tensor by repeating its first element."""
    log = {"tags": [["a"], ["b"]] * 50, "weighted": [["a:0.5"], ["b:0.5"]] * 50, "y": [0, 1] * 50}
    ranker = Ranker("fm", label="y", task="regression", holdout=0).fit(log)  # It cannot saturate.
    export_savedmodel(ranker, tmp_path / "model")
    model = tf.saved_model.load(str(tmp_path / "model"))

    def batched(lead):
        given = {name: [lead + each for each in log[name][:2]] for name in ("tags", "weighted")}
        feed = {n: tf.pad(v, [[0, 0], [0, 3]], constant_values=v[0][0]) for n, v in given.items()}
        return model.signatures["serving_default"](**feed)["score"].numpy()

    shop.assert_close(batched([""]), ranker.predict(log)[:2])
    assert abs(batched([])[1] - ranker.predict(log)[1]) > 0.01


def test_description_maps_names_and_lists_classes(exported):
    description = json.loads((exported["softmax"] / "assets.extra/linrank.json").read_text("utf-8"))
    assert description["classes"] == ["skip", "view", "买"]
    names = {e["column"]: name for name, e in description["signatures"]["serving_default"].items()}
    assert names == {
        name: name for name in ("userId", "item", "when", "Moods", "shelf", "age", "tags")
    } | {
        "class": "column_class",
        "unit price": "unit_price",
        "用户城市": "column",
    }
    assert set(names.values()) - set(description["signatures"]["by_id"]) == {
        "age",
        "column",
        "tags",
    }


@pytest.mark.parametrize("n_rows", [0, 1])
def test_tiny_batches_and_lists_of_no_width(exported, n_rows):
    case = "ffm with crosses"
    model = tf.saved_model.load(str(exported[case]))
    feed = {
        "userId": tf.fill([n_rows], "用户1"),
        "item": tf.fill([n_rows], "2"),
        "column_class": tf.fill([n_rows], "Oslo"),
        "unit_price": tf.zeros([n_rows], tf.float64),
        "when": tf.zeros([n_rows], tf.int64),
        "Moods": tf.fill([n_rows, 0], ""),
        "shelf": tf.ones([n_rows], tf.float64),
    }
    row = {"userId": "用户1", "item": 2, "class": "Oslo", "unit price": 0, "when": 0, "Moods": []}
    expected = shop.trained(case).predict([row | {"shelf": 1}])[:n_rows]
    np.testing.assert_allclose(model.signatures["by_id"](**feed)["score"], expected, atol=1e-5)


def test_names_that_clash_and_degenerate_columns(tmp_path):
    random = np.random.default_rng(0)
    names = ["用户", "物品", "column", "a b", "a_b", "a-b", "A_b"]
    names += ["self", "7up", "_x", "score", "unknown"]
    log = {name: random.choice(["p", "q", "r"], 200).tolist() for name in names}
    log |= {"flat": [1.5] * 200, "rare": [f"v{n}" for n in range(200)], "y": [0, 1] * 100}
    options = {"numeric": ["flat"], "categorical": ["rare"], "holdout": 0, "solver": "sgd"}
    ranker = Ranker("fm", label="y", **options).fit(log)
    description = export_savedmodel(ranker, tmp_path / "model")
    assert list(description["signatures"]) == ["serving_default"]
    rows = [{name: cells[row] for name, cells in log.items()} for row in range(50)]
    (scores,) = score_elsewhere([(tmp_path / "model", "serving_default", rows)])
    shop.assert_close(scores, ranker.predict(rows))


@pytest.mark.parametrize("kind", ["lr", "fm", "ffm"])
def test_many_columns_keep_their_own_values_and_edges(tmp_path, kind):
    random = np.random.default_rng(0)
    texts, numbers = [f"t{n}" for n in range(23)], [f"n{n}" for n in range(12)]
    log = {name: random.choice(list("12abc"), 500).tolist() for name in texts}
    log |= {name: random.integers(2 + 3 * n, size=500) / 2 for n, name in enumerate(numbers)}
    options = {"categorical": texts, "numeric": numbers, "cross": [("t1", "t21"), ("t2", "n11")]}
    ranker = Ranker(kind, label="y", solver="sgd", holdout=0, **options)
    ranker.fit(log | {"y": [0, 1] * 250})
    export_savedmodel(ranker, tmp_path / "model")
    rows = {name: random.choice([*"12abc", " a", "2.0", "new", ""], 99) for name in texts}
    extremes = [np.nan, np.inf, -np.inf]
    rows |= {name: random.choice([*extremes, *np.unique(log[name])], 99) for name in numbers}
    model = tf.saved_model.load(str(tmp_path / "model"))
    scores = model.signatures["serving_default"](**rows)["score"].numpy()
    shop.assert_close(scores, ranker.predict({name: each.tolist() for name, each in rows.items()}))


@pytest.mark.parametrize("kind", ["fm", "ffm"])
def test_models_of_libsvm_and_libffm_text(tmp_path, kind):
    shop.write_sparse_text(tmp_path / "train.txt", kind, 500, 20)
    fields, indices, values = shop.write_sparse_text(tmp_path / "test.txt", kind, 100, 25)
    feed = {"indices": indices, "values": values} | ({"fields": fields} if kind == "ffm" else {})
    ranker = Ranker(kind, solver="sgd", holdout=0).fit(tmp_path / "train.txt")
    export_savedmodel(ranker, tmp_path / "model")
    padded = {name: tf.pad(each, [[0, 0], [0, 2]]) for name, each in feed.items()}
    model = tf.saved_model.load(str(tmp_path / "model"))
    scores = model.signatures["serving_default"](**padded)["score"].numpy()
    shop.assert_close(scores, ranker.predict(tmp_path / "test.txt"))


def test_graph_has_no_python_ops_and_does_not_grow_with_the_model(tmp_path):
    def graph_of(n_ids):
        ids = [f"user number {n}" for n in range(n_ids)] * 2
        log = {"user": ids, "item": ids[::-1], "y": [0, 1] * n_ids}
        users = {"user": ids[:n_ids], "tags": [[str(n % 7)] for n in range(n_ids)]}
        roles = {"label": "y", "user": "user", "item": "item", "cross": [("user", "item")]}
        ranker = Ranker("fm", **roles, solver="sgd", epochs=1, holdout=0).fit(log, users)
        export_savedmodel(ranker, tmp_path / str(n_ids))
        return (tmp_path / str(n_ids) / "saved_model.pb").read_bytes()

    small, large = graph_of(100), graph_of(30_000)
    assert len(large) < len(small) + 10_000
    ops = SavedModel.FromString(large).meta_graphs[0].meta_info_def.stripped_op_list.op
    assert ops
    assert [op.name for op in ops if not hasattr(tf.raw_ops, op.name) or "PyFunc" in op.name] == []


def test_command_adds_to_a_folder_and_replaces_nothing(linrank_command, tmp_path):
    shop.trained("fm").save("shop.linrank")
    words = "export", "shop.linrank", "--to", "savedmodel", "-o", "."
    assert "unit_price (for unit price)" in linrank_command(*words).err
    assert set(tf.saved_model.load(".").signatures) == {"serving_default", "by_id"}
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    assert tmp_path / "shop.linrank" in before
    assert "already holds" in linrank_command(*words, fails=True).err
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before
