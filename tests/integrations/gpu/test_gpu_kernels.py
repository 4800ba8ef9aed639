"""The Triton kernels against the float64 reference and the optimisers' equations."""

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal

from linrank.config import Settings
from linrank.kernels.gpu.batches import LONGEST_SHORT_RUN
from linrank.models.family import Weights
from linrank.solvers import fit, gpu
from linrank.solvers.gpu import scorer_on
from linrank.solvers.problem import Examples, Fit, Problem

# The last FM and the last FFM are wider than a tile, and that FFM has several tiles of fields.
SHAPES = [("lr", 1, 1), ("fm", 1, 1), ("fm", 16, 1), ("fm", 300, 1)]
SHAPES += [("ffm", 4, 1), ("ffm", 3, 6), ("ffm", 22, 11)]


@pytest.fixture
def one_batch(monkeypatch):
    monkeypatch.setattr(gpu, "_largest_batch", lambda problem, *_: problem.examples.n_rows)
    monkeypatch.setattr(gpu, "batch_bounds", lambda n_rows, *_: np.array([0, n_rows]))


def one_pass(weights, matrix, labels, row_weights=None, state=None, **options):
    examples = Examples(reference.as_rows(matrix), np.array(labels, float), row_weights)
    problem = Problem(weights.task, weights.n_features, examples, 1, weights.fields)
    options = {"early_stopping": False, "device": "cuda", "l2": 0, "factor_l2": 0} | options
    chosen = Settings(weights.kind, "sgd", weights.rank or None, 1, **options)
    return fit(problem, chosen, Fit(weights, chosen, state=state or {}))


def gradients(weights, matrix, labels, row_weights):
    """Of the summed loss, for the bias, the linear weights and the vectors: pair by pair."""
    z = reference.scores(weights, matrix)[:, 0]
    residuals = row_weights * (
        (z if weights.task == "regression" else 1 / (1 + np.exp(-z))) - labels
    )
    pairs = matrix.T @ (residuals[:, None] * matrix) * (1 - np.eye(weights.n_features))
    vectors = reference.parts(weights)[2]
    if weights.kind == "fm":
        vectors = pairs @ vectors[0]
    elif weights.kind == "ffm":
        members = np.eye(weights.n_fields)[weights.fields]
        vectors = np.einsum("ij,jg,jik->igk", pairs, members, vectors[0][:, weights.fields])
    return residuals.sum(), residuals @ matrix, vectors


def batch(random, n_features, ones):
    """Ragged rows with an empty one, in which feature 0 has a long run and the last has none."""
    matrix = reference.random_matrix(random, LONGEST_SHORT_RUN + 5, n_features, ones)
    matrix[:, 0], matrix[:, -1], matrix[3] = 1, 0, 0
    return matrix, random.integers(2, size=len(matrix)), random.uniform(0.5, 2, len(matrix))


@pytest.mark.parametrize(("kind", "rank", "n_fields"), SHAPES)
@pytest.mark.parametrize("ones", [False, True])
def test_scores_match_the_reference(kind, rank, n_fields, ones):
    random = np.random.default_rng(rank)
    weights = reference.random_weights(random, kind, "regression", 24, rank, n_fields)
    matrix = reference.random_matrix(random, 5, 24, ones)
    matrix[1], matrix[2] = 0, 1
    scores = scorer_on("cuda", weights)(reference.as_rows(matrix))
    assert_allclose(scores, reference.scores(weights, matrix), rtol=1e-5, atol=2e-5)


@pytest.mark.parametrize("kind", ["lr", "fm"])
def test_several_classes_are_scored(kind):
    random = np.random.default_rng(0)
    weights = reference.random_weights(random, kind, "multiclass", 9, 5, outputs=3)
    matrix = reference.random_matrix(random, 5, 9, ones=False)
    scores = scorer_on("cuda", weights)(reference.as_rows(matrix))
    assert_allclose(scores, reference.scores(weights, matrix), atol=2e-5)


@pytest.mark.parametrize("kind", ["lr", "fm", "ffm"])
@pytest.mark.parametrize("n_rows", [0, 2])
def test_rows_with_no_entries_score_the_bias(kind, n_rows):
    weights = reference.random_weights(np.random.default_rng(0), kind, "regression", 6, 4, 3)
    scores = scorer_on("cuda", weights)(reference.as_rows(np.zeros((n_rows, 6))))
    assert_array_equal(scores, np.tile(weights.bias, (n_rows, 1)))


