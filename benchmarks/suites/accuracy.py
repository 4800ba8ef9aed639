"""Accuracy on generated logs, with no tuning options. Suite ``tables`` has the real ones."""

import json
from itertools import combinations

import numpy as np
from scipy.special import expit
from scipy.stats import zscore
from sklearn.metrics import roc_auc_score

from benchmarks.clicklog import clicklog
from benchmarks.harness import LINRANK, Result, run_process, scratch, timed
from linrank import FFMClassifier, FMClassifier, LogisticRegression

WIDE_LOGS = (8_000, 60, 20_000), (60_000, 25, 500_000), (400_000, 16, 99_000)


def run():
    yield by_command("Generated click log", clicklog().split(), 0.765)
    for rows, fields, largest in WIDE_LOGS:
        log = clicklog(rows * 5 // 4, fields, largest, seed=rows)
        shape = f"{rows:,} rows of {fields} fields"
        yield against_tuned_lr(f"Default FM, {shape}", *log.split(rows))
        yield against_tuned_lr(f"Default FM, {shape}, no pairs", *without_pairs(log).split(rows))
    log = clicklog(500_000, 16, 20_000)
    yield against_fm("Default FFM, labels from an FM", *log.split(400_000))
    yield against_fm("Default FFM, labels from an FFM", *field_aware(log).split(400_000))


def by_command(job, parts, target):
    with scratch() as folder:
        train, test, model = folder / "train.csv", folder / "test.csv", folder / "model"
        for part, path in zip(parts, (train, test), strict=True):
            part.frame().write_csv(path)
        training = run_process(*LINRANK, "train", train, "-o", model, "--label", "click")
        auc = json.loads(run_process(*LINRANK, "evaluate", model, test, "--json").output)["auc"]
    return Result(job, auc, unit="AUC", target=target, note=f"trained in {training.seconds:.1f} s")


def without_pairs(log):
    """The same rows, with labels that LR models perfectly: an FM can only overfit them."""
    random = np.random.default_rng(0)
    scores = random.normal(size=len(log.fields))[log.ids].sum(axis=1)
    chances = expit((scores - scores.mean()) / scores.std() - 1.5)
    return log._replace(labels=(random.random(len(chances)) < chances).astype(np.float32))


def field_aware(log):
    """The same rows, with labels for which each pair of fields has latent vectors of its own."""
    random, pairs = np.random.default_rng(1), 0
    for left, right in combinations(log.ids.T, 2):
        vectors = random.normal(size=(len(log.fields), 2))
        pairs += np.einsum("rk,rk->r", vectors[left], vectors[right])
    linear = random.normal(size=len(log.fields))[log.ids].sum(axis=1)
    chances = expit(0.9 * zscore(linear) + 1.3 * zscore(pairs) - 1.5)
    return log._replace(labels=(random.random(len(chances)) < chances).astype(np.float32))


def against_fm(job, train, test):
    X, unseen = train.matrix(), test.matrix()
    models = (kind(fields=train.fields) for kind in (FFMClassifier, FMClassifier))
    scores = (model.fit(X, train.labels).decision_function(unseen) for model in models)
    ffm, fm = (roc_auc_score(test.labels, each) for each in scores)
    return Result(job, ffm, "default FM", fm, "AUC")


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
