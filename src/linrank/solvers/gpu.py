"""Passes of AdaGrad, FTRL or SGD in mini-batches on an NVIDIA GPU.

``kernels.gpu`` needs the ``gpu`` extra, so it is imported only once a GPU is known to be there.
"""

import math
from collections.abc import Callable

import numpy as np

from linrank.errors import InputError
from linrank.kernels import optimizers
from linrank.kernels.ffm import packed_shape
from linrank.kernels.rows import Positions, Rows
from linrank.model.storage import Arrays
from linrank.model.weights import Weights
from linrank.solvers.devices import cut_to_fit, require_gpu, require_room
from linrank.solvers.forgetting import kept_shares
from linrank.solvers.online import DivergedError, start_optimizer
from linrank.solvers.parameters import Parameters
from linrank.solvers.problem import Examples, Fit, Problem
from linrank.solvers.settings import Settings
from linrank.solvers.sgd import fit_sgd

LARGEST_BATCH = 4096
_LARGEST_PLAIN_BATCH = 16  # Plain SGD has nothing to damp a sum of many gradients.
_FEWEST_STEPS = 100  # In a pass.
_GROWTH = 0.2  # A batch's rows, times the learning rate, over the root of the rows before it.
_MOST_GROWTH = 4.0
_MEMO_BYTES = 1 << 28


def fit_gpu(problem: Problem, settings: Settings, start: Fit | None = None) -> Fit:
    if settings.solver != "sgd":
        raise InputError(
            f"the {settings.solver} solver does not run on a GPU; use the sgd solver, "
            "or the cpu device"
        )
    if problem.task == "multiclass":
        raise InputError("the GPU learns two classes or a number; for more, use the cpu device")
    require_gpu()
    return fit_sgd(problem, settings, start, learner=GpuLearner)


class GpuLearner:
    """A ``Learner`` whose weights stay on the device, in training units, between passes."""

    def __init__(self, problem: Problem, settings: Settings, start: Fit | None = None) -> None:
        from linrank.kernels.gpu.memory import upload_model
        from linrank.kernels.gpu.training import Trainer
        from linrank.kernels.gpu.update import Optimizer

        self._problem, self._settings = problem, settings
        self._random = np.random.default_rng(settings.seed)
        is_ffm = settings.model == "ffm"
        rank = 0 if settings.model == "lr" else settings.rank or 0
        planes = start.weights.planes if start is not None else 1
        self._n_fields = problem.n_fields if is_ffm else 1
        width = math.prod(packed_shape(1, self._n_fields, rank, planes)) if is_ffm else rank
        memo_bytes = 4 * self._n_fields * max(width, 1)
        self._batch_size = _largest_batch(problem, settings, memo_bytes)
        require_room(
            4 * problem.n_features * (optimizers.SLOTS + width) + self._batch_size * memo_bytes
        )

        sample = problem.sample()
        parameters = self._parameters = Parameters(problem, settings, sample, planes, start)
        rate, l1, l2, factor_l2 = (
            float(getattr(settings, name)) for name in ("learning_rate", "l1", "l2", "factor_l2")
        )
        with parameters.training_units():
            slots = parameters.slots[0, :, 0]
            start_optimizer(settings, slots, start)
            factors = parameters.factors if rank else None
            self._trainer = Trainer(
                upload_model(slots, factors, rank, problem.fields if is_ffm else None),
                parameters.biases[0],
                Optimizer(
                    settings.optimizer, rate, rate * settings.fit_intercept, l1, l2, factor_l2
                ),
                logistic=problem.task == "binary",
                batch_size=self._batch_size,
            )
        self._growth = min(_GROWTH / rate, _MOST_GROWTH)
        self._forgetting = settings.forgetting if start is None else 0
        self._counts = np.zeros(problem.n_features, np.int64)  # Rows, in one pass.
        self._rows_seen = self._passes = 0
        self._resident: Examples | None = None
        self._host_is_stale = False

    def run_pass(self, advance: Callable[[float], None]) -> None:
        trainer, self._host_is_stale = self._trainer, True
        if self._forgetting and self._passes:
            trainer.shrink(*kept_shares(self._counts, self._forgetting))
        for chunk in self._problem.examples.chunks(self._random):
            if chunk is self._resident:
                trainer.learn(self._random.permutation(trainer.n_batches), advance)
                continue
            self._resident = None
            trainer.unload()
            cuts = cut_to_fit(chunk.rows, self._n_fields, self._random.permutation)
            for part in [chunk] if cuts is None else map(chunk.take, cuts):
                self._load(part)
                trainer.learn(np.arange(trainer.n_batches), advance)
                self._resident = part
        self._passes += 1
        if not np.isfinite(trainer.bias).all():
            raise DivergedError

    def current(self, copy: bool) -> tuple[Weights, Arrays]:
        parameters = self._parameters
        if self._host_is_stale:
            with parameters.training_units():
                self._trainer.download(parameters.slots[:, :, 0], parameters.factors)
                parameters.biases[0] = self._trainer.bias
            self._host_is_stale = False
        return parameters.current(copy)

    def _load(self, part: Examples) -> None:
        from linrank.kernels.gpu.batches import arrange

        trainer, parameters = self._trainer, self._parameters
        part = parameters.in_training_units(part)
        bounds = batch_bounds(part.n_rows, self._rows_seen, self._growth, self._batch_size)
        self._rows_seen += part.n_rows
        seed = int(self._random.integers(1 << 63))
        trainer.unload()
        trainer.load(arrange(trainer.model, part.rows, part.labels, part.weights, bounds, seed))
        counts = trainer.feature_counts()
        if not self._passes:
            self._counts += counts
        if trainer.model.factors is not None:
            features = np.flatnonzero((counts > 0) & trainer.unstarted())
            one_row = Rows(np.array([0, len(features)]), features.astype(np.int32), None)
            parameters.start_features(one_row)
            trainer.set_factors(features, parameters.factors)


def batch_bounds(n_rows: int, rows_seen: int, growth: float, largest: int) -> Positions:
    """Where each batch starts, and where the last one ends.

    A frequent feature's step is the sum of its rows' steps, all taken from one stale score, so
    large batches overshoot. AdaGrad's rates fall as the root of the rows seen; batches that grow
    as that root stay as steady as single rows.
    """
    bounds = [0]
    while bounds[-1] < n_rows:
        size = min(max(int(growth * math.sqrt(rows_seen + bounds[-1])), 1), largest)
        bounds.append(min(bounds[-1] + size, n_rows))
    return np.array(bounds)


def _largest_batch(problem: Problem, settings: Settings, memo_bytes: int) -> int:
    largest = _LARGEST_PLAIN_BATCH if settings.optimizer == "sgd" else LARGEST_BATCH
    return max(1, min(largest, problem.examples.n_rows // _FEWEST_STEPS, _MEMO_BYTES // memo_bytes))
