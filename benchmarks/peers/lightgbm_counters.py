"""What teams use today: counters in Polars, and LightGBM on them. Prints one JSON line.

Arguments: the job, a Parquet file to learn from and one to test on, and where to save the model.
"""

import json
import statistics
import sys
import time

import lightgbm
import numpy as np
import polars as pl

HOUR, DAY = 3600, 86_400
NEWS = {("item",): (HOUR, 6 * HOUR, 3 * DAY), ("user", "item"): (HOUR, 6 * HOUR, 3 * DAY)}
RATINGS = dict.fromkeys([("item",), ("user",)], (10 * DAY, 100 * DAY, 3650 * DAY))
TREES = {"learning_rate": 0.05, "min_data_in_leaf": 100, "verbose": -1}


def running(log, keys, half_lives):
    """Each key's sums after each of its times, scaled up so that decay is one product."""
    since, click = pl.col("time") - log["time"].min(), pl.col("click")
    ticks = log.group_by(*keys, "time", maintain_order=True).agg(shown=pl.len(), click=click.sum())
    sums = {
        f"{name}{n}": (amount * 2 ** (since / half_life)).cum_sum()
        for n, half_life in enumerate(half_lives)
        for name, amount in (("rows", pl.col("shown")), ("clicks", click))
    }
    sums["first"] = pl.col("time").first()
    sums["lately"] = (click / pl.col("shown")).rolling_mean(10, min_samples=1)
    sums["clicked"] = pl.when(click > 0).then("time").forward_fill()
    return ticks.lazy().select(*keys, last="time", **{n: e.over(keys) for n, e in sums.items()})


def counters(log, rows, moments, subjects):
    """The rows' features, from the log as it stood strictly before their moments."""
    found = rows.with_columns(moment=moments).with_row_index().sort("moment").lazy()
    now, prior, columns = pl.col("moment"), log["click"].mean(), []
    for keys, half_lives in subjects.items():
        features = [(now - pl.col(mark)).alias(mark) for mark in ("first", "last", "clicked")]
        for n, half_life in enumerate(half_lives):
            kept = 2 ** ((log["time"].min() - now) / half_life)
            shown, clicks = pl.col(f"rows{n}") * kept, pl.col(f"clicks{n}") * kept
            features += [shown, (clicks + 5 * prior) / (shown + 5)]
        joined = found.join_asof(
            running(log, keys, half_lives).with_columns(pl.col("last").cast(pl.Float64)),
            left_on="moment",
            right_on="last",
            by=keys,
            allow_exact_matches=False,
            check_sortedness=False,
        )
        columns.append(joined.sort("index").select(*features, "lately"))
    parts = [part.to_numpy() for part in pl.collect_all(columns)]
    context = [rows["device"].to_numpy()] if "device" in rows else []
    return np.column_stack([*parts, rows["time"].to_numpy() - moments, *context]).astype("f4")


def train_news(log):
    """On history of mixed ages, so that one model suits fresh events and stale."""
    sizes = log["request"].rle().struct["len"].to_numpy()
    ages = np.exp(np.random.default_rng(0).uniform(np.log(60), np.log(3 * DAY), len(sizes)))
    features = counters(log, log, log["time"].to_numpy() - ages.repeat(sizes), NEWS)
    rows = lightgbm.Dataset(features, log["click"].to_numpy(), group=sizes)
    return lightgbm.train(TREES | {"objective": "lambdarank"}, rows, 150)


def ranking_milliseconds(trees, log, n_candidates=1000):
    """Counters are ready in an array for items and a dict for pairs, as in a feature store."""
    user, now = log["user"][-1], float(log["time"].max() + 1)
    rows = pl.DataFrame({"item": log["item"].unique().sort()[:n_candidates]})
    rows = rows.with_columns(user=pl.lit(user, log["user"].dtype), time=now, device=1)
    stored, ids = counters(log, rows, np.full(len(rows), now), NEWS), rows["item"].to_list()
    places, width = {item: n for n, item in enumerate(ids)}, (stored.shape[1] - 2) // 2
    pairs = {
        (user, i): row[width:-2] for i, row in zip(ids, stored, strict=True) if row[width] >= 0
    }
    stored[:, width:-2] = np.nan
    seconds = []
    for _ in range(200):
        started = time.perf_counter()
        features = stored[[places[item] for item in ids]]
        for place, item in enumerate(ids):
            if (met := pairs.get((user, item))) is not None:
                features[place, width:-2] = met
        np.argsort(-trees.predict(features))[:10]
        seconds.append(time.perf_counter() - started)
    return 1000 * statistics.median(seconds)


def main(job, learnt, tested, saved):
    started = time.perf_counter()
    log, found = pl.read_parquet(learnt), {}
    if job == "train":
        train_news(log).save_model(saved)
        return {"seconds": time.perf_counter() - started}
    test = pl.read_parquet(tested)
    whole, times = pl.concat([log, test]), test["time"].to_numpy().astype(float)
    if job == "news":
        trees = lightgbm.Booster(model_file=saved)
        for step in 600, DAY, 10**9:
            moments = times[0] + (times - times[0]) // step * step
            found[step] = trees.predict(counters(whole, test, moments, NEWS)).tolist()
        return found | {"ms": ranking_milliseconds(trees, log)}
    for delay in 0, 600:  # A model for each.
        features = counters(log, log, log["time"].to_numpy() - float(delay), RATINGS)
        rows = lightgbm.Dataset(features, log["click"].to_numpy())
        trees = lightgbm.train(TREES | {"objective": "binary"}, rows, 150)
        moments = np.maximum(times - delay, times[0])
        found[delay] = trees.predict(counters(whole, test, moments, RATINGS)).tolist()
    return found


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))
