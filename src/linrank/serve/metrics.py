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

_ENDPOINTS = "rank", "similar", "predict", "events"
_ROLES, _OUTCOMES = ("user", "item"), ("loaded", "refused")
_STATUSES = (200, 401, 403, 409, 413, 415, 422, 500, 503)
_BOUNDS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0)
_COUNTERS: list[tuple[Any, ...]] = [
    *product(["requests"], _ENDPOINTS, _STATUSES),
    *product(["bucket"], _ENDPOINTS, range(len(_BOUNDS) + 1)),
    *product(["seconds"], _ENDPOINTS),
    *product(["ids", "unseen"], _ROLES),
    *product(["files"], _OUTCOMES),
    *product(["events"], ("rows", "users", "items")),
    *product(["batches"], ("written", "repeated", "skipped")),
    *product(["mark"], ("position", "events", "applied", "is_up")),  # These are set, not summed.
]
_FAMILIES = {
    "requests": ("requests", "Requests answered.", ["endpoint", "status"]),
    "ids": ("ids", "User and item ids in requests.", ["role"]),
    "unseen": ("unseen_ids", "Those that training never saw.", ["role"]),
    "files": ("model_files", "Model files loaded, and refused.", ["outcome"]),
    "events": ("events", "Rows, users and items written to the event log.", ["kind"]),
    "batches": ("event_batches", "Written, repeated, and unreadable to a model.", ["outcome"]),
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

    def count_batch(self, outcome: str, **events: int) -> None:
        self._own[_PLACES["batches", outcome]] += 1
        for kind, count in events.items():
            self._own[_PLACES["events", kind]] += count

    def note(self, **values: float) -> None:
        """The event log's latest mark, the events ``applied`` here, or whether the log is up."""
        for name, value in values.items():
            self._own[_PLACES["mark", name]] = value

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
        yield from _event_gauges(values)


def _event_gauges(values: list[float]) -> Iterator[Any]:
    """The first row is the supervisor's, and the others are the workers'."""
    positions, events, applied, is_up = (
        values[_PLACES["mark", name] :: len(_COUNTERS)]
        for name in ("position", "events", "applied", "is_up")
    )
    _, logged = max(zip(positions, events, strict=True))
    behind = GaugeMetricFamily(
        "linrank_events_behind", "Logged, and not yet in its rankings.", labels=["worker"]
    )
    for worker, count in enumerate(applied[1:], 1):
        behind.add_metric([str(worker)], max(logged - count, 0))
    yield behind
    yield GaugeMetricFamily("linrank_event_log_up", "Whether it can be read.", is_up[0])
