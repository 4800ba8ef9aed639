import keras
import numpy as np
import pytest
import reference
import tensorflow as tf

from linrank import InputError
from linrank.keras import FFM, FM, Linear, SparseAdagrad, build_model, dataset, inputs

N_FEATURES, FIELDS = 12, np.arange(12) % 5
LAYERS = {
    "linear": lambda: Linear(N_FEATURES),
    "softmax": lambda: Linear(N_FEATURES, outputs=3),
    "fm": lambda: FM(N_FEATURES, 5),
    "softmax fm": lambda: FM(N_FEATURES, 2, outputs=3, fields=FIELDS),
    "ffm": lambda: FFM(N_FEATURES, 3, fields=FIELDS),
}


def randomised(layer):
    random = np.random.default_rng(0)
    for weight in layer.trainable_weights:
        weight.assign(random.normal(0, 0.4, weight.shape))
    return layer


def rows(ones=False):
    matrix = reference.random_matrix(np.random.default_rng(1), 20, N_FEATURES, ones)
    return matrix, next(iter(dataset(matrix)))


def reference_scores(layer, matrix, weights=None):
    bias, linear, *factors = weights or [w.numpy().astype(float) for w in layer.trainable_weights]
    is_ffm = isinstance(layer, FFM)
    vectors = None if not factors else factors[0][None] if is_ffm else factors[0].swapaxes(0, 1)
    fields = FIELDS if is_ffm else None
    return np.array([reference.row_scores(x, bias, linear.T, vectors, fields) for x in matrix])


@pytest.mark.parametrize("name", LAYERS)
def test_scores_follow_the_equations(name):
    layer = randomised(LAYERS[name]())
    matrix, batch = rows()
    np.testing.assert_allclose(layer(batch), reference_scores(layer, matrix), atol=1e-5)
    matrix, batch = rows(ones=True)
    np.testing.assert_allclose(layer(batch["features"]), reference_scores(layer, matrix), atol=1e-5)


@pytest.mark.parametrize("name", LAYERS)
def test_gradients_match_finite_differences_and_are_sparse(name):
    layer, (matrix, batch) = randomised(LAYERS[name]()), rows()
    with tf.GradientTape() as tape:
        total = tf.reduce_sum(tf.sin(layer(batch)))
    gradients = tape.gradient(total, layer.trainable_weights)
    assert all(isinstance(each, tf.IndexedSlices) for each in gradients[1:])
    weights = [each.numpy().astype(float) for each in layer.trainable_weights]
    for place, gradient in enumerate(gradients):
        way = np.random.default_rng(place).normal(size=weights[place].shape)
        moved = [
            [each + step * way if n == place else each for n, each in enumerate(weights)]
            for step in (1e-5, -1e-5)
        ]
        ahead, behind = (np.sin(reference_scores(layer, matrix, each)).sum() for each in moved)
        residual = np.sum(tf.convert_to_tensor(gradient) * way)
        assert residual == pytest.approx((ahead - behind) / 2e-5, rel=1e-3)


@pytest.mark.parametrize("name", ["softmax fm", "ffm"])
def test_a_vector_is_penalised_once_per_row_and_only_in_training(name):
    layer, (matrix, batch) = randomised(LAYERS[name]()), rows()
    layer(batch)
    assert not layer.losses
    layer(batch, training=True)
    per_row = (matrix != 0) @ np.square(layer.factors.numpy()).sum(axis=(1, 2))
    assert float(layer.losses[0]) == pytest.approx(layer.factor_l2 / 2 * per_row.mean(), rel=1e-5)


