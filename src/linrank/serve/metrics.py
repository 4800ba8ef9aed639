"""Prometheus metrics that add up over workers.

Each process has its own row of counters in shared memory, so none needs a lock, and whichever
worker is scraped can sum them all.
"""

from bisect import bisect_left
from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate, product
from multiprocessing.sharedctypes import RawArray
from typing import Any

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

_ENDPOINTS = "rank", "similar", "predict"
_ROLES, _OUTCOMES = ("user", "item"), ("loaded", "refused")
_STATUSES = (200, 401, 403, 413, 422, 500)
_BOUNDS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0)
_COUNTERS: list[tuple[Any, ...]] = [
    *product(["requests"], _ENDPOINTS, _STATUSES),
    *product(["bucket"], _ENDPOINTS, range(len(_BOUNDS) + 1)),
    *product(["seconds"], _ENDPOINTS),
    *product(["ids", "unseen"], _ROLES),
    *product(["files"], _OUTCOMES),
]
_FAMILIES = {
    "requests": ("requests", "Requests answered.", ["endpoint", "status"]),
    "ids": ("ids", "User and item ids in requests.", ["role"]),
    "unseen": ("unseen_ids", "Those that training never saw.", ["role"]),
    "files": ("model_files", "Model files loaded, and refused.", ["outcome"]),
}
_PLACES = {counter: place for place, counter in enumerate(_COUNTERS)}


class Metrics:
    """One process's view of the counters. It can be passed to a worker as that starts."""

    def __init__(self, shared: Any, row: int) -> None:
        self._shared, self._row = shared, row

    @classmethod
    def for_processes(cls, count: int) -> list["Metrics"]:
        shared = RawArray("d", count * len(_COUNTERS))
        return [cls(shared, row) for row in range(count)]

    def __reduce__(self) -> tuple[Any, ...]:
        return Metrics, (self._shared, self._row)

    @cached_property
    def _own(self) -> Any:
        return memoryview(self._shared).cast("B").cast("d")[self._row * len(_COUNTERS) :]

    def count_request(self, endpoint: str, status: int, seconds: float) -> None:
        own = self._own
        own[_PLACES["requests", endpoint, status]] += 1
        own[_PLACES["bucket", endpoint, bisect_left(_BOUNDS, seconds)]] += 1
        own[_PLACES["seconds", endpoint]] += seconds

    def count_ids(self, ids: dict[str, tuple[int, int]]) -> None:
        for role, (count, unseen) in ids.items():
            self._own[_PLACES["ids", role]] += count
            self._own[_PLACES["unseen", role]] += unseen

    def count_file(self, outcome: str) -> None:
        self._own[_PLACES["files", outcome]] += 1

    def collect(self) -> Iterator[Any]:
        """Every process's counts, as Prometheus's client takes them."""
        values = self._shared[:]
        totals = {key: sum(values[place :: len(_COUNTERS)]) for key, place in _PLACES.items()}
        for counter, (name, meaning, labels) in _FAMILIES.items():
            family = CounterMetricFamily(f"linrank_{name}", meaning, labels=labels)
            for key in (key for key in _COUNTERS if key[0] == counter):
                family.add_metric(list(map(str, key[1:])), totals[key])
            yield family
        latency = HistogramMetricFamily(
            "linrank_request_latency_seconds", "From headers to answer.", labels=["endpoint"]
        )
        for endpoint in _ENDPOINTS:
            counts = accumulate(totals["bucket", endpoint, n] for n in range(len(_BOUNDS) + 1))
            buckets = list(zip([*map(str, _BOUNDS), "+Inf"], counts, strict=True))
            latency.add_metric([endpoint], buckets, totals["seconds", endpoint])
        share = GaugeMetricFamily("linrank_unseen_ids_share", "Since the start.", labels=["role"])
        for role in _ROLES:
            share.add_metric([role], totals["unseen", role] / max(totals["ids", role], 1))
        yield from (latency, share)
