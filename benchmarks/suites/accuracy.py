"""Accuracy with no tuning options: through the command line, and against tuned LR."""

import json

import numpy as np
import polars as pl
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from benchmarks.clicklog import clicklog
from benchmarks.harness import DATA, LINRANK, Result, run_process, scratch, timed
from linrank import FMClassifier, LogisticRegression

MOVIES = DATA / "movielens-small"
WIDE_LOGS = (8_000, 60, 20_000), (60_000, 25, 500_000), (400_000, 16, 99_000)


def run():
    ratings = every_fifth(pl.read_csv(MOVIES / "ratings.csv").drop("timestamp"))
    roles = "--label", "rating", "--user", "userId", "--item", "movieId"
    roles += "--items", MOVIES / "movies.csv"
    yield by_command("MovieLens", ratings, "rmse", 0.816, *roles)
    yield by_command("MovieLens, rating ≥ 4", ratings, "auc", 0.805, *roles, "--threshold", 4)

    auto = "--model", "auto"
    adult = map(census, ("adult.data", "adult.test"))
    yield by_command("Adult", adult, "auc", 0.927, "--label", "income", "--positive", ">50K", *auto)
    bank = pl.read_csv(DATA / "bank" / "bank-full.csv", separator=";").drop("duration")
    yield by_command("Bank", every_fifth(bank), "auc", 0.800, "--label", "y", *auto)
    clicks = (part.frame() for part in clicklog().split())
    yield by_command("Generated click log", clicks, "auc", 0.765, "--label", "click")

    for rows, fields, largest in WIDE_LOGS:
        log = clicklog(rows * 5 // 4, fields, largest, seed=rows)
        shape = f"{rows:,} rows of {fields} fields"
        yield against_tuned_lr(f"Default FM, {shape}", *log.split(rows))
        yield against_tuned_lr(f"Default FM, {shape}, no pairs", *without_pairs(log).split(rows))


def every_fifth(table):
    """Training rows, and every fifth row for testing."""
    held = np.arange(len(table)) % 5 == 4
    return table.filter(~held), table.filter(held)


def census(name):
    lines = (DATA / "adult" / name).read_text().splitlines()
    rows = [line.rstrip(".").split(", ") for line in lines if "," in line]
    return pl.DataFrame(rows, [*(f"c{column}" for column in range(14)), "income"], orient="row")


def by_command(job, parts, metric, target, *options):
    with scratch() as folder:
        train, test, model = folder / "train.csv", folder / "test.csv", folder / "model"
        for part, path in zip(parts, (train, test), strict=True):
            part.write_csv(path)
        training = run_process(*LINRANK, "train", train, "-o", model, *options)
        value = json.loads(run_process(*LINRANK, "evaluate", model, test, "--json").output)[metric]
    note, lower = f"trained in {training.seconds:.1f} s", metric == "rmse"
    return Result(job, value, unit=metric.upper(), target=target, note=note, lower_is_better=lower)


def without_pairs(log):
    """The same rows, with labels that LR models perfectly: an FM can only overfit them."""
    random = np.random.default_rng(0)
    scores = random.normal(size=len(log.fields))[log.ids].sum(axis=1)
    chances = expit((scores - scores.mean()) / scores.std() - 1.5)
    return log._replace(labels=(random.random(len(chances)) < chances).astype(np.float32))


def against_tuned_lr(job, train, test):
    """LR's penalty is chosen on the test rows, which flatters it."""
    X, unseen = train.matrix(), test.matrix()

    def auc(model):
        return roc_auc_score(test.labels, model.decision_function(unseen))

    linear = (LogisticRegression(C=C, tol=1e-2) for C in (0.003, 0.01, 0.03, 0.1, 0.3))
    best = max(auc(model.fit(X, train.labels)) for model in linear)
    seconds, model = timed(lambda: FMClassifier(fields=train.fields).fit(X, train.labels))
    note = f"{model.settings_.solver}, {seconds:.1f} s"
    return Result(job, auc(model), "tuned LR", best, "AUC", best - 0.005, note)
