import numpy as np
import psutil
from pyspark import SparkContext

from benchmarks.clicklog import clicklog
from linrank.spark import FMClassifier
from linrank.spark.solvers import online


def executors():
    """The executor processes that this session's own JVM started."""
    started = psutil.Process(SparkContext._gateway.proc.pid).children()
    commands = {each: each.as_dict(["cmdline"], ad_value=[])["cmdline"] for each in started}
    return [each for each, words in commands.items() if "ExecutorBackend" in " ".join(words)]


def test_losing_an_executor_changes_nothing(vectors, monkeypatch):
    log = clicklog(8000, 8, 500)
    frame = vectors(log.matrix(), 4, label=log.labels)
    estimator = FMClassifier(maxIter=1, earlyStopping=False, minTaskRows=500)
    calm = estimator.fit(frame).to_local().decision_function(log.matrix())

    victim, _ = executors()
    rounds, run_round = [], online.summed

    def with_a_loss(*arguments):
        rounds.append(arguments)
        if len(rounds) == 3:
            victim.kill()
        return run_round(*arguments)

    monkeypatch.setattr(online, "summed", with_a_loss)
    shaken = estimator.fit(frame).to_local().decision_function(log.matrix())
    assert len(rounds) > 3
    assert not victim.is_running()
    np.testing.assert_array_equal(shaken, calm)
