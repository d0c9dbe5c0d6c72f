"""The two classic algorithms that make one merge at a time, on `Tiles` or on a `Matrix`.

Each stops after a number of scans, so that Ctrl-C is answered, and returns how many merges are
done. It carries on from its `state`: one array of floats and three of integers.
"""

from typing import Any

import numpy as np

from fastcluster_engine.algorithms.distances.argmin import least
from fastcluster_engine.algorithms.hierarchy.centroid_search import (
    Tiles,
    merge_in_tiles,
    nearest_in_tiles,
)
from fastcluster_engine.algorithms.hierarchy.matrix_search import (
    Matrix,
    merge_in_matrix,
    nearest_in_matrix,
)
from fastcluster_engine.algorithms.neighbours.union_find import Merges, record
from fastcluster_engine.kernels.runtime.jit import by_type, kernel
from fastcluster_engine.kernels.runtime.simd import item, put

_SPELL = 2**27
"""Values read between chances for Ctrl-C."""

State = tuple[np.ndarray, ...]

_nearest = by_type({Tiles: nearest_in_tiles, Matrix: nearest_in_matrix})
"""`_nearest(space, a, done)` is a's nearest cluster and its distance, after `done` merges."""
_merge = by_type({Tiles: merge_in_tiles, Matrix: merge_in_matrix})
"""`_merge(space, a, b, height, done)` makes a the union of both, and b no cluster."""


@kernel
def follow_chain(space: Any, state: State, merges: Merges, done: int, scans: int) -> int:
    """The nearest-neighbour chain, for reducible methods.

    `state` is each link's distance from the one before, the chain, whether each cluster is on it,
    and the place of its tip. It starts as zeros: the chain always begins with cluster 0, since a
    union with 0 is called 0.
    """
    links, chain, chained, tips = state
    tip = tips[0]
    for _ in range(scans):
        if done == len(merges.heights):
            break
        b, distance = _nearest(space, item(chain, tip), done)
        # Links must shorten and stay off the chain, so neither ties nor rounding can close a loop.
        if not tip or (distance < item(links, tip) and b != 0 and not item(chained, b)):
            tip += 1
            put(chain, tip, b)
            put(links, tip, distance)
            put(chained, b, True)
        else:
            a, b = item(chain, tip - 1), item(chain, tip)
            _merge(space, a, b, item(links, tip), done)
            record(merges, done, a, b, item(links, tip))
            put(chained, a, False)
            tip, done = max(tip - 2, 0), done + 1
    tips[0] = tip
    return done


@kernel
def merge_closest(space: Any, state: State, merges: Merges, done: int, scans: int) -> int:
    """Müllner's generic algorithm, which merges the closest pair under any method.

    `state` is the distance of each cluster's nearest when it last looked, that nearest, the merges
    done by then, and the merges done when it last changed. A union looks at once, so every pair is
    bounded from below by the distance that one of its two clusters holds.
    """
    distances, partners, looked, changed = state
    a, height = least(distances, 0, len(distances))
    for _ in range(scans):
        if done == len(merges.heights):
            break
        b = item(partners, a)
        put(distances, a, np.inf)
        if item(changed, b) <= item(looked, a):
            put(distances, b, np.inf)
            _merge(space, a, b, height, done)
            record(merges, done, a, b, height)
            done += 1
            put(changed, a, done)
            put(changed, b, done)
        # Neither search waits for the other, so the processor overlaps them.
        rival, bar = least(distances, 0, len(distances))
        b, height = _nearest(space, a, done)
        put(partners, a, b)
        put(distances, a, height)
        put(looked, a, done)
        if (bar, rival) < (height, a):
            a, height = rival, bar
    return done


def by_chain(space: Tiles | Matrix, count: int) -> Merges:
    """The first `count` merges that the chain finds."""
    n = len(space.sizes)
    return _run(follow_chain, space, (np.empty(n), *np.zeros((3, n), np.int64)), count)


def closest_first(
    space: Tiles | Matrix, count: int, partners: np.ndarray, distances: np.ndarray
) -> Merges:
    """The first `count` merges in order, given each cluster's nearest and its distance."""
    times = np.zeros((2, len(partners)), np.int64)
    return _run(merge_closest, space, (distances.copy(), partners.astype(np.int64), *times), count)


def _run(algorithm: Any, space: Tiles | Matrix, state: State, count: int) -> Merges:
    merges, done = Merges.empty(count), 0
    while done < count:
        done = algorithm(space, state, merges, done, 1 + _SPELL // space.scanned)
    return merges
