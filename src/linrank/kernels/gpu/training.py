"""A model that learns on the device."""

from collections.abc import Callable

import numpy as np
import torch
import triton
import triton.language as tl
from numpy.typing import NDArray

from linrank.kernels.gpu import forward, update
from linrank.kernels.gpu.batches import Batches, Scratch
from linrank.kernels.gpu.memory import DEVICE, INTERPRETED, DeviceModel, upload, zeros
from linrank.kernels.rows import Floats, Positions
from linrank.runtime import spans

# Launching a kernel from Python takes longer than running it, so steps are replayed as a graph.
_STEPS_PER_GRAPH = 1 if INTERPRETED else 32
_STEPS_PER_CALL = 16 * _STEPS_PER_GRAPH
_FLOATS_PER_COPY = 1 << 22


class Trainer:
    """Holds a model with its optimiser state, and the batches that it is learning from."""

    def __init__(
        self,
        model: DeviceModel,
        bias: Floats,
        optimizer: update.Optimizer,
        logistic: bool,
        batch_size: int,
    ) -> None:
        self.model, self._logistic = model, logistic
        self._optimizer = optimizer._replace(name=tl.constexpr(optimizer.name))
        memo_shape = batch_size, model.n_fields.value, model.width.value
        self._scratch = Scratch(
            torch.zeros(_STEPS_PER_GRAPH, dtype=torch.int32, device=DEVICE),
            upload(bias),
            zeros(batch_size),
            None if model.factors is None else zeros(*memo_shape),
        )
        self._batches: Batches | None
        self.unload()

    @property
    def bias(self) -> Floats:
        return np.asarray(self._scratch.bias.cpu().numpy())

    @property
    def n_batches(self) -> int:
        return len(self._sizes)

    def load(self, batches: Batches) -> None:
        """Take up these batches, in place of the last."""
        self._batches = batches  # A graph holds addresses, not tensors.
        self._sizes = batches.row_bounds.diff().cpu().numpy()[:-1]
        self._scratch.queue.fill_(self.n_batches)
        self._run_queue = _replayable(self._stepper(batches))

    def unload(self) -> None:
        """Free the batches' memory."""
        self._batches, self._sizes = None, np.zeros(0, np.int32)
        self._run_queue = lambda: None

    def learn(self, order: Positions, advance: Callable[[float], None]) -> None:
        """Take a step for each of these batches, calling ``advance`` with counts of rows done."""
        padding = -len(order) % _STEPS_PER_GRAPH
        queues = upload(np.pad(order, (0, padding), constant_values=self.n_batches), np.int32)
        for first, stop in spans(len(queues), _STEPS_PER_CALL):
            for queue in queues[first:stop].split(_STEPS_PER_GRAPH):
                self._scratch.queue.copy_(queue)
                self._run_queue()
            if not INTERPRETED:
                torch.cuda.current_stream().synchronize()
            advance(int(self._sizes[order[first:stop]].sum()))

    def feature_counts(self) -> Positions:
        """In how many of the batches' rows each feature stands."""
        assert self._batches is not None
        runs = self._batches.runs
        counts = torch.zeros(len(self.model.slots), dtype=torch.int32, device=DEVICE)
        return np.asarray(counts.index_add_(0, runs.features, runs.lengths).cpu().numpy())

    def shrink(self, linear_shares: Floats, factor_shares: Floats) -> None:
        """Multiply each feature's weight and vector by its shares, which are [feature, 1]."""
        self.model.slots[:, update.WEIGHT.value] *= upload(linear_shares)[:, 0]
        if self.model.factors is not None:
            self.model.factors.mul_(upload(factor_shares))

    def unstarted(self) -> NDArray[np.bool_]:
        """Marks the features whose factors are all zero."""
        return np.asarray(
            (torch.linalg.vector_norm(self.model.factors, 1, dim=1) == 0).cpu().numpy()
        )

    def set_factors(self, features: Positions, factors: Floats) -> None:
        """Copy these features' factors from an array that is [plane, feature, floats]."""
        assert self.model.factors is not None
        chosen = torch.from_numpy(features)
        for plane, target in zip(factors, self.model.factors.chunk(len(factors), 1), strict=True):
            for some in chosen.split(max(1, _FLOATS_PER_COPY // plane.shape[1])):
                target[some.to(DEVICE)] = torch.from_numpy(plane).index_select(0, some).to(DEVICE)

    def download(self, slots: Floats, factors: Floats) -> None:
        """Copy the model into arrays that are [plane, feature, …]. Planes share accumulators."""
        for plane in slots:
            torch.from_numpy(plane).copy_(self.model.slots)
        slots[1:, :, update.WEIGHT.value] = 0  # The linear weights are plane 0's.
        if self.model.factors is not None:
            for plane, source in zip(
                factors, self.model.factors.chunk(len(factors), 1), strict=True
            ):
                torch.from_numpy(plane).copy_(source)

    def _stepper(self, batches: Batches) -> Callable[[int], None]:
        model, scratch, optimizer = self.model, self._scratch, self._optimizer
        logistic = self._logistic
        tile = forward.row_tile(model, len(batches.rows.features) / len(batches.labels))
        long, short, warps = update.run_tiles(model)
        n_long, n_short = batches.runs.bounds.diff().view(-1, 2).T
        by_rows = forward.find_residuals[(triton.cdiv(int(self._sizes.max()), tile.rows.value),)]
        by_runs = update.update_weights[(1 + int((n_long - -n_short // short.runs.value).max()),)]

        def take(step: int) -> None:
            by_rows(model, batches, scratch, step, tile, logistic, num_warps=forward.WARPS)
            by_runs(model, optimizer, batches, scratch, step, long, short, num_warps=warps)

        return take


def _replayable(take: Callable[[int], None]) -> Callable[[], None]:
    """A function that takes every step of the queue, which must now name the empty batch."""
    if INTERPRETED:
        return lambda: take(0)
    take(0)  # Kernels cannot be compiled while a graph is recorded.
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.stream(torch.cuda.Stream()):
        graph.capture_begin(capture_error_mode="thread_local")
        try:
            for step in range(_STEPS_PER_GRAPH):
                take(step)
        finally:
            graph.capture_end()
    return lambda: graph.replay()
