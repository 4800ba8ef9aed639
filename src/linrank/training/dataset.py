"""What the pipeline asks of a labelled log, which may be on this machine or on a cluster."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from linrank.config import Config, Settings
from linrank.features.catalog import (
    Catalog,
    LatestRows,
    RowPairs,
    Seen,
    latest_rows,
    merge_latest,
    times_in,
)
from linrank.features.columns import Categories, ColumnSpec, Schema, Table
from linrank.features.encoding import Encoding, FieldSubset, TableEncoding, dense_features
from linrank.features.fitting import Counting, Counts
from linrank.features.history import AGE, ITEM, USER, History
from linrank.features.popularity import Popularity
from linrank.features.tallies import NumberTally
from linrank.features.target import LabelledRows, Target
from linrank.io.tables import RawTable
from linrank.kernels.rows import Positions
from linrank.models.family import Weights
from linrank.models.model import Model
from linrank.solvers.problem import ExampleSource, Fit, Problem

Value = TypeVar("Value")
Held = TypeVar("Held")
Holder = Callable[[Callable[[Held], Any]], Any]
Log = TypeVar("Log", bound="Dataset")
Mask = NDArray[np.bool_]
Chunks = Iterable[LabelledRows]
Change = Callable[[LabelledRows, int], LabelledRows]  # Given a chunk, and a number of its own.
Rule = Callable[[Table, NDArray[Any]], Mask]  # Given rows, and a random number under 1 for each.


class Dataset(ABC):
    """Functions that it is given may run in other processes, so they must not refer to it."""

    n_rows: int
    has_starts: bool = False  # Whether rows carry the time at which their request began.

    @abstractmethod
    def changed(self, change: Change, n_rows: int | None = None) -> Self:
        """The log with each chunk changed, which leaves ``n_rows``, or as many as there were."""

    @abstractmethod
    def followed_by(self, other: Self) -> Self:
        """The chunks of both logs, which need not have the same columns."""

    @abstractmethod
    def split(self, rule: Rule, seed: int) -> tuple[Self, Self]:
        """The rows that the rule leaves, and those that it picks."""

    @abstractmethod
    def reduce(
        self,
        work: Callable[[Chunks], Value],
        merge: Callable[[list[Value]], Value],
        shard: Callable[[Value, Callable[[Positions], list[Positions]]], Iterable[Value]]
        | None = None,
    ) -> Value:
        """Work on each part of the log, and merge. ``shard`` cuts a large result up by its keys."""

    @abstractmethod
    def gather(
        self, work: Callable[[Any], Value], most: int | None = None, together: Sequence[str] = ()
    ) -> Value:
        """Work on a ``LocalLog`` of the rows, or of ``most`` random ones in whole requests."""

    @abstractmethod
    def count(self, counts: Counts, counting: Counting) -> None:
        """Add every chunk's values to the counts, from which an encoding is fitted."""

    @abstractmethod
    def examples(
        self, encoding: Encoding | FieldSubset, config: Config, request: Sequence[str] = ()
    ) -> tuple[ExampleSource, Positions]:
        """The sparse rows, and how many of them hold each feature."""

    @abstractmethod
    def encode(
        self, encoding: Encoding, data: "PreparedLog", config: Config, validation: Self | None
    ) -> AbstractContextManager["Encoded"]:
        """The problem of learning these rows. A cluster keeps them cached within the block."""

    def map(self, change: Callable[[Table], Table]) -> Self:
        return self.changed(lambda rows, _: replace(rows, table=change(rows.table)))

    def with_starts(self, schema: Schema) -> Self:
        """The log, ready to be asked when each row's request began."""
        return self

    def holding(self, make: Callable[[Any], Held]) -> "Holder[Held]":
        """A way to work, again and again, on what ``make`` makes of a ``LocalLog`` of the rows."""
        return lambda work: self.gather(lambda rows: work(make(rows)))

    def seen(self, catalogs: dict[str, Catalog], earlier: Sequence[RowPairs] = ()) -> Seen | None:
        """Each user's items, unless they are too many to keep."""
        if len(catalogs) < 2:
            return None
        users, items = catalogs["user"], catalogs["item"]

        def pairs(rows: LabelledRows) -> RowPairs:
            user_rows, item_rows = (
                each.rows_of(rows.table[each.id_column]) for each in (users, items)
            )
            known = (user_rows != users.unknown) & (item_rows != items.unknown)
            return user_rows[known], item_rows[known]

        return self.reduce(
            lambda chunks: Seen.of(chain(earlier, map(pairs, chunks))),
            lambda parts: Seen.of(part.pairs() for part in parts),
        )

    def collect(self, extract: Callable[[LabelledRows], Sequence[Any]]) -> list[Any]:
        """The arrays that each chunk gives, end to end."""

        def joined(parts: Iterable[Sequence[Any]]) -> list[Any]:
            return list(map(np.concatenate, zip(*parts, strict=True)))

        return self.reduce(lambda chunks: joined(map(extract, chunks)), joined)

    def label_counts(self) -> NumberTally:
        def count(chunks: Chunks) -> NumberTally:
            tally = NumberTally()
            for rows in chunks:
                tally.add(rows.labels)
            return tally

        def merge(parts: list[NumberTally]) -> NumberTally:
            for part in parts[1:]:
                parts[0].absorb(part.export())
            return parts[0]

        return self.reduce(count, merge)

    def latest_rows(
        self, id_column: str, names: Sequence[str] = (), time: str | None = None
    ) -> LatestRows:
        def look(chunks: Chunks) -> LatestRows:
            timed = ((r.table.select([id_column, *names]), times_in(r.table, time)) for r in chunks)
            return latest_rows(timed, id_column)

        def shard(
            found: LatestRows, cut: Callable[[Positions], list[Positions]]
        ) -> Iterator[LatestRows]:
            for rows in cut(found.table[id_column].keys()):
                yield LatestRows(
                    found.table.take(rows).compacted(), found.times[rows], found.counts[rows]
                )

        return self.reduce(look, partial(merge_latest, id_column=id_column), shard)


