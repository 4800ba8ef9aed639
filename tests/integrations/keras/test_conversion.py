import awkward_shop as shop
import keras
import numpy as np
import pytest

import linrank
from linrank import FFMClassifier, FMRegressor, InputError, LogisticRegression
from linrank.keras import FM, build_model, dataset, from_keras, inputs, to_keras


def predictions(model, batches):
    return np.squeeze(np.concatenate([model(batch) for batch in batches]))


@pytest.mark.parametrize("case", shop.CASES)
def test_a_ranker_goes_to_keras_and_back(case):
    ranker = shop.trained(case)
    rows = shop.requests(ranker)
    model, expected = to_keras(ranker), ranker.predict(rows)
    shop.assert_close(predictions(model, dataset(rows, ranker=ranker)), expected)
    shop.assert_close(from_keras(model, ranker).predict(rows), expected)


@pytest.mark.parametrize("kind", ["fm", "ffm"])
def test_a_model_trained_in_keras_ranks_here(linrank_command, kind):
    encoder, log = shop.trained("lr with crosses"), shop.tables()[0]
    encoding = encoder.model.encoding
    model = build_model(kind, encoding.n_features, fields=encoding.feature_fields)
    model.fit(dataset(log, ranker=encoder, batch_size=256), shuffle=False, verbose=0)
    from_keras(model, encoder).save("keras.linrank")

    context = {"class": "Oslo", "unit price": 0.5, "when": 0, "Moods": ["noir"], "shelf": 1}
    ranking = linrank.load("keras.linrank").rank("用户3", context=context)
    rows = [{"userId": "用户3", "item": each.item, **context} for each in ranking]
    expected = predictions(model, dataset(rows, ranker=encoder))
    shop.assert_close(np.array([each.score for each in ranking]), expected)
    assert kind.upper() in linrank_command("inspect", "keras.linrank").out

    ranker, newer = linrank.load("keras.linrank"), log[:1000]
    before = ranker.evaluate(newer)["logloss"]
    assert ranker.update(newer).evaluate(newer)["logloss"] < before


@pytest.mark.parametrize(
    ("estimator", "labels"),
    [
        (LogisticRegression(), ["no", "yes"]),
        (LogisticRegression(), ["a", "b", "c"]),
        (FMRegressor(3, solver="sgd"), [1.5, 2.0, 7.0]),
        (FFMClassifier(solver="sgd", fields=list("xxyyzz")), ["no", "yes"]),
    ],
)
def test_an_estimator_goes_to_keras_and_back(estimator, labels):
    X = np.random.default_rng(0).random((200, 6))
    estimator.fit(X, np.array(labels)[(X[:, 0] * len(labels)).astype(int)])
    model = to_keras(estimator)
    method = "predict_proba" if hasattr(estimator, "classes_") else "predict"
    expected = getattr(estimator, method)(X)
    shop.assert_close(
        predictions(model, dataset(X)), expected[:, 1] if len(labels) == 2 else expected
    )
    shop.assert_close(getattr(from_keras(model), method)(X), expected)
    if method == "predict_proba":
        np.testing.assert_array_equal(from_keras(model, estimator).predict(X), estimator.predict(X))


def test_fine_tuning_leaves_the_source_and_earlier_copies_alone():
    ranker, log = shop.trained("fm"), shop.tables()[0]
    model, before = to_keras(ranker), ranker.predict(log)
    copy = from_keras(model, ranker)
    model.fit(dataset(log, ranker=ranker), epochs=3, shuffle=False, verbose=0)
    np.testing.assert_array_equal(ranker.predict(log), before)
    shop.assert_close(copy.predict(log), before)
    assert from_keras(model, ranker).evaluate(log)["logloss"] < ranker.evaluate(log)["logloss"]


@pytest.mark.parametrize(
    "head", [keras.layers.Dense(1), keras.layers.Activation("relu"), lambda scores: 2 * scores]
)
def test_a_model_with_more_than_linrank_can_score_is_refused(head):
    given = inputs()
    with pytest.raises(InputError, match="this model has more"):
        from_keras(keras.Model(given, head(FM(5)(given))))


def test_weights_that_do_not_fit_are_refused():
    ranker = shop.trained("fm")
    size = ranker.model.encoding.n_features
    for model, message in [
        (build_model("fm", size + 1), "give the one it was built for"),
        (build_model("fm", size, "regression"), "give the one it was built for"),
        (build_model("ffm", size, fields=np.arange(size) % 2), "fields are not the ranker's"),
        (build_model("lr", size, intercept=np.nan), "not finite"),
    ]:
        with pytest.raises(InputError, match=message):
            from_keras(model, ranker)


def test_fine_tuning_keeps_the_native_penalty():
    matrix = np.random.default_rng(0).random((50, 4))
    native = FFMClassifier(solver="sgd", fields=list("xxyy")).fit(matrix, matrix[:, 0] > 0.5)
    fresh = build_model("ffm", 4, fields=list("xxyy")).get_layer("scores")
    kept = to_keras(native).get_layer("scores").factor_l2
    assert kept == native.settings_.factor_l2 > fresh.factor_l2
    assert to_keras(native, factor_l2=0).get_layer("scores").factor_l2 == 0

    ranker = linrank.Ranker("ffm", label="y", solver="sgd", factor_l2=0.3, holdout=0)
    ranker.fit([{"a": f"a{n % 3}", "b": f"b{n % 5}", "y": n % 2} for n in range(50)])
    assert to_keras(ranker).get_layer("scores").factor_l2 == 0.3
