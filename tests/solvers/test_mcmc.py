import tracemalloc

import numpy as np
import pytest
import reference
from scipy import sparse
from scipy.special import expit

from linrank import FMClassifier, FMRegressor
from linrank.errors import InputError
from linrank.kernels.solvers.sweeps import Prior
from linrank.solvers.problem import Examples
from linrank.solvers.sweeps.fold import Fold
from linrank.solvers.sweeps.likelihoods import Bernoulli
from linrank.solvers.sweeps.sweeper import Sweeper


def one_hot(*columns):
    """The matrix, and each of its columns' field."""
    blocks = [sparse.eye_array(ids.max() + 1, format="csr")[ids] for ids in columns]
    fields = np.repeat(np.arange(len(blocks)), [block.shape[1] for block in blocks])
    return sparse.hstack(blocks, format="csr"), fields


def planted(n_rows, seed=0):
    """Users and items with tastes of rank 2: X, fields and the true scores."""
    random = np.random.default_rng(seed)
    users, items = random.integers(0, 60, n_rows), random.integers(0, 40, n_rows)
    tastes, traits = random.normal(size=(60, 3)), random.normal(size=(40, 3))
    pairs = (tastes[users, 1:] * traits[items, 1:]).sum(axis=1)
    return *one_hot(users, items), (tastes[users, 0] + traits[items, 0]) / 2 + pairs - 1


def sampler(kind, **parameters):
    return kind(**{"rank": 8, "solver": "mcmc", "max_iter": 80} | parameters)


