"""A log on a cluster, as the pipeline sees it. Tasks run the local code on their rows."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any, Self, cast

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as sql

from linrank import defaults
from linrank.config import Config, Settings
from linrank.errors import InputError
from linrank.features.columns import Categories, ColumnSpec, Table
from linrank.features.encoding import Encoding
from linrank.features.fitting import Counting, Counts
from linrank.features.tallies import Counted
from linrank.features.target import LabelledRows, Target, distinct_labels, labelled
from linrank.features.vocabulary import KeyIndex, merge
from linrank.io.tables import RawTable, header_of
from linrank.kernels.rows import Positions
from linrank.models.family import FAMILIES
from linrank.solvers.problem import Examples, Fit, Problem
from linrank.spark.cluster import Batches, Shared, Value, folded, reduced, task_number
from linrank.spark.columns import ORIGIN, column_named, locate, opened, row_wise, selected, table_in
from linrank.spark.packing import Batched
from linrank.spark.training import Trainer, widened
from linrank.training.dataset import Chunks, Dataset, Encoded, PreparedLog, Rule
from linrank.training.local import LocalLog

_SAMPLE_ROWS = 50_000  # Those that a local table's kinds are inferred from.
_MOST_GATHERED = 1_000_000
_FEWEST_IDS = 50
CountsByName = dict[str, Counted]


class ClusterReader:
    """A ``Reader`` of a DataFrame. No row comes to the driver."""

    def __init__(self, frame: DataFrame, trainer: Trainer) -> None:
        self._frame, self._trainer = frame, trainer
        self.header = header_of(ORIGIN, frame.columns)
        self.digests: list[str] = []

    def inspect(self, decide: Callable[[RawTable], Value]) -> Value:
        """From the first rows, and then the first values of any column that starts empty."""
        names, frame = self._frame.columns, selected(self._frame, self._frame.columns).coalesce(1)

        def look(batches: Batches) -> Any:
            if not (filled := [batch for batch in batches if batch.num_rows]):
                return None
            rows = pa.Table.from_batches(filled)
            empty = [name for name in rows.column_names if rows[name].null_count == _SAMPLE_ROWS]
            return empty, decide(opened(rows, names))

        sample = frame.limit(_SAMPLE_ROWS)
        empty, decided = _on_one_executor(sample, look)
        for name in empty:
            sample = sample.union(frame.where(sql.col(name).isNotNull()).limit(_SAMPLE_ROWS))
        return cast(Value, _on_one_executor(sample, look)[1] if empty else decided)

    def read(self, specs: Sequence[ColumnSpec], label: str) -> Categories | None:
        self._specs = {spec.name: spec for spec in specs}
        if (spec := self._specs[label]).kind == "number":
            return None

        def distinct(batches: Batches) -> Categories | None:
            columns = (table_in(batch, [spec])[label] for batch in batches if batch.num_rows)
            return folded(columns, distinct_labels)

        return reduced(selected(self._frame, [label]), distinct, distinct_labels)

    def labelled(self, target: Target, weight: str | None) -> "ClusterLog":
        roles = [name for name, spec in self._specs.items() if spec.reason.startswith("the ")]
        label = partial(labelled, target=target, weight=weight, locate=locate)
        return ClusterLog(
            self._frame, self._frame.count(), self._specs, self._trainer, roles, label
        )


@dataclass(frozen=True, eq=False)
class ClusterLog(Dataset):
    """Tasks read the ``needed`` columns and those asked for, label them, and take the ``steps``."""

    frame: DataFrame
    n_rows: int
    specs: dict[str, ColumnSpec]
    trainer: Trainer
    needed: list[str]
    label: Callable[[Table], LabelledRows]
    steps: tuple[Shared[Callable[[LabelledRows], LabelledRows]], ...] = ()

    def map(self, change: Callable[[Table], Table]) -> Self:
        return self._then(lambda rows: replace(rows, table=change(rows.table)))

    def split(self, rule: Rule, names: Sequence[str], seed: int) -> tuple[Self, Self]:
        draws = f"draw {len(self.steps)} of linrank"
        drawn = replace(
            self,
            frame=row_wise(self.frame).withColumn(draws, sql.rand(seed + len(self.steps))),
            specs=self.specs | {draws: ColumnSpec(draws, "number")},
            needed=[*self.needed, *names, draws],
        )

        def part(picked: bool) -> Any:
            return drawn._then(
                lambda rows: rows.take(
                    np.flatnonzero(rule(rows.table, rows.table[draws].values) == picked)
                )
            )

        held = part(True)
        counts = held.collect([], lambda rows: [[rows.table.n_rows]])
        n_held = int(np.sum(counts))
        return replace(part(False), n_rows=self.n_rows - n_held), replace(held, n_rows=n_held)

    def reduce(
        self,
        names: Sequence[str],
        work: Callable[[Chunks], Value],
        merge: Any,
        shard: Any = None,
        trim: Any = None,
    ) -> Value:
        frame, read = self._reading(names)
        tasks = self.trainer.most_workers(frame)

        def task(batches: Batches) -> Value | None:
            chunks = (rows for rows in map(read, batches) if rows.table.n_rows)
            return None if (first := next(chunks, None)) is None else work(chain([first], chunks))

        found = reduced(frame.coalesce(tasks), task, merge, shard, tasks if shard else 1, trim)
        return merge([]) if found is None else found

    def gather(
        self, work: Callable[[Any], Value], most: int | None = None, together: Sequence[str] = ()
    ) -> Value:
        """Of a very large log, only some users' rows: per-user metrics need those whole."""
        frame, read = self._sample(most or _MOST_GATHERED, by_user=most is None)._reading(
            list(self.specs)
        )

        def task(batches: Batches) -> Value:
            chunks = [rows for rows in map(read, batches) if rows.table.n_rows]
            return shared.value(
                LocalLog(sum(rows.table.n_rows for rows in chunks), lambda: iter(chunks))
            )

        with Shared(frame, work) as shared:
            return _on_one_executor(frame, task)

    def count(self, counts: Counts, counting: Counting) -> None:
        schema, options = counts.schema, counts.options

        def work(chunks: Chunks) -> CountsByName:
            # A value that is rare here may be common over all partitions, so all text is kept.
            own = Counts(schema, replace(options, min_count=1), cast(Any, None), n_jobs=1)
            shared.value(own, (rows.table for rows in chunks))
            found = {name: tally.export() for name, tally in own.tallies.items()}
            return {
                name: each._replace(firsts=task_number() << 32 | each.firsts)
                for name, each in found.items()
            }

        def trim(found: CountsByName) -> CountsByName:
            new_tally = Counts(schema, options, cast(Any, None)).new_tally
            return {
                name: new_tally(name).trimmed(each, options.min_count)
                for name, each in found.items()
            }

        with Shared(self.frame, counting) as shared:
            found = self.reduce(list(self.specs), work, _united, _sharded, trim)
        for name, each in found.items():
            counts.tally(name).absorb(each.take(np.argsort(each.firsts)))

    @contextmanager
    def encode(
        self, encoding: Encoding, data: PreparedLog, config: Config, validation: Self | None
    ) -> Iterator[Encoded]:
        target, settings = data.target, config.settings
        fields = encoding.feature_fields if FAMILIES[settings.model].is_field_aware else None

        def encoding_of(log: "ClusterLog") -> Batched:
            frame, read = log._reading(list(log.specs))

            def encode(batch: pa.RecordBatch) -> Examples:
                rows = read(batch)
                return Examples(shared.value.transform(rows.table, 1), rows.labels, rows.weights)

            return frame, encode

        def fit(problem: Problem, settings: Settings, start: Fit | None) -> Fit:
            if problem.loss is not None:
                raise InputError("Spark has only the pointwise loss; drop --loss")
            found = self.trainer.fit(packed, target.task, target.outputs, fields, settings)
            return replace(
                found, weights=widened(found.weights, packed.survey.features, len(counts), fields)
            )

        with Shared(self.frame, encoding) as shared:
            sample = validation._sample(defaults.VALIDATION_ROWS) if validation else None
            to_stop_on = encoding_of(sample) if sample else None
            with self.trainer.pack(
                encoding_of(self), target.task != "regression", fields, settings, to_stop_on
            ) as packed:
                counts = np.zeros(encoding.n_features, np.int64)
                counts[packed.survey.features] = packed.survey.counts
                problem = Problem(
                    target.task, len(counts), packed.survey.outline(), target.outputs, fields
                )
                yield Encoded(encoding, counts, problem, fit)

    def _then(self, step: Callable[[LabelledRows], LabelledRows]) -> Self:
        return replace(self, steps=(*self.steps, Shared(self.frame, step)))

    def _reading(
        self, names: Sequence[str]
    ) -> tuple[DataFrame, Callable[[pa.RecordBatch], LabelledRows]]:
        specs = [spec for name, spec in self.specs.items() if name in names or name in self.needed]
        label, steps = self.label, self.steps

        def read(batch: pa.RecordBatch) -> LabelledRows:
            rows = label(table_in(batch, specs))
            for step in steps:
                rows = step.value(rows)
            return rows

        return selected(self.frame, [spec.name for spec in specs]), read

    def _sample(self, most: int, by_user: bool = False) -> Self:
        if self.n_rows <= most:
            return self
        frame, one_in = self.frame, 1
        for name in (
            n for n, spec in self.specs.items() if by_user and spec.reason == "the user column"
        ):
            (n_ids,) = frame.select(sql.approx_count_distinct(column_named(frame, name))).first()
            one_in += min(self.n_rows // most, n_ids // _FEWEST_IDS)
            frame = frame.where(sql.xxhash64(column_named(frame, name)) % one_in == 0)
        share = min(1.0, one_in * most / self.n_rows)
        # Its seed is far from those of the splits, whose draws it would otherwise repeat.
        return replace(self, frame=frame.sample(share, 2**31).repartition(1), n_rows=most)


def _on_one_executor(frame: DataFrame, work: Callable[[Batches], Value]) -> Value:
    """For work on a few rows, which need not come to the driver either."""
    found = reduced(frame.coalesce(1), work, lambda results: results[0])
    if found is None:
        raise InputError(f"{ORIGIN} has no rows; give a log with rows")
    return found


def _united(parts: list[CountsByName]) -> CountsByName:
    def unite(each: list[Counted]) -> Counted:
        keys, counts, firsts = (
            np.concatenate([cast(Any, part[n]) for part in each]) for n in range(3)
        )
        codes, places = KeyIndex().add(keys)
        texts = [part.text for part in each if part.text is not None]
        totals, text = (
            np.bincount(codes, counts).astype(np.int64),
            merge(texts)[0] if texts else None,
        )
        return Counted(
            keys[places], totals, firsts[places], text, all(part.is_exact for part in each)
        )

    return {name: unite([part[name] for part in parts]) for name in parts[0]}


def _sharded(
    counts: CountsByName, cut: Callable[[Positions], list[Positions]]
) -> Iterator[CountsByName]:
    for chosen in zip(*(cut(each.keys) for each in counts.values()), strict=True):
        yield {
            name: each.take(rows) for (name, each), rows in zip(counts.items(), chosen, strict=True)
        }
