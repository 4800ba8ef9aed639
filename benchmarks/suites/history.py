"""Logs in time, with no options but the columns' roles, beside LightGBM on counters."""

import statistics
from functools import partial

import numpy as np
import polars as pl
from sklearn.metrics import roc_auc_score

import linrank
from benchmarks.harness import (
    DATA,
    LINRANK,
    Result,
    median_seconds,
    run_peer,
    run_process,
    scratch,
    timed,
)
from linrank.metrics.per_request import summarize_requests

ROLES = {"label": "click", "user": "user", "item": "item", "time": "time"}
PEER, DAY = "LightGBM on counters", 86_400


def week(name):
    shown = pl.col("article_ids_inview")
    rows = pl.read_parquet(DATA / "ebnerd" / f"behaviors_{name}.parquet").explode(shown)
    return rows.select(
        request="impression_id",
        user="user_id",
        item=shown,
        time=pl.col("impression_time").dt.epoch("s"),
        device="device_type",
        click=pl.col("article_ids_clicked").list.contains(shown).cast(pl.Int8),
    ).sort("time", "request", maintain_order=True)


def in_steps(ranker, test, step):
    """Predictions, where the rows of each step are observed at its end."""
    found = []
    steps = test.with_columns(step=(pl.col("time") - test["time"][0]) // step)
    for rows in steps.partition_by("step", include_key=False):
        found.append(ranker.predict(rows))
        ranker.observe(rows)
    return np.concatenate(found)


def with_pair_rates(users, ids):
    """Of a generated log with no times, in which each user has a fixed view of 40 items."""
    random = np.random.default_rng(0)
    own, views = random.choice(ids, (len(users), 40)), random.random((len(users), 40))
    user, place = random.integers(own.shape, size=(80_000, 2)).T
    chances = (views[user, place] + own[user, place] % 2) / 2
    clicks = (random.random(len(user)) < chances).astype(int)
    log = pl.DataFrame({"user": users.gather(user), "item": own[user, place], "click": clicks})
    ranker = linrank.Ranker(label="click", user="user", item="item").fit(log)
    assert any(field.skips_new_pairs for field in ranker.model.encoding.fields)
    return ranker.warm()


def rankings(ranker, log, peer_ms):
    """The peer ranks for the log's last user each time, with no rules or recent items."""
    ids = log["item"].unique().sort()[:1000].to_list()
    users = log["user"].unique(maintain_order=True)[-200:]
    rules = {"exclude": ids[::20], "where": {"item": {"not": ids[1]}}, "max_per": {"item": 1}}
    for job, model, asking, asked, target in (
        ("The best 10 of 1,000", ranker, [log["user"][-1]] * len(users), {}, 10),
        ("The same, for 200 users in turn", ranker, users, {}, 2),
        ("The same, with three rules", ranker, users, rules, 2),
        ("The same, with five recent items", ranker, users, {"recent": ids[-5:]}, 2),
        ("The same, with pair rates and no history", with_pair_rates(users, ids), users, {}, 2),
    ):
        rank = partial(model.rank, candidates=ids, context={"device": 1}, top=10, **asked)
        seconds = statistics.median(timed(partial(rank, user))[0] for user in asking)
        yield Result(job, 1000 * seconds, PEER, peer_ms, "ms", target)


def news(folder):
    log, test = week("train"), week("val")
    files = learnt, tested, _ = [folder / name for name in ("a.parquet", "b.parquet", "trees")]
    log.write_parquet(learnt), test.write_parquet(tested)
    roles, model = ROLES | {"request": "request"}, folder / "model"
    words = [word for role, column in roles.items() for word in (f"--{role}", column)]

    def train():
        linrank.Ranker(**roles).fit(learnt).save(model)

    train()
    rounds = []
    for _ in range(3):
        peer = run_peer("trees", "lightgbm_counters", "train", *files)
        command = run_process(*LINRANK, "train", learnt, *words, "-o", model)
        seconds = median_seconds(train, 1, warm_up=False)
        rounds.append((seconds, peer.result()["seconds"], command.seconds, peer.seconds))
    inside, peer_inside, whole, peer_whole = map(statistics.median, zip(*rounds, strict=True))
    yield Result("News, file to saved model", inside, PEER, peer_inside, "s", 3, "after imports")
    yield Result("The same, whole process", whole, PEER, peer_whole, "s", 3)

    theirs = run_peer("trees", "lightgbm_counters", "news", *files).result()
    ranker = linrank.load(model).warm()
    yield from rankings(ranker, log, theirs["ms"])

    labels, requests = test["click"].to_numpy() * 1.0, test["request"].rle_id().cast(int).to_numpy()
    for name, step, target in (
        ("every 10 minutes", 600, 0.75),
        ("daily", DAY, 0.61),
        ("never", 10**9, 0.57),
    ):
        ours = in_steps(linrank.load(model), test, step)
        aucs = (
            summarize_requests(labels, np.array(p), requests)["auc"]
            for p in (ours, theirs[str(step)])
        )
        note = f"mean prediction {ours.mean() / labels.mean():.3f} of the rate"
        yield Result(f"News, observed {name}", next(aucs), PEER, next(aucs), "AUC", target, note)
    for delay in "10m", "1d":
        found = ranker.evaluate(test, delay=delay)
        aucs = found["requests"]["auc"], found["baselines"]["popularity"]["requests"]["auc"]
        yield Result(f"News, `--delay {delay}`", aucs[0], "recent popularity", aucs[1], "AUC")

    shift = {name: int(log[name].max()) + 1 for name in ("request", "user")}
    copies = (
        log.with_columns(pl.col(c).cast(pl.Int64) + n * by for c, by in shift.items())
        for n in range(10)
    )
    pl.concat(copies).sort("time", maintain_order=True).write_parquet(learnt)
    large = run_process(*LINRANK, "train", learnt, *words, "-o", model)
    growths = {
        "time, whole process": large.seconds / whole,
        "time, after imports": median_seconds(train, 1, warm_up=False) / inside,
        "memory": large.peak_mb / command.peak_mb,
    }
    for what, growth in growths.items():
        yield Result(
            f"Ten times the users: {what}", growth, unit="times", target=10, lower_is_better=True
        )


def ratings(folder):
    """The last fifth by time is the test."""
    rows = pl.read_csv(DATA / "movielens-small" / "ratings.csv").sort(
        "timestamp", maintain_order=True
    )
    rows = rows.select(
        user="userId", item="movieId", time="timestamp", click=(pl.col("rating") >= 4) * 1
    )
    log, test = rows[: len(rows) * 4 // 5], rows[len(rows) * 4 // 5 :]
    files = [folder / name for name in ("a.parquet", "b.parquet", "trees")]
    log.write_parquet(files[0]), test.write_parquet(files[1])
    theirs, ranker = (
        run_peer("trees", "lightgbm_counters", "ratings", *files).result(),
        linrank.Ranker(**ROLES).fit(log),
    )
    for delay in 0, 600:
        ours, peer = (
            ranker.evaluate(test, delay=delay)["auc"],
            roc_auc_score(test["click"], theirs[str(delay)]),
        )
        yield Result(f"MovieLens by time, delay {delay} s", ours, PEER, peer, "AUC", peer)


def queries():
    parts = sorted((DATA / "mq2008").glob("Fold*/*.txt"))
    found = [
        linrank.Ranker(task="regression").fit([p for p in parts if p != tested]).evaluate(tested)
        for tested in parts
    ]
    ndcg = statistics.mean(each["requests"]["ndcg"] for each in found)
    yield Result("MQ2008, five parts in turn", ndcg, unit="NDCG@10", target=0.695)


def run():
    with scratch() as folder:
        jobs = {"ebnerd": news(folder), "movielens-small": ratings(folder), "mq2008": queries()}
        for name, results in jobs.items():
            if (DATA / name).is_dir():
                yield from results
            else:
                print(f"Skipped: {DATA / name} is absent; see docs/benchmarks.md.")