def test_a_fold_of_full_rank_scores_the_mean_of_its_samples():
    random = np.random.default_rng(0)
    matrix = reference.random_matrix(random, 20, 7, ones=False)
    samples = [reference.random_weights(random, "fm", "regression", 7, 3) for _ in range(12)]
    fold = Fold(random.integers(0, 50, 7), rank=7)
    for weight in range(1, 7):
        fold.add(samples[2 * weight - 2 : 2 * weight], weight)
    scales = random.uniform(1, 9, 7)

    folded = reference.scores(fold.weights("regression", 2.5, scales), matrix * scales)

    mean = np.average([reference.scores(s, matrix) for s in samples], 0, np.arange(12) // 2 + 1)
    np.testing.assert_allclose(folded, 2.5 * mean, atol=1e-4)


def test_linked_priors_and_long_strides_keep_the_exact_posterior():
    random = np.random.default_rng(0)
    matrix, labels = reference.random_matrix(random, 6, 4, False), random.normal(size=6)
    sweeper, draws = Sweeper(reference.as_rows(matrix), 4, 0), []
    lanes = (np.full((1, 16), each, np.float32) for each in (0.5, 3, 0.8))
    priors = [Prior(np.zeros(4, np.int32), *lanes)]
    for _ in range(6000):
        sweeper.sweep(1, labels - sweeper.scores(), priors, False, random, stride=1.5)
        draws.append(sweeper.linear.copy())

    differences = np.eye(4) - 0.8 * np.eye(4, k=-1)
    prior = 3 * differences.T @ differences
    covariance = np.linalg.inv(matrix.T @ matrix + prior)
    mean = covariance @ (matrix.T @ labels + prior @ np.full(4, 0.5))
    np.testing.assert_allclose(np.mean(draws, axis=0), mean, atol=0.03)
    np.testing.assert_allclose(np.cov(np.transpose(draws)), covariance, atol=0.03)


def test_drawing_a_scale_keeps_the_exact_posterior():
    """Each weight is ξ·η, for standard normal ξ and η. The reference sums over a grid of ξ."""
    random, ids = np.random.default_rng(0), np.arange(12) % 3
    labels = np.array([0.9, -0.4, 0.1])[ids]
    sweeper = Sweeper(reference.as_rows(np.eye(3)[ids]), 3, 0)
    sweeper.give_scales(np.zeros(3, np.int32))
    scale, draws = np.ones((1, 1, 16), np.float32), []
    for _ in range(8000):
        priors = sweeper.ridge(1 / scale[0, 0, 0] ** 2, 0)
        scale *= sweeper.sweep(1, labels - sweeper.scores(), priors, False, random, 1.5, scale**2)
        draws.append(sweeper.linear.copy())

    variances = np.linspace(0, 6, 1000) ** 2
    chances = np.exp(-variances / 2 - labels[:3] @ labels[:3] / (2 * variances + 0.5))
    chances *= (variances + 0.25) ** -1.5
    shrinkage = np.average(variances / (variances + 0.25), weights=chances)
    np.testing.assert_allclose(np.mean(draws, axis=0), shrinkage * labels[:3], atol=0.025)


def test_only_fields_whose_features_share_no_row_have_a_scale():
    matrix = np.array([[1, 0, 1, 1, 1, 0, 0], [0, 1, 0, 1, 0, 1, 1]], float)
    sweeper = Sweeper(reference.as_rows(matrix), 7, 2)
    sweeper.give_scales(np.array([0, 0, 1, 1, 2, 3, 2], np.int32))  # Field 2 is in two pieces.
    assert [each.tolist() for each in sweeper.groupings()] == [[1, 2], [0, 1]]


def test_the_chains_find_weak_tastes_beside_idle_fields():
    random = np.random.default_rng(0)
    users, items, *idle = random.integers(0, 300, (8, 24_000))
    tastes, traits = random.normal(size=(2, 300, 2))
    scores = 0.4 * (tastes[users] * traits[items]).sum(axis=1)
    X, fields = one_hot(users, items, *idle)
    model = FMRegressor(solver="mcmc", fields=fields, n_jobs=2)
    model.fit(X[:20_000], scores[:20_000] + random.normal(size=20_000))
    assert np.std(model.predict(X[20_000:]) - scores[20_000:]) < 0.7 * scores.std()


def test_noisy_users_count_for_less():
    random = np.random.default_rng(0)
    users, items = random.integers(0, 40, 8000), random.integers(0, 400, 8000)
    worth, noise = random.normal(size=400), np.where(users < 20, 0.3, 3) * random.normal(size=8000)
    X, fields = one_hot(items, users)
    model = sampler(FMRegressor, fields=fields, max_iter=30).fit(X, worth[items] + noise)
    # The best estimate that took all rows as equally noisy would be off by 0.43.
    assert np.std((model.predict(X) - worth[items])[users < 20]) < 0.33


def test_a_chain_stops_when_it_has_converged_unless_given_a_length():
    def sweeps(n_rows, **parameters):
        X, fields, scores = planted(n_rows)
        labels = scores + np.random.default_rng(1).normal(size=n_rows)
        model = FMRegressor(solver="mcmc", fields=fields, n_jobs=2, **parameters)
        return model.fit(X, labels).settings_.epochs

    assert sweeps(8000) < sweeps(400)  # Few rows leave a wide posterior to cross.
    assert sweeps(8000, max_iter=63) == 63


@pytest.mark.parametrize("score", [0, 0.5, -3, 12])
def test_row_precisions_have_the_moments_of_the_polya_gamma_series(score):
    n_rows = 100_000
    likelihood = Bernoulli(Examples(None, np.zeros(n_rows)), True)
    draws, _ = likelihood.draw(np.full(n_rows, score, np.float32), np.random.default_rng(0))
    terms = 1 / (2 * np.pi**2 * (np.arange(100_000) + 0.5) ** 2 + score**2 / 2)
    assert draws.mean() == pytest.approx(terms.sum(), rel=0.01)
    assert draws.var() == pytest.approx((terms**2).sum(), rel=0.03)


@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (1e-4, 0), (1e5, 1e9)])
def test_regression_finds_the_planted_scores_in_any_units(unit, offset):
    X, _, scores = planted(5000)
    labels = offset + unit * (scores + np.random.default_rng(1).normal(0, 0.5, 5000))
    model = sampler(FMRegressor).fit(X[:4000], labels[:4000])
    errors = (model.predict(X[4000:]) - offset) / unit - scores[4000:]
    assert np.sqrt(np.mean(errors**2)) < 0.2  # LR's is 1.4.


def test_probabilities_are_calibrated():
    X, fields, scores = planted(30_000)
    labels = np.random.default_rng(1).random(30_000) < expit(scores)
    model = sampler(FMClassifier, fields=fields).fit(X[:6000], labels[:6000])
    said = model.predict_proba(X[6000:])[:, 1]
    assert np.corrcoef(said, expit(scores[6000:]))[0, 1] > 0.9
    for fifth in np.array_split(np.argsort(said), 5):
        assert said[fifth].mean() == pytest.approx(expit(scores[6000:])[fifth].mean(), abs=0.03)


