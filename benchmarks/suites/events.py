"""Live events: how fast they go in, what that does to ranking, and a replay of the news log."""

import json
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from itertools import count, cycle
from multiprocessing import get_context

import numpy as np
import polars as pl

import linrank
from benchmarks.harness import DATA, Result, scratch, timed
from benchmarks.server import REDIS, Client, Redis, message, serving, wait_for
from benchmarks.suites.history import ROLES, week
from benchmarks.suites.serving import exchange_seconds, throughput
from linrank.progress import logger

BATCH, CONNECTIONS, ROUNDS, ROUND_BATCHES, SECONDS = 100, 8, 3, 2000, 4
STEP_SECONDS, REQUESTS_PER_STEP = 2 * 3600, 10


def batches(test):
    """The test week's rows, again and again, each time a week later."""
    for weeks in count():
        rows = test.with_columns(pl.col("time") + weeks * 7 * 86_400)
        yield from (message("/events", {"rows": b.to_dicts()}) for b in rows.iter_slices(BATCH))


def p99(port, messages, seconds):
    with Client(port) as client:
        until, coming, found = time.monotonic() + seconds, cycle(messages), []
        while time.monotonic() < until:
            found += exchange_seconds(client, [next(coming)])
    return 1000 * float(np.percentile(found, 99))


def paced(port, messages, rate):
    """Send them at this many a second, or as near to it as the server allows."""
    started = time.monotonic()

    def send(part):
        with Client(port) as client:
            for number in range(part, len(messages), CONNECTIONS):
                time.sleep(max(started + number / rate - time.monotonic(), 0))
                exchange_seconds(client, [messages[number]])

    with ThreadPoolExecutor(CONNECTIONS) as pool:
        list(pool.map(send, range(CONNECTIONS)))
    return len(messages) / (time.monotonic() - started)


def ingest(name, model, place, test, rankings, parser):
    coming, rounds = batches(test), []
    with serving(model, "--events", place) as server, ThreadPoolExecutor(1) as pool:
        for _ in range(ROUNDS):
            messages = [next(coming) for _ in range(ROUND_BATCHES)]
            rates = [throughput(each.port, messages, CONNECTIONS) for each in (parser, server)]
            rounds.append([*rates, timed(server.catch_up)[0]])
        theirs, ours, lag = np.median(rounds, axis=0)
        note = f"{BATCH * ours:,.0f} events a second against {BATCH * theirs:,.0f}"
        job = f"{name}: a batch of {BATCH} events"
        yield Result(job, 1000 / ours, "parsing alone", 1000 / theirs, "ms", 0.25, note)
        job = f"{name}: then in every ranking after"
        yield Result(job, lag, unit="seconds", target=1, lower_is_better=True)

        messages = [next(coming) for _ in range(int(SECONDS * theirs / 4))]
        idle = p99(server.port, rankings, SECONDS)
        # From a process of its own, so that the two clients do not wait for each other.
        load = pool.submit(in_process, paced, server.port, messages, theirs / 4)
        written = sum(server.metric("event_batches_total"))
        wait_for(lambda: sum(server.metric("event_batches_total")) > written)
        loaded = p99(server.port, rankings, 0.9 * SECONDS)
        note = f"{BATCH * load.result():,.0f} events a second"
        job = f"{name}: the best 10 of 1,000 under that load, p99"
        yield Result(job, loaded, "idle", idle, "ms", 1 / 3, note)


def in_process(work, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def replay(model, place, test):
    """Rank some of each step's requests, and then post the step's rows."""
    ranker, differences = linrank.load(model), []
    steps = test.with_columns(step=pl.col("time") // STEP_SECONDS)
    with serving(model, "--events", place, "--workers", 2) as server:
        for rows in steps.partition_by("step", include_key=False):
            for page in rows.head(500).partition_by("request")[:REQUESTS_PER_STEP]:
                context = page.select("time", "device").row(0, named=True)
                asked = {"user": page["user"][0], "candidates": page["item"].to_list()}
                with Client(server.port) as client:  # Either worker may take a new connection.
                    _, body = client.exchange(message("/rank", asked | {"context": context}))
                served = {each["item"]: each["score"] for each in json.loads(body)["items"]}
                ranking = ranker.rank(**asked, context=context)
                differences += [abs(served[item] - score) for item, score, _ in ranking]
            posts = [message("/events", {"rows": b.to_dicts()}) for b in rows.iter_slices(BATCH)]
            throughput(server.port, posts, connections=2)
            ranker.observe(rows)
            server.catch_up()
    job, note = "News through two workers: largest difference", f"{len(differences):,} scores"
    return Result(job, max(differences), unit="", target=1e-5, note=note, lower_is_better=True)


def freshness(folder, size):
    """From a batch with a new user and a new item being acknowledged, to every ranking."""
    random, path, lags = np.random.default_rng(0), folder / f"shop of {size}", []
    log = {"user": random.permutation(size), "item": random.permutation(size)}
    log |= {"time": 1_700_000_000 + np.arange(size), "click": random.integers(2, size=size)}
    options = {"history": True, "solver": "sgd", "epochs": 1, "holdout": 0, "min_count": 1}
    linrank.Ranker(**ROLES, **options).fit(pl.DataFrame(log)).save(path)
    with serving(path, "--events", f"{path}.events") as server, Client(server.port) as client:
        for new in range(size, size + 7):
            row = {"user": new, "item": new, "time": 1_700_000_000 + new, "click": 1}
            exchange_seconds(client, [message("/events", {"rows": [row]})])
            lags.append(timed(server.catch_up)[0])
    job = f"{size:,} users and items: a new one is in every ranking after"
    return Result(job, max(lags), unit="seconds", target=1, lower_is_better=True)


def run():
    logger.setLevel("ERROR")
    if not (DATA / "ebnerd").is_dir():
        print(f"Skipped: {DATA / 'ebnerd'} is absent; see docs/benchmarks.md.")
        return
    log, test = week("train"), week("val")
    ids = log["item"].unique().sort()[:1000].to_list()
    asked = {"candidates": ids, "context": {"device": 1}, "top": 10}
    rankings = [message("/rank", asked | {"user": user}) for user in test["user"].unique()[:200]]
    with scratch() as folder:
        model = folder / "news"
        linrank.Ranker(**ROLES, request="request").fit(log).save(model)
        with serving(module=["benchmarks.peers.parse_only"]) as parser:
            yield from ingest("SQLite", model, folder / "events", test, rankings, parser)
            if REDIS:
                with Redis(folder) as redis:
                    yield from ingest("Redis", model, redis.url, test, rankings, parser)
        yield replay(model, folder / "replayed", test)
        yield freshness(folder, 300_000)
