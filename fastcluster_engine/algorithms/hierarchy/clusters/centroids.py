"""Clusters known by their centroids, which need no matrix.

The distance between a and b is, as for the kernels' `Points`,

    (|centroid a - centroid b|² + variance a + variance b) / (half_inverse_size a + that of b).

Only Ward's method changes the divisor from one. Only average and weighted linkage keep variances,
which make this the mean squared distance between members.
"""

from typing import NamedTuple

import numpy as np

from fastcluster_engine.algorithms.distances.reductions import argmin
from fastcluster_engine.algorithms.hierarchy.lance_williams import WARD, WEIGHTED, weight_in_union
from fastcluster_engine.kernels.generic.exact_distance import SQUARED, distances_to
from fastcluster_engine.kernels.runtime.arena import aligned
from fastcluster_engine.kernels.runtime.jit import inlined, jitable, kernel
from fastcluster_engine.kernels.runtime.simd import item, load, put, splat, store
from fastcluster_engine.kernels.runtime.target import DOUBLES, LANES


class Centroids(NamedTuple):
    """An entry for each cluster, active or not."""

    method: int
    sizes: np.ndarray
    values: np.ndarray
    half_inverse_size: np.ndarray
    variances: np.ndarray

    def only(self, active: np.ndarray) -> "Centroids":
        """A copy of these clusters, numbered anew."""
        return self._replace(
            sizes=self.sizes[active],
            values=self.values[active],
            half_inverse_size=self.half_inverse_size[active],
            variances=self.variances[active],
        )


def measure(clusters: Centroids, a: int, others: np.ndarray, count: int, out: np.ndarray) -> None:
    distances_to(SQUARED, clusters.values, a, clusters.values, others, count, out)
    for i in range(count):
        b = item(others, i)
        variance = item(clusters.variances, a) + item(clusters.variances, b)
        divisor = item(clusters.half_inverse_size, a) + item(clusters.half_inverse_size, b)
        put(out, i, (item(out, i) + variance) / divisor)


@jitable
def join(clusters: Centroids, a: int, b: int) -> bool:
    mine = weight_in_union(clusters.method, clusters.sizes[a], clusters.sizes[b])
    theirs = weight_in_union(clusters.method, clusters.sizes[b], clusters.sizes[a])
    square, width = 0.0, clusters.values.shape[1]
    for j in range(width):
        start = item(clusters.values, a * width + j)
        step = item(clusters.values, b * width + j) - start
        put(clusters.values, a * width + j, start + theirs * step)
        square += step * step
    clusters.sizes[a] += clusters.sizes[b]
    if clusters.method == WARD:
        clusters.half_inverse_size[a] = 0.5 / clusters.sizes[a]
    elif clusters.method <= WEIGHTED:
        within = mine * clusters.variances[a] + theirs * clusters.variances[b]
        clusters.variances[a] = within + mine * theirs * square
    return True


class PackedCentroids(NamedTuple):
    """Centroids, with the active ones also packed, one to a lane, so that a scan is vectorised."""

    centroids: Centroids
    tiles: np.ndarray
    """(n / LANES, d + 2, LANES): each centroid, its `half_inverse_size` and its variance."""
    cluster_at: np.ndarray
    """The cluster in each slot. The active ones fill the first slots."""
    slot_of: np.ndarray
    distances: np.ndarray
    """Scratch, by slot."""

    @classmethod
    def of(cls, centroids: Centroids) -> "PackedCentroids":
        """Pack every centroid."""
        n, d = centroids.values.shape
        packed = cls(
            centroids=centroids,
            tiles=aligned((-(-n // LANES), d + 2, LANES), np.float64),
            cluster_at=np.empty(n, np.int64),
            slot_of=np.empty(n, np.int64),
            distances=aligned((n + LANES,), np.float64),
        )
        _pack_all(packed)
        return packed

    @property
    def sizes(self) -> np.ndarray:
        return self.centroids.sizes

    @property
    def scan_work(self) -> int:
        """The values that `nearest` reads."""
        return self.centroids.values.size


def scan_cycles(n: int, d: int) -> float:
    """Roughly what `nearest` costs among `n` centroids of `d` columns."""
    return n * (d + 8) / DOUBLES


@inlined
def _pack(packed: PackedCentroids, cluster: int, slot: int) -> None:
    centroids, tile, i = packed.centroids, slot // LANES, slot % LANES
    width = centroids.values.shape[1]
    for j in range(width):
        packed.tiles[tile, j, i] = centroids.values[cluster, j]
    packed.tiles[tile, width, i] = centroids.half_inverse_size[cluster]
    packed.tiles[tile, width + 1, i] = centroids.variances[cluster]
    packed.cluster_at[slot], packed.slot_of[cluster] = cluster, slot


@kernel
def _pack_all(packed: PackedCentroids) -> None:
    for cluster in range(len(packed.slot_of)):
        _pack(packed, cluster, cluster)


def nearest(packed: PackedCentroids, a: int, done: int) -> tuple[int, float]:
    centroids, tiles, count = packed.centroids, packed.tiles, len(packed.slot_of) - done
    width = centroids.values.shape[1]
    for first in range(0, count, LANES):
        squares, at = splat(0.0, LANES), first * (width + 2)
        for j in range(width):
            difference = load(tiles, at + j * LANES, LANES) - item(centroids.values, a * width + j)
            squares += difference * difference
        divisors = load(tiles, at + width * LANES, LANES) + item(centroids.half_inverse_size, a)
        variances = load(tiles, at + (width + 1) * LANES, LANES) + item(centroids.variances, a)
        store(packed.distances, first, (squares + variances) / divisors)
    packed.distances[packed.slot_of[a]] = np.inf
    slot, distance = argmin(packed.distances, 0, count)
    return packed.cluster_at[slot], distance


def merge(packed: PackedCentroids, a: int, b: int, height: float, done: int) -> None:
    join(packed.centroids, a, b)
    last = packed.cluster_at[len(packed.slot_of) - done - 1]
    _pack(packed, last, packed.slot_of[b])
    _pack(packed, a, packed.slot_of[a])
