import numpy as np
import pytest
from sklearn import metrics as peer
from sklearn.calibration import calibration_curve

from linrank.evaluation.pointwise import summarize_rows
from linrank.features.columns import Categories
from linrank.features.vocabulary import Text
from linrank.metrics.per_user import summarize_users
from linrank.metrics.pointwise import calibration, curves, summarize

weighted = pytest.mark.parametrize("with_weights", [False, True])


def rows(seed=0, n_rows=600, with_weights=False):
    """Binary labels, scores with many ties, users with few rows and with many, and weights."""
    random = np.random.default_rng(seed)
    scores = random.integers(1, 20, n_rows) / 20
    labels = (random.random(n_rows) < scores).astype(float)
    users = np.minimum(random.geometric(0.04, n_rows), 90)
    return labels, scores, users, random.uniform(0, 3, n_rows) if with_weights else None


@weighted
def test_binary_metrics_agree_with_scikit_learn(with_weights):
    labels, scores, _, weights = rows(with_weights=with_weights)
    expected = {
        "rows": len(labels),
        "auc": peer.roc_auc_score(labels, scores, sample_weight=weights),
        "logloss": peer.log_loss(labels, scores, sample_weight=weights),
    } | {
        name: getattr(peer, f"{name}_score")(labels, scores > 0.5, sample_weight=weights)
        for name in ("accuracy", "precision", "recall", "f1")
    }
    assert summarize("binary", labels, scores, weights) == pytest.approx(expected)


@weighted
def test_multiclass_metrics_agree_with_scikit_learn(with_weights):
    random, weights = np.random.default_rng(0), rows(with_weights=with_weights)[3]
    chances, labels = random.dirichlet([1, 1, 1, 0.01], 600), random.integers(4, size=600)
    chances = 0.96 * chances + 0.01
    said = chances.argmax(axis=1)
    *macro, _ = peer.precision_recall_fscore_support(
        labels, said, average="macro", sample_weight=weights, zero_division=0
    )
    assert summarize("multiclass", labels.astype(float), chances, weights) == pytest.approx(
        {
            "rows": 600,
            "logloss": peer.log_loss(labels, chances, sample_weight=weights),
            "accuracy": peer.accuracy_score(labels, said, sample_weight=weights),
            **dict(zip(("precision", "recall", "f1"), macro, strict=True)),
        }
    )


@weighted
def test_regression_metrics_agree_with_scikit_learn(with_weights):
    labels, scores, _, weights = rows(with_weights=with_weights)
    assert summarize("regression", labels, scores, weights) == pytest.approx(
        {
            "rows": 600,
            "rmse": peer.root_mean_squared_error(labels, scores, sample_weight=weights),
            "mae": peer.mean_absolute_error(labels, scores, sample_weight=weights),
        }
    )


def varied_users(labels, users):
    masks = [users == user for user in np.unique(users)]
    return [mask for mask in masks if len(set(labels[mask])) > 1]


@weighted
def test_gauc_is_each_users_auc_weighted_by_rows(with_weights):
    labels, scores, users, weights = rows(with_weights=with_weights)
    mass = np.ones(len(labels)) if weights is None else weights
    masks = varied_users(labels, users)
    aucs = [peer.roc_auc_score(labels[m], scores[m], sample_weight=mass[m]) for m in masks]
    expected = np.average(aucs, weights=[mass[mask].sum() for mask in masks])
    found = summarize_users("binary", labels, scores, weights, users)
    assert found["gauc"] == pytest.approx(expected)


@pytest.mark.parametrize("k", [1, 3, 10, 10**12])
@pytest.mark.parametrize("task", ["binary", "regression"])
def test_ndcg_agrees_with_scikit_learn(task, k):
    labels, scores, users, _ = rows()
    if task == "regression":
        labels = labels * 2 + np.arange(len(labels)) % 3 / 2
    masks = varied_users(labels, users)
    expected = np.mean([peer.ndcg_score([labels[m]], [scores[m]], k=k) for m in masks])
    assert summarize_users(task, labels, scores, None, users, k)["ndcg"] == pytest.approx(expected)


