"""The arrays that an online learner changes, and the units in which it changes them."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product

import numpy as np

from linrank.kernels.arranging import raise_to_largest, start_factors
from linrank.kernels.ffm import live_places, packed_shape
from linrank.kernels.optimizers import SLOTS, WEIGHT
from linrank.kernels.rows import Doubles, Floats, Rows
from linrank.kernels.scoring import KernelModel
from linrank.kernels.simd import aligned_zeros
from linrank.model.storage import Arrays
from linrank.model.weights import Weights, kernel_model
from linrank.solvers.groups import share_features
from linrank.solvers.memory import check_fits
from linrank.solvers.problem import Examples, Fit, Problem
from linrank.solvers.settings import Settings
from linrank.threads import parallel_map, spans

_FLOATS_PER_CALL = 1 << 23


class Parameters:
    """Weights with their optimiser state, fresh or taken over from ``start``.

    ``slots`` is [plane, place, output, slot] and ``factors`` is [plane, place, floats]. An FFM
    has a plane per group. The others have one, and their groups own ranges of places.

    One learning rate suits labels and features of about unit size. So a pass sees labels
    divided by ``label_scale`` and large features by ``feature_scales``, with the weights
    converted to match. The scales are powers of two, which makes converting back exact.
    """

    def __init__(
        self, problem: Problem, settings: Settings, sample: Examples, groups: int, start: Fit | None
    ) -> None:
        self._problem, self._settings = problem, settings
        n_features, outputs = problem.n_features, problem.outputs
        self._rank = 0 if settings.model == "lr" else settings.rank or 0
        self._fields = problem.fields if settings.model == "ffm" else None
        planes, sharers = (groups, 1) if settings.model == "ffm" else (1, groups)
        counts = sample.rows.feature_counts(n_features)
        self.ownership = share_features(counts, sample.n_rows, sharers)
        self._places = self.ownership.places if sharers > 1 else slice(None)

        shape = (1, n_features, outputs * self._rank)
        if self._fields is not None:
            shape = packed_shape(n_features, problem.n_fields, self._rank, planes)
        n_bytes = 4 * (math.prod(shape) + planes * n_features * outputs * SLOTS)
        keeps_a_copy = problem.validation is not None or start is not None or sharers > 1
        description = f"an {settings.model.upper()} of {n_features:,} features"
        check_fits(description, n_bytes * (1 + keeps_a_copy))
        self.factors = aligned_zeros(shape)
        self.slots = aligned_zeros((planes, n_features, outputs, SLOTS))
        self.biases = np.zeros((outputs, SLOTS), np.float32)

        self.label_scale = label_scale(sample) if problem.task == "regression" else 1.0
        self.feature_scales = feature_scales(sample, n_features)
        if start is not None:
            self._take_over(start)
        elif settings.fit_intercept:
            self.biases[:, WEIGHT] = _best_constant(sample, problem)

    def kernel_model(self) -> KernelModel:
        factors = self.factors if self._rank else None
        slots = self.slots.reshape(-1, SLOTS)
        return kernel_model(slots, self._problem.outputs, factors, self._rank, self._fields)

    def start_features(self, rows: Rows) -> None:
        """Give random factors to the features in these rows. Others keep zeros, not noise."""
        if not self._rank:
            return
        planes, n_features, width = self.factors.shape
        features = np.flatnonzero(rows.feature_counts(n_features))
        spreads, places = np.zeros(planes * width, np.float32), self.ownership.places
        is_fm, n_fields = self._fields is None, self._problem.n_fields
        live = slice(None) if is_fm else live_places(n_fields, self._rank)
        spreads[live] = math.sqrt(3) * (self._settings.init_stdev or 0)
        seeds = np.random.SeedSequence(self._settings.seed).generate_state(planes, np.uint64)

        def start(job: tuple[int, tuple[int, int]]) -> None:
            plane, span = job
            spread = spreads.reshape(planes, width)[plane]
            start_factors(self.factors[plane], features[slice(*span)], places, spread, seeds[plane])

        jobs = product(range(planes), spans(len(features), 1 + _FLOATS_PER_CALL // width))
        parallel_map(start, jobs, self._settings.n_jobs)

    def shrink(self, linear_shares: Floats, factor_shares: Floats) -> None:
        """Multiply each feature's weight and vector by its shares, which are [feature, 1]."""
        self.slots[..., WEIGHT] *= self._by_place(linear_shares)
        self.factors *= self._by_place(factor_shares)

    def in_training_units(self, examples: Examples) -> Examples:
        rows, scales = examples.rows, self.feature_scales
        if scales is not None:
            rows = rows._replace(values=rows.dense_values() / scales[rows.features])
        return Examples(rows, examples.labels / self.label_scale, examples.weights)

    @contextmanager
    def training_units(self) -> Iterator[None]:
        self._convert(1)
        yield
        self._convert(-1)

    def are_finite(self) -> bool:
        """Whether training is still sound: a weight that overflows spoils the bias's slots too."""
        return bool(np.isfinite(self.biases).all())

    def current(self, copy: bool) -> tuple[Weights, Arrays]:
        def by_feature(array: Floats) -> Floats:
            if isinstance(self._places, slice):
                return array.copy() if copy else array
            return array.take(self._places, axis=1)

        problem, slots = self._problem, by_feature(self.slots)
        factors = by_feature(self.factors) if self._rank else None
        if factors is not None and self._fields is None:
            factors = factors.reshape(problem.n_features, problem.outputs, self._rank)
        bias, linear = self.biases[:, WEIGHT].astype(np.float64), slots[0, :, :, WEIGHT].copy()
        weights = Weights(
            self._settings.model, problem.task, bias, linear, factors, self._rank, self._fields
        )
        state = {
            "feature_slots": slots.swapaxes(0, 1)[..., 1:],
            "bias_slots": self.biases[:, 1:].copy(),
            "label_scale": np.array([self.label_scale]),
        }
        if self.feature_scales is not None:
            state["feature_scales"] = self.feature_scales
        return weights, state

    def _by_place(self, by_feature: Floats) -> Floats:
        by_place = np.empty_like(by_feature)
        by_place[self._places] = by_feature
        return by_place

    def _take_over(self, start: Fit) -> None:
        """Copy the weights, and the state if there is one."""
        weights, state, places = start.weights, start.state, self._places
        self.slots[0, places, :, WEIGHT] = weights.linear
        self.biases[:, WEIGHT] = weights.bias
        if weights.factors is not None:
            self.factors[:, places] = weights.factors.reshape(self.factors.shape)
        if "feature_slots" in state:
            self.slots[:, places, :, 1:] = state["feature_slots"].swapaxes(0, 1)
            self.biases[:, 1:] = state["bias_slots"]
            self.label_scale = float(state["label_scale"][0])
            self.feature_scales = state.get("feature_scales")

    def _convert(self, direction: int) -> None:
        if self.label_scale == 1 and self.feature_scales is None:
            return
        scales = np.ones(1, np.float32)
        if self.feature_scales is not None:
            scales = self._by_place(self.feature_scales[:, None] ** np.float32(direction))
        label = self.label_scale**-direction
        self.biases[:, WEIGHT] *= label
        self.slots[..., WEIGHT] *= scales * label
        self.factors *= scales * math.sqrt(label)


def label_scale(sample: Examples) -> float:
    """The power of four nearest the labels' deviation. Factors scale by its root."""
    deviation = float(sample.labels.std())
    return float(4.0 ** round(math.log(deviation, 4))) if deviation > 1e-30 else 1.0


def feature_scales(sample: Examples, n_features: int) -> Floats | None:
    """For each feature that reaches 2, the power of two that brings it under that."""
    if sample.rows.values is None:
        return None
    largest = np.ones(n_features, np.float32)
    raise_to_largest(sample.rows, largest)
    return np.exp2(np.floor(np.log2(largest))) if largest.max() >= 2 else None


def _best_constant(sample: Examples, problem: Problem) -> Doubles:
    if problem.task == "regression":
        return np.atleast_1d(np.average(sample.labels, weights=sample.weights))
    masses = np.bincount(sample.labels.astype(np.intp), sample.weights, max(2, problem.outputs))
    masses = np.maximum(masses, masses[masses > 0].min())  # A class may be yet to come.
    logs = np.log(masses / masses.sum())
    return np.asarray(logs[1:] - logs[0] if problem.task == "binary" else logs - logs.mean())
