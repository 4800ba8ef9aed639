"""LR, FM and FFM on an NVIDIA GPU: PyTorch for memory and sorting, Triton for kernels.

A training step is two kernels. ``forward`` goes by rows, and leaves each row's residual and memo.
``update`` goes by the features that the batch holds, which ``batches`` lists beforehand. No two
programs write one weight, so there are no atomic additions, and sums have a fixed order.

With ``TRITON_INTERPRET=1``, Triton runs these kernels on the CPU, slowly, for tests.
"""
