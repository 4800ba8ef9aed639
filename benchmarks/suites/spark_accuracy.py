"""FM and FFM on Spark, with many tasks in each round, against local SGD."""

from unittest.mock import patch

from sklearn.metrics import roc_auc_score

from benchmarks.clicklog import clicklog
from benchmarks.cluster import local_session, vector_frame
from benchmarks.harness import Result, scratch

ROWS = 4_000_000


def run():
    with scratch() as folder, local_session(**{"spark.driver.memory": "3g"}) as session:
        yield from clicks(session, folder)


def clicks(session, folder):
    import linrank.spark
    from linrank.spark.solvers import online

    train, test = clicklog(ROWS + 200_000, 16, 20_000).split(ROWS)
    X, X_test = train.matrix(), test.matrix()
    frame = vector_frame(session, folder, X, 32, label=train.labels)
    for kind, given in ("FM", {}), ("FFM", {"fields": train.fields}):
        local = getattr(linrank, f"{kind}Classifier")(solver="sgd", max_iter=1, **given)
        local.set_params(early_stopping=False).fit(X, train.labels)
        theirs = roc_auc_score(test.labels, local.decision_function(X_test))
        for tasks in 8, 32:
            estimator = getattr(linrank.spark, f"{kind}Classifier")(maxIter=1, **given)
            estimator.setParams(earlyStopping=False, numWorkers=tasks, minTaskRows=500)
            with patch.object(online, "summed", wraps=online.summed) as rounds:
                fitted = estimator.fit(frame).to_local()
            counts = [call.args[2] for call in rounds.call_args_list]
            note = f"{counts.count(tasks)} of {len(counts)} rounds had every task"
            ours = roc_auc_score(test.labels, fitted.decision_function(X_test))
            job = f"4 million clicks, {kind}, {tasks} tasks"
            yield Result(job, ours, "local SGD", theirs, "AUC", theirs - 0.003, note)
