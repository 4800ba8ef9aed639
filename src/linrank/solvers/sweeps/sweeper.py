"""An FM that is learnt a feature at a time: the sweep that ALS and Gibbs sampling share."""

import copy
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from linrank.config import Task
from linrank.kernels.rows import Codes, Floats, Positions, Rows, offsets_of
from linrank.kernels.simd import LANES, aligned_zeros
from linrank.kernels.solvers.sweeps import (
    CURVATURE,
    LINEAR,
    MOST_FACTORS,
    PULL,
    Blocks,
    Moves,
    Prior,
    mark_overlaps,
    new_scratch,
    number_runs,
    step_blocks,
    sum_rows,
    transpose,
)
from linrank.models.family import Weights
from linrank.runtime import parallel_map, spans

_ENTRIES_PER_CALL = 1 << 21
_STRETCHES = 1 << 16
_NO_NOISE = np.zeros((0, LANES), np.float32)


class Sweeper:
    """An FM's parameters, and the rows that they are fitted to.

    ``thetas`` is [slice, feature, lane]. The rank is cut into slices that each fit one vector,
    as ``kernels.solvers.sweeps`` describes; the linear weights are in the first.

    Only scoring uses threads. Sharing out a field's features gains nothing, since the rows'
    lines then move between cores with every field.
    """

    def __init__(self, rows: Rows, n_features: int, rank: int, n_jobs: int | None = None) -> None:
        self.rank, self.bias = rank, 0.0
        self.thetas = aligned_zeros((max(1, -(-rank // MOST_FACTORS)), n_features, LANES))
        self.counts = rows.feature_counts(n_features)
        self.reach = np.full(n_features, np.inf, np.float32)  # Of a factor, in one step.
        self._rows, self._n_jobs = rows, n_jobs
        rows_per_call = 1 + rows.n_rows * _ENTRIES_PER_CALL // (1 + rows.n_entries)
        self._row_spans = spans(rows.n_rows, rows_per_call)
        self._columns = rows.blank_like(offsets_of(self.counts))
        ends = self._columns.offsets.copy()
        for span in self._row_spans:
            transpose(rows, *span, ends, self._columns)
        self._set_blocks(np.arange(n_features), np.full(n_features, -1))
        self._lines = aligned_zeros((rows.n_rows, LANES))
        self._scratch = new_scratch(n_features)
        self._normals: Floats | None = None

    def twin(self) -> "Sweeper":
        """One for the same rows, with parameters of its own."""
        twin = copy.copy(self)
        twin.thetas, twin._lines = map(aligned_zeros, (self.thetas.shape, self._lines.shape))
        twin._scratch, twin._normals = new_scratch(len(self.counts)), None
        return twin

    def runs(self) -> Codes:
        """Number the runs of consecutive features that share no row: one-hot data's fields."""
        runs = np.empty(len(self.counts), np.int32)
        number_runs(self._columns, np.full(self._rows.n_rows, -1, np.int32), runs)
        return runs

    def give_scales(self, fields: Codes) -> None:
        """Give a scale to each field whose features are consecutive and share no row."""
        is_first = np.diff(fields, prepend=-1) != 0
        lacks = np.bincount(fields[is_first]) > 1
        mark_overlaps(self._columns, fields, np.full(self._rows.n_rows, -1, np.int32), lacks)
        starts = np.flatnonzero(is_first | lacks[fields])
        self._set_blocks(starts, np.where(lacks[fields], -1, fields)[starts])

    def groupings(self) -> Iterator[Codes]:
        """For each field with a scale, which of its features each row has, from 1; or 0."""
        offsets, (starts, fields) = self._columns.offsets, self._blocks
        for start, stop in zip(starts[:-1][fields >= 0], starts[1:][fields >= 0], strict=True):
            groups = np.zeros(self._rows.n_rows, np.int32)
            rows = self._columns.features[offsets[start] : offsets[stop]]
            groups[rows] = np.repeat(1 + np.arange(stop - start), self.counts[start:stop])
            yield groups

    def _set_blocks(self, starts: Positions, fields: NDArray[Any]) -> None:
        self._blocks = Blocks(np.r_[starts, len(self.counts)].astype("i4"), fields.astype("i4"))
        calls = self._columns.offsets[starts] // _ENTRIES_PER_CALL
        firsts = np.flatnonzero(np.diff(calls, prepend=-1)).tolist()
        self._block_spans = list(itertools.pairwise([*firsts, len(starts)]))

    def pack(self, linear: NDArray[Any], factors: NDArray[Any]) -> Floats:
        """Numbers for w, as [n], and for v, as [n, rank], laid out as [slice, n, lane]."""
        packed = aligned_zeros((len(self.thetas), len(linear), LANES))
        packed[0, :, LINEAR] = linear
        for part, first in zip(packed, range(0, self.rank, MOST_FACTORS), strict=False):
            own = factors[:, first : first + MOST_FACTORS]
            part[:, 1 : 1 + own.shape[1]] = own
        return packed

    @property
    def linear(self) -> Floats:
        return self.thetas[0, :, LINEAR]

    def factors(self) -> Floats:
        """A copy of the latent vectors, as [feature, rank]."""
        return np.hstack(list(self.thetas[:, :, 1:PULL]))[:, : self.rank]

    def weights(self, task: Task, parameters: tuple[float, Floats] | None = None) -> Weights:
        """A copy of the model as it stands, or with this bias and these ``thetas``."""
        bias, thetas = parameters or (self.bias, self.thetas)
        factors = aligned_zeros((len(self.counts), 1, self.rank))
        factors[:, 0] = np.hstack(list(thetas[:, :, 1:PULL]))[:, : self.rank]
        linear = thetas[0, :, LINEAR, None].copy()
        return Weights("fm", task, np.array([bias]), linear, factors, self.rank)

    def scores(self) -> Floats:
        """Each row's z. Call this before every sweep, which starts from the sums that it leaves."""
        scores = np.full(self._rows.n_rows, self.bias, np.float32)
        for thetas in self.thetas[::-1]:
            self._sum_rows(thetas, scores)
        return scores

    def ridge(self, l2: float, factor_l2: float) -> list[Prior]:
        """The priors that stand for the penalties ½·l2·Σw² and ½·factor_l2·Σ|v|²."""
        groups = np.zeros(len(self.counts), np.int32)
        precisions = self.pack(np.array([l2]), np.full((1, self.rank), factor_l2))
        nothing = np.zeros_like(precisions[0])
        return [Prior(groups, nothing, each, nothing) for each in precisions]

    def sweep(
        self,
        curvatures: NDArray[Any] | float,
        pulls: NDArray[Any],
        priors: Sequence[Prior],
        fit_intercept: bool = True,
        random: np.random.Generator | None = None,
        stride: float = 1.0,
        scale_precisions: Floats | None = None,
    ) -> Floats:
        """Set each parameter in turn to its best value, or with ``random`` to a posterior draw.

        A row's loss is taken as quadratic about its present score z. For a row of weight c and
        least squares, its curvature is c and its pull is c·(y − z). Each slice has a prior.

        A ``stride`` between 1 and 2 overshoots, with less noise to match. The posterior is the
        same, and the chain crosses it sooner (Adler, 1981).

        Given the priors' ``scale_precisions``, as [slice, field, lane], the fields' scales are
        drawn too, and returned.
        """
        curvatures = np.broadcast_to(curvatures, pulls.shape)
        if fit_intercept and (precision := float(curvatures.sum(dtype=np.float64))) > 0:
            step = float(pulls.sum(dtype=np.float64)) / precision
            step += 0 if random is None else random.normal() / math.sqrt(precision)
            self.bias += step
            pulls = pulls - step * curvatures
        self._lines[:, CURVATURE], self._lines[:, PULL] = curvatures, pulls
        if scale_precisions is None:
            scale_precisions = np.zeros((len(priors), 0, LANES), np.float32)
        scales = np.ones_like(scale_precisions)
        for number, (thetas, prior) in enumerate(zip(self.thetas, priors, strict=True)):
            if number:
                self._sum_rows(thetas, np.zeros(self._rows.n_rows, np.float32))
            lanes = int(number > 0), 1 + min(MOST_FACTORS, self.rank - number * MOST_FACTORS)
            noise = scale_noise = _NO_NOISE
            if random is not None:
                noise = self._noise(random) * np.float32(math.sqrt(stride * (2 - stride)))
                scale_noise = random.standard_normal(scales[number].shape, np.float32)
            scaling = scale_noise, scale_precisions[number], scales[number]
            moves = Moves(lanes, np.float32(stride), self.reach, noise, *scaling)
            for span in self._block_spans:
                shared = thetas, self._lines, prior, moves, self._scratch
                step_blocks(self._columns, self._blocks, span, *shared)
        return scales

    def _noise(self, random: np.random.Generator) -> Floats:
        """As [feature, lane]: a random stretch of normal numbers, which are slow to draw afresh."""
        size = self.thetas[0].size
        if self._normals is None:
            self._normals = random.standard_normal(size + _STRETCHES, np.float32)
        return self._normals[random.integers(_STRETCHES) :][:size].reshape(-1, LANES)

    def _sum_rows(self, thetas: Floats, scores: Floats) -> None:
        def add(span: tuple[int, int]) -> None:
            sum_rows(self._rows, *span, thetas, self._lines, scores, self._scratch.masks)

        parallel_map(add, self._row_spans, self._n_jobs)