@dataclass(frozen=True, eq=False)
class PreparedLog:
    """A log, and all that a model of it keeps beside its encoding and weights."""

    schema: Schema
    target: Target
    log: Dataset  # With the side tables' columns joined.
    catalogs: dict[str, Catalog]  # By role: "user" and "item".
    digests: list[str]
    popularity: Popularity | None = None
    history: History | None = None  # After the log, whose rows then have its columns.
    # Columns that the rows have, and that are learnt from only if a trial finds that they help.
    optional: Sequence[ColumnSpec] = ()

    def learning(self, specs: Sequence[ColumnSpec]) -> "PreparedLog":
        """With these of the optional columns among the features."""
        return replace(self, schema=self.schema.learning(specs))

    def model(self, encoding: Encoding, weights: Weights, **rest: Any) -> Model:
        catalogs = self.catalogs.get("user"), self.catalogs.get("item")
        rest |= {"popularity": self.popularity, "history": self.history}
        return Model(self.schema, self.target, encoding, weights, *catalogs, **rest)


def shaped(examples: ExampleSource, encoding: Encoding, data: PreparedLog) -> Problem:
    """The problem of learning these examples, with what the encoding tells of their features."""
    fields = None if data.schema.sparse_format == "libsvm" else encoding.feature_fields
    problem = Problem(data.target.task, encoding.n_features, examples, data.target.outputs, fields)
    problem = replace(problem, dense=dense_features(encoding))
    if data.history is None or not isinstance(encoding, TableEncoding):
        return problem
    starts = dict(zip(encoding.field_names, encoding.starts, strict=False))
    shared, end = starts.get(USER, starts[AGE]), encoding.n_features
    return replace(
        problem, levels=range(shared, end), drifting=range(starts.get(ITEM, shared), end)
    )


class Encoded(NamedTuple):
    """A log's sparse rows, which any number of models can learn from."""

    encoding: Encoding
    feature_counts: Positions
    problem: Problem
    fit: Callable[[Problem, Settings, Fit | None], Fit]


class Reader(Protocol):
    """A log whose columns have no kinds yet."""

    header: RawTable
    digests: list[str]  # Two inputs with one in common are the same rows, or share a file.

    def inspect(self, decide: Callable[[RawTable], Value]) -> Value:
        """Decide something from the first rows."""

    def read(self, specs: Sequence[ColumnSpec], label: str) -> Categories | None:
        """Gives enough of the distinct labels to tell the task; None if they are no categories."""

    def labelled(self, target: Target, weight: str | None) -> Dataset: ...
