"""The command line as a whole process: start-up, and a libffm file to a saved model."""

import statistics
import sys

from benchmarks.clicklog import clicklog
from benchmarks.harness import DATA, LINRANK, ROOT, Result, run_process, scratch
from benchmarks.xlearn_log import run_xlearn

MOVIES = DATA / "movielens-small"
TRAIN_MOVIES = [
    *("train", MOVIES / "ratings.csv", "--items", MOVIES / "movies.csv", "--time", "timestamp"),
    *("--user", "userId", "--item", "movieId", "--label", "rating", "--threshold", 4),
]


def seconds(*words, repeats=5):
    run_process(*words)
    return statistics.median(run_process(*words).seconds for _ in range(repeats))


def start_up(folder):
    a9a, model = DATA / "libsvm" / "a9a", folder / "model"
    script = seconds(
        sys.executable, ROOT / "benchmarks" / "peers" / "sklearn_script.py", a9a, model
    )
    ours = seconds(*LINRANK, "train", a9a, "--model", "lr", "-o", model)
    yield Result("`train --model lr` on a9a", ours, "scikit-learn script", script, "s", 1)

    importing = (
        "importing `sklearn.linear_model`",
        seconds(sys.executable, "-c", "import sklearn.linear_model"),
    )
    run_process(*LINRANK, *TRAIN_MOVIES, "-o", model)
    rank = "rank", model, "--user", 1
    yield Result("`rank` on MovieLens", seconds(*LINRANK, *rank), *importing, "s", 1)
    yield Result("`--help`", seconds(*LINRANK, "--help"), *importing, "s", 4)


def libffm_to_model(folder):
    path = folder / "log.ffm"
    clicklog(2_000_000).write_text(path, with_fields=True)
    clicklog(20_000).write_text(folder / "small.ffm", with_fields=True)
    for kind, rank in (("fm", 16), ("ffm", 4)):
        options = "--model", kind, "--rank", rank, "--solver", "sgd", "--epochs", 5, "--holdout", 0
        command = *LINRANK, "train", *options, "--threads", 2, "-o", folder / "model"
        run_process(*command, folder / "small.ffm")
        ours = run_process(*command, path)
        for cached in folder.glob("*.bin"):  # xLearn's parsed copy of the file
            cached.unlink()
        theirs = run_xlearn(kind, path, 2, 5, rank).process.seconds
        job = f"libffm file to saved {kind.upper()}, 2 million rows, five passes"
        yield Result(job, ours.seconds, "xLearn", theirs, "s", {"fm": 5, "ffm": 8}[kind])
        yield Result("The same, cores busy", ours.cores_busy, unit="cores", target=1.8)


def run():
    with scratch() as folder:
        yield from start_up(folder)
        yield from libffm_to_model(folder)
