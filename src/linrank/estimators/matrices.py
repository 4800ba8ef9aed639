"""Between SciPy's matrices and the kernels' rows."""

from typing import Any

import numpy as np
from scipy import sparse

from linrank.errors import InputError
from linrank.kernels.rows import Floats, Rows, count_codes

_MOST_SAMPLED, _LEAST_SAMPLED, _STRIDE = 2000, 64, 16  # Rows of a dense array.


def rows_of(matrix: Any, dtype: Any = np.float32) -> Rows:
    """A matrix that scikit-learn has validated, as rows. The matrix is left as it was."""
    matrix = matrix.tocsr() if sparse.issparse(matrix) else sparse.csr_array(matrix)
    if matrix.shape[1] >= 2**31:
        raise InputError(f"{matrix.shape[1]} columns pass the limit of 2^31; renumber them")
    matrix.check_format()  # Kernels trust the indices.
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    lowest, highest = matrix.data.min(initial=1), matrix.data.max(initial=1)
    if max(-lowest, highest) > np.finfo(np.float32).max:
        raise InputError("X has a value too large for float32; rescale that column")
    # Read-only arrays would compile a second copy of every kernel.
    values = None if lowest == highest else np.require(matrix.data, dtype, ["C", "W"])
    offsets = np.require(matrix.indptr, np.int64, ["C", "W"])
    return Rows(offsets, np.require(matrix.indices, np.int32, ["C", "W"]), values)


def precise_rows_of(matrix: Any) -> Any:
    """For the exact solvers, which take values as they are, and a dense array as it is."""
    return rows_of(matrix, matrix.dtype) if sparse.issparse(matrix) else matrix


def column_counts(matrix: Any) -> Floats:
    """In about how many rows each column is not zero. A dense array is sampled."""
    if sparse.issparse(matrix):
        return count_codes(matrix.indices, matrix.shape[1]).astype(np.float32)
    stride = 1 + len(matrix) // min(max(len(matrix) // _STRIDE, _LEAST_SAMPLED), _MOST_SAMPLED)
    return np.asarray(stride * np.count_nonzero(matrix[::stride], axis=0), np.float32)


def matrix_of(rows: Rows, n_features: int) -> Any:
    small = rows.n_entries < 2**31  # Several of scikit-learn's solvers refuse 64-bit indices.
    offsets = rows.offsets.astype(np.int32) if small else rows.offsets
    parts = rows.dense_values(), rows.features, offsets
    matrix = sparse.csr_matrix(parts, shape=(rows.n_rows, n_features))
    matrix.sort_indices()
    return matrix
