"""Intervals, against a slow jackknife of scikit-learn's metrics, and against a known truth."""

import numpy as np
import pytest
from scipy import special, stats
from sklearn import metrics as peer

from linrank.evaluation.comparison import Ids, Outcomes
from linrank.features.vocabulary import KeyIndex
from linrank.metrics.differences import Estimate, interval

PAGE = 4


def visitors(random, n_users, with_requests):
    """Users of very unequal activity. Each model suits some of them better than the other does."""
    pages = np.minimum(random.geometric(0.5, n_users) ** 2, 40)
    users = np.repeat(np.arange(n_users), PAGE * pages)
    appeal = random.normal(size=len(users)) + random.normal(-1, 0.7, n_users)[users]
    labels = (random.random(len(users)) < special.expit(appeal)) * 1.0
    both = [
        special.expit(
            appeal + random.normal(size=len(users)) * random.uniform(0, most, n_users)[users]
        )
        for most in (2.0, 2.6)
    ]
    requests = np.arange(len(users)) // PAGE if with_requests else None
    ids = Ids(users, np.ones(len(users), bool))
    return Outcomes("binary", labels, np.ones(len(users)), ids, requests), both


def estimated(outcomes, both, keys=None):
    units, _ = KeyIndex().add(outcomes.units()[0] if keys is None else keys)
    return [outcomes.estimates(each, units, np.arange(len(units)), k=10) for each in both]


@pytest.mark.parametrize(
    ("task", "name", "reference"),
    [
        ("binary", "auc", peer.roc_auc_score),
        ("binary", "logloss", peer.log_loss),
        ("regression", "rmse", peer.root_mean_squared_error),
        ("regression", "mae", peer.mean_absolute_error),
    ],
)
def test_leaving_a_user_out_is_exact(task, name, reference):
    random = np.random.default_rng(0)
    users, scores = np.sort(random.integers(12, size=300)), random.integers(1, 20, 300) / 20
    labels, weights = (random.random(300) < scores) * 1.0, random.uniform(0.1, 3, 300)
    (found,) = estimated(Outcomes(task, labels, weights, None, None), [scores], users)
    assert found[name].value == pytest.approx(reference(labels, scores, sample_weight=weights))
    for user in range(12):
        rest = users != user
        expected = reference(labels[rest], scores[rest], sample_weight=weights[rest])
        assert found[name].without[user] == pytest.approx(expected)


def test_with_equal_units_it_is_the_paired_t_interval():
    old, new = np.random.default_rng(0).normal(size=(2, 25))
    both = (Estimate.of_mean(each, np.ones(25), np.arange(25), 25) for each in (old, new))
    assert interval(*both) == pytest.approx(tuple(stats.ttest_rel(new, old).confidence_interval()))


@pytest.mark.parametrize("with_requests", [False, True])
def test_intervals_hold_the_truth_95_times_in_100(with_requests):
    random = np.random.default_rng(0)
    old, new = estimated(*visitors(random, 10_000, with_requests))
    truth = {name: new[name].value - old[name].value for name in old}

    def coverage(n_samples, by_rows):
        hits = []
        for _ in range(n_samples):
            outcomes, both = visitors(random, 150, with_requests)
            old, new = estimated(outcomes, both, np.arange(len(both[0])) if by_rows else None)
            ends = {name: interval(old[name], new[name]) for name in truth}
            hits.append([low <= truth[name] <= high for name, (low, high) in ends.items()])
        return dict(zip(truth, np.mean(hits, axis=0), strict=True))

    for name, share in coverage(200, by_rows=False).items():
        assert 0.9 <= share <= 0.99, name
    assert coverage(40, by_rows=True)["logloss"] < 0.8, "these users' rows must be alike"


def test_a_guest_id_no_id_and_a_few_users_count_by_request():
    def units(users):
        requests, ones = 1000 + np.arange(len(users)) // 2, np.ones(len(users))
        keys, over = Outcomes("binary", ones, ones, Ids(users, users != 99), requests).units()
        return over, (keys == requests).tolist()

    many = np.r_[np.arange(120) // 4, np.full(70, 77), np.full(8, 99)]
    assert units(many) == ("users", [False] * 120 + [True] * 78)
    assert units(np.arange(200) // 40) == ("requests", [True] * 200)
