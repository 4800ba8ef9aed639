"""Many tasks a round, run one after another in this process."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from benchmarks.clicklog import clicklog
from linrank.config import Settings
from linrank.estimators.matrices import rows_of
from linrank.solvers.parameters import Parameters
from linrank.solvers.problem import Examples, Problem
from linrank.solvers.sgd import fit_sgd
from linrank.spark.solvers.merging import Learning, Schedule, table_of
from linrank.spark.solvers.online import step_of


@pytest.mark.parametrize("model", ["fm", "ffm"])
def test_32_tasks_a_round_match_local_sgd(model):
    train, test = clicklog(1_100_000, 10, 2000).split(1_000_000)
    n_rows, features = len(train.labels), np.arange(len(train.fields))
    examples = Examples(rows_of(train.matrix()), train.labels.astype(float), np.ones(n_rows))
    problem = Problem("binary", len(features), examples, fields=train.fields)
    local = fit_sgd(problem, Settings(model, epochs=1, early_stopping=False, n_jobs=1))

    parameters = Parameters(problem, local.settings, examples, 1, None)
    parameters.start_features(examples.rows.feature_counts(problem.n_features))
    weights, state = parameters.current(copy=False)
    table, scales = table_of(weights, state), {"label_scale": state["label_scale"]}
    learning, done = Learning("binary", local.settings, weights.fields, scales, 1.0), 0
    rounds = list(Schedule(n_rows, 32, 100, 10 * (model == "ffm")).rounds(0))
    for rows, tasks in rounds:
        total = np.zeros((*table.shape[:2], table.shape[2] + 2), np.float32)
        for share in np.array_split(np.arange(done, done := done + rows), tasks):
            step = step_of(learning, table, examples.take(share), tasks, int(share[0]))
            total[step.keys] += step.values
        learning.apply(table, np.arange(len(table)), total)

    assert done == n_rows
    assert {tasks for _, tasks in rounds[1:]} == {32}
    ours, theirs = (
        roc_auc_score(test.labels, fit.weights.predict(rows_of(test.matrix())))
        for fit in (learning.fit_of(table, features), local)
    )
    assert ours > theirs - 0.003


@pytest.mark.parametrize("n_rows", [1, 999, 400_000, 10**9])
@pytest.mark.parametrize("learnt", [0, 10**10])
def test_a_pass_has_every_row_and_no_task_too_few(n_rows, learnt):
    rounds = list(Schedule(n_rows, 400, 25_000, 0).rounds(learnt))
    assert sum(rows for rows, _ in rounds) == n_rows
    assert all(tasks == 1 or rows >= 25_000 * tasks for rows, tasks in rounds)
    assert len(rounds) < 70