@pytest.mark.parametrize("task", ["binary", "regression"])
def test_a_weight_counts_as_so_many_rows(task):
    labels, scores, users, _ = rows()
    copies = np.random.default_rng(1).integers(4, size=len(labels))
    found = summarize_rows(task, labels, scores, copies.astype(float), users)
    repeated = [np.repeat(each, copies) for each in (labels, scores, users)]
    expected = summarize_rows(task, *repeated[:2], None, repeated[2])
    for name in expected.keys() - {"rows", "users", "calibration"}:
        assert found[name] == pytest.approx(expected[name]), name
    for name in ("predicted", "observed"):
        assert found["calibration"][name] == pytest.approx(expected["calibration"][name])


def test_weights_that_sum_to_one_leave_ndcg_alone():
    labels, scores, users, _ = rows()
    found = summarize_users("binary", labels, scores, np.full(600, 1 / 600), users)
    assert found["ndcg"] == pytest.approx(
        summarize_users("binary", labels, scores, None, users)["ndcg"]
    )


def test_users_with_no_wrong_order_are_counted_and_left_out():
    users = Categories.of(Text.of(["a", "a", "b", "c", "c", "d", "d", "", ""])).keys()
    labels = np.array([1, 0, 1, 0, 0, 1, 1, 1, 0.0])
    summary = summarize_rows("binary", labels, np.full(9, 0.5), None, users)
    assert summary["users"] == {"measured": 1, "one_row": 1, "one_class": 2, "k": 10}
    assert summary["gauc"] == 0.5
    assert summary["ndcg"] == pytest.approx((1 + 1 / np.log2(3)) / 2)


def test_undefined_metrics_are_none():
    summary = summarize_rows("binary", np.ones(3), np.full(3, 0.5), None, np.arange(3))
    assert summary["auc"] is summary["gauc"] is summary["ndcg"] is None
    losses = summarize_rows("regression", np.array([-1, 2.0]), np.ones(2), None, np.ones(2, int))
    assert losses["ndcg"] is None


def test_known_and_new_users_are_measured_apart():
    labels, scores, users, _ = rows()
    known = users % 2 == 0
    summary = summarize_rows("binary", labels, scores, None, users, known)
    assert summary["new_users"]["auc"] == pytest.approx(
        peer.roc_auc_score(labels[~known], scores[~known])
    )
    assert summary["known_users"]["rows"] == known.sum()
    everyone = summarize_rows("binary", labels, scores, None, users, np.ones(600, bool))
    assert everyone["new_users"] == {"rows": 0}
    assert everyone["known_users"]["gauc"] == everyone["gauc"]


def test_calibration_agrees_with_scikit_learn():
    labels, scores, *_ = rows()
    observed, predicted = calibration_curve(labels, scores, n_bins=10, strategy="quantile")
    found = calibration(labels, scores)
    assert [each["observed"] for each in found["bins"]] == pytest.approx(observed)
    assert [each["predicted"] for each in found["bins"]] == pytest.approx(predicted)
    sizes = [each["rows"] for each in found["bins"]]
    assert found["error"] == pytest.approx(np.average(abs(observed - predicted), weights=sizes))
    assert (found["predicted"], found["observed"]) == pytest.approx((scores.mean(), labels.mean()))


@weighted
def test_curves_agree_with_scikit_learn(with_weights):
    labels, scores, _, weights = rows(with_weights=with_weights)
    found = curves(labels, scores, weights)
    false, true, _ = peer.roc_curve(labels, scores, sample_weight=weights, drop_intermediate=False)
    precision, *_ = peer.precision_recall_curve(labels, scores, sample_weight=weights)
    assert np.array(found) == pytest.approx(np.array([false[1:], true[1:], precision[-2::-1]]))
    assert found.average_precision == pytest.approx(
        peer.average_precision_score(labels, scores, sample_weight=weights)
    )
    assert curves(np.ones(3), scores[:3]) is None
