"""The solvers that only multiply by the rows: "randomized" and "arpack"."""

from dataclasses import replace

import numpy as np

from fastcluster_engine.algorithms.pca.direct import mixed_axes
from fastcluster_engine.algorithms.pca.lanczos import Search, largest_eigenpairs
from fastcluster_engine.algorithms.pca.passes import (
    frame_of,
    scatter_times,
    times,
    transposed_times,
)
from fastcluster_engine.algorithms.pca.problem import Request, Solution
from fastcluster_engine.algorithms.pca.spectrum import (
    DOUBLE_RANGE,
    SINGLE_RANGE,
    Spectrum,
    rounding,
)
from fastcluster_engine.blocks.protocol import Blocks
from fastcluster_engine.kernels.protocol.moments import DOUBLE, SINGLE
from fastcluster_engine.kernels.protocol.rows import Array

_KRYLOV_STEPS = 7
"""Fitted so that every variance is at least as near as scikit-learn's 7 power iterations get."""


def search_for(request: Request, solver: str, dtype: np.dtype) -> Search:
    """How one of these solvers looks for the components of rows of this type."""
    count, power = int(request.n_components), request.iterated_power
    if solver == "arpack":
        return Search.restarted(count, dtype, request.tol)
    steps = _KRYLOV_STEPS if isinstance(power, str) else power + 2
    return Search(count, -(-(count + request.n_oversamples) // 16) * 16, steps, None)


def by_lanczos(solver: str, blocks: Blocks, request: Request) -> Solution:
    """Lanczos on the scatter or the Gram matrix, whichever is smaller, without forming it.

    What is too small to resolve beside the largest is sought again, with the rest projected out.
    """
    kernels, (n, d), frame = blocks.kernels, blocks.shape, frame_of(blocks, request.standardize)
    xp, search, rng = kernels.xp, search_for(request, solver, blocks.dtype), request.make_rng()
    mean, scale = kernels.to_device(frame.mean), kernels.to_device(frame.scale[:, None])
    values, axes, error = np.empty(0), xp.empty((0, min(n, d))), rounding(d) ** 2
    single = blocks.dtype == SINGLE and solver == "randomized" and frame.suits_single

    def apart(vectors: Array) -> Array:
        return vectors - axes.T @ (axes @ vectors) if len(axes) else vectors

    def scaled(vectors: Array) -> Array:
        return vectors / scale if request.standardize else vectors

    def narrowed(vectors: Array) -> Array:
        return vectors.astype(SINGLE, copy=False) if single else vectors

    def apply(vectors: Array) -> Array:
        if n < d:
            mixed = scaled(scaled(transposed_times(blocks, mean, narrowed(apart(vectors)))))
            return apart(times(blocks, mean, narrowed(mixed)).astype(DOUBLE, copy=False))
        return apart(scaled(scatter_times(blocks, mean, narrowed(scaled(apart(vectors))))))

    while len(values) < search.count:
        left = replace(search, count=search.count - len(values), removed=values.max(initial=0))
        found, vectors = largest_eigenpairs(kernels, apply, min(n, d), left, rng)
        if single and not found[-1] > SINGLE_RANGE * found[0]:
            single = False
            continue
        noise = found[0] <= error * values.max(initial=0)
        clear = len(found) if noise else int((found >= DOUBLE_RANGE * found[0]).sum())
        new = xp.linalg.qr(apart(apart(vectors[:clear].T)))[0].T if len(axes) else vectors[:clear]
        values, axes = np.append(values, np.maximum(found[:clear], 0)), xp.concatenate((axes, new))
        if not noise:  # An axis errs by more the smaller it is, and leaks that into what follows.
            error = max(error, (rounding(d) * found[0] / values[0]) ** 2 * values[0] / values[-1])
    found = kernels.to_host(axes)
    found = mixed_axes(blocks, frame, values, found) if n < d else found
    return Solution(solver, Spectrum(frame, values, found, error))
