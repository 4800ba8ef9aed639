"""What a solver takes and what it gives back."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol, TypeVar

import numpy as np

from linrank.config import Settings, Task
from linrank.errors import InputError, check_choice
from linrank.features.vocabulary import KeyIndex
from linrank.kernels.arranging import permute
from linrank.kernels.rows import (
    ROWS_PER_CALL,
    Codes,
    Doubles,
    Floats,
    Positions,
    Rows,
    concatenate_rows,
    take_numbers,
)
from linrank.metrics.per_request import REQUEST_METRICS
from linrank.metrics.pointwise import METRICS
from linrank.models.family import FAMILIES, Weights
from linrank.runtime import by_slices
from linrank.storage import Arrays

_USUAL_LENGTH = 16
_ROWS_WORTH_COMPUTING = 300_000
Value = TypeVar("Value")


@dataclass(frozen=True, eq=False)
class Examples:
    """Rows in memory, with labels (0 or 1, class numbers, or values) and optional weights."""

    rows: Rows
    labels: Doubles
    weights: Doubles | None = None
    requests: Positions | None = None  # A key that rows which were shown together share.

    @property
    def n_rows(self) -> int:
        return len(self.labels)

    @cached_property
    def mean_label(self) -> float:
        return float(np.average(self.labels, weights=self.weights))

    def take(self, chosen: Positions, n_jobs: int | None = 1) -> "Examples":
        arrays: list[Any] = [self.labels, self.weights, self.requests]
        arrays = [each if each is None else take_numbers(each, chosen, n_jobs) for each in arrays]
        return Examples(self.rows.take(chosen, n_jobs), *arrays)

    @cached_property
    def request_codes(self) -> Codes:
        """Each row's request, numbered from 0."""
        assert self.requests is not None
        return KeyIndex().add(self.requests)[0]

    def chunks(self, random: np.random.Generator) -> Iterator["Examples"]:
        yield self


class ExampleSource(Protocol):
    """Examples that may be too many for memory. ``Examples`` is the source of one chunk."""

    @property
    def n_rows(self) -> int: ...

    @property
    def mean_label(self) -> float: ...

    def chunks(self, random: np.random.Generator) -> Iterator[Examples]:
        """Every row once, in chunks that are each a fair sample of the whole."""


class RemoteExamples(ABC):
    """Examples that stay on a cluster. Their one chunk is a stand-in, with rows as long."""

    n_rows: int

    @abstractmethod
    def chunks(self, random: np.random.Generator) -> Iterator[Examples]: ...

    @abstractmethod
    def gather(self, work: Callable[[Examples], Value]) -> Value:
        """Work on a fair sample of whole requests, where they are."""

    @abstractmethod
    def learner(
        self, kind: Any, problem: "Problem", settings: Settings, start: "Fit | None"
    ) -> Any:
        """A ``Learner`` whose passes run there, each task's by one of this kind."""