@pytest.mark.parametrize("kind", [FMRegressor, FMClassifier])
def test_rows_of_no_weight_teach_nothing_and_units_of_weight_do_not_matter(kind):
    X, _, scores = planted(4000)
    labels, weights = (scores > -1) * 1.0, np.arange(4000) % 2 * 1.0
    spoilt = np.where(weights > 0, labels, 1 - labels)
    clean = sampler(kind, max_iter=20).fit(X, labels, weights)
    other = sampler(kind, max_iter=20).fit(X, spoilt, weights * 1e20)
    np.testing.assert_array_equal(clean.predict(X), other.predict(X))
    assert clean.score(X, labels) > 0.45 + 0.35 * (kind is FMClassifier)


def test_weighing_a_class_multiplies_its_odds():
    random = np.random.default_rng(0)
    X, _ = one_hot(*random.integers(0, 10, (2, 5000)))
    labels = random.random(5000) < 0.5
    model = sampler(FMClassifier).fit(X, labels, np.where(labels, 1, 9))
    assert model.predict_proba(X)[:, 1].mean() == pytest.approx(0.1, abs=0.01)


def test_weights_that_tally_events_count_in_full():
    X, _ = one_hot(np.array([0, 0, 1, 1] * 2), np.array([0, 1, 0, 1] * 2))
    clicks = np.array([100, 700, 600, 200])
    labels, weights = np.repeat([1, 0], 4), np.concatenate([clicks, 1000 - clicks])
    model = sampler(FMClassifier).fit(X, labels, weights)
    np.testing.assert_allclose(model.predict_proba(X[:4])[:, 1], clicks / 1000, atol=0.02)


def test_rare_items_are_pulled_towards_other_rare_items():
    random = np.random.default_rng(0)
    items = np.concatenate([np.repeat(np.arange(200), 30), np.arange(200, 600)])
    X, fields = one_hot(items)
    labels = (items < 200) + random.normal(size=len(items))
    model = sampler(FMRegressor, fields=fields).fit(X, labels)
    assert np.sqrt(np.mean(model.predict(X[items >= 200]) ** 2)) < 0.2


def test_neighbouring_bins_learn_from_each_other():
    random = np.random.default_rng(0)
    bins = np.tile(np.arange(100), 4)
    truth = np.sin(bins / 12)
    labels = truth + random.normal(size=400)

    def error(ids):
        X, fields = one_hot(ids)
        return np.std(sampler(FMRegressor, fields=fields).fit(X, labels).predict(X) - truth)

    assert error(bins) < 0.8 * error(random.permutation(100)[bins])


def test_unscaled_features_are_learnt():
    random = np.random.default_rng(0)
    X = random.uniform(0, 1, (2000, 3)) * [1e6, 1, 300]
    labels = X[:, 0] * X[:, 2] / 3e8 + X[:, 1] + random.normal(0, 0.02, 2000)
    assert sampler(FMRegressor).fit(X, labels).score(X, labels) > 0.98


def test_constant_labels_and_empty_rows_give_the_constant():
    X = np.vstack([np.eye(5), np.zeros(5)])
    np.testing.assert_allclose(sampler(FMRegressor).fit(X, np.full(6, 7.0)).predict(X), 7)


def test_memory_does_not_grow_with_the_samples():
    X, _ = one_hot(*np.random.default_rng(0).integers(0, 1000, (2, 2000)))
    labels, peaks = np.arange(2000.0), []
    for sweeps in (2, 10, 100):  # The first loads the kernels.
        tracemalloc.start()
        # One chain: whether several chains' scratch space overlaps is up to the threads.
        sampler(FMRegressor, max_iter=sweeps, n_jobs=1).fit(X, labels)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.1 * peaks[1]


def test_the_seed_and_the_threads_decide_the_bits():
    X, _, scores = planted(1000)
    fits = [
        sampler(FMRegressor, max_iter=25, **each).fit(X, scores).factors_
        for each in ({"n_jobs": 3}, {"n_jobs": 3}, {"n_jobs": 3, "random_state": 1})
    ]
    np.testing.assert_array_equal(fits[0], fits[1])
    assert not np.array_equal(fits[0], fits[2])


@pytest.mark.parametrize(
    ("parameters", "classes", "words"), [({}, 3, "several classes"), ({"l2": 1}, 2, "penalties")]
)
def test_what_it_cannot_do_is_refused(parameters, classes, words):
    with pytest.raises(InputError, match=words):
        sampler(FMClassifier, **parameters).fit(np.eye(6), np.arange(6) % classes)
