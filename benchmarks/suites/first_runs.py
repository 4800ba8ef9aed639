"""What compiling adds to a first run: the time from an empty cache, less that of a second run.

``LINRANK_EARLIER`` may name the ``src`` folder of an earlier version, to time beside this one.
"""

import os
import sys

from benchmarks.harness import LINRANK, Result, run_process, scratch
from benchmarks.suites.commands import TRAIN_MOVIES

FIT_WITH_HISTORY = """
import linrank
ranker = linrank.Ranker("fm", label="click", user="user_id", item="item_id", time="time")
ranker.fit("generated-log.csv", items="generated-items.csv")
"""


def first_and_second(**environment):
    """As in the README, `rank` follows `train`. Each other job starts from an empty cache."""
    with scratch() as folder:
        jobs = {
            "`train` on MovieLens": ("movies", *LINRANK, *TRAIN_MOVIES, "-o", "model"),
            "`rank` after that": ("movies", *LINRANK, "rank", "model", "--user", 1),
            "`rank` on another machine": ("other", *LINRANK, "rank", "model", "--user", 1),
            "`demo`": ("demo", *LINRANK, "demo", "-o", "."),
            "`fit` in Python": ("python", sys.executable, "-c", FIT_WITH_HISTORY),
        }
        times = {}
        for job, (cache, *words) in jobs.items():
            variables = environment | {"NUMBA_CACHE_DIR": str(folder / cache)}
            times[job] = [run_process(*words, cwd=folder, **variables).seconds for _ in range(2)]
        return times


def run():
    source = os.environ.get("LINRANK_EARLIER")
    earlier = first_and_second(PYTHONPATH=source) if source else {}
    for job, (first, second) in first_and_second().items():
        note = f"the first run takes {first:.1f} s, and the second {second:.1f} s"
        result = Result(f"Compiling for {job}", first - second, note=note)
        if job in earlier:
            first, second = earlier[job]
            note += f"; earlier, {first:.1f} s and {second:.1f} s"
            result = result._replace(peer="earlier", theirs=first - second, target=2, note=note)
        yield result
