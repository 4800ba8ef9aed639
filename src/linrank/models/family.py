"""What a model family provides, and the weights that every solver yields.

Training holds any family's latent vectors as *blocks*, [plane, feature, floats]. Threads share out
either the features of one plane or, in a field-aware family, the planes.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self, cast, get_args

import numpy as np
from numpy.typing import NDArray

from linrank import defaults
from linrank.config import Task
from linrank.kernels.linear import add_scores
from linrank.kernels.ranking import add_dots
from linrank.kernels.rows import Codes, Doubles, Floats, Positions, Rows, concatenate_rows
from linrank.kernels.simd import aligned_zeros
from linrank.runtime import parallel_map, spans
from linrank.storage import are_codes_below, is_array, is_finite, stored

FAMILIES: dict[str, "Family"] = {}
_WEIGHTS_PER_CALL = 1 << 24
_HUGE = 2.0**72


class Family(ABC):
    """Defining a subclass registers it. The methods here suit one latent vector for each output."""

    name: ClassVar[str]
    solvers: ClassVar[tuple[str, ...]] = ("sgd",)
    is_field_aware: ClassVar[bool] = False  # A feature has a vector for each field.
    shares_negatives: ClassVar[bool] = False  # ``solvers.shared_negatives`` can train it.
    online: ClassVar[defaults.Online]

    def __init_subclass__(cls) -> None:
        FAMILIES[cls.name] = cls()

    @abstractmethod
    def kernel_model(self, slots: Any, outputs: int, blocks: Any, rank: int, fields: Any) -> Any:
        """The kernels' view of some weights."""

    @abstractmethod
    def split(self, weights: "Weights", left: Sequence[int], right: Sequence[int]) -> "Split": ...

    def refusal(self, task: Task, fields: Codes | None) -> str | None:
        """Why it cannot learn this."""
        return None

    def objection(self, n_features: int, fields: Codes | None, rank: int | None) -> str | None:
        """Why it is not worth trying unasked."""
        return None

    def block_shape(
        self, n_features: int, outputs: int, rank: int, n_fields: int, planes: int
    ) -> tuple[int, int, int]:
        return 1, n_features, outputs * rank

    def live_places(self, n_fields: int, rank: int) -> Any:
        """The floats of a feature that start at random, over all planes."""
        return slice(None)

    def stored(self, blocks: Floats, outputs: int) -> Floats | None:
        """``Weights.factors``, as a view of blocks."""
        return blocks.reshape(blocks.shape[1], outputs, -1) if blocks.size else None

    def vectors(self, weights: "Weights", features: Any = slice(None)) -> Floats:
        """These features' vectors, as [feature, output or field, rank]."""
        assert weights.factors is not None
        return weights.factors[features]

    def from_vectors(self, vectors: Floats, fields: Any) -> Floats:
        """The inverse of ``vectors``."""
        return vectors