def test_field_vectors_feed_other_layers_and_survive_saving(tmp_path):
    layer = randomised(FM(N_FEATURES, 3, fields=FIELDS, return_vectors=True))
    matrix, batch = rows()
    given = inputs()
    _, vectors = layer(given)
    keras.Model(given, vectors).save(tmp_path / "vectors.keras")
    expected = np.einsum("ri,if,ik->rfk", matrix, np.eye(5)[FIELDS], layer.factors.numpy()[:, 0])
    loaded = keras.saving.load_model(tmp_path / "vectors.keras")
    np.testing.assert_allclose(loaded(batch), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("kind", "task", "options"),
    [
        ("lr", "multiclass", {"classes": 3}),
        ("fm", "regression", {"rank": 3, "intercept": 1.0}),
        ("ffm", "binary", {"fields": FIELDS}),
    ],
)
def test_a_saved_model_resumes_training_where_it_stopped(tmp_path, kind, task, options):
    matrix, _ = rows()
    batches = dataset(matrix, np.arange(20) % options.get("classes", 2), batch_size=8)
    model = build_model(kind, N_FEATURES, task, **options)
    losses = model.fit(batches, epochs=4, shuffle=False, verbose=0).history["loss"]
    assert losses[-1] < losses[0]
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    for each in (model, loaded):
        each.fit(batches, shuffle=False, verbose=0)
    for ours, theirs in zip(model.get_weights(), loaded.get_weights(), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-6)


def test_sparse_adagrad_takes_the_steps_of_keras_adagrad():
    ours, theirs = (keras.Variable(np.ones((6, 2), np.float32)) for _ in range(2))
    sparse, dense = SparseAdagrad(0.1, 0.5), keras.optimizers.Adagrad(0.1, 0.5, epsilon=0)
    random = np.random.default_rng(0)
    for step in range(6):
        values = tf.constant(random.normal(size=(8, 2)), tf.float32)
        gradient = tf.IndexedSlices(
            values, tf.constant(random.integers(5, size=8)), tf.constant([6, 2])
        )
        sparse.apply([gradient if step % 2 else tf.convert_to_tensor(gradient)], [ours])
        dense.apply([tf.convert_to_tensor(gradient)], [theirs])
    np.testing.assert_allclose(ours.numpy(), theirs.numpy(), atol=1e-6)


@pytest.mark.parametrize(("length", "step"), [(1, 0.2), (4, 0.2), (16, 0.1), (64, 0.05)])
def test_longer_rows_take_shorter_steps(length, step):
    features = np.tile(np.where(np.arange(70) < length, np.arange(70), -1), (8, 1))
    model = build_model("lr", 70, learning_rate=0.1)
    model.train_on_batch({"features": features, "values": np.ones((8, 70))}, np.ones(8))
    # AdaGrad's first step is as long as its rate.
    np.testing.assert_allclose(model.get_layer("scores").linear.numpy()[:length], step, 1e-4)


def test_training_under_a_distribution_strategy():
    matrix, _ = rows()
    batches = dataset(matrix, np.arange(20) % 2, batch_size=10)
    with tf.distribute.MirroredStrategy(["CPU"]).scope():
        mirrored = build_model("fm", N_FEATURES)
    plain = build_model("fm", N_FEATURES)
    for model in (mirrored, plain):
        model.fit(batches, shuffle=False, verbose=0)
    np.testing.assert_allclose(mirrored.get_weights()[2], plain.get_weights()[2], atol=1e-6)


def test_shuffling_keeps_labels_with_rows_and_changes_each_epoch():
    batches = dataset(np.eye(50), np.arange(50), np.arange(50) * 2, batch_size=50, shuffle=True)
    (given, labels, weights), (_, next_labels, _) = (next(iter(batches)) for _ in range(2))
    np.testing.assert_array_equal(given["features"][:, 0], labels)
    np.testing.assert_array_equal(weights, 2 * labels)
    assert sorted(labels.numpy()) == list(range(50))
    assert list(labels.numpy()) != list(next_labels.numpy())


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: FFM(5), "give fields"),
        (lambda: FM(5, fields=[0, 1]), "each of the 5 features"),
        (lambda: FM(5, 0), "rank is 0"),
        (lambda: FM(5, return_vectors=True), "give FM its fields"),
        (lambda: build_model("deep", 5), "choose one of lr, fm, ffm"),
        (lambda: build_model("lr", 5, "multiclass"), "classes"),
        (lambda: build_model("ffm", 2, "multiclass", classes=3, fields=[0, 1]), "one output"),
        (lambda: dataset(np.eye(3), [0, 1]), "each of 3 rows"),
    ],
)
def test_mistakes_are_refused(attempt, message):
    with pytest.raises(InputError, match=message):
        attempt()
