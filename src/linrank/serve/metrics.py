"""Prometheus metrics that add up over workers.

Each process has its own row of counters in shared memory, so none needs a lock, and whichever
worker is scraped can sum them all.
"""

from bisect import bisect_left
from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate, product
from multiprocessing.sharedctypes import RawArray
from typing import Any, NamedTuple

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_ENDPOINTS, _ROLES, _OUTCOMES = ("rank", "predict"), ("user", "item"), ("loaded", "refused")
_STATUSES = (200, 401, 403, 413, 422, 500)
_BOUNDS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0)
_COUNTERS: list[tuple[Any, ...]] = [
    *product(["requests"], _ENDPOINTS, _STATUSES),
    *product(["bucket"], _ENDPOINTS, range(len(_BOUNDS) + 1)),
    *product(["seconds"], _ENDPOINTS),
    *product(["ids", "unseen"], _ROLES),
    *product(["files"], _OUTCOMES),
]
_PLACES = {counter: place for place, counter in enumerate(_COUNTERS)}

Totals = dict[tuple[Any, ...], float]


class _Family(NamedTuple):
    name: str
    kind: str
    meaning: str
    samples: dict[str, float]  # By what follows the name.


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

    def text(self) -> str:
        """Every process's counts, in Prometheus's text format."""
        values = self._shared[:]
        totals = {key: sum(values[place :: len(_COUNTERS)]) for key, place in _PLACES.items()}
        lines = []
        for name, kind, meaning, samples in _families(totals):
            lines += [f"# HELP linrank_{name} {meaning}", f"# TYPE linrank_{name} {kind}"]
            lines += [f"linrank_{name}{labels} {value!r}" for labels, value in samples.items()]
        return "\n".join([*lines, ""])


def _families(totals: Totals) -> Iterator[_Family]:
    requests = {
        f'{{endpoint="{endpoint}",status="{status}"}}': totals["requests", endpoint, status]
        for endpoint, status in product(_ENDPOINTS, _STATUSES)
    }
    yield _Family("requests_total", "counter", "Requests answered.", requests)

    latency = {}
    for endpoint in _ENDPOINTS:
        counts = list(accumulate(totals["bucket", endpoint, n] for n in range(len(_BOUNDS) + 1)))
        for bound, count in zip([*_BOUNDS, "+Inf"], counts, strict=True):
            latency[f'_bucket{{endpoint="{endpoint}",le="{bound}"}}'] = count
        latency[f'_sum{{endpoint="{endpoint}"}}'] = totals["seconds", endpoint]
        latency[f'_count{{endpoint="{endpoint}"}}'] = counts[-1]
    yield _Family("request_latency_seconds", "histogram", "From headers to answer.", latency)

    ids, unseen = (
        {f'{{role="{role}"}}': totals[name, role] for role in _ROLES} for name in ("ids", "unseen")
    )
    shares = {labels: unseen[labels] / max(count, 1) for labels, count in ids.items()}
    yield _Family("ids_total", "counter", "User and item ids in requests.", ids)
    yield _Family("unseen_ids_total", "counter", "Those that training never saw.", unseen)
    yield _Family("unseen_ids_share", "gauge", "Their share since the server started.", shares)

    files = {f'{{outcome="{outcome}"}}': totals["files", outcome] for outcome in _OUTCOMES}
    yield _Family("model_files_total", "counter", "Model files loaded, and refused.", files)
