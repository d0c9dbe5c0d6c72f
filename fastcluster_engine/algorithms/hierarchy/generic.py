"""Müllner's generic algorithm, which merges the closest pair under any method.

Müllner, "Modern hierarchical, agglomerative clustering algorithms" (2011), section 3.1.

Each cluster keeps a candidate for its nearest, and that one's distance. A union scans for its own
at once, so every pair is bounded from below by the distance that one of its two clusters holds.
Take the cluster with the least: if its candidate is unchanged, they are the closest pair, and
otherwise it scans again. Unlike the paper, a scan covers all clusters and not only the later ones,
and a vectorised argmin stands for the priority queue.
"""

from typing import NamedTuple

import numpy as np

from fastcluster_engine.algorithms.distances.reductions import argmin
from fastcluster_engine.algorithms.hierarchy.clusters import Scannable, merge, nearest
from fastcluster_engine.algorithms.hierarchy.tree import Merges, record
from fastcluster_engine.algorithms.interrupts import steps_per_call
from fastcluster_engine.kernels.runtime.jit import kernel
from fastcluster_engine.kernels.runtime.simd import item, put


class _Candidates(NamedTuple):
    """By cluster. Times are counts of merges."""

    neighbours: np.ndarray
    """Its nearest when it last scanned: the paper's `n_nghbr`."""
    distances: np.ndarray
    """The paper's `mindist`. Infinite for an inactive cluster."""
    scanned_at: np.ndarray
    changed_at: np.ndarray


def generic_linkage(
    clusters: Scannable, count: int, neighbours: np.ndarray, distances: np.ndarray
) -> Merges:
    """Make the first `count` merges in order, given each cluster's nearest and its distance."""
    candidates = _Candidates(
        neighbours=neighbours.astype(np.int64),
        distances=distances.copy(),
        scanned_at=np.zeros(len(neighbours), np.int64),
        changed_at=np.zeros(len(neighbours), np.int64),
    )
    merges, done, scans = Merges.empty(count), 0, steps_per_call(clusters.scan_work)
    while done < count:
        done = _merge_closest(clusters, candidates, merges, done, scans)
    return merges


@kernel
def _merge_closest(
    clusters: Scannable, candidates: _Candidates, merges: Merges, done: int, scans: int
) -> int:
    """Carry on from `done` merges for at most `scans` scans. Returns how many are then done."""
    distances = candidates.distances
    a, height = argmin(distances, 0, len(distances))
    for _ in range(scans):
        if done == len(merges.heights):
            break
        b = item(candidates.neighbours, a)
        put(distances, a, np.inf)
        if item(candidates.changed_at, b) <= item(candidates.scanned_at, a):
            put(distances, b, np.inf)
            merge(clusters, a, b, height, done)
            record(merges, done, a, b, height)
            done += 1
            put(candidates.changed_at, a, done)
            put(candidates.changed_at, b, done)
        # Neither search waits for the other, so the processor overlaps them.
        other, others_height = argmin(distances, 0, len(distances))
        b, height = nearest(clusters, a, done)
        put(candidates.neighbours, a, b)
        put(distances, a, height)
        put(candidates.scanned_at, a, done)
        if (others_height, other) < (height, a):
            a, height = other, others_height
    return done
