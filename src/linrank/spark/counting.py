"""A log's values and pairs of values, counted on the executors.

Each task runs the local code on its partition, and the results merge by key.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from linrank.kernels.rows import Positions
from linrank.model.columns import Table
from linrank.model.fields import CrossField, Field
from linrank.model.schema import Schema
from linrank.model.vocabulary import KeyIndex, Text, Vocabulary, merge
from linrank.spark.cluster import Shared, shards_of, task_number
from linrank.spark.logs import ClusterLog
from linrank.tables.counting import Census
from linrank.tables.options import FeatureOptions
from linrank.tables.tally import NumberTally, TextTally


class Counted(NamedTuple):
    """Distinct keys, their counts, their order of first appearance, and any text they stand for."""

    keys: Positions
    counts: Positions
    firsts: Positions
    text: Vocabulary | None

    def take(self, chosen: Positions) -> "Counted":
        text = None if self.text is None else self.text.take(chosen)
        return Counted(self.keys[chosen], self.counts[chosen], self.firsts[chosen], text)


Counts = dict[str, Counted]  # By column or cross.


class ClusterCensus(Census):
    """Its chunks are the log's partitions, as ``join`` completes them."""

    def __init__(
        self, schema: Schema, options: FeatureOptions, log: ClusterLog, join: Shared[Any]
    ) -> None:
        super().__init__(schema, options)
        self._log, self._join = log, join

    def count_columns(self, chunks: Iterable[Table]) -> None:
        for name, counted in self._count(Census.count_columns).items():
            if counted.text is not None:
                self.tallies[name].add_values(counted.text, counted.counts)
            else:
                self.tallies[name].add_counted(*_numbers(counted))

    def count_pairs(
        self, chunks: Iterable[Table], fields: Sequence[Field], crosses: Sequence[CrossField]
    ) -> None:
        with Shared(self._log.frame, fields) as shared:
            found = self._count(lambda own, tables: own.count_pairs(tables, shared.value, crosses))
        for cross in crosses:
            self.pair_tally(cross).add_counted(found[cross.name].keys, found[cross.name].counts)

    def _count(self, count: Callable[[Census, Iterable[Table]], None]) -> Counts:
        schema, options, join = self.schema, self.options, self._join

        def work(tables: Iterator[Table]) -> Counts:
            # A value that is rare here may be common over all partitions, so all text is kept.
            census = Census(schema, replace(options, min_count=1), n_jobs=1)
            count(census, map(join.value, tables))
            tallies = census.tallies.items()
            return {name: _counted(t) for name, t in tallies if t is not None}

        def trim(counts: Counts) -> Counts:
            numbers = [name for name in schema.features if schema.columns[name].kind == "number"]
            return {
                name: _thinned(each) if name in numbers else _common(each, options)
                for name, each in counts.items()
            }

        found = self._log.reduced(list(self._log.specs), work, _united, _split, trim)
        return {name: each.take(np.argsort(each.firsts)) for name, each in found.items()}


def _counted(tally: Any) -> Counted:
    keys = (tally.values + 0.0).view(np.int64) if isinstance(tally, NumberTally) else tally.keys
    keys, counts = keys[tally.counts > 0], tally.counts[tally.counts > 0]
    text = None
    if isinstance(tally, TextTally):
        text = tally.spell(keys) if len(keys) else Vocabulary.of(Text.of([]))
    return Counted(keys, counts, task_number() << 32 | np.arange(len(keys)), text)


def _numbers(counted: Counted) -> tuple[Any, Positions]:
    values = counted.keys.view(np.float64)
    order = np.argsort(values)
    return values[order], counted.counts[order]


def _thinned(counted: Counted) -> Counted:
    tally = NumberTally()
    tally.add_counted(*_numbers(counted))
    tally.add(np.zeros(0))  # A tally thins itself before it takes more.
    return _counted(tally)


def _common(counted: Counted, options: FeatureOptions) -> Counted:
    order = np.lexsort((counted.firsts, -counted.counts))[: options.max_values]
    return counted.take(order[counted.counts[order] >= options.min_count])


def _united(parts: list[Counts]) -> Counts:
    def unite(each: list[Counted]) -> Counted:
        keys, counts, firsts = (np.concatenate([part[n] for part in each]) for n in range(3))
        codes, places = KeyIndex().add(keys)
        texts = [part.text for part in each if part.text is not None]
        totals = np.bincount(codes, counts).astype(np.int64)
        return Counted(keys[places], totals, firsts[places], merge(texts)[0] if texts else None)

    return {name: unite([part[name] for part in parts]) for name in parts[0]}


def _split(counts: Counts, shards: int) -> Iterator[Counts]:
    chosen = {name: shards_of(each.keys, shards) for name, each in counts.items()}
    for shard in range(shards):
        yield {name: each.take(chosen[name][shard]) for name, each in counts.items()}
