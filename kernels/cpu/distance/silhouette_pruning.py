"""Ruling out the clusters that cannot be a row's next nearest, by mean Euclidean distance.

Let S be the squared distance from a row to a random member of a cluster, and u that to its centre.
Then m = E S is u plus the cluster's variance, and the square of the mean distance is at most m and
at least u (Jensen), and at least m^3 / (m^2 + var S) (Hölder). The deviation of S is at most twice
that of the members along the line to the row, times root u, plus that of their squared radii.
"""

from itertools import pairwise

import numpy as np

from fastcluster_engine.kernels.cpu.distance.store import distance_matrix
from fastcluster_engine.kernels.cpu.rows.prepared import DenseRows
from fastcluster_engine.kernels.runtime.arena import aligned, round_up
from fastcluster_engine.kernels.runtime.jit import inlined, kernel
from fastcluster_engine.kernels.runtime.parallel import parallel_reduce
from fastcluster_engine.kernels.runtime.simd import accumulate, fma, item, load, put, splat
from fastcluster_engine.kernels.runtime.target import FLOATS

_LEAST_ROWS, _LEAST_CLUSTERS, _LEAST_SIZE = 4000, 8, 100
"""With fewer rows, clusters, or rows in the average cluster, bounds cost more than they save."""
_WORTH_IT = 0.75
"""The most pairs to measure, as a share of all."""
_MOST_RIVALS = 24
"""For the average row, which bounds their memory."""
_PIECE = 2**17
"""Bounds held at a time."""
_AXIS_COST = 150
"""Bounding an r x r matrix's greatest eigenvalue takes as long as 150 r^3 terms of distances."""
_SHARED_VALUES = 8000
"""In the average cluster. With fewer, threads would only take turns at the GIL."""
_SQUARINGS = 6
"""They bound the greatest of r eigenvalues to within the 64th root of r."""
_GRAM_ROWS = 64
"""Rows that are multiplied while they are in the cache."""
_MARGIN = 1e-3
"""Far more than rounding can move a bound, unless a centre's own rounding does."""


def find_rivals(values: np.ndarray, sizes: np.ndarray, threads: int) -> list[np.ndarray] | None:
    """For each cluster, the other rows whose next nearest it may be; None if that saves too little.

    The rows are sorted by cluster.
    """
    n, k = len(values), len(sizes)
    if n < _LEAST_ROWS or not _LEAST_CLUSTERS <= k <= n // _LEAST_SIZE:
        return None
    cuts = list(pairwise([0, *sizes.cumsum()]))
    sharing = threads if values.size >= k * _SHARED_VALUES else 1
    shapes = parallel_reduce(lambda _, start, stop: _shape(values[start:stop], n), cuts, sharing)
    centres, *spreads = map(np.array, zip(*shapes, strict=True))
    owners, costs = np.arange(k).repeat(sizes), sizes + FLOATS / 2
    found, count, work, pieces = [], 0, 0.0, -(-n * k // _PIECE)
    for piece in range(pieces):  # Each is a sample of all the rows, so the first few may decide.
        rows = DenseRows(values[piece::pieces])
        sqdists = distance_matrix(rows, centres, values.dtype, False, threads)
        places, clusters = _not_ruled_out(sqdists, owners[piece::pieces], *spreads)
        found.append(clusters * n + (places * pieces + piece))
        count, work, seen = count + len(places), work + costs[clusters].sum(), (piece + 1) / pieces
        if count > _MOST_RIVALS * n * seen or 2 * work / seen + sizes @ costs > _WORTH_IT * n * n:
            return None
    keys = np.sort(np.concatenate(found))
    return np.split(keys % n, np.searchsorted(keys, np.arange(1, k) * n))


@np.errstate(all="ignore")
def _shape(members: np.ndarray, n: int) -> tuple[np.ndarray, float, float, float, float]:
    """The centre and variance; bounds on the two deviations, and on the centre's rounding."""
    offsets = members - members[0]
    offsets -= (shift := offsets.mean(axis=0))
    centre, squares = members[0] + shift, np.einsum("ij,ij->i", offsets, offsets)
    longest = variance = squares.mean()
    if _AXIS_COST * min(members.shape) ** 3 < n * members.size:
        tall = offsets if members.shape[1] < len(members) else offsets.T
        longest = np.fmin(variance, _spectral_bound(tall) / len(members))
    unevenness = variance * (squares / variance).std() if variance else 0.0
    return centre, variance, 2 * np.sqrt(longest), unevenness, 2.0**-52 * np.abs(centre).sum()


def _spectral_bound(tall: np.ndarray) -> float:
    """At least the greatest eigenvalue of G = tall.T @ tall, or NaN if G is out of range.

    The p-th root of the trace of G^p is such a bound. This runs in a task, so it avoids BLAS.
    """
    width = round_up(tall.shape[1], FLOATS)
    padded = aligned((len(tall), width), np.float64)
    padded[:, : tall.shape[1]] = tall
    return _trace_root(padded, aligned((2, width, width), np.float64))


@kernel
def _trace_root(rows: np.ndarray, powers: np.ndarray) -> float:
    """Square G repeatedly, in the two halves of `powers` by turns, scaling each to trace one."""
    bound, width = 1.0, rows.shape[1]
    for step in range(_SQUARINGS + 1):
        out, trace = powers[step % 2], 0.0
        _upper_gram(rows, out)
        for i in range(width):
            trace += item(out, i * width + i)
        scale = 1 / trace
        for i in range(width):
            for j in range(i, width):
                value = item(out, i * width + j) * scale
                put(out, i * width + j, value)
                put(out, j * width + i, value)
        bound, rows = bound * trace ** (0.5**step), out
    return bound


@inlined
def _upper_gram(rows: np.ndarray, out: np.ndarray) -> None:
    """Set the upper triangle of `out` to that of rows.T @ rows, in tiles of 4 by two registers."""
    count, width = rows.shape
    for at in range(width * width):
        put(out, at, 0.0)
    for first in range(0, count, _GRAM_ROWS):
        for j in range(0, width, FLOATS):
            for i in range(0, j + FLOATS, 4):
                a = b = c = d = splat(0.0, FLOATS)
                for row in range(first, min(count, first + _GRAM_ROWS)):
                    x, at = load(rows, row * width + j, FLOATS), row * width + i
                    a, b = fma(x, item(rows, at), a), fma(x, item(rows, at + 1), b)
                    c, d = fma(x, item(rows, at + 2), c), fma(x, item(rows, at + 3), d)
                accumulate(out, i * width + j, a)
                accumulate(out, (i + 1) * width + j, b)
                accumulate(out, (i + 2) * width + j, c)
                accumulate(out, (i + 3) * width + j, d)


@np.errstate(all="ignore")
def _not_ruled_out(
    sqdists: np.ndarray, owners: np.ndarray, *spreads: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The places and clusters that are left, given squared distances from rows to the centres."""
    variances, axes, unevenness, roundings = spreads
    sqdists[np.arange(len(sqdists)), owners] = np.inf
    ceilings = (
        np.sqrt((sqdists + variances).min(axis=1)) * (1 + _MARGIN) + 2 * roundings.max()
    ) ** 2
    places, clusters = np.divmod(np.flatnonzero(sqdists <= ceilings[:, None]), sqdists.shape[1])
    near = sqdists[places, clusters]
    means = near + variances[clusters]
    scatter = (axes[clusters] * np.sqrt(near) + unevenness[clusters]) / means
    left = ~(means > ceilings[places] * (1 + scatter * scatter))
    return places[left], clusters[left]
