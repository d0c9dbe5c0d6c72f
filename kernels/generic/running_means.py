"""The centres that the running means of mini-batch k-means imply."""

import math

import numpy as np

from fastcluster_engine.kernels.protocol.minibatch import RunningMeans
from fastcluster_engine.kernels.runtime.jit import kernel


def centres_of(means: RunningMeans) -> np.ndarray:
    """Each change makes a new array. With `unit` they are scaled as `prepare` scales a row."""
    if means.known is None:
        means.known = _blended(means, means.unit)
    return means.known


def unscaled_centres(means: RunningMeans) -> np.ndarray:
    """The centres, without the scaling of `unit`."""
    return _blended(means, False) if means.unit else centres_of(means)


def _blended(means: RunningMeans, unit: bool) -> np.ndarray:
    out = np.empty(means.start.shape)
    sums = means.sums if isinstance(means.sums, np.ndarray) else means.sums.get()
    _blend(means.start, means.prior, means.origin, sums, means.gained, unit, out)
    return out


@kernel
def _blend(
    start: np.ndarray,
    prior: np.ndarray,
    origin: np.ndarray,
    sums: np.ndarray,
    gained: np.ndarray,
    unit: bool,
    out: np.ndarray,
) -> None:
    """A centre with no rows, or with `unit` and rows that cancel out, stays at its start."""
    for c in range(len(start)):
        old, added, new, weight, square = start[c], sums[c], out[c], gained[c], 1.0
        total = prior[c] + weight
        if weight and prior[c]:
            for j in range(len(new)):
                new[j] = old[j] + (added[j] + weight * (origin[j] - old[j])) / total
        elif weight:
            for j in range(len(new)):
                new[j] = origin[j] + added[j] / total
        if weight and unit:
            square = 0.0
            for j in range(len(new)):
                square += new[j] * new[j]
            factor = 1 / math.sqrt(square)
            for j in range(len(new)):
                new[j] *= factor
        if not (weight and square):
            for j in range(len(new)):
                new[j] = old[j]
