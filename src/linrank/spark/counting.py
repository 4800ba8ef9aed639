"""What a model must know of a log before it learns, counted on the executors.

Each task runs the local code on its partition, and the results merge by key.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as sql

from linrank.kernels.rows import Positions
from linrank.model.columns import Categories, Table
from linrank.model.fields import CrossField, Field
from linrank.model.schema import ColumnSpec, Schema
from linrank.model.target import MAX_CLASSES
from linrank.model.vocabulary import KeyIndex, Text, Vocabulary, merge
from linrank.ranker.logs import times
from linrank.spark.cluster import Batches, Shared, folded, reduced, shards_of, task_number
from linrank.spark.tables import on_one_executor, selected, tables_in
from linrank.spark.vectors import column_named
from linrank.tables.catalogs import Sightings, latest_rows, merge_latest
from linrank.tables.constancy import constancy
from linrank.tables.counting import Census
from linrank.tables.options import FeatureOptions
from linrank.tables.tally import NumberTally, TextTally

_CONSTANCY_ROWS = 400_000
_FEWEST_IDS = 50


@dataclass(frozen=True, eq=False)
class ClusterLog:
    """A DataFrame that has rows, how to read its columns, and how many tasks are to read it."""

    frame: DataFrame
    specs: dict[str, ColumnSpec]
    tasks: int

    def labels(self, name: str) -> Categories:
        """Enough of a column's distinct values to tell the task."""

        def united(parts: list[Vocabulary]) -> Vocabulary:
            return merge(parts)[0].take(slice(2 * MAX_CLASSES))

        def distinct(tables: Iterator[Table]) -> Vocabulary | None:
            return folded((table[name].values for table in tables), united)

        values = self.reduced([name], distinct, united)
        return Categories(values, np.arange(len(values), dtype=np.int32))

    def constancy(self, id_column: str, names: Sequence[str]) -> dict[str, float]:
        """Judged by one task, on the rows of some of the ids."""
        if not names:
            return {}
        frame, ids = self.frame, column_named(self.frame, id_column)
        n_rows, n_ids = frame.select(sql.count("*"), sql.approx_count_distinct(ids)).first()
        if n_rows > _CONSTANCY_ROWS:
            one_in = 1 + min(n_rows // _CONSTANCY_ROWS, n_ids // _FEWEST_IDS)
            share = min(1.0, one_in * _CONSTANCY_ROWS / n_rows)
            frame = frame.where(sql.xxhash64(ids) % one_in == 0).sample(share, 0).repartition(1)
        specs = [self.specs[name] for name in (id_column, *names)]

        def judge(batches: Batches) -> dict[str, float]:
            if not (tables := list(tables_in(batches, specs))):
                return dict.fromkeys(names, 0.0)
            table = Table.concatenate(tables)
            return constancy([table], table.n_rows, id_column, names)

        return on_one_executor(selected(frame, [id_column, *names]), judge)

    def latest_rows(self, id_column: str, names: Sequence[str], time: str | None) -> Sightings:
        def look(tables: Iterator[Table]) -> Sightings | None:
            chunks = ((table.select([id_column, *names]), times(table, time)) for table in tables)
            return folded((latest_rows([chunk], id_column) for chunk in chunks), united)

        def split(seen: Sightings, shards: int) -> Iterator[Sightings]:
            ids = seen.table[id_column]
            for rows in shards_of(ids.values.keys[ids.codes], shards):
                columns = {n: c.take(rows).compacted() for n, c in seen.table.columns.items()}
                yield Sightings(Table(len(rows), columns), seen.times[rows], seen.counts[rows])

        united = partial(merge_latest, id_column=id_column)
        found: Sightings = self.reduced(
            [id_column, *names, *filter(None, [time])], look, united, split
        )
        return found

    def reduced(
        self,
        names: Sequence[str],
        work: Callable[[Iterator[Table]], Any],
        united: Callable[[list[Any]], Any],
        split: Callable[[Any, int], Iterable[Any]] | None = None,
        trim: Callable[[Any], Any] = lambda value: value,
    ) -> Any:
        """``cluster.reduced``, for work on tables of these columns."""
        specs = [self.specs[name] for name in names]
        return reduced(
            selected(self.frame, names).coalesce(self.tasks),
            lambda batches: work(tables_in(batches, specs)),
            united,
            split,
            self.tasks if split else 1,
            trim,
        )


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
        self,
        schema: Schema,
        options: FeatureOptions,
        log: ClusterLog,
        join: Shared[Any],
    ) -> None:
        super().__init__(schema, options)
        self._log, self._join = log, join

    def count_columns(self, chunks: Iterable[Table]) -> None:
        for name, counted in self._count(Census.count_columns).items():
            if counted.text is not None:
                self.tallies[name].add_values(counted.text, counted.counts)
            else:
                values, counts = _numbers(counted)
                self.tallies[name].add_counted(values, counts)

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