@pytest.mark.usefixtures("one_batch")
@pytest.mark.parametrize(("kind", "rank", "n_fields"), SHAPES)
def test_an_adagrad_step_follows_the_summed_gradient(kind, rank, n_fields):
    random = np.random.default_rng(rank)
    task = "regression" if rank % 2 else "binary"
    before = reference.random_weights(random, kind, task, 16, rank, n_fields)
    matrix, labels, row_weights = batch(random, 16, ones=rank == 16)
    if task == "regression":
        labels = 2 * labels  # Of about unit size, so that they are not rescaled.
    rate, l2, factor_l2 = 0.25, 0.03, 0.02
    options = {"learning_rate": rate, "l2": l2, "factor_l2": factor_l2}
    result = one_pass(before, matrix, labels, row_weights, **options)
    assert result.state["label_scale"] == 1

    bias, linear, vectors = reference.parts(before)
    on_bias, on_linear, on_vectors = gradients(before, matrix, labels, row_weights)
    counts = (matrix != 0).sum(axis=0)
    on_linear += l2 * counts * linear[0]
    after = reference.parts(result.weights)
    assert_allclose(after[0], bias - rate * on_bias / np.sqrt(1 + on_bias**2), atol=1e-5)
    assert_allclose(after[1], linear - rate * on_linear / np.sqrt(1 + on_linear**2), atol=1e-5)
    if kind != "lr":
        flat = on_vectors.reshape(16, -1)
        rates = rate / np.sqrt(1 + (flat**2).mean(axis=1, keepdims=True))
        moved = (vectors.reshape(16, -1) - rates * flat) / (1 + rates * factor_l2 * counts[:, None])
        assert_allclose(after[2].reshape(16, -1), moved, atol=1e-5)


@pytest.mark.usefixtures("one_batch")
@pytest.mark.parametrize("kind", ["fm", "ffm"])
def test_a_plain_step_follows_the_finite_difference_gradient(kind):
    random = np.random.default_rng(0)
    before = reference.random_weights(random, kind, "binary", 12, 5, 3)
    matrix, labels, _ = batch(random, 12, ones=False)
    after = one_pass(before, matrix, labels, optimizer="sgd", learning_rate=0.25).weights
    start, end = reference.parts(before), reference.parts(after)
    for part in (1, 2):
        direction = random.normal(size=start[part].shape)

        def loss_at(distance, part=part, direction=direction):
            moved = [*start[:part], start[part] + distance * direction, *start[part + 1 :]]
            scores = (reference.row_scores(x, *moved, before.fields) for x in matrix)
            return sum(map(reference.loss, ["binary"] * len(labels), scores, labels))

        stepped = ((start[part] - end[part]) * direction).sum() / 0.25
        assert stepped == pytest.approx((loss_at(1e-6) - loss_at(-1e-6)) / 2e-6, rel=1e-3)


@pytest.mark.parametrize("optimizer", ["sgd", "adagrad", "ftrl"])
def test_batches_of_one_row_move_linear_weights_as_the_cpu_does(optimizer):
    random = np.random.default_rng(0)
    weights = reference.random_weights(random, "lr", "binary", 9, 1)
    options = {"optimizer": optimizer, "learning_rate": 0.3, "l2": 0.05}
    options["l1"] = 0.8 * (optimizer == "ftrl")
    fits = dict.fromkeys(["cpu", "cuda"], Fit(weights, Settings()))
    for x in reference.random_matrix(random, 16, 9, ones=False):
        x[0], label = 0.5, random.integers(2)
        for device, last in fits.items():
            fits[device] = one_pass(
                last.weights, x[None], [label], state=last.state, device=device, **options
            )
    cpu, cuda = fits["cpu"].weights, fits["cuda"].weights
    assert_allclose(cuda.linear, cpu.linear, atol=1e-4)
    assert_allclose(cuda.bias, cpu.bias, atol=1e-4)
    assert_array_equal(cuda.linear == 0, cpu.linear == 0)


@pytest.mark.usefixtures("one_batch")
def test_an_ffm_that_several_threads_trained_scores_and_learns_alike():
    random = np.random.default_rng(0)
    whole = reference.random_weights(random, "ffm", "binary", 16, 4, 10)
    padded = np.pad(whole.factors[0], [(0, 0), (0, 16)])
    planes = np.ascontiguousarray(padded.reshape(16, 2, -1).swapaxes(0, 1))
    split = Weights("ffm", "binary", whole.bias, whole.linear, planes, 4, whole.fields)
    matrix, labels, _ = (part[:4] for part in batch(random, 16, ones=False))
    scores = scorer_on("cuda", split)(reference.as_rows(matrix))
    assert_allclose(scores, reference.scores(whole, matrix), atol=2e-5)
    learnt = [one_pass(start, matrix, labels).weights for start in (whole, split)]
    assert learnt[1].planes == 2
    assert_allclose(*(each.family.vectors(each) for each in learnt), atol=1e-6)
    assert_allclose(learnt[1].linear, learnt[0].linear, atol=1e-6)
