"""Finding one cluster's nearest by measuring the centroids of all the others."""

from typing import NamedTuple

import numpy as np

from fastcluster_engine.algorithms.distances.argmin import least
from fastcluster_engine.algorithms.hierarchy.clusters import Centroids, join
from fastcluster_engine.kernels.runtime.arena import aligned
from fastcluster_engine.kernels.runtime.jit import inlined, kernel
from fastcluster_engine.kernels.runtime.simd import item, load, splat, store
from fastcluster_engine.kernels.runtime.target import DOUBLES, LANES


class Tiles(NamedTuple):
    """Centroids, with the living ones also packed into the first lanes of tiles."""

    centroids: Centroids
    tiles: np.ndarray
    """(m / LANES, d + 2, LANES): each centroid, its softness and its spread."""
    clusters: np.ndarray
    """By place."""
    places: np.ndarray
    """By cluster."""
    row: np.ndarray

    @classmethod
    def of(cls, centroids: Centroids) -> "Tiles":
        """Pack every centroid."""
        n, d = centroids.values.shape
        tiles = aligned((-(-n // LANES), d + 2, LANES), np.float64)
        places = np.empty(n, np.int64), np.empty(n, np.int64)
        _fill(space := cls(centroids, tiles, *places, aligned((n + LANES,), np.float64)))
        return space

    @property
    def sizes(self) -> np.ndarray:
        return self.centroids.sizes

    @property
    def scanned(self) -> int:
        """The values that a scan reads."""
        return self.centroids.values.size


def scan_cycles(n: int, d: int) -> float:
    """Roughly what a scan of `n` centroids costs."""
    return n * (d + 8) / DOUBLES


@inlined
def _place(space: Tiles, cluster: int, place: int) -> None:
    centroids, tile, i = space.centroids, place // LANES, place % LANES
    width = centroids.values.shape[1]
    for j in range(width):
        space.tiles[tile, j, i] = centroids.values[cluster, j]
    space.tiles[tile, width, i] = centroids.half_inverse_size[cluster]
    space.tiles[tile, width + 1, i] = centroids.spreads[cluster]
    space.clusters[place], space.places[cluster] = cluster, place


@kernel
def _fill(space: Tiles) -> None:
    for cluster in range(len(space.places)):
        _place(space, cluster, cluster)


def nearest_in_tiles(space: Tiles, a: int, done: int) -> tuple[int, float]:
    centroids, count = space.centroids, len(space.places) - done
    width = centroids.values.shape[1]
    for first in range(0, count, LANES):
        gap, at = splat(0.0, LANES), first * (width + 2)
        for j in range(width):
            column = load(space.tiles, at + j * LANES, LANES)
            difference = column - item(centroids.values, a * width + j)
            gap += difference * difference
        half_inverse_size = load(space.tiles, at + width * LANES, LANES) + item(
            centroids.half_inverse_size, a
        )
        spread = load(space.tiles, at + (width + 1) * LANES, LANES) + item(centroids.spreads, a)
        store(space.row, first, (gap + spread) / half_inverse_size)
    space.row[space.places[a]] = np.inf
    place, distance = least(space.row, 0, count)
    return space.clusters[place], distance


def merge_in_tiles(space: Tiles, a: int, b: int, height: float, done: int) -> None:
    join(space.centroids, a, b)
    _place(space, space.clusters[len(space.places) - done - 1], space.places[b])
    _place(space, a, space.places[a])
