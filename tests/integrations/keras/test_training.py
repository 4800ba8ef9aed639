import keras
import numpy as np
import pytest

from benchmarks.keras_accuracy import adult, compare, movielens
from examples import deepfm
from linrank.keras import dataset


@pytest.mark.parametrize("read", [movielens, adult])
@pytest.mark.parametrize("kind", ["lr", "fm"])
def test_keras_is_as_accurate_as_the_native_solver(data, kind, read):
    ours, native = compare(kind, *read(data))
    assert native > 0.75
    assert ours >= native - 0.005


def test_deepfm_starts_as_the_fm_and_trains_its_mlp(data, tmp_path):
    folder = data / "movielens-small"
    ranker, model, test = deepfm.main(folder / "ratings.csv", folder / "movies.csv")
    rows, _ = next(iter(dataset(test, ranker=ranker)))
    np.testing.assert_allclose(
        deepfm.deep_fm(ranker)(rows)[:, 0], ranker.predict(test[:1024]), atol=1e-5
    )

    last = [layer for layer in model.layers if isinstance(layer, keras.layers.Dense)][-1]
    assert np.abs(last.kernel.numpy()).max() > 0
    loss = model.evaluate(dataset(test, ranker=ranker), verbose=0)
    assert loss < ranker.evaluate(test)["logloss"] + 0.005

    model.save(tmp_path / "deepfm.keras")
    np.testing.assert_allclose(
        keras.saving.load_model(tmp_path / "deepfm.keras")(rows), model(rows), atol=1e-6
    )
