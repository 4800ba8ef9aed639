"""Ranking 1,000 candidates in process, over HTTP and under load, and starting a large model."""

import shutil
import statistics
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle

import numpy as np
import polars as pl

import linrank
from benchmarks.harness import LINRANK, Result, run_peer, run_process, scratch, timed
from benchmarks.server import Client, message, serving
from linrank.progress import logger

CANDIDATES, REQUESTS, LOAD_SECONDS = 1000, 1000, 16
TARGETS = {"fm": 50, "ffm": 20}


class Shop:
    """Users with 20 columns and items with 19, ids included. Columns have 10 to 5,000 values."""

    def __init__(self, n_users=20_000, n_items=20_000, columns=(20, 19), spelled=True):
        self.random, self.spelled = np.random.default_rng(0), spelled
        self.users, self.items = map(self._table, (n_users, n_items), columns)
        self.asking = self.random.integers(n_users, size=REQUESTS)
        self.candidates = np.array(
            [self.random.choice(n_items, CANDIDATES, replace=False) for _ in self.asking]
        )

    def _table(self, count, columns):
        sizes = np.geomspace(10, 5000, columns - 1).astype(int)
        return np.column_stack(
            [np.arange(count), self.random.integers(sizes, size=(count, len(sizes)))]
        )

    def ids(self, prefix, numbers):
        return [f"{prefix}{n}" for n in numbers.tolist()] if self.spelled else numbers.tolist()

    def requests(self):
        pairs = zip(self.ids("u", self.asking), self.candidates, strict=True)
        return [{"user": user, "candidates": self.ids("i", c), "top": 10} for user, c in pairs]

    def train(self, kind, path, **options):
        """Every id stands in the log, and has its own weights. Labels are random."""
        rows = max(len(self.users), len(self.items))
        clicks, sides = {"click": self.random.integers(2, size=rows)}, {}
        for role, table in (("user", self.users), ("item", self.items)):
            ids = pl.Series(self.ids(role[0], table[:, 0]))
            clicks[role] = ids.gather(self.random.permutation(rows) % len(table))
            columns = {f"{role}{n}": table[:, n] for n in range(1, table.shape[1])}
            sides[f"{role}s"] = pl.DataFrame({role: ids, **columns})
        names = [name for side in sides.values() for name in side.columns[1:]]
        options |= {"solver": "sgd", "epochs": 1, "holdout": 0, "min_count": 1}
        options |= {"rank": {"fm": 16, "ffm": 4}.get(kind), "categorical": names}
        ranker = linrank.Ranker(kind, label="click", user="user", item="item", **options)
        ranker.fit(pl.DataFrame(clicks), **sides).save(path)
        return path

    def usual_way(self, folder):
        """For each kind of model, the peer's name and its seconds for each request."""
        path = folder / "shop.npz"
        requests = {"asking": self.asking[:100], "candidates": self.candidates[:100]}
        np.savez(path, users=self.users, items=self.items, **requests)
        seconds = run_peer("fastfm", "join_encode_predict", path, 16).result()
        predicting = run_peer("xlearn", "xlearn_ffm_predict", path).result()["seconds"]
        return {
            "fm": ("join, encode, fastFM", seconds["ranked"]),
            "ffm": ("join, encode, xLearn", np.add(seconds["encoded"], predicting)),
        }


def latency(job, seconds, peer="", peer_seconds=None, target=None):
    def ms(values, share):
        return 1000 * float(np.percentile(values, share))

    note = f"p99 {ms(seconds, 99):.3g} ms"
    if peer_seconds is None:
        return Result(f"{job}, p50", ms(seconds, 50), unit="ms", note=note)
    note += f" against {ms(peer_seconds, 99):.3g}"
    return Result(f"{job}, p50", ms(seconds, 50), peer, ms(peer_seconds, 50), "ms", target, note)


def rank_seconds(path, requests, **change):
    ranker = linrank.load(path).warm()
    return [timed(lambda r=r | change: ranker.rank(**r))[0] for r in requests]


def exchange_seconds(client, messages):
    seconds, answers = zip(*(timed(lambda m=m: client.exchange(m)) for m in messages), strict=True)
    assert {status for status, _ in answers} == {200}, answers[0]
    return seconds


def throughput(port, messages, connections=4):
    """Requests a second, with enough connections that the server never waits."""

    def send(part):
        with Client(port) as client:
            exchange_seconds(client, messages[part::connections])

    with ThreadPoolExecutor(connections) as pool:
        return len(messages) / timed(lambda: list(pool.map(send, range(connections))))[0]


def over_http(name, path, requests, parser):
    messages = [message("/rank", request) for request in requests]
    with serving(path) as server:
        rounds = [[throughput(each.port, messages) for each in (server, parser)] for _ in range(5)]
        with Client(server.port) as client:
            yield latency(f"{name} over HTTP", exchange_seconds(client, messages))
    ours, theirs = np.median(rounds, axis=0)
    note = f"{ours:,.0f} requests a second against {theirs:,.0f}"
    job = f"{name} over HTTP, server's time a request"
    yield Result(job, 1000 / ours, "parsing alone", 1000 / theirs, "ms", 0.5, note)