@stored("weights")
@dataclass(frozen=True, eq=False)
class Weights:
    """There is one output, or one per class for a multiclass task."""

    kind: str
    task: Task
    bias: Doubles  # [output]
    linear: NDArray[np.floating[Any]]  # [feature, output]
    factors: Floats | None = None  # In the family's own layout.
    rank: int = 0
    fields: Codes | None = None  # [feature], in a field-aware family

    @classmethod
    def of_blocks(
        cls,
        kind: str,
        task: Task,
        bias: Doubles,
        linear: Any,
        blocks: Floats,
        rank: int,
        fields: Codes | None,
    ) -> Self:
        family = FAMILIES[kind]
        factors = family.stored(blocks, len(bias))
        return cls(
            kind, task, bias, linear, factors, rank, fields if family.is_field_aware else None
        )

    def is_sound(self) -> bool:
        n_features, outputs, family = self.n_features, self.outputs, self.family
        shape = family.block_shape(n_features, outputs, self.rank, self.n_fields, self.planes)
        return (
            self.task in get_args(Task)
            and (outputs > 1) == (self.task == "multiclass")
            and family.refusal(self.task, self.fields) is None
            and (self.rank > 0) == (family.online.rank is not None)
            and (self.fields is not None) == family.is_field_aware
            and (
                self.fields is None
                or (len(self.fields) == n_features and are_codes_below(self.fields, self.n_fields))
            )
            and is_array(self.bias, np.float64, outputs)
            and any(is_array(self.linear, each, n_features, outputs) for each in "fd")
            and is_array(self.blocks, np.float32, *shape)
            and np.shape(cast(Any, self.factors))
            == np.shape(cast(Any, family.stored(self.blocks, outputs)))
            and all(map(is_finite, (self.bias, self.linear, self.blocks)))
        )

    @property
    def family(self) -> Family:
        return FAMILIES[self.kind]

    @property
    def n_features(self) -> int:
        return len(self.linear)

    @property
    def outputs(self) -> int:
        return len(self.bias)

    @cached_property
    def n_fields(self) -> int:
        return 1 if self.fields is None else int(self.fields.max()) + 1

    @property
    def n_bytes(self) -> int:
        return self.linear.nbytes + (0 if self.factors is None else self.factors.nbytes)

    @property
    def blocks(self) -> Floats:
        """A view of ``factors``. A field's features are laid out alike."""
        if self.factors is None:
            return np.zeros((1, self.n_features, 0), np.float32)
        return (
            self.factors
            if self.family.is_field_aware
            else self.factors.reshape(1, len(self.factors), -1)
        )

    @property
    def planes(self) -> int:
        return len(self.blocks)

    def scores(self, rows: Rows, n_jobs: int | None = None) -> Doubles:
        """The scores z, as [row, output]."""
        terms = self._terms(rows, n_jobs)
        if rows.values is not None and not math.isfinite(terms.sum()):
            lost = np.flatnonzero(~np.isfinite(terms).all(axis=1))
            terms[lost] = self._huge_terms(rows.take(lost))
        terms += self.bias
        return terms

    def score(self, row: Rows) -> float:
        """The same for one row and one output, in a third of the time."""
        model, out = self._kernel_model, np.zeros((1, 1))
        add_scores(model, self.planes, row, 0, 1, np.zeros(model.memo_size(), np.float32), out)
        terms = out.item()
        return terms + self.bias.item() if math.isfinite(terms) else self.scores(row, 1).item()

    def _huge_terms(self, rows: Rows) -> Doubles:
        """For values that overflow float32: the odd part of z is linear, and the even quadratic."""
        small = rows.dense_values() / np.float32(_HUGE)
        plus, minus = (self._terms(rows._replace(values=x), 1) for x in (small, -small))
        return ((plus - minus) * _HUGE + (plus + minus) * _HUGE**2) / 2

    def _terms(self, rows: Rows, n_jobs: int | None) -> Doubles:
        model, out = self._kernel_model, np.zeros((rows.n_rows, self.outputs))
        work = 1 + rows.n_entries * (8 + self.n_bytes // max(4 * self.n_features, 1))
        rows_per_call = max(1, rows.n_rows * _WEIGHTS_PER_CALL // work)

        def score(span: tuple[int, int]) -> None:
            add_scores(
                model, self.planes, rows, *span, np.zeros(model.memo_size(), np.float32), out
            )

        parallel_map(score, spans(rows.n_rows, rows_per_call), n_jobs)
        return out

    def predict(self, rows: Rows, n_jobs: int | None = None) -> Doubles:
        """A probability or value per row; for a multiclass task, a probability per class."""
        return predictions(self.scores(rows, n_jobs), self.task)

    def scaled(self, factor: float) -> "Weights":
        """New weights, whose scores are so many times these."""
        blocks = aligned_zeros(self.blocks.shape)
        np.multiply(self.blocks, np.float32(factor**0.5), out=blocks)
        linear = self.linear * self.linear.dtype.type(factor)
        factors = self.family.stored(blocks, self.outputs)
        return replace(self, bias=factor * self.bias, linear=linear, factors=factors)

    def take(self, sources: Positions, fields: Codes | None) -> "Weights":
        """Weights whose feature i, of field ``fields[i]``, is ``sources[i]`` here; zeros for −1."""
        parts = take_rows(self.linear, sources), take_rows(self.blocks, sources, 1)
        return self.of_blocks(self.kind, self.task, self.bias, *parts, self.rank, fields)

    @cached_property
    def _kernel_model(self) -> Any:
        slots = np.ascontiguousarray(self.linear).reshape(-1, 1)
        return self.family.kernel_model(slots, self.outputs, self.factors, self.rank, self.fields)


class Embeddings(NamedTuple):
    """Some rows' shares of a split score. A family may keep ``rows`` in place of long vectors."""

    constants: Doubles  # [row]
    vectors: Floats  # [row, width]
    rows: Rows | None = None

    @classmethod
    def concatenate(cls, parts: Sequence["Embeddings"]) -> "Embeddings":
        constants = np.concatenate([part.constants for part in parts])
        vectors = aligned_zeros((len(constants), parts[0].vectors.shape[1]))
        np.concatenate([part.vectors for part in parts], out=vectors)
        rows = [part.rows for part in parts if part.rows is not None]
        return cls(constants, vectors, concatenate_rows(rows) if rows else None)


class Left(NamedTuple):
    """One row's share of a split score, with the bias, and a vector in the family's own layout."""

    constant: float
    vector: Floats


class Extras(NamedTuple):
    """More features for some rows of a set: ``rows`` has those of the ``places``, which rise."""

    places: Positions
    rows: Rows

    @classmethod
    def of(cls, rows: Rows) -> "Extras":
        """From a row, perhaps empty, for each of the set's."""
        (places,) = (rows.offsets[1:] > rows.offsets[:-1]).nonzero()
        offsets = np.append(rows.offsets[places], rows.offsets[-1])
        return cls(places, Rows(offsets, rows.features, rows.values))

    def for_each(self, count: int) -> Rows:
        """The inverse, for a set of ``count`` rows."""
        offsets = self.rows.offsets[self.places.searchsorted(np.arange(count + 1))]
        return self.rows._replace(offsets=offsets)


class Split:
    """One output's score, split between two sets of fields, such as the user's and the item's.

        z = bias + left.constant + right.constant + ⟨left.vector, right.vector⟩

    A constant is the linear terms and the pairs within a set. This class has no pairs across them.
    """

    def __init__(self, weights: Weights, left: Sequence[int], right: Sequence[int]) -> None:
        self._weights, self.width = weights, weights.rank

    def left(self, rows: Rows) -> Embeddings:
        """Of rows that hold only left fields."""
        return Embeddings(self._constants(rows), self._vectors(rows, is_right=False))

    def right(self, rows: Rows) -> Embeddings:
        return Embeddings(self._constants(rows), self._vectors(rows, is_right=True))

    def request(self, row: Rows) -> Left:
        """One row of left fields, with values, made ready for ``scores``."""
        return Left(self._weights.score(row), self._vectors(row, is_right=False)[0])

    def prepare(self, rows: Rows) -> Embeddings:
        """Rows that hold only right fields, made ready for ``scores``."""
        return self.right(rows)

    def scores(
        self, left: Left, right: Embeddings, chosen: Positions, extras: Extras | None = None
    ) -> Doubles:
        """The scores z of a request with the chosen right rows, which lack the extras' fields."""
        scores = right.constants.take(chosen)
        scores += left.constant
        if self.width:
            self._add_pairs(left, right, chosen, scores)
        if extras is not None:
            self._add_extras(left, right, chosen, extras, scores)
        return scores

    def _add_pairs(self, left: Left, right: Embeddings, chosen: Positions, out: Doubles) -> None:
        add_dots(right.vectors, chosen, left.vector, out)

    def _add_extras(
        self, left: Left, right: Embeddings, chosen: Positions, extras: Extras, out: Doubles
    ) -> None:
        out[extras.places] += self._constants(extras.rows)

    def _constants(self, rows: Rows) -> Doubles:
        return np.asarray(self._weights.scores(rows, n_jobs=1)[:, 0] - self._weights.bias[0])

    def _vectors(self, rows: Rows, is_right: bool) -> Floats:
        return np.zeros((rows.n_rows, self.width), np.float32)


def take_rows(array: NDArray[Any], sources: Positions, axis: int = 0) -> NDArray[Any]:
    """``array.take``, with zeros where a source is −1."""
    taken = aligned_zeros(
        (*array.shape[:axis], len(sources), *array.shape[axis + 1 :]), array.dtype
    )
    array.take(sources, axis, taken, "wrap")
    taken.swapaxes(0, axis)[sources < 0] = 0
    return taken


def predictions(scores: Doubles, task: Task) -> Doubles:
    """Turn scores, as [row, output], into probabilities or values."""
    if task == "regression":
        return scores[:, 0]
    if task == "binary":
        return 1 / (1 + np.exp(-np.maximum(scores[:, 0], -700)))
    odds = np.exp(scores - scores.max(axis=1, keepdims=True))
    return np.asarray(odds / odds.sum(axis=1, keepdims=True))
