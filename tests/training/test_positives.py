import json

import numpy as np
import polars as pl
import pytest
from scipy.special import logit
from sklearn.metrics import ndcg_score

import linrank
from linrank import Ranker
from linrank.config import Config, Settings
from linrank.defaults import NEGATIVES
from linrank.errors import InputError
from linrank.io.sources import open_table
from linrank.solvers.problem import Fit
from linrank.training.local import LocalReader
from linrank.training.objectives.sampled_negatives import SampledNegatives
from linrank.training.positives.passes import best_penalty
from linrank.training.preparation import prepare

ROLES = {"user": "user", "item": "item", "positives_only": True}
USERS, ITEMS = 120, 60
CATALOG = pl.DataFrame(
    {"item": [f"i{n}" for n in range(ITEMS + 2)], "aisle": [f"a{n % 2}" for n in range(ITEMS + 2)]}
)


def purchases(n_rows, seed):
    """Users buy within one of three tastes, low numbers more often, odd ones mostly by phone."""
    random = np.random.default_rng(seed)
    user = random.integers(USERS, size=n_rows)
    item = 3 * (random.random(n_rows) ** 1.5 * (ITEMS // 3)).astype(int) + user % 3
    quantity = np.where(random.random(n_rows) < 0.04, 3, 1)
    return pl.DataFrame(
        {
            "user": [f"u{n}" for n in user],
            "item": [f"i{n}" for n in item],
            "device": np.where(random.random(n_rows) < 0.3 + 0.4 * (item % 2), "phone", "laptop"),
            "price": 1.5 + item,
            "quantity": quantity,
            "amount": (1.5 + item) * quantity,
            "order": [f"o{n // 2}" for n in range(n_rows)],
        }
    )


TRAIN, TEST = purchases(1200, 0), purchases(300, 1)
PLAIN = ["user", "item"]


@pytest.fixture(scope="module")
def ranker():
    return Ranker(**ROLES).fit(TRAIN[PLAIN], items=CATALOG)


def objective_on(log, sides, options):
    config = Config.of("fm", options)
    return SampledNegatives(prepare(LocalReader(open_table(log)), sides, config), config)


def test_negatives_copy_the_request_and_take_the_drawn_items_columns():
    objective = objective_on(TRAIN, {"item": CATALOG}, ROLES)
    prepared = objective.data
    assert set(prepared.schema.features) == {"user", "item", "device", "price", "aisle"}
    rows = objective.examples(prepared.log, seed=0).whole()
    cells = {n: [c.cell(r) for r in range(len(rows.labels))] for n, c in rows.table.columns.items()}
    assert rows.labels.tolist() == [1] * len(TRAIN) + [0] * NEGATIVES * len(TRAIN)
    for name in ("user", "device"):
        assert cells[name] == TRAIN[name].to_list() * (1 + NEGATIVES)
    numbers = np.array([int(item[1:]) for item in cells["item"]])
    assert cells["aisle"] == [f"a{n % 2}" for n in numbers]
    assert np.array(cells["price"])[numbers < ITEMS] == pytest.approx(
        1.5 + numbers[numbers < ITEMS]
    )
    drawn = np.bincount(numbers[len(TRAIN) :]) / (NEGATIVES * len(TRAIN))
    assert drawn == pytest.approx(objective.chances[:ITEMS], abs=0.01)  # Nobody has had the rest.


@pytest.mark.parametrize(
    "options",
    [{"model": "fm"}, {"model": "ffm"}, {"model": "lr", "cross": ["user,aisle"]}],
    ids=["by one product", "ffm", "a cross of the sides"],
)
def test_recall_and_ndcg_are_those_of_the_predictions(options):
    ranker = Ranker(**options, holdout=0, **ROLES).fit(TRAIN[PLAIN], items=CATALOG)
    found = ranker.evaluate(TEST[PLAIN], k=5, exclude_seen=True)
    items = CATALOG["item"].to_list()
    # Equal counts keep the catalogue's order.
    popularity = [(TRAIN["item"] == item).sum() - n / 1000 for n, item in enumerate(items)]
    results = []
    for user in TEST["user"].unique():
        had, wanted = (np.isin(items, each.filter(user=user)["item"]) for each in (TRAIN, TEST))
        if (wanted := wanted[~had]).any():
            scores = ranker.predict({"user": [user] * len(items), "item": items})
            for each in (scores[~had], np.array(popularity)[~had]):
                recall = wanted[np.argsort(-each)[:5]].sum() / wanted.sum()
                results.append([recall, ndcg_score([wanted], [each], k=5)])
    ours, baseline = np.reshape(results, (-1, 2, 2)).mean(axis=0)
    assert [found["recall"], found["ndcg"]] == pytest.approx(ours)
    assert list(found["popularity"].values()) == pytest.approx(baseline)
    assert found["users"]["measured"] == len(results) // 2
    assert found["users"]["repeats"] == len(TEST.join(TRAIN, PLAIN, "semi"))
    assert not {"auc", "logloss", "calibration"} & found.keys()


@pytest.mark.parametrize(
    "options",
    [{}, {"stream": True}, {"optimizer": "ftrl"}, {"model": "ffm"}, {"cross": ["user,aisle"]}],
    ids=str,
)
def test_tastes_are_learnt(options):
    ranker = Ranker(**options, **ROLES).fit(TRAIN[PLAIN], items=CATALOG)
    found = ranker.evaluate(TEST[PLAIN], k=5, exclude_seen=True)
    assert found["ndcg"] > 1.5 * found["popularity"]["ndcg"]


@pytest.mark.parametrize(
    "options", [{"ignore": ["user"]}, {"ignore": ["item"]}, {"rank": 5, "epochs": 1}], ids=str
)
@pytest.mark.parametrize("n_rows", [3, 1200])
def test_empty_sides_and_tiny_logs_still_rank(options, n_rows):
    ranker = Ranker(**options, **ROLES).fit(TRAIN[PLAIN][:n_rows])
    found = ranker.evaluate(TEST[PLAIN], k=100)
    assert found["ndcg"] > 0.7 * found["popularity"]["ndcg"]
    assert all(0 < each.score < 1 for each in ranker.rank("u1"))


def test_threads_change_no_bit():
    one, two = (Ranker(n_jobs=n, **ROLES).fit(TRAIN[PLAIN]).predict(TEST[PLAIN]) for n in (1, 2))
    np.testing.assert_array_equal(one, two)


def test_steps_that_diverge_are_reported():
    with pytest.raises(InputError, match="diverged"):
        Ranker(optimizer="sgd", learning_rate=1e4, **ROLES).fit(TRAIN[PLAIN])


def test_context_and_row_weights_are_learnt():
    log = TRAIN.select(*PLAIN, "device", weight=pl.col("item").ne("i0").cast(float))
    ranker = Ranker(weight="weight", holdout=0, **ROLES).fit(log, items=CATALOG)
    rows = CATALOG[:ITEMS].join(TEST[["user"]].unique(maintain_order=True), how="cross")
    phone, laptop = (
        ranker.predict(rows.with_columns(device=pl.lit(d))) for d in ("phone", "laptop")
    )
    gains = logit(phone) - logit(laptop)
    is_odd = (rows["aisle"] == "a1").to_numpy()
    assert gains[is_odd].mean() - gains[~is_odd].mean() > 0.5  # In truth 1.7, before shrinking.
    first, second = (phone[rows["item"] == item].mean() for item in ("i0", "i1"))
    assert first < second / 3


@pytest.mark.parametrize("peak", [0.007, 0.017, 0.05])
def test_the_penalty_is_found_between_the_trials(peak):
    def trial(penalty):
        return Fit(None, Settings(factor_l2=penalty), [{"ndcg": -(np.log(penalty / peak) ** 2)}])

    best, penalty = best_penalty(trial, 10**9, lengthening=1)
    assert penalty == pytest.approx(peak, rel=0.01)
    assert abs(np.log2(best.settings.factor_l2 / peak)) <= 0.5
    assert abs(best_penalty(trial, 50, lengthening=1)[1] - 0.02) < abs(peak - 0.02) / 2


def test_rows_that_were_all_in_training_give_no_figures(ranker):
    found = ranker.evaluate(TRAIN[PLAIN], exclude_seen=True)
    assert (found["ndcg"], found["users"]["repeats"]) == (None, len(TRAIN))


@pytest.mark.parametrize("solver", ["auto", "exact"])
def test_scores_follow_popularity_though_negatives_do_too(solver):
    ranker = Ranker("lr", solver=solver, holdout=0, **ROLES).fit(TRAIN[PLAIN])
    counts = TRAIN["item"].value_counts(sort=True)
    scores = ranker.predict({"user": ["u1"] * len(counts), "item": counts["item"]})
    assert np.corrcoef(np.log(scores / (1 - scores)), np.log(counts["count"]))[0, 1] > 0.9


def test_an_update_learns_new_users_and_keeps_the_old(ranker, tmp_path):
    ranker.save(tmp_path / "model")
    later = purchases(1200, 2)[PLAIN].with_columns(pl.col("user").str.replace("u", "new"))
    updated = linrank.load(tmp_path / "model").update(later, epochs=5)
    assert updated.model.positives_only
    assert "popularity" in updated.report["before"]
    assert updated.evaluate(TEST[PLAIN])["ndcg"] > 0.85 * ranker.evaluate(TEST[PLAIN])["ndcg"]
    top = [each.item for each in updated.rank("new4", top=5, exclude_seen=True)]
    assert {int(item[1:]) % 3 for item in top} == {1}
    assert not set(top) & set(later.filter(user="new4")["item"])


def test_a_model_saved_for_serving_updates_about_as_well(data, tmp_path):
    liked = pl.read_csv(data / "movielens-small" / "ratings.csv").filter(pl.col("rating") >= 4)
    pairs = liked.select(user="userId", item="movieId")
    first, later, unseen = (
        pl.concat([pairs[0::5], pairs[1::5], pairs[2::5]]),
        pairs[3::5],
        pairs[4::5],
    )
    ranker, ndcgs = Ranker(holdout=0, **ROLES).fit(first), []
    for for_serving in (False, True):
        ranker.save(tmp_path / "model", for_serving=for_serving)
        updated = linrank.load(tmp_path / "model").update(later)
        ndcgs.append(updated.evaluate(unseen)["ndcg"])
    assert ndcgs[1] > 0.95 * ndcgs[0]


def test_the_commands(linrank_command, tmp_path):
    TRAIN.write_csv(tmp_path / "train.csv"), TEST.write_csv(tmp_path / "test.csv")
    roles = "--positives-only", "--user", "user", "--item", "item"
    trained = linrank_command("train", "train.csv", *roles, "-o", "model")
    assert "give the label away: quantity, amount, order." in trained.err
    assert "must be given: device." in trained.err
    shown = linrank_command("evaluate", "model", "test.csv", "-k", 3, "--report", "page.html").out
    assert all(word in shown for word in ("recall@3", "ndcg@3", "popularity"))
    ranking = linrank_command(
        "rank", "model", "--user", "u4", "--context", "device=phone", "--exclude-seen", "--json"
    )
    assert not {each["item"] for each in json.loads(ranking.out)} & {
        *TRAIN.filter(user="u4")["item"]
    }
    explained = linrank_command("explain", "model", "test.csv").out
    page = (tmp_path / "page.html").read_text()
    assert "probabilit" not in trained.out + shown + explained + page


def test_a_column_is_kept_if_its_kind_is_given():
    prepared = objective_on(TRAIN, {}, ROLES | {"numeric": ["quantity"]}).data
    assert "quantity" in prepared.schema.features


@pytest.mark.parametrize(
    ("options", "remedy"), [({"label": "amount"}, "drop `label`"), ({"user": None}, "needs `user`")]
)
def test_options_that_do_not_fit_are_refused(options, remedy):
    with pytest.raises(InputError, match=remedy):
        Ranker(**ROLES | options)


def test_models_are_compared_by_their_rankings():
    ranker = Ranker("auto", epochs=8, **ROLES).fit(TRAIN[PLAIN])
    lr, fm = ranker.report["comparison"]
    assert fm["ndcg"] > lr["ndcg"]
    assert ranker.model.weights.kind == "fm"
