from dataclasses import replace

import awkward_shop as shop
import numpy as np
import numpy_scorer
import pytest

from linrank import Ranker


def check(ranker, rows, expected, folder):
    ranker.save(folder / "model")
    model = numpy_scorer.load(folder / "model")
    shop.assert_close(np.array([numpy_scorer.predict(model, row) for row in rows]), expected)


@pytest.mark.parametrize("case", shop.CASES)
def test_a_scorer_written_from_the_page_agrees_with_predict(tmp_path, case):
    ranker = shop.trained(case)
    rows = shop.requests(ranker, 100)
    rows[70:] = shop.without_stored(rows[70:])
    check(ranker, rows, ranker.predict(rows), tmp_path)


def test_an_ffm_in_several_planes(tmp_path):
    ranker = shop.fit("ffm", rank=9, epochs=2)
    weights = ranker.model.weights
    lines = np.concatenate(weights.factors, axis=1)
    lines = np.pad(lines, [(0, 0), (0, -lines.shape[1] % 32)])
    planes = replace(weights, factors=np.stack(np.split(lines, 2, axis=1)))
    rows = shop.requests(ranker, 30)
    check(Ranker.of(replace(ranker.model, weights=planes)), rows, ranker.predict(rows), tmp_path)


@pytest.mark.parametrize("kind", ["fm", "ffm"])
def test_models_of_libsvm_and_libffm_text(tmp_path, kind):
    shop.write_sparse_text(tmp_path / "train.txt", kind, 500, 20)
    entries = shop.write_sparse_text(tmp_path / "test.txt", kind, 50, 25)
    ranker = Ranker(kind, solver="sgd", holdout=0).fit(tmp_path / "train.txt")
    rows = [list(zip(*row, strict=True)) for row in zip(*entries, strict=True)]
    check(ranker, rows, ranker.predict(tmp_path / "test.txt"), tmp_path)


def test_numbers_that_are_shared_between_knots(tmp_path):
    x = np.random.default_rng(0).normal(size=400)
    log = {"x": x, "y": x > 0.3, "q": np.arange(400) // 8}
    ranker = Ranker(label="y", request="q", holdout=0).fit(log)
    assert "near" in ranker.inspect()["strongest"][0]["feature"]
    rows = [{"x": each} for each in (None, -9, 9, *x[:20])]
    check(ranker, rows, ranker.predict(rows), tmp_path)
