"""FM and FFM in PyTorch, under ``torch.compile``, with the log on the GPU and AdaGrad."""

import time

import torch
from torch.nn.functional import binary_cross_entropy_with_logits, embedding

RATE = 0.05
STEPS = 100


def loss(parameters, ids, labels):
    bias, linear, factors = parameters
    v = embedding(ids, factors.flatten(1)).unflatten(2, factors.shape[1:])
    if factors.ndim == 2:
        pairs = v.sum(1).square().sum(1) - v.square().sum((1, 2))
    else:
        pairs = (v * v.transpose(1, 2)).sum((1, 2, 3)) - v.diagonal(0, 1, 2).square().sum((1, 2))
    scores = bias + embedding(ids, linear).sum((1, 2)) + pairs / 2
    return binary_cross_entropy_with_logits(scores, labels, reduction="sum")


def compiled_loss(parameters):
    """The usual way: a compiled model, and PyTorch's optimiser."""
    compiled = torch.compile(loss, dynamic=False)
    parameters = [each.requires_grad_() for each in parameters]
    optimizer = torch.optim.Adagrad(parameters, RATE, initial_accumulator_value=1)

    def step(ids, labels):
        optimizer.zero_grad()
        compiled(parameters, ids, labels).backward()
        optimizer.step()

    return step


def compiled_step(parameters):
    """The fastest way found: the optimiser is compiled in, and each step is a CUDA graph."""
    accumulators = [torch.ones_like(each) for each in parameters]
    for each in parameters + accumulators:
        torch._dynamo.mark_static_address(each)

    @torch.compile(mode="reduce-overhead", dynamic=False, fullgraph=True)
    def step(ids, labels):
        gradients = torch.func.grad(loss)(parameters, ids, labels)
        for parameter, accumulator, gradient in zip(
            parameters, accumulators, gradients, strict=True
        ):
            accumulator += gradient * gradient
            parameter -= RATE * gradient * accumulator.rsqrt()

    return step


def seconds_per_row(make_step, log, vector_shape, batch_size):
    """``vector_shape`` is (rank,) for an FM, and (fields, rank) for an FFM."""
    torch.compiler.reset()
    n_rows, n_features = STEPS * batch_size, len(log.fields)
    ids = torch.from_numpy(log.ids[:n_rows]).cuda().long().split(batch_size)
    labels = torch.from_numpy(log.labels[:n_rows]).cuda().split(batch_size)
    factors = 0.01 * torch.randn(n_features, *vector_shape, device="cuda")
    step = make_step([factors.new_zeros(()), factors.new_zeros(n_features, 1), factors])
    timings = []
    for _ in range(3):  # The first round compiles.
        torch.cuda.synchronize()
        started = time.perf_counter()
        for batch in zip(ids, labels, strict=True):
            step(*batch)
        torch.cuda.synchronize()
        timings.append(time.perf_counter() - started)
    return min(timings) / n_rows
