"""The solvers that only multiply by the rows: "randomized" and "arpack".

Both are block Lanczos. The constants here change a seeded result, within the documented error.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from fastcluster_engine.algorithms.linalg.bases import orthonormalise
from fastcluster_engine.algorithms.linalg.lanczos import KrylovSearch, largest_eigenpairs
from fastcluster_engine.algorithms.pca.deflation import Remainder, deflate
from fastcluster_engine.algorithms.pca.gram import mix_axes
from fastcluster_engine.algorithms.pca.passes import Centred
from fastcluster_engine.algorithms.pca.problem import Request, Solution
from fastcluster_engine.algorithms.pca.spectrum import SINGLE_RANGE
from fastcluster_engine.blocks.protocol import Blocks
from fastcluster_engine.kernels.protocol.moments import DOUBLE, SINGLE
from fastcluster_engine.kernels.protocol.rows import Array

_KRYLOV_STEPS = 7
"""Fitted so that every variance is at least as near as scikit-learn's 7 power iterations get."""
_AUTO_RESIDUAL = 3e-3
"""A residual within this share of its eigenvalue leaves about five digits in the variance."""
_MOST_CONVERGED_VALUES = 2**21
"""Under "auto", the steps go on to `_AUTO_RESIDUAL` for X of up to this size.

Only a nearly flat spectrum needs more steps for it. They can triple the time of a fit.
"""
_WIDTH_MULTIPLE = 16
"""A block is widened to a multiple of this many vectors, which takes no longer."""


def search_for(
    request: Request, solver: str, shape: tuple[int, int], dtype: np.dtype
) -> KrylovSearch:
    """How one of these solvers looks for the components of rows of this shape and type."""
    count, power = int(request.n_components), request.iterated_power
    if solver == "arpack":
        return KrylovSearch.restarted(count, dtype, request.tol)
    steps = _KRYLOV_STEPS if isinstance(power, str) else power + 2
    small = shape[0] * shape[1] <= _MOST_CONVERGED_VALUES
    return KrylovSearch(
        count=count,
        width=-(-(count + request.n_oversamples) // _WIDTH_MULTIPLE) * _WIDTH_MULTIPLE,
        steps=steps,
        tolerance=_AUTO_RESIDUAL if small and request.svd_solver == power == "auto" else None,
        least_steps=steps,
    )


def by_lanczos(solver: str, blocks: Blocks, request: Request) -> Solution:
    """Lanczos on the scatter or the Gram matrix, whichever is smaller, without forming it."""
    rows = Centred.of(blocks, request.standardize)
    single = blocks.dtype == SINGLE and solver == "randomized" and rows.columns.suits_single
    search = search_for(request, solver, blocks.shape, blocks.dtype)
    levels = _LanczosLevels(search, single, request.make_rng())
    return Solution(solver, deflate(rows, search.count, levels))


class _LanczosLevels:
    """Implements `LevelSolver`. Levels after the first run to convergence, in float64."""

    def __init__(self, search: KrylovSearch, single: bool, rng: np.random.Generator) -> None:
        self.search, self.single, self.rng = search, single, rng
        self.found, self.vectors = np.empty(0), np.empty((0, 0))

    def values(self, remainder: Remainder, count: int | None, magnitude: float) -> np.ndarray:
        if len(remainder.values):
            converging = KrylovSearch.restarted(count or self.search.count, DOUBLE)
            return self._solve(remainder, replace(converging, magnitude=magnitude), DOUBLE)
        if self.single:
            found = self._solve(remainder, self.search, SINGLE)
            if min(found[-1], remainder.columns.total - found.sum()) > SINGLE_RANGE * found[0]:
                return found
        return self._solve(remainder, self.search, DOUBLE)

    def write_axes(self, remainder: Remainder, out: np.ndarray, final: bool) -> None:
        (n, d), count = remainder.rows.blocks.shape, len(out)
        if n < d:
            mix_axes(remainder, self.found, self.vectors, out)
        elif final:
            out[:] = remainder.apart_on_host(self.vectors[:count].T).T
        else:
            vectors = remainder.kernels.to_device(self.vectors[:count].T)
            images = remainder.kernels.to_host(_apply(remainder, DOUBLE, vectors))
            out[:] = (images / self.found[:count]).T
        orthonormalise(out)

    def _solve(
        self, remainder: Remainder, search: KrylovSearch, arithmetic: np.dtype
    ) -> np.ndarray:
        kernels, size = remainder.kernels, min(remainder.rows.blocks.shape)
        apply = partial(_apply, remainder, arithmetic)
        self.found, vectors = largest_eigenpairs(kernels, apply, size, search, self.rng)
        self.vectors = kernels.to_host(vectors)
        return self.found


def _apply(remainder: Remainder, arithmetic: np.dtype, vectors: Array) -> Array:
    """The remainder's scatter or Gram matrix, whichever is smaller, times `vectors`."""
    rows, (n, d) = remainder.rows, remainder.rows.blocks.shape
    if n < d:
        mixed = remainder.apart(rows.transposed_times(vectors.astype(arithmetic, copy=False)))
        return rows.times(mixed, arithmetic).astype(DOUBLE, copy=False)
    return remainder.apart(rows.scatter_times(remainder.apart(vectors), arithmetic))
