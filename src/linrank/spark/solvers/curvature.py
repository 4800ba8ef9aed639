"""A guess at LR's Hessian that is small enough to send and to invert. Spark plays no part here.

Columns are put in *groups*. Each common feature is a group, and so is each run of rare features
between two common ones. The Hessian C of the groups' sums is written out. Within a group, a row
is supposed to hold feature j by chance, with the share s = h / Σh of the Hessian's diagonal h:

    H ≈ diag(h) + Rᵀ·(C − diag(Σh))·R,    R[group of j, j] = s[j]

Neighbouring features mostly belong to one field. So the guess knows that raising a whole field
and lowering another changes no score, which L-BFGS would take many rounds to find out.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cho_factor, cho_solve

from linrank.features.columns import without_repeats
from linrank.kernels.rows import Codes, Doubles, Positions, Rows
from linrank.solvers.convex.designs import SparseDesign
from linrank.solvers.convex.lbfgs import LEAST_DAMPING
from linrank.solvers.convex.newton import Preconditioner


def grouped(features: Positions, counts: Positions, most: int, intercept: bool) -> Codes:
    """Each column's group, of about ``most``, given its feature's number and count."""
    n_common = len(features) if len(features) <= most else most // 2
    common, rare = np.split(np.argsort(-counts, kind="stable"), [n_common])
    gaps = np.sort(features[common]).searchsorted(features[rare])
    groups = np.empty(len(features), np.int32)
    groups[common] = np.arange(n_common)
    groups[rare] = n_common + np.unique(gaps, return_inverse=True)[1]
    return np.append(groups, [groups.max() + 1] * intercept).astype(np.int32)


def group_design(design: SparseDesign, groups: Codes) -> SparseDesign:
    """The sums of each group's columns."""
    rows, n_groups = design.rows, int(groups.max()) + 1 - design.intercept
    sums = Rows(rows.offsets.copy(), groups.take(rows.features), rows.dense_values().copy())
    return SparseDesign(without_repeats(sums, n_groups), n_groups, design.intercept)


class Curvature(NamedTuple):
    """Of the loss, for each output: h as [output, column], and C as [output, group, group]."""

    diagonal: Doubles
    blocks: Doubles
    groups: Codes

    def inverse(self, ridge: Doubles, free: NDArray[np.bool_]) -> Preconditioner:
        """Multiplies by the inverse of H + diag(ridge), within the free weights."""
        reciprocals = free / (self.diagonal * (1 + LEAST_DAMPING) + ridge + 1e-100)
        outputs = zip(self.diagonal, self.blocks, reciprocals, strict=True)
        inverses = [self._woodbury(*output) for output in outputs]
        return lambda vector: np.array([f(v) for f, v in zip(inverses, vector, strict=True)])

    def _woodbury(self, diagonal: Doubles, block: Doubles, reciprocals: Doubles) -> Preconditioner:
        """By Woodbury's identity, only a matrix of the groups' size is factorised."""
        groups = self.groups
        totals = np.bincount(groups, diagonal)
        shares = diagonal / (totals[groups] + 1e-100)
        spread = shares * reciprocals
        softness = np.bincount(groups, shares * spread)
        kept = np.flatnonzero(softness > 1e-200)
        block, softness = block[np.ix_(kept, kept)], softness[kept]
        np.fill_diagonal(block, block.diagonal() - totals[kept] + 1 / softness)
        factor = cho_factor(block, overwrite_a=True, check_finite=False)

        def multiply(vector: Doubles) -> Doubles:
            apart = np.bincount(groups, spread * vector)[kept]
            together = cho_solve(factor, apart / softness, check_finite=False)
            corrections = np.zeros(len(totals))
            corrections[kept] = (together - apart) / softness
            return np.asarray(reciprocals * vector + spread * corrections[groups])

        return multiply