@dataclass(frozen=True, eq=False)
class Problem:
    """Examples to learn from, and their shape. Without ``validation``, a solver draws its own."""

    task: Task
    n_features: int
    examples: ExampleSource
    outputs: int = 1
    fields: Codes | None = None  # [feature], numbered from 0
    validation: Examples | RemoteExamples | None = None
    loss: Any = None  # A kernel's loss in place of the task's own. Only the sgd solver takes one.
    dense: Sequence[range] = ()  # Each vector's features, which together are as large as one.
    by_request: bool = False  # The loss takes a request's rows together.
    # Features of which a request's rows all have the same, so that they can change no order.
    levels: range = range(0)
    drifting: range = range(0)  # A history's features: many in every row, and much alike.
    draws: Sequence[Weights] = ()  # Those of a fit to similar rows, for chains to go on from.

    @property
    def drifts(self) -> bool:
        return bool(self.drifting)

    def check(self, settings: Settings) -> None:
        check_choice("model", settings.model, FAMILIES)
        family, solver = FAMILIES[settings.model], settings.solver
        if not self.examples.n_rows or not self.n_features:
            raise InputError("there are no rows or no features to learn from; check the input")
        is_within = settings.metric in REQUEST_METRICS and self.outputs == 1 and self.has_requests
        if (metric := None if is_within else settings.metric) and metric not in METRICS:
            raise InputError(f"{metric} is measured within requests; name them with --request")
        if metric and self.task not in METRICS[metric].tasks:
            fitting = ", ".join(name for name, each in METRICS.items() if self.task in each.tasks)
            raise InputError(f"{settings.metric} is no {self.task} metric; choose one of {fitting}")
        if solver not in ("auto", "sgd") and (settings.device != "cpu" or self.loss is not None):
            lack = "has only its own loss" if settings.device == "cpu" else "does not run on a GPU"
            raise InputError(f"the {solver} solver {lack}; use the sgd solver")
        if solver not in ("auto", *family.solvers):
            trained = " or ".join(
                n.upper() for n, each in FAMILIES.items() if solver in each.solvers
            )
            raise InputError(
                f"the {solver} solver is for {trained}, not {family.name.upper()}; use sgd"
            )
        if refusal := family.refusal(self.task, self.fields):
            raise InputError(refusal)

    def in_memory(self, settings: Settings) -> Examples:
        if not isinstance(self.examples, Examples):
            raise InputError(f"the {settings.solver} solver needs every row in memory; use sgd")
        return self.examples

    @cached_property
    def has_requests(self) -> bool:
        return self.sample().requests is not None

    @property
    def n_fields(self) -> int:
        return 1 if self.fields is None else int(self.fields.max(initial=0)) + 1

    @cached_property
    def row_length(self) -> float:
        """The mean number of entries in a row, and 1 at least. A stream is read to find it."""
        if (sample := self.sample()).n_rows:
            if self.drifts:  # A history's many entries are small, and count by their squares.
                return max(
                    float(np.square(sample.rows.dense_values()[::7]).sum()) * 7 / sample.n_rows, 1
                )
            return max(sample.rows.n_entries / sample.n_rows, 1)
        return _USUAL_LENGTH if self.fields is None else self.n_fields

    @cached_property
    def spare_entries(self) -> float:
        """Those of a row's vectors, beyond one each. They cost time, but cannot help it overfit."""
        if not self.dense or not (sample := self.sample()).n_rows:
            return 0.0
        counts = sample.rows.feature_counts(self.n_features)
        return float(
            sum(counts[own.start + 2 : own.stop].sum() for own in self.dense) / sample.n_rows
        )

    @property
    def row_size(self) -> float:
        """The row's length that steps and penalties follow."""
        return self.row_length if self.drifts else self.row_length - self.spare_entries

    def on_sample(self, work: Callable[[Examples], Value]) -> Value:
        """Work on a fair sample of the rows. It may run elsewhere, so must not refer to them."""
        examples = self.examples
        return (
            examples.gather(work) if isinstance(examples, RemoteExamples) else work(self.sample())
        )

    def sample(self) -> Examples:
        """A fair sample of the rows, or a stand-in if they are on a cluster."""
        no_rows = Rows(np.zeros(1, np.int64), np.zeros(0, np.int32), None)
        return next(self.examples.chunks(np.random.default_rng(0)), Examples(no_rows, np.zeros(0)))


@dataclass(frozen=True, eq=False)
class Fit:
    """``settings`` has every choice filled in, so fitting with it again involves no search."""

    weights: Weights
    settings: Settings
    history: list[dict[str, float]] = field(default_factory=list)  # One entry a pass.
    state: Arrays = field(default_factory=dict)  # What the optimiser needs to go on.
    draws: Sequence[Weights] = ()  # Where a sampler's chains stopped, in its own units.


def joined(parts: Iterable[Examples], n_jobs: int | None = 1) -> Examples:
    others = []

    def rows() -> Iterator[Rows]:
        for part in parts:
            others.append((part.labels, part.weights, part.requests))
            yield part.rows

    whole, arrays = concatenate_rows(rows(), n_jobs), list[Any]()
    for each in zip(*others, strict=True):
        arrays.append(None if each[0] is None else np.concatenate(each))
    return Examples(whole, *arrays)


def random_order(n_rows: int, random: np.random.Generator, n_jobs: int | None = 1) -> Positions:
    """A permutation. A long one is computed, since shuffling misses the cache, on one thread."""
    if n_rows < _ROWS_WORTH_COMPUTING:
        return random.permutation(n_rows)
    order, seed = np.empty(n_rows, np.int64), random.integers(1 << 63, dtype=np.uint64)
    by_slices(
        lambda span: permute(span.start, n_rows, seed, order[span]), n_rows, ROWS_PER_CALL, n_jobs
    )
    return order


def random_places(n_rows: int, seed: int, n_jobs: int | None = 1) -> Floats:
    """For each row, its place from 0 to 1 in a random order. Those under a share are held out."""
    places = np.empty(n_rows, np.float32)
    order = random_order(n_rows, np.random.default_rng(seed), n_jobs)
    by_slices(
        lambda span: places.put(order[span], (np.arange(span.start, span.stop) + 0.5) / n_rows),
        n_rows,
        ROWS_PER_CALL,
        n_jobs,
    )
    return places
