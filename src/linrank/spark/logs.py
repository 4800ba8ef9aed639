"""A log on a cluster, and what ``Ranker`` asks of it. Tasks run the local code on their rows."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as sql

from linrank.model.columns import Categories, Table
from linrank.model.schema import ColumnSpec
from linrank.model.target import MAX_CLASSES, Target
from linrank.model.vocabulary import Vocabulary, merge
from linrank.ranker.logs import times
from linrank.spark.cluster import Value, folded, reduced, shards_of
from linrank.spark.columns import column_named, selected
from linrank.spark.tables import locate, on_one_executor, tables_in
from linrank.tables.catalogs import Sightings, latest_rows, merge_latest
from linrank.tables.constancy import constancy
from linrank.tables.tally import NumberTally

_CONSTANCY_ROWS = 400_000
_FEWEST_IDS = 50


@dataclass(frozen=True, eq=False)
class ClusterLog:
    """A DataFrame that has rows, how to read its columns, and how many tasks are to read it."""

    frame: DataFrame
    n_rows: int
    specs: dict[str, ColumnSpec]
    tasks: int

    def sample(self, most: int, id_column: str | None = None) -> Self:
        """About ``most`` random rows. Given a column of ids, the rows of only some of the ids."""
        if self.n_rows <= most:
            return self
        frame, one_in = self.frame, 1
        if id_column is not None:
            ids = column_named(frame, id_column)
            (n_ids,) = frame.select(sql.approx_count_distinct(ids)).first()
            one_in += min(self.n_rows // most, n_ids // _FEWEST_IDS)
            frame = frame.where(sql.xxhash64(ids) % one_in == 0)
        share = min(1.0, one_in * most / self.n_rows)
        return replace(self, frame=frame.sample(share, 0).repartition(1), n_rows=most)

    def labels(self, name: str) -> Categories:
        """Enough of a column's distinct values to tell the task."""

        def united(parts: list[Vocabulary]) -> Vocabulary:
            return merge(parts)[0].take(slice(2 * MAX_CLASSES))

        def distinct(tables: Iterator[Table]) -> Vocabulary | None:
            return folded((table[name].values for table in tables), united)

        values = self.reduced([name], distinct, united)
        return Categories(values, np.arange(len(values), dtype=np.int32))

    def label_counts(self, target: Target) -> NumberTally:
        def count(tables: Iterator[Table]) -> NumberTally:
            tally = NumberTally()
            for table in tables:
                tally.add(target.encode(table[target.column], locate))
            return tally

        def united(parts: list[NumberTally]) -> NumberTally:
            for part in parts[1:]:
                parts[0].add_counted(part.values, part.counts)
            return parts[0]

        tally: NumberTally = self.reduced([target.column], count, united)
        return tally

    def constancy(self, id_column: str, names: Sequence[str]) -> dict[str, float]:
        if not names:
            return {}

        def judge(tables: list[Table]) -> dict[str, float]:
            if not tables:
                return dict.fromkeys(names, 0.0)
            return constancy(tables, sum(table.n_rows for table in tables), id_column, names)

        return self.sample(_CONSTANCY_ROWS, id_column).in_one_task([id_column, *names], judge)

    def latest_rows(self, id_column: str, names: Sequence[str], time: str | None) -> Sightings:
        united = partial(merge_latest, id_column=id_column)

        def look(tables: Iterator[Table]) -> Sightings | None:
            chunks = ((table.select([id_column, *names]), times(table, time)) for table in tables)
            return folded((latest_rows([chunk], id_column) for chunk in chunks), united)

        def split(seen: Sightings, shards: int) -> Iterator[Sightings]:
            ids = seen.table[id_column]
            for rows in shards_of(ids.values.keys[ids.codes], shards):
                yield Sightings(
                    seen.table.take(rows).compacted(), seen.times[rows], seen.counts[rows]
                )

        needed = [id_column, *names, *filter(None, [time])]
        found: Sightings = self.reduced(needed, look, united, split)
        return found

    def in_one_task(self, names: Sequence[str], work: Callable[[list[Table]], Value]) -> Value:
        """For work on all of a sample's rows at once, as tables of these columns."""
        specs = [self.specs[name] for name in names]
        frame = selected(self.frame, names)
        return on_one_executor(frame, lambda batches: work(list(tables_in(batches, specs))))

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
