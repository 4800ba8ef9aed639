"""Training in mini-batches on an NVIDIA GPU, and scoring on the device that is asked for.

``kernels.gpu`` needs the ``gpu`` extra, so it is imported only once a GPU is known to be there.
"""

import itertools
import math
from collections.abc import Callable
from functools import partial
from typing import get_args

import numpy as np

from linrank import defaults
from linrank.config import Device, Settings
from linrank.errors import InputError, check_choice, import_extra
from linrank.kernels.optimizers import SLOTS
from linrank.kernels.rows import Doubles, Positions, Rows, offsets_of
from linrank.models.family import FAMILIES, Weights
from linrank.solvers.online import DivergedError, start_optimizer
from linrank.solvers.parameters import Forgetting, Parameters
from linrank.solvers.problem import Examples, Fit, Problem
from linrank.storage import Arrays

_MEMO_BYTES = 1 << 28
_MODEL_SHARE = 0.9  # Of the free memory. Rows need the rest.


class GpuLearner:
    """A ``Learner`` whose weights stay on the device, in training units, between passes."""

    def __init__(self, problem: Problem, settings: Settings, start: Fit | None = None) -> None:
        if problem.task == "multiclass" or problem.loss is not None:
            raise InputError("the GPU learns two classes or a number; for more, use the cpu device")
        require_gpu()
        from linrank.kernels.gpu.memory import upload_model
        from linrank.kernels.gpu.training import Trainer
        from linrank.kernels.gpu.update import Optimizer

        self._problem, self._settings = problem, settings
        self._random = np.random.default_rng(settings.seed)
        family = FAMILIES[settings.model]
        rank = 0 if family.online.rank is None else settings.rank or 0
        planes = start.weights.planes if start is not None else 1
        fields = problem.fields if family.is_field_aware else None
        self._n_fields = 1 if fields is None else problem.n_fields
        width = math.prod(family.block_shape(1, 1, rank, self._n_fields, planes))
        memo_bytes = 4 * self._n_fields * max(width, 1)
        self._batch_size = _largest_batch(problem, settings, memo_bytes)
        require_room(4 * problem.n_features * (SLOTS + width) + self._batch_size * memo_bytes)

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
                upload_model(slots, factors, rank, fields),
                parameters.biases[0],
                Optimizer(
                    settings.optimizer, rate, rate * settings.fit_intercept, l1, l2, factor_l2
                ),
                logistic=problem.task == "binary",
                batch_size=self._batch_size,
            )
        self._growth = min(defaults.BATCH_GROWTH / rate, defaults.MOST_BATCH_GROWTH)
        self._forgetting, self._rows_seen = Forgetting(problem, settings, start), 0
        self._resident: Examples | None = None
        self._host_is_stale = False

    def run_epoch(self, advance: Callable[[float], None]) -> None:
        trainer, self._host_is_stale = self._trainer, True
        self._forgetting.begin_epoch(trainer.shrink)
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
        self._forgetting.count(counts)
        if trainer.model.factors is not None:
            is_new = (counts > 0) & trainer.unstarted()
            parameters.start_features(is_new)
            trainer.set_factors(np.flatnonzero(is_new), parameters.factors)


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
    is_plain = settings.optimizer == "sgd"
    largest = defaults.LARGEST_PLAIN_BATCH if is_plain else defaults.LARGEST_BATCH
    for_steps = problem.examples.n_rows // defaults.FEWEST_BATCHES
    return max(1, min(largest, for_steps, _MEMO_BYTES // memo_bytes))


def scorer_on(
    device: str, weights: Weights, n_jobs: int | None = None
) -> Callable[[Rows], Doubles]:
    """``weights.scores``, on the device that is named. A GPU keeps a copy of the weights."""
    check_choice("device", device, get_args(Device))
    if device == "cpu":
        return partial(weights.scores, n_jobs=n_jobs)
    require_gpu()
    from linrank.kernels.gpu.memory import upload_model
    from linrank.kernels.gpu.scoring import scores_of

    require_room(weights.n_bytes)
    models = []
    for output in range(weights.outputs):
        factors = weights.factors
        if factors is not None and weights.fields is None:
            factors = factors[None, :, output]
        linear = weights.linear[:, output : output + 1]
        models.append(upload_model(linear, factors, weights.rank, weights.fields))

    def scores(rows: Rows) -> Doubles:
        if not rows.n_rows:
            return np.empty((0, weights.outputs))
        cuts = cut_to_fit(rows, weights.n_fields, np.arange)
        parts = [rows] if cuts is None else map(rows.take, cuts)
        return np.concatenate([scores_of(models, part) for part in parts]) + weights.bias

    return scores


def cut_to_fit(
    rows: Rows, n_fields: int, ordering: Callable[[int], Positions]
) -> list[Positions] | None:
    """``ordering(n_rows)`` in even parts that each fit the GPU, or None if all the rows do.

    Rows take a *cell* for each entry, and one for each field of each row.
    """
    from linrank.kernels.gpu.memory import free_cells

    n_parts = -(-(rows.n_entries + rows.n_rows * n_fields) // free_cells())
    if n_parts <= 1:
        return None
    order = ordering(rows.n_rows)
    cells = offsets_of(np.diff(rows.offsets)[order] + n_fields)
    bounds = np.unique(cells.searchsorted(np.linspace(0, cells[-1], n_parts + 1)))
    return [order[start:stop] for start, stop in itertools.pairwise(bounds)]


def require_gpu() -> None:
    for module in ("torch", "triton"):
        import_extra(module, "gpu")
    from linrank.kernels.gpu.memory import is_available

    if not is_available():
        raise InputError(
            "PyTorch finds no NVIDIA GPU; check the driver and that PyTorch is a CUDA build, "
            "or use the cpu device"
        )


def require_room(model_bytes: int) -> None:
    from linrank.kernels.gpu.memory import free_bytes

    if model_bytes > (room := _MODEL_SHARE * free_bytes()):
        raise InputError(
            f"the model needs {model_bytes / 1e9:,.2f} GB, and the GPU has room for "
            f"{room / 1e9:,.2f} GB; lower the rank, use fewer features, or use the cpu device"
        )
