"""``linrank demo``."""

import shlex
from pathlib import Path
from typing import Annotated

import linrank
from linrank.cli.compile import compiling_ahead
from linrank.cli.output import print_comparison, print_table, say
from linrank.cli.parameters import option
from linrank.cli.rank import print_ranking
from linrank.evaluation.summaries import within_requests
from linrank.progress import logger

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
    ranker = linrank.Ranker("auto", **_ROLES)
    with compiling_ahead(ranker.config):
        ranker.fit(files["log"], files["users"], files["items"])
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
