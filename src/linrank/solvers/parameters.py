"""The arrays that an online learner changes, and the units in which it changes them."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from linrank import defaults
from linrank.config import Settings
from linrank.kernels.arranging import raise_to_largest, start_factors, take_floats
from linrank.kernels.optimizers import SLOTS, WEIGHT
from linrank.kernels.rows import Floats, Positions
from linrank.kernels.simd import aligned_zeros
from linrank.models.family import FAMILIES, Weights
from linrank.runtime import check_fits, parallel_map, spans
from linrank.solvers.intercept import best_constant
from linrank.solvers.ownership import Ownership, common_first, one_owner, share_features
from linrank.solvers.problem import Examples, Fit, Problem
from linrank.storage import Arrays

_FLOATS_PER_CALL = 1 << 20


class Parameters:
    """Weights with their optimiser state, fresh or taken over from ``start``.

    ``slots`` is [plane, place, output, slot] and ``factors`` is [plane, place, floats]. Groups
    own either a plane each, or ranges of places in the one plane. Each output's floats are
    padded with zeros to a multiple of ``lanes``. Places are chosen by ``counts``, the sample's
    rows for each feature; without them, a feature's place is its number.

    One learning rate suits labels and features of about unit size. So a pass sees labels
    divided by ``label_scale`` and large features by ``feature_scales``, with the weights
    converted to match. The scales are powers of two, which makes converting back exact.
    """

    def __init__(
        self,
        problem: Problem,
        settings: Settings,
        sample: Examples,
        groups: int,
        start: Fit | None,
        lanes: int = 1,
        counts: Positions | None = None,
    ) -> None:
        self._problem, self._settings = problem, settings
        n_features, outputs = problem.n_features, problem.outputs
        self._family = family = FAMILIES[settings.model]
        self.rank = 0 if family.online.rank is None else settings.rank or 0
        planes, sharers = (groups, 1) if family.is_field_aware else (1, groups)

        shape = family.block_shape(n_features, outputs, self.rank, problem.n_fields, planes)
        self._width = shape[2] // outputs
        padded = -(-self._width // lanes) * lanes
        self._is_as_stored = sharers == 1 and padded == self._width
        feature_bytes = 4 * outputs * (padded + SLOTS)  # In one plane.
        n_bytes = planes * n_features * feature_bytes
        keeps_a_copy = problem.validation is not None or start is not None or not self._is_as_stored
        description = f"an {settings.model.upper()} of {n_features:,} features"
        check_fits(description, n_bytes * (1 + keeps_a_copy))
        if counts is None:
            self.ownership = one_owner(n_features)
        else:
            shared = share_features(counts, sample.n_rows, sharers)
            self.ownership = common_first(shared, counts, feature_bytes)
        self._training_ownership = self.ownership
        self.factors = aligned_zeros((planes, n_features, outputs * padded))
        self.slots = aligned_zeros((planes, n_features, outputs, SLOTS))
        self.biases = np.zeros((outputs, SLOTS), np.float32)

        self.label_scale = label_scale(sample) if problem.task == "regression" else 1.0
        self.feature_scales = feature_scales(sample, n_features)
        if start is not None:
            self._take_over(start)
        elif settings.fit_intercept:
            self.biases[:, WEIGHT] = best_constant(
                problem.task, problem.outputs, sample.labels, sample.weights
            )

    def kernel_model(self) -> Any:
        slots, problem = self.slots.reshape(-1, SLOTS), self._problem
        fields = problem.fields
        if fields is not None and self._family.is_field_aware:
            fields = self._by_place(fields)
        return self._family.kernel_model(slots, problem.outputs, self.factors, self.rank, fields)

    def start_features(self, counts: NDArray[Any]) -> None:
        """Give random factors to the features that stand in some rows. Others keep zeros."""
        if not self.rank:
            return
        (planes, _, width), features = self.factors.shape, np.flatnonzero(counts)
        stored = np.zeros((planes, self._problem.outputs, self._width), np.float32)
        live = self._family.live_places(self._problem.n_fields, self.rank)
        stored.ravel()[live] = math.sqrt(3) * (self._settings.init_stdev or 0)
        spreads, places = np.zeros((planes, 1, width), np.float32), self.ownership.places
        self._unpadded(spreads)[:, 0] = stored
        seeds = np.random.SeedSequence(self._settings.seed).generate_state(planes, np.uint64)

        def start(plane: int, span: slice) -> None:
            start_factors(
                self.factors[plane], features[span], places, spreads[plane, 0], seeds[plane]
            )

        self._share_out(start, len(features))

    def shrink(self, linear_shares: Floats, factor_shares: Floats) -> None:
        """Multiply each feature's weight and vector by its shares, which are [feature, 1]."""
        self._scale(self._by_place(linear_shares), self._by_place(factor_shares))

    def _scale(self, linear_scales: Floats, factor_scales: Floats) -> None:
        def scale(plane: int, span: slice) -> None:
            self.slots[plane, span, :, WEIGHT] *= linear_scales[span]
            self.factors[plane, span] *= factor_scales[span]

        self._share_out(scale, len(linear_scales))

    def in_training_units(self, examples: Examples) -> Examples:
        rows, scales = examples.rows, self.feature_scales
        if scales is not None:
            rows = rows._replace(values=rows.dense_values() / scales[rows.features])
        return replace(examples, rows=rows, labels=examples.labels / self.label_scale)

    @contextmanager
    def training_units(self) -> Iterator[None]:
        self._move(self._training_ownership)
        self._convert(1)
        yield
        self._convert(-1)

    def are_finite(self) -> bool:
        """Whether training is still sound: a weight that overflows spoils the bias's slots too."""
        return bool(np.isfinite(self.biases).all())

    def current(self, copy: bool) -> tuple[Weights, Arrays]:
        problem, slots, factors = self._problem, self.slots, self.factors
        if copy or not self._is_as_stored:
            slots, factors = self._by_feature(slots, SLOTS), self._by_feature(factors, self._width)
            factors = factors.reshape(*self.factors.shape[:2], -1)
        elif self.ownership.is_renumbered:
            self._move(one_owner(problem.n_features))
        bias, linear = self.biases[:, WEIGHT].astype(np.float64), slots[0, :, :, WEIGHT].copy()
        parts = bias, linear, factors, self.rank, problem.fields
        weights = Weights.of_blocks(self._settings.model, problem.task, *parts)
        state = {
            "feature_slots": slots.swapaxes(0, 1)[..., 1:],
            "bias_slots": self.biases[:, 1:].copy(),
            "label_scale": np.array([self.label_scale]),
        }
        if self.feature_scales is not None:
            state["feature_scales"] = self.feature_scales
        return weights, state

    def _by_output(self, array: Floats) -> Floats:
        outputs = self._problem.outputs
        return array.reshape(*array.shape[:2], outputs, math.prod(array.shape[2:]) // outputs)

    def _unpadded(self, factors: Floats) -> Floats:
        """A view, as [plane, place, output, floats]."""
        return self._by_output(factors)[..., : self._width]

    def _by_feature(self, array: Floats, width: int) -> Floats:
        """A copy of each output's first floats, as [plane, feature, output, width]."""
        source = self._by_output(array)
        taken = aligned_zeros((*source.shape[:3], width))

        def take(plane: int, span: slice) -> None:
            take_floats(source[plane], self.ownership.places[span], taken[plane, span])

        self._share_out(take, source.shape[1])
        return taken

    def _share_out(self, work: Callable[[int, slice], None], n_features: int) -> None:
        """Work on each plane's features, a span at a time."""
        planes, _, width = self.factors.shape
        jobs = product(range(planes), spans(n_features, 1 + _FLOATS_PER_CALL // (width + SLOTS)))
        parallel_map(lambda job: work(job[0], slice(*job[1])), jobs, self._settings.n_jobs)

    def _move(self, ownership: Ownership) -> None:
        """Give the features other places. It takes room for those that move, and no more."""
        if ownership is not self.ownership:
            moved = np.flatnonzero(ownership.places != self.ownership.places)
            sources, targets = self.ownership.places[moved], ownership.places[moved]
            for plane in (*self.slots, *self.factors):
                plane[targets] = plane.take(sources, axis=0)
            self.ownership = ownership

    @property
    def _places(self) -> Any:
        return self.ownership.places if self.ownership.is_renumbered else slice(None)

    def _by_place(self, by_feature: NDArray[Any]) -> NDArray[Any]:
        by_place = np.empty_like(by_feature)
        by_place[self._places] = by_feature
        return by_place

    def _take_over(self, start: Fit) -> None:
        """Copy the weights, and the state if there is one."""
        weights, state, places = start.weights, start.state, self._places
        self.slots[0, places, :, WEIGHT] = weights.linear
        self.biases[:, WEIGHT] = weights.bias
        self._unpadded(self.factors)[:, places] = self._by_output(weights.blocks)
        if "feature_slots" in state:
            self.slots[:, places, :, 1:] = state["feature_slots"].swapaxes(0, 1)
            self.biases[:, 1:] = state["bias_slots"]
            self.label_scale = float(state["label_scale"][0])
            self.feature_scales = state.get("feature_scales")

    def _convert(self, direction: int) -> None:
        if self.label_scale == 1 and self.feature_scales is None:
            return
        scales = np.ones((self._problem.n_features, 1), np.float32)
        if self.feature_scales is not None:
            scales = self._by_place(self.feature_scales[:, None] ** np.float32(direction))
        label = self.label_scale**-direction
        self.biases[:, WEIGHT] *= label
        self._scale(scales * label, scales * math.sqrt(label))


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


class Forgetting:
    """Weight decay between epochs, which is the stronger the rarer a feature is.

    A second epoch would learn rare features' rows by heart. With those shrunk, the common features,
    which need several epochs, get them safely.
    """

    def __init__(self, problem: Problem, settings: Settings, start: Fit | None) -> None:
        self._rows, self._epochs = settings.forgetting if start is None else 0, 0
        self._counts = np.zeros((problem.n_features, 1), np.float32)

    def begin_epoch(self, shrink: Callable[[Floats, Floats], None]) -> None:
        if self._rows and self._epochs:
            rows = self._rows * defaults.LINEAR_FORGETTING, self._rows
            shrink(*(self._counts / (self._counts + each) for each in rows))
        self._epochs += 1

    def count(self, feature_counts: Positions) -> None:
        """Those of some rows, in the first epoch."""
        if self._rows and self._epochs == 1:
            self._counts[:, 0] += feature_counts
