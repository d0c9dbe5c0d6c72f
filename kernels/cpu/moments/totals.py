"""The float64 arrays in which moments are added up."""

import numpy as np

from fastcluster_engine.kernels.cpu.moments.staging import padded_width
from fastcluster_engine.kernels.protocol.moments import Moments
from fastcluster_engine.kernels.runtime.arena import round_up
from fastcluster_engine.kernels.runtime.jit import kernel
from fastcluster_engine.kernels.runtime.simd import item, load, put, total
from fastcluster_engine.kernels.runtime.target import DOUBLES, PANEL

HEAD_ROWS = 3
"""A set's totals open with its weight, its sums of deviations, and its sums of their squares.
The upper triangle of its scatter follows, unless only the diagonal is wanted."""


def totals_shape(k: int, d: int, diagonal: bool) -> tuple[int, int, int]:
    """The shape of the totals of `k` sets of rows."""
    return k, HEAD_ROWS + (0 if diagonal else round_up(d, 4) + PANEL), padded_width(d)


def as_moments(totals: np.ndarray, centres: np.ndarray, d: int) -> Moments:
    """The moments that `totals` about padded `centres` stand for."""
    k, diagonal = len(totals), totals.shape[1] == HEAD_ROWS
    weight, mean, scatter = np.empty(k), np.empty((k, d)), np.empty((k, 1 if diagonal else d, d))
    _about(centres, totals, weight, mean, scatter)
    return Moments(weight, mean, scatter[:, 0] if diagonal else scatter)


@kernel
def _about(
    centres: np.ndarray,
    totals: np.ndarray,
    weight: np.ndarray,
    mean: np.ndarray,
    scatter: np.ndarray,
) -> None:
    """`Moments.about`, in one pass. It overwrites the sums in `totals`."""
    (k, height, pitch), d = totals.shape, mean.shape[1]
    for c in range(k):
        at = c * height * pitch
        mass, sums, square = total(load(totals, at, DOUBLES)), at + pitch, at + HEAD_ROWS * pitch
        put(weight, c, mass)
        for j in range(d):
            step = item(totals, sums + j) / (mass + (mass == 0))
            put(mean, c * d + j, item(centres, c * pitch + j) + step)
            moved = step * np.sqrt(mass)
            put(totals, sums + j, moved)
            if height == HEAD_ROWS:
                put(scatter, c * d + j, item(totals, sums + pitch + j) - moved * moved)
        if height == HEAD_ROWS:
            continue
        for i in range(d):
            for j in range(d):
                product = item(totals, square + min(i, j) * pitch + max(i, j))
                correction = item(totals, sums + i) * item(totals, sums + j)
                put(scatter, (c * d + i) * d + j, product - correction)
