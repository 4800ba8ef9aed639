"""A log on a cluster, as the pipeline sees it. Tasks run the local code on their rows.

The DataFrame is parsed once, into the chunks that a local log has, and Spark caches those.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import reduce
from itertools import chain, groupby
from typing import Any, Self, cast

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as sql

from linrank import defaults
from linrank.config import Config
from linrank.errors import InputError
from linrank.features.catalog import Catalog, RowPairs, Seen
from linrank.features.columns import Categories, ColumnSpec, Numbers, Schema, Table, same_names
from linrank.features.encoding import Encoding, FieldSubset
from linrank.features.fitting import Counting, Counts
from linrank.features.tallies import Counted
from linrank.features.target import LabelledRows, Target, distinct_labels, labelled
from linrank.features.vocabulary import KeyIndex, merge
from linrank.io.tables import RawTable, header_of
from linrank.kernels.rows import Positions
from linrank.solvers.problem import Examples
from linrank.spark.cluster import (
    IN_ORDER,
    VALUES,
    Batches,
    addresses,
    homes_of,
    on_one_executor,
    reduced,
    rows_by_home,
    task_number,
    values_in,
    written,
)
from linrank.spark.columns import ORIGIN, locate, opened, selected
from linrank.spark.sessions import Shared, Value
from linrank.spark.solvers.online import ClusterExamples
from linrank.spark.solvers.packing import Batched
from linrank.spark.solvers.training import Trainer, fit_problem, is_exact
from linrank.training.dataset import Change, Chunks, Dataset, Encoded, PreparedLog, Rule, shaped
from linrank.training.local import LocalLog, compacted, concatenated, examples_of
from linrank.training.requests import START, first_times

_SAMPLE_ROWS = 50_000  # Those that a local table's kinds are inferred from.
_CHUNK_ROWS = 1 << 17  # Enough that a chunk's part for each of many tasks is worth sending.
_MOST_GATHERED = 1_000_000
_FEWEST_IDS = 50
_NO_ROWS = f"{ORIGIN} has no rows; give a log with rows"
CountsByName = dict[str, Counted]
Homes = Callable[[Table], Positions]  # The partition that each row goes to.


class ClusterReader:
    """A ``Reader`` of a DataFrame. No row comes to the driver. ``cleanup`` frees its caches."""

    def __init__(
        self, frame: DataFrame, trainer: Trainer, cleanup: ExitStack, origin: str = ORIGIN
    ) -> None:
        self._frame, self._trainer, self._cleanup = frame, trainer.on(frame), cleanup
        self.header = header_of(origin, frame.columns)
        self.digests: list[str] = []

    def inspect(self, decide: Callable[[RawTable], Value]) -> Value:
        """From the first rows, and then the first values of any column that starts empty."""
        names, frame = self._frame.columns, selected(self._frame, self._frame.columns).coalesce(1)

        def look(batches: Batches) -> Any:
            if not (filled := [batch for batch in batches if batch.num_rows]):
                raise InputError(_NO_ROWS)
            rows = pa.Table.from_batches(filled)
            empty = [name for name in rows.column_names if rows[name].null_count == _SAMPLE_ROWS]
            return empty, decide(opened(rows, names))

        sample = frame.limit(_SAMPLE_ROWS)
        if (found := on_one_executor(sample, look)) is None:
            raise InputError(_NO_ROWS)
        for name in (empty := found[0]):
            sample = sample.union(frame.where(sql.col(name).isNotNull()).limit(_SAMPLE_ROWS))
        return cast(tuple[Any, Value], on_one_executor(sample, look) if empty else found)[1]

    def read(self, specs: Sequence[ColumnSpec], label: str) -> Categories | None:
        """As from a file, a column that is absent is left out."""
        origin, present = self.header.origin, self._frame.columns
        if label and not same_names(label, present):
            raise InputError(f"{origin} lacks the label column {label!r}; add it")
        specs = [spec for spec in specs if same_names(spec.name, present)]
        names = [spec.name for spec in specs]

        def parse(batches: Batches) -> Batches:
            runs = map(pa.Table.from_batches, _in_runs(batches, len))
            return written((0, opened(rows, names).read(specs)) for rows in runs)

        def look(batches: Batches) -> list[tuple[int, list[Categories]]]:
            n_rows, labels = 0, list[Categories]()
            for _, table in values_in(batches):
                n_rows += table.n_rows
                if label and isinstance(table[label], Categories):
                    labels = [distinct_labels([*labels, table[label]])]
            return [(n_rows, labels)]

        frame = selected(self._frame, names).coalesce(self._trainer.most_workers)
        self._tables = _cached(frame.mapInArrow(parse, VALUES), self._cleanup)
        found = reduced(self._tables, look, lambda parts: list(chain(*parts))) or []
        self._n_rows = sum(n_rows for n_rows, _ in found)
        if not self._n_rows:
            raise InputError(f"{origin} has no rows; give a log with rows")
        self._users = [spec.name for spec in specs if spec.reason == "the user column"]
        labels = [each for _, own in found for each in own]
        return distinct_labels(labels) if labels else None

    def labelled(self, target: Target, weight: str | None) -> "ClusterLog":
        log = ClusterLog(self._tables, self._n_rows, self._trainer, self._cleanup, self._users)
        log = replace(log, of_positives=not target.column)
        return log.changed(lambda table, _: labelled(cast(Table, table), target, weight, locate))


@dataclass(frozen=True, eq=False)
class ClusterLog(Dataset):
    """Tasks read the cached chunks in ``frame``, and take the ``steps`` on each."""

    frame: DataFrame
    n_rows: int
    trainer: Trainer
    cleanup: ExitStack
    users: list[str]  # The user's column, if there is one.
    steps: tuple[Shared[Change], ...] = ()
    has_starts: bool = False
    of_positives: bool = False

    @property
    def partitions(self) -> int:
        """The tasks that are worth starting when the rows are shuffled."""
        return min(self.trainer.most_workers, self.n_rows // self.trainer.task_rows or 1)

    def changed(self, change: Change, n_rows: int | None = None) -> Self:
        steps = (*self.steps, self._shared(change))
        return replace(self, steps=steps, n_rows=self.n_rows if n_rows is None else n_rows)

    def followed_by(self, other: Self) -> Self:
        def worked_out(log: Self) -> DataFrame:
            read = log._reading()
            return log.frame.mapInArrow(lambda each: written((0, r) for r in read(each)), VALUES)

        frame = worked_out(self).union(worked_out(other))
        return replace(self, frame=frame, steps=(), n_rows=self.n_rows + other.n_rows)

    def split(self, rule: Rule, seed: int) -> tuple[Self, Self]:
        held = self._where(rule, seed)
        n_held = int(np.sum(held.collect(lambda rows: [[rows.table.n_rows]])))
        kept = self._where(lambda table, draws: ~rule(table, draws), seed)
        return replace(kept, n_rows=self.n_rows - n_held), replace(held, n_rows=n_held)

    def reduce(
        self,
        work: Callable[[Chunks], Value],
        merge: Any,
        shard: Any = None,
        trim: Any = None,
    ) -> Value:
        read, tasks = self._reading(), self.trainer.most_workers if shard else 1

        def task(batches: Batches) -> Value | None:
            chunks = read(batches)
            first = next(chunks, None)
            return None if first is None else shared.value(chain([first], chunks))

        with Shared(self.frame, work) as shared:
            found = reduced(self.frame, task, merge, shard, tasks, trim)
        return merge([]) if found is None else found

    def gather(
        self, work: Callable[[Any], Value], most: int | None = None, together: Sequence[str] = ()
    ) -> Value:
        """Of a very large log, only some users' rows: per-user metrics need those whole."""

        def task(batches: Batches) -> list[Value] | None:
            log = LocalLog.of(_rejoined(rows for _, (_, rows) in values_in(batches)))
            return [shared.value(log)] if log.n_rows else None

        log = self._of_some_users() if most is None else self
        sample = log.sample(most or _MOST_GATHERED, together)
        dealt = sample._dealt(lambda table: np.zeros(table.n_rows, np.int64), 1)
        with Shared(self.frame, work) as shared:
            found = on_one_executor(dealt.repartition(1).sortWithinPartitions(*IN_ORDER), task)
        if found is None and not together:
            raise InputError(_NO_ROWS)
        return self.gather(work, most) if found is None else found[0]

    def sample(self, most: int, together: Sequence[str] = ()) -> Self:
        """About so many rows. Those that agree in the columns ``together`` come all or none."""
        if (share := most / self.n_rows) >= 1:
            return self
        chosen = self._where(
            lambda table, draws: (table.draws(together) if together else draws) < share, 0
        )
        return replace(chosen, n_rows=most)

    def regrouped(
        self, work: Callable[..., Chunks], homes: Homes, *others: tuple["ClusterLog", Homes]
    ) -> Self:
        """Send rows to their homes, where ``work`` makes new ones of a ``LocalLog`` of them.

        It is also given a ``LocalLog`` of each of the others' rows that have the same home.
        """
        sources: list[tuple[ClusterLog, Homes]] = [(self, homes), *others]
        shared = self._shared(work)
        n_logs, partitions = len(sources), self.partitions

        def task(batches: Batches) -> Batches:
            logs = [LocalLog.of(())] * n_logs
            for source, own in groupby(values_in(batches), lambda value: value[1][0]):
                logs[source] = LocalLog.of(_rejoined(rows for _, (_, rows) in own))
            chunks = shared.value(*logs) if logs[0].n_rows else ()
            return written((0, rows) for rows in chunks)

        frames = (
            log._dealt(each, partitions, source).withColumn("source", sql.lit(source))
            for source, (log, each) in enumerate(sources)
        )
        frame = reduce(lambda first, second: first.union(second), frames)
        frame = frame.repartition(partitions, "address").sortWithinPartitions("source", *IN_ORDER)
        return replace(self, frame=frame.mapInArrow(task, VALUES), steps=())

    def cached(self) -> Self:
        return replace(self, frame=_cached(self.frame, self.cleanup))

    def with_starts(self, schema: Schema) -> Self:
        """Requests are as many as rows, so their first times are found where they are."""
        request, partitions = schema.request, self.partitions
        if not request or schema.time in (None, *request):
            return self

        def work(log: LocalLog) -> Chunks:
            starts = first_times(log, request, schema)
            return log.map(lambda table: table.with_columns({START: Numbers(starts(table))}))

        log = self.regrouped(work, lambda table: homes_of(table.keys(request), partitions))
        return replace(log.cached(), has_starts=True)

    def count(self, counts: Counts, counting: Counting) -> None:
        schema, options = counts.schema, counts.options

        def work(chunks: Chunks) -> CountsByName:
            # A value that is rare here may be common over all partitions, so all text is kept.
            own = Counts(schema, replace(options, min_count=1), cast(Any, None), n_jobs=1)
            counting(own, (rows.table for rows in chunks))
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

        for name, each in self.reduce(work, _united, _sharded, trim).items():
            counts.tally(name).absorb(each.take(np.argsort(each.firsts)))

    def seen(self, catalogs: dict[str, Catalog], earlier: Sequence[RowPairs] = ()) -> Seen | None:
        """They are nearly as many as the rows, so only a model of positives keeps them."""
        return super().seen(catalogs, earlier) if self.of_positives else None

    def examples(
        self, encoding: Encoding | FieldSubset, config: Config, request: Sequence[str] = ()
    ) -> tuple[ClusterExamples, Positions]:
        rows, every = self._batched(encoding, request), np.arange(encoding.n_features)
        packed = self.cleanup.enter_context(
            self.trainer.pack(rows, False, every, True, config.seed)
        )
        return ClusterExamples.of(packed)[0], packed.survey.counts

    @contextmanager
    def encode(
        self, encoding: Encoding, data: PreparedLog, config: Config, validation: Self | None
    ) -> Iterator[Encoded]:
        request, held = data.schema.request, None
        if validation is not None:
            held = validation.sample(defaults.VALIDATION_ROWS, request)._batched(encoding, request)
        rows, every = self._batched(encoding, request), np.arange(encoding.n_features)
        classified = data.target.task != "regression"
        is_online = bool(request) or not is_exact(config.settings)
        with self.trainer.pack(rows, classified, every, is_online, config.seed, held) as packed:
            examples, to_stop_on = ClusterExamples.of(packed)
            problem = replace(shaped(examples, encoding, data), validation=to_stop_on)
            yield Encoded(encoding, packed.survey.counts, problem, fit_problem)

    def _shared(self, value: Value) -> Shared[Value]:
        """For as long as the fit lasts."""
        return self.cleanup.enter_context(Shared(self.frame, value))

    def _batched(self, encoding: Encoding | FieldSubset, request: Sequence[str]) -> Batched:
        read, shared = self._reading(), self._shared(encoding)

        def encode(batches: Batches) -> Iterator[Examples]:
            return (examples_of(rows, shared.value, request, 1) for rows in read(batches))

        return self.frame, encode

    def _reading(self) -> Callable[[Batches], Iterator[LabelledRows]]:
        steps = self.steps

        def read(batches: Batches) -> Iterator[LabelledRows]:
            for number, rows in values_in(batches):
                for step in steps:
                    if not (rows := step.value(rows, number)).table.n_rows:
                        break
                else:
                    yield rows

        return read

    def _where(self, rule: Rule, seed: int) -> Self:
        depth = len(self.steps)  # A part's draws must not repeat those that chose it.

        def choose(rows: LabelledRows, number: int) -> LabelledRows:
            draws = np.random.default_rng([seed, depth, number]).random(rows.table.n_rows)
            return rows.take(np.flatnonzero(rule(rows.table, draws)))

        return self.changed(choose)

    def _dealt(self, homes: Homes, partitions: int, source: int = 0) -> DataFrame:
        """Each chunk's part for each partition, paired with ``source``."""
        read, places = self._reading(), addresses(partitions)

        def deal(batches: Batches) -> Batches:
            return written(
                (place, (source, compacted(rows.take(chosen))))
                for rows in read(batches)
                for place, chosen in zip(
                    places, rows_by_home(homes(rows.table), partitions), strict=True
                )
                if len(chosen)
            )

        return self.frame.mapInArrow(deal, VALUES)

    def _of_some_users(self) -> Self:
        if self.n_rows <= _MOST_GATHERED or not self.users:
            return self
        n_ids = self.latest_rows(*self.users).table.n_rows
        return self.sample(max(_MOST_GATHERED, self.n_rows * _FEWEST_IDS // n_ids), self.users)


def _cached(frame: DataFrame, cleanup: ExitStack) -> DataFrame:
    cleanup.callback(frame.unpersist)
    return frame.cache()


def _in_runs(parts: Iterable[Value], size: Callable[[Value], int]) -> Iterator[list[Value]]:
    """Lists of parts that together have a chunk's rows."""
    run, n_rows = [], 0
    for part in parts:
        run.append(part)
        if (n_rows := n_rows + size(part)) >= _CHUNK_ROWS:
            yield run
            run, n_rows = [], 0
    if n_rows:
        yield run


def _rejoined(parts: Chunks) -> Chunks:
    return map(concatenated, _in_runs(parts, lambda rows: rows.table.n_rows))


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
