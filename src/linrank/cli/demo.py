"""``linrank demo``."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import linrank
from linrank.cli.output import print_comparison, print_table, say
from linrank.cli.parameters import option
from linrank.cli.rank import print_ranking
from linrank.evaluation.summaries import within_requests
from linrank.progress import logger
from linrank.runtime import collect_seldom, core_count

_ROLES = {
    "label": "click",
    "user": "user_id",
    "item": "item_id",
    "time": "time",
    "request": "request_id",
    "position": "position",
}


def demo(
    folder: Annotated[
        Path, option("Where to write; by default linrank-demo.", "DIR", "--output", "-o")
    ] = Path("linrank-demo"),
) -> None:
    """Generate a small shop, train on it, and rank for a user."""
    from linrank.cli.shop import write_shop

    files = write_shop(folder)
    say(f"Wrote a generated shop to {folder}: its users, items and clicks are made up.")
    logger.info("Training LR, FM and FFM.")
    with _compiling_ahead(files):
        ranker = linrank.Ranker("auto", **_ROLES).fit(files["log"], files["users"], files["items"])
    report = ranker.report
    say()
    print_comparison(report["comparison"])
    say()
    results = {"without history": report.get("holdout_without_history", report["holdout"])}
    results["history frozen"] = report["holdout"]
    results["history live"] = live = report.get("holdout_live", report["holdout"])
    results["recent popularity, live"] = live["baselines"]["popularity"]
    print_table(
        ["on the last days", *within_requests(live)],
        ([name, *within_requests(each).values()] for name, each in results.items()),
    )
    best, saved = ranker.model.weights.kind, folder / "generated-shop.linrank"
    ranker.save(saved)
    say()
    say(f"{best.upper()}'s top five for user u7, on a phone:")
    print_ranking(ranker.rank("u7", context={"device": "phone"}, top=5))

    roles = [word for role, column in _ROLES.items() for word in (f"--{role}", column)]
    sides = ["--users", files["users"], "--items", files["items"]]
    say()
    say("These commands do the same. Put in your own files and column names:")
    for words in (
        ["train", files["log"], *sides, *roles, "--model", "auto", "-o", saved],
        ["rank", saved, "--user", "u7", "--context", "device=phone", "--top", "5"],
        ["inspect", saved],
    ):
        say(f"  linrank {shlex.join(map(str, words))}")


@contextmanager
def _compiling_ahead(files: dict[str, Path]) -> Iterator[None]:
    """A first run is mostly compiling, on one core. So another compiles what comes last."""
    import multiprocessing

    if core_count() == 1:
        yield
        return
    helper = multiprocessing.get_context("spawn").Process(target=_rehearse, args=[files])
    helper.start()
    try:
        yield
    finally:
        helper.terminate()  # A kernel enters the cache whole or not at all.


def _rehearse(files: dict[str, Path]) -> None:
    """FFM's training, on two rows since it needs no file read; then its part of the demo."""
    import signal

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the demo to answer.
    collect_seldom()
    import numpy as np

    from linrank import solvers
    from linrank.config import Settings
    from linrank.kernels.losses import LIST_LOSSES
    from linrank.kernels.rows import Rows
    from linrank.runtime import pl
    from linrank.solvers.problem import Examples, Problem

    logger.disabled, fields = True, np.arange(2, dtype=np.int32)
    rows = Rows(np.arange(3), fields, np.ones(2, np.float32))
    examples = Examples(rows, np.arange(2.0), requests=np.zeros(2, np.int64))
    problem = Problem("binary", 2, examples, 1, fields, None, LIST_LOSSES["binary"](0.5))
    solvers.fit(replace(problem, by_request=True), Settings("ffm", "sgd", epochs=1))
    log = pl.read_csv(files["log"], n_rows=6000)
    ranker = linrank.Ranker("ffm", history=True, holdout=0, epochs=1, **_ROLES)
    ranker.fit(log, files["users"], files["items"]).rank("u7", context={"device": "phone"})