def under_load(models, requests, folder, workers):
    """Good and bad requests on four connections, while good and bad files replace the model."""
    live, bad = shutil.copy(models[0], folder / "live"), folder / "bad"
    bad.write_bytes(models[0].read_bytes()[:-1000])
    faults = [b"{", {"user": [], "top": 0}, {"user": 1, "candidates": [1] * 10_001}]
    mixed = [(message("/rank", request), 200) for request in requests[:27]]
    mixed += [(message("/rank", f), s) for f, s in zip(faults, (422, 422, 413), strict=True)]

    def send(port, until):
        failed, coming = Counter(), cycle(mixed)
        with Client(port) as client:
            while time.monotonic() < until:
                each, status = next(coming)
                failed[client.exchange(each)[0] != status] += 1
        return failed

    with serving(live, "--workers", workers) as server, ThreadPoolExecutor(4) as pool:
        until, memory = time.monotonic() + LOAD_SECONDS, []
        clients = [pool.submit(send, server.port, until) for _ in range(4)]
        while time.monotonic() < until:
            shutil.move(shutil.copy(models[0], folder / "next"), live)
            for source in (bad, models[1]):
                time.sleep(0.6)
                shutil.copy(source, live)
            time.sleep(0.6)
            memory.append(server.memory_mb())
        failed, swaps = sum((c.result() for c in clients), Counter()), server.log.count("Loaded")
    job, half = f"Load test, {workers} worker{'s' * (workers > 1)}", len(memory) // 2
    note = f"{failed.total():,} requests, a tenth malformed; {swaps} swaps"
    yield Result(f"{job}: failed", failed[True], unit="", target=0, note=note, lower_is_better=True)
    early, late = statistics.median(memory[1:half]), statistics.median(memory[half:])
    growth, note = 100 * (late / early - 1), f"{early:.0f} MB, then {late:.0f}"
    yield Result(
        f"{job}: memory growth", growth, unit="%", target=5, note=note, lower_is_better=True
    )


def start_up(name, path, user):
    commands = (
        [*LINRANK, "rank", path, "--user", user],
        [sys.executable, "-c", "import sklearn.linear_model"],
    )
    runs = [[run_process(*words).seconds for words in commands] for _ in range(3)]
    ours, theirs = np.median(runs, axis=0)
    job, note = f"`linrank rank`, whole process, {name}", f"{path.stat().st_size / 1e6:.0f} MB"
    return Result(job, ours, "importing sklearn.linear_model", theirs, target=1, note=note)


def usual_shop(folder):
    shop = Shop()
    requests, peers = shop.requests(), shop.usual_way(folder)
    models = {kind: shop.train(kind, folder / kind) for kind in TARGETS}
    with serving(module=["benchmarks.peers.parse_only"]) as parser:
        for kind, path in models.items():
            name, seconds = kind.upper(), rank_seconds(path, requests)
            yield latency(f"{name}, best 10 of 1,000", seconds, *peers[kind], TARGETS[kind])
            seconds = rank_seconds(path, requests, top=None)
            yield latency(f"{name}, all 1,000 in order", seconds, *peers[kind])
            yield from over_http(name, path, requests, parser)
    crosses = [(f"user{n}", f"item{n}") for n in range(1, 6)]
    crossed = shop.train("lr", folder / "lr", cross=crosses)
    yield latency("LR with 5 crosses, best 10 of 1,000", rank_seconds(crossed, requests))
    for workers in (1, 2):
        yield from under_load([models["fm"], crossed], requests, folder, workers)
    yield start_up("20,000 items", models["fm"], "u7")


def large_shop(folder):
    shop = Shop(1_000_000, 1_000_000, columns=(5, 6), spelled=False)
    path, requests = shop.train("fm", folder / "large"), shop.requests()
    job = "FM, a million users and items, integer ids"
    yield latency(job, rank_seconds(path, requests))
    ranker = linrank.load(path)
    first, _ = timed(lambda: ranker.rank(**requests[0]))
    yield Result(f"{job}, first request without `warm`", 1000 * first, unit="ms")
    yield start_up("a million items", path, 7)
    memory = []
    for workers in (2, 4):
        with serving(path, "--workers", workers) as server:
            throughput(server.port, [message("/rank", each) for each in requests], connections=16)
            memory.append(server.memory_mb())
    note = f"the model's file has {path.stat().st_size / 1e6:.0f} MB"
    yield Result(
        "Memory for each further worker", (memory[1] - memory[0]) / 2, unit="MB", note=note
    )


def run():
    logger.setLevel("ERROR")  # These logs, with a row for each id, would draw advice.
    with scratch() as folder:
        yield from usual_shop(folder)
        yield from large_shop(folder)
