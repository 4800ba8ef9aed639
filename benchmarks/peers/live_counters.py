"""The counters of ``lightgbm_counters``, kept up to date as rows come. Prints one JSON line.

Arguments: a Parquet file that was learnt, one of later rows, and the saved trees. Each job is
written with dicts and with Polars, and the quicker one counts.
"""

import json
import math
import statistics
import sys
import time
from collections import deque
from copy import copy

import lightgbm
import numpy as np
import polars as pl
from lightgbm_counters import NEWS, counters

DELAY, SIZES = 600, {1: 200, 100: 200, 100_000: 2}  # Rows in a call, and calls.
HALF_LIVES = NEWS["item",]
UNSEEN = [math.nan] * (4 + 2 * len(HALF_LIVES))


class Dicts:
    def __init__(self, log, trees):
        self.trees, self.prior, self.held, self.now = trees, log["click"].mean(), {}, 0
        self.observe(log.iter_rows(named=True))

    @staticmethod
    def taken(rows):
        return rows.to_dicts()

    def observe(self, rows):
        held, (short, medium, long) = self.held, HALF_LIVES
        for row in rows:
            item, now, click = row["item"], row["time"], row["click"]
            for key in item, (row["user"], item):
                if (own := held.get(key)) is None:
                    own = now, now, math.nan, click, 0, 0, 0, 0, 0, 0
                first, last, clicked, lately, n0, c0, n1, c1, n2, c2 = own
                gap = last - now
                k0, k1, k2 = 2 ** (gap / short), 2 ** (gap / medium), 2 ** (gap / long)
                held[key] = (
                    first, now, now if click else clicked, 0.9 * lately + 0.1 * click,
                    k0 * n0 + 1, k0 * c0 + click, k1 * n1 + 1, k1 * c1 + click,
                    k2 * n2 + 1, k2 * c2 + click,
                )  # fmt: skip
            self.now = now

    def features(self, row):
        found, now, smoothing = [], self.now, 5 * self.prior
        for key in row["item"], (row["user"], row["item"]):
            if (own := self.held.get(key)) is None:
                found += UNSEEN
                continue
            found += now - own[0], now - own[1], now - own[2]
            for place, half_life in zip((4, 6, 8), HALF_LIVES, strict=True):
                kept = 2 ** ((own[1] - now) / half_life)
                shown = kept * own[place]
                found += shown, (kept * own[place + 1] + smoothing) / (shown + 5)
            found.append(own[3])
        return [*found, row["time"] - now, row["device"]]

    def predict(self, rows):
        return self.trees.predict(np.array(list(map(self.features, rows))))

    def evaluate(self, rows):
        waiting, features = deque(rows), []
        for row in rows:
            while waiting[0]["time"] < row["time"] - DELAY:
                self.observe([waiting.popleft()])
            features.append(self.features(row))
        return metrics(pl.DataFrame(rows), self.trees.predict(np.array(features)))


class Frames:
    """Sums are scaled up to the log's first time, so that they simply add."""

    def __init__(self, log, trees):
        self.log, self.trees, self.origin, self.held = log, trees, log["time"].min(), {}
        self.prior = log["click"].mean()
        self.observe(log)

    @staticmethod
    def taken(rows):
        return rows

    def observe(self, rows):
        now, click = pl.col("time"), pl.col("click")
        scales = [2 ** ((now - self.origin) / half_life) for half_life in HALF_LIVES]
        fresh = rows.lazy().with_columns(
            *(each.alias(f"rows{n}") for n, each in enumerate(scales)),
            *((each * click).alias(f"clicks{n}") for n, each in enumerate(scales)),
            first=now,
            last=now,
            clicked=pl.when(click > 0).then(now),
            lately=click.cast(float),
        )
        totals = [pl.col("^(rows|clicks).$").sum(), pl.col("lately").mean()]
        totals += [pl.col("first").min(), pl.col("last", "clicked").max()]
        earlier = ([self.held[keys].lazy()] if self.held else [] for keys in NEWS)
        merged = (
            pl.concat([*parts, fresh], how="diagonal").group_by(keys).agg(totals)
            for keys, parts in zip(NEWS, earlier, strict=True)
        )
        self.held = dict(zip(NEWS, pl.collect_all(list(merged)), strict=True))
        self.now = rows["time"].max()

    def predict(self, rows):
        features = [(self.now - pl.col(mark)).alias(mark) for mark in ("first", "last", "clicked")]
        for n, half_life in enumerate(HALF_LIVES):
            kept = 2 ** ((self.origin - self.now) / half_life)
            shown, clicks = pl.col(f"rows{n}") * kept, pl.col(f"clicks{n}") * kept
            features += [shown, (clicks + 5 * self.prior) / (shown + 5)]
        joined = (
            rows.lazy().join(held.lazy(), keys, "left", maintain_order="left")
            for keys, held in self.held.items()
        )
        parts = pl.collect_all([each.select(*features, "lately") for each in joined])
        context = rows.select(pl.col("time") - self.now, "device")
        return self.trees.predict(np.column_stack([each.to_numpy() for each in (*parts, context)]))

    def evaluate(self, rows):
        times = rows["time"].to_numpy().astype(float)
        moments = np.maximum(times - DELAY, times[0])
        features = counters(pl.concat([self.log, rows]), rows, moments, NEWS)
        return metrics(rows, self.trees.predict(features))


def metrics(rows, scores):
    """Log loss, AUC, and AUC, NDCG@10 and MRR within requests."""
    click, score = pl.col("click").cast(float), pl.col("score")
    n_clicks, places = click.sum(), score.rank(descending=True)
    auc = ((score.rank() * click).sum() - n_clicks * (n_clicks + 1) / 2) / (
        n_clicks * (pl.len() - n_clicks)
    )
    scored = rows.lazy().with_columns(score=pl.Series(1 / (1 + np.exp(-scores))))
    loss = -(click * score.log() + (1 - click) * (1 - score).log()).mean()
    within = scored.group_by("request").agg(
        auc=auc,
        ndcg=(click * (places <= 10) / (places + 1).log(2)).sum() / n_clicks,
        mrr=(click / places).max(),
    )
    return pl.collect_all([scored.select(auc=auc, loss=loss), within.fill_nan(None).mean()])


def milliseconds(keeper, job, later, size):
    """The median call. The first is left out, and each takes the rows after the last."""
    probe, seconds = keeper.taken(later[:1]), []
    for rows in later[: size * (SIZES[size] + 1)].iter_slices(size):
        rows, started = keeper.taken(rows), time.perf_counter()
        getattr(keeper, job)(rows)
        if job == "observe":
            keeper.predict(probe)
        seconds.append(time.perf_counter() - started)
    return 1000 * statistics.median(seconds[1:])


def main(learnt, tested, saved):
    log, later = pl.read_parquet(learnt), pl.read_parquet(tested)
    trees, found = lightgbm.Booster(model_file=saved), {}
    start = {kind: kind(log, trees) for kind in (Dicts, Frames)}
    for job in "observe", "predict", "evaluate":
        for size in SIZES:
            tried = []
            for kind in [Dicts, Frames] if size > 100 else [Dicts]:  # Polars takes milliseconds.
                keeper = copy(start[kind])
                keeper.held = keeper.held.copy()
                tried.append((milliseconds(keeper, job, later, size), kind.__name__.lower()))
            found[f"{job} {size}"] = min(tried)
    return found


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))
