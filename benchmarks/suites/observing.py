"""A model with history in a program: observing, predicting and replaying, for few rows and many."""

import statistics

import linrank
from benchmarks.harness import DATA, Result, run_peer, scratch, timed
from benchmarks.suites.history import ROLES, week
from linrank.progress import logger

SIZES = {1: 200, 100: 200, 100_000: 2}  # Rows in a call, and calls. The peer has the same.


def milliseconds(model, work, later, size):
    """The median call. The first is left out, and each takes the rows after the last."""
    ranker, parts = linrank.load(model), later[: size * (SIZES[size] + 1)].iter_slices(size)
    parts = [rows if size > 100 else rows.to_dicts() for rows in parts]
    return 1000 * statistics.median(
        [timed(lambda r=rows: work(ranker, r))[0] for rows in parts][1:]
    )


def run():
    logger.setLevel("ERROR")
    if not (DATA / "ebnerd").is_dir():
        print(f"Skipped: {DATA / 'ebnerd'} is absent; see docs/benchmarks.md.")
        return
    log, later = week("train"), week("val")
    probe = later[:1].to_dicts()
    # Observing leaves some of its work to the next score.
    jobs = {
        "observe": (
            "`observe`, then predict a row",
            lambda r, rows: r.observe(rows).predict(probe),
        ),
        "predict": ("`predict`", lambda r, rows: r.predict(rows)),
        "evaluate": ("`evaluate` with a delay", lambda r, rows: r.evaluate(rows, delay=600)),
    }
    with scratch() as folder:
        files = [folder / name for name in ("a.parquet", "b.parquet", "trees")]
        log.write_parquet(files[0]), later.write_parquet(files[1])
        linrank.Ranker(**ROLES, request="request").fit(log).save(model := folder / "model")
        run_peer("trees", "lightgbm_counters", "train", *files)
        theirs = run_peer("trees", "live_counters", *files).result()
        for job, (title, work) in jobs.items():
            for size in SIZES:
                ours, (peer, kept_in) = (
                    milliseconds(model, work, later, size),
                    theirs[f"{job} {size}"],
                )
                name = f"{title}: {size:,} row{'s' * (size > 1)}"
                yield Result(name, ours, f"LightGBM on counters in {kept_in}", peer, "ms", 2)
