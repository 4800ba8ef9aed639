"""A pass and a whole fit as threads are added, on the click log and on a log of few fields."""

from benchmarks.clicklog import clicklog
from benchmarks.harness import Result, timed
from benchmarks.suites.passes import estimator
from linrank.runtime import core_count

ROWS = 4_000_000
JOBS = [(39, "fm", 16), (39, "ffm", 4), (4, "fm", 16)]  # The fields, the model and its rank.
PASSES = 3


def seconds(log, kind, rank, threads):
    """Those of a whole fit, and of one of its later passes."""
    matrix = log.matrix()

    def fit(passes):
        model = estimator(kind, rank, log.fields, passes, threads)
        return timed(lambda: model.fit(matrix, log.labels))[0]

    whole, first = fit(PASSES), fit(1)
    return whole, (whole - first) / (PASSES - 1)


def run():
    for fields, kind, rank in JOBS:
        log = clicklog(ROWS, fields)
        seconds(log.split(600_000)[0], kind, rank, 2)  # Compiles the kernels.
        counts = [threads for threads in (1, 2, 4, 8, 16) if threads <= core_count()]
        (alone, _), *shared = times = [seconds(log, kind, rank, threads) for threads in counts]
        for threads, (whole, a_pass) in zip(counts[1:], shared, strict=True):
            job = f"{kind.upper()} rank {rank}, {fields} fields, {threads} threads"
            rate = ROWS * PASSES / whole / 1e6
            note = f"a pass {times[0][1] / a_pass:.1f}×; {rate:.1f} million rows/s"
            yield Result(job, whole, "one thread", alone, note=note)
