"""The weights that every solver yields, and their scores."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from linrank.kernels.ffm import ffm_model, packed_places, packed_shape
from linrank.kernels.fm import Fm
from linrank.kernels.jit import none_if_one
from linrank.kernels.quads import QUAD
from linrank.kernels.rows import Codes, Doubles, Floats, Positions, Rows
from linrank.kernels.scores import Linear
from linrank.kernels.scoring import KernelModel, add_scores, memo_size
from linrank.kernels.simd import LANES, aligned_zeros
from linrank.model.storage import are_codes_below, is_array, is_finite, stored
from linrank.threads import parallel_map, spans

ModelKind = Literal["lr", "fm", "ffm"]
Task = Literal["binary", "multiclass", "regression"]

_WEIGHTS_PER_CALL = 1 << 24
_HUGE = 2.0**72


@stored("weights")
@dataclass(frozen=True, eq=False)
class Weights:
    """An LR, FM or FFM. There is one output, or one per class for a multiclass task.

    ``factors`` is [feature, output, rank] for an FM. An FFM's are packed as ``kernels.ffm``
    describes; ``field_vectors`` and ``pack_field_vectors`` convert them.
    """

    kind: ModelKind
    task: Task
    bias: Doubles  # [output]
    linear: NDArray[np.floating[Any]]  # [feature, output]
    factors: Floats | None = None
    rank: int = 0
    fields: Codes | None = None  # [feature], for an FFM

    def is_sound(self) -> bool:
        n_features, outputs, factors = self.n_features, self.outputs, self.factors
        arrays = [self.bias, self.linear, *([] if factors is None else [factors])]
        if not (
            self.task in get_args(Task)
            and (outputs > 1) == (self.task == "multiclass")
            and is_array(self.bias, np.float64, outputs)
            and any(is_array(self.linear, each, n_features, outputs) for each in "fd")
            and all(map(is_finite, arrays))
        ):
            return False
        if self.kind == "ffm":
            shape = packed_shape(n_features, self.n_fields, self.rank, self.planes)
            has_fields = is_array(self.fields, np.int32, n_features) and are_codes_below(
                self.fields, 4096
            )
            return outputs == 1 and has_fields and is_array(factors, np.float32, *shape)
        if self.kind == "fm":
            return self.fields is None and is_array(
                factors, np.float32, n_features, outputs, self.rank
            )
        return self.kind == "lr" and factors is None and not self.rank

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
    def planes(self) -> int:
        return len(self.factors) if self.kind == "ffm" and self.factors is not None else 1

    @property
    def feature_factors(self) -> Floats | None:
        """A view of ``factors`` with the feature first. A field's features are laid out alike."""
        if self.kind == "ffm" and self.factors is not None:
            return self.factors.swapaxes(0, 1)
        return self.factors

    @property
    def n_bytes(self) -> int:
        return self.linear.nbytes + (0 if self.factors is None else self.factors.nbytes)

    def scores(self, rows: Rows, n_jobs: int | None = None) -> Doubles:
        """The scores z, as [row, output]."""
        terms = self._terms(rows, n_jobs)
        if rows.values is not None and not np.isfinite(terms).all():
            lost = np.flatnonzero(~np.isfinite(terms).all(axis=1))
            terms[lost] = self._huge_terms(rows.take(lost))
        terms += self.bias
        return terms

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
            add_scores(model, self.planes, rows, *span, np.zeros(memo_size(model), np.float32), out)

        parallel_map(score, spans(rows.n_rows, rows_per_call), n_jobs)
        return out

    def predict(self, rows: Rows, n_jobs: int | None = None) -> Doubles:
        """A probability or value per row; for a multiclass task, a probability per class."""
        return predictions(self.scores(rows, n_jobs), self.task)

    def take(self, sources: Positions, fields: Codes) -> "Weights":
        """Weights whose feature i, of field ``fields[i]``, is ``sources[i]`` here; zeros for −1."""
        is_ffm = self.kind == "ffm"
        factors = None if self.factors is None else take_rows(self.factors, sources, int(is_ffm))
        linear = take_rows(self.linear, sources)
        return replace(self, linear=linear, factors=factors, fields=fields if is_ffm else None)

    def field_vectors(self, features: Any = slice(None)) -> Floats:
        """An FFM's vectors for these features, as [feature, field, rank]."""
        assert self.factors is not None
        assert self.fields is not None
        return unpack(self.factors[:, features], self.fields[features], self.n_fields, self.rank)

    @cached_property
    def _kernel_model(self) -> KernelModel:
        slots = np.ascontiguousarray(self.linear).reshape(-1, 1)
        return kernel_model(slots, self.outputs, self.factors, self.rank, self.fields)


def kernel_model(
    slots: Any, outputs: int, factors: Floats | None, rank: int, fields: Codes | None
) -> KernelModel:
    """The kernels' view of some weights."""
    if factors is None:
        return Linear(slots, none_if_one(outputs))
    if fields is None:
        return Fm(slots, none_if_one(outputs), factors, rank, none_if_one(-(-rank // LANES)))
    return ffm_model(slots, factors, rank, fields)


def pack_field_vectors(vectors: NDArray[Any], fields: Codes) -> Floats:
    """An FFM's ``factors``, from vectors indexed [feature, field, rank]."""
    n_features, n_fields, rank = vectors.shape
    factors = aligned_zeros(packed_shape(n_features, n_fields, rank, planes=1))
    for block, places in enumerate(packed_places(n_fields, rank)):
        members = np.flatnonzero(fields // QUAD == block)
        factors[0, members[:, None, None], places] = vectors[members]
    return factors


def unpack(factors: Floats, fields: Codes, n_fields: int, rank: int) -> Floats:
    """Packed factors, for features of these fields, as [feature, field, rank]."""
    vectors = np.empty((len(fields), n_fields, rank), np.float32)
    for block, places in enumerate(packed_places(n_fields, rank)):
        members = np.flatnonzero(fields // QUAD == block)
        planes, within = np.divmod(places, factors.shape[2])
        vectors[members] = factors[planes, members[:, None, None], within]
    return vectors


def take_rows(array: NDArray[Any], sources: Positions, axis: int = 0) -> NDArray[Any]:
    """``array.take``, with zeros where a source is −1."""
    taken = array.take(sources, axis)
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
