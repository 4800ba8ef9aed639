"""The default fit's time on eight public tables, beside LightGBM's and CatBoost's.

Each side starts from a table in memory, after its imports, and uses every core.
"""

import time
from functools import partial
from statistics import geometric_mean, median

from benchmarks.harness import Result, timed
from benchmarks.suites.tables import fit, fit_peer, peers_for
from benchmarks.tables import available_tables

QUICK = 2  # Seconds. A peer's fit that takes less is repeated, for a median.


def our_time(table):
    """The median seconds of three fits, and the cores that they kept busy."""
    fit(table)
    started, rounds = time.process_time(), [timed(partial(fit, table))[0] for _ in range(3)]
    return median(rounds), (time.process_time() - started) / sum(rounds)


def peer_time(peer, table):
    rounds = [fit_peer(peer, table)[0]]
    return median(rounds + [fit_peer(peer, table)[0] for _ in range(2 * (rounds[0] < QUICK))])


def run():
    times = {"LightGBM": [], "CatBoost": []}
    for name, table in available_tables():
        ours, cores = our_time(table)
        for peer in (peer for peer in peers_for(name, table) if peer in times):
            times[peer].append((ours, theirs := peer_time(peer, table)))
            target = 0.67 if peer == "LightGBM" else None
            yield Result(name, ours, peer, theirs, "s", target, f"{cores:.2f} cores busy")
    for peer, target in ("LightGBM", 2), ("CatBoost", 10):
        if times[peer]:
            ours, theirs = map(geometric_mean, zip(*times[peer], strict=True))
            yield Result("Geometric mean", ours, peer, theirs, "s", target)
