"""The news log, with its requests and history: Spark's model beside the local one."""

from benchmarks.cluster import local_session
from benchmarks.harness import DATA, Result, scratch
from benchmarks.suites.history import ROLES, week


def run():
    if not (DATA / "ebnerd").is_dir():
        print(f"Skipped: {DATA / 'ebnerd'} is absent; see docs/benchmarks.md.")
        return
    with scratch() as folder, local_session() as session:
        yield from news(session, folder)


def news(session, folder):
    import linrank.spark

    roles, test = ROLES | {"request": "request"}, week("val")
    week("train").write_parquet(path := folder / "news.parquet")
    spread = linrank.spark.Ranker(workers=2, min_task_rows=10_000, **roles)
    rankers = (
        spread.fit(session.read.parquet(str(path))).to_local(),
        linrank.Ranker(**roles).fit(path),
    )
    for delay in "10m", "1d", None:
        ours, theirs = (each.evaluate(test, delay=delay)["requests"]["auc"] for each in rankers)
        job = f"News, observed after {delay}" if delay else "News, never observed"
        yield Result(job, ours, "local", theirs, "AUC", theirs - 0.005, "2 tasks a round")
