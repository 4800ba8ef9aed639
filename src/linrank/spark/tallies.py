"""Arrays that tasks fill by key, such as a gradient by feature, and their total."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pyspark.sql import DataFrame

from linrank.kernels.rows import Positions
from linrank.model.vocabulary import KeyIndex
from linrank.spark.cluster import Batches, folded, reduced, shards_of


class Tally(NamedTuple):
    """A row of values for each of some distinct keys. Equal keys merge by ``combine``."""

    keys: Positions
    values: NDArray[Any]
    combine: np.ufunc = np.add

    @classmethod
    def of(cls, values: Any, combine: np.ufunc = np.add) -> "Tally":
        """Keyed by position."""
        return cls(np.arange(len(values)), np.asarray(values), combine)

    def dense(self, size: int | None = None) -> NDArray[Any]:
        """The values in the order of their keys, with zeros for the keys that are absent."""
        values = np.zeros((size or len(self.keys), *self.values.shape[1:]), self.values.dtype)
        values[self.keys] = self.values
        return values


Tallies = dict[str, Tally]


def tallied(frame: DataFrame, work: Callable[[Batches], Iterable[Tallies]], tasks: int) -> Tallies:
    """The total of all the tallies that ``work`` yields, in every partition."""

    def total(batches: Batches) -> Tallies | None:
        return folded(work(batches), _merge_tallies)

    return reduced(frame, total, _merge_tallies, _split_tallies, tasks) or {}


def _merge_tallies(parts: list[Tallies]) -> Tallies:
    return {name: _merged([part[name] for part in parts]) for name in parts[0]}


def _merged(tallies: list[Tally]) -> Tally:
    first = tallies[0]
    if len(tallies) == 1:
        return first
    index = KeyIndex(first.keys)
    places = [index.add(tally.keys)[0] for tally in tallies[1:]]
    values = np.zeros((len(index.keys), *first.values.shape[1:]), first.values.dtype)
    values[: len(first.keys)] = first.values
    for rows, tally in zip(places, tallies[1:], strict=True):
        values[rows] = first.combine(values.take(rows, axis=0), tally.values)
    return Tally(index.keys, values, first.combine)


def _split_tallies(tallies: Tallies, shards: int) -> Iterator[Tallies]:
    chosen = {name: shards_of(tally.keys, shards) for name, tally in tallies.items()}
    for shard in range(shards):
        yield {
            name: Tally(keys[chosen[name][shard]], values[chosen[name][shard]], combine)
            for name, (keys, values, combine) in tallies.items()
        }
