"""The nearest-neighbour chain, for reducible methods.

Murtagh, "A survey of recent advances in hierarchical clustering algorithms" (1983).

Go from a cluster to its nearest, and to that one's nearest, until two are each other's. Merge them,
and carry on from the rest of the chain, which reducibility keeps valid. That takes at most three
scans for each merge. The merges are those of the greedy algorithm, in another order.
"""

from typing import NamedTuple

import numpy as np

from fastcluster_engine.algorithms.hierarchy.clusters import Scannable, merge, nearest
from fastcluster_engine.algorithms.hierarchy.tree import Merges, record
from fastcluster_engine.algorithms.interrupts import steps_per_call
from fastcluster_engine.kernels.runtime.jit import kernel
from fastcluster_engine.kernels.runtime.simd import item, put


class _Chain(NamedTuple):
    """It always begins with cluster 0, since a union with 0 is called 0."""

    clusters: np.ndarray
    links: np.ndarray
    """The distance of each of `clusters` from the one before."""
    on_chain: np.ndarray
    """By cluster; not kept for cluster 0."""
    tip: np.ndarray
    """(1,): the index of the last of `clusters`."""


def nn_chain(clusters: Scannable, count: int) -> Merges:
    """Make `count` merges. They are in order only once they are sorted by height."""
    n = len(clusters.sizes)
    chain = _Chain(
        clusters=np.zeros(n, np.int64),
        links=np.empty(n),
        on_chain=np.zeros(n, np.int64),
        tip=np.zeros(1, np.int64),
    )
    merges, done = Merges.empty(count), 0
    while done < count:
        done = _follow(clusters, chain, merges, done, steps_per_call(clusters.scan_work))
    return merges


@kernel
def _follow(clusters: Scannable, chain: _Chain, merges: Merges, done: int, scans: int) -> int:
    """Carry on from `done` merges for at most `scans` scans. Returns how many are then done."""
    tip = chain.tip[0]
    for _ in range(scans):
        if done == len(merges.heights):
            break
        b, distance = nearest(clusters, item(chain.clusters, tip), done)
        height = item(chain.links, tip)
        # Links must shorten and stay off the chain, so neither ties nor rounding can close a loop.
        if tip == 0 or (distance < height and b != 0 and not item(chain.on_chain, b)):
            tip += 1
            put(chain.clusters, tip, b)
            put(chain.links, tip, distance)
            put(chain.on_chain, b, True)
        else:
            a, b = item(chain.clusters, tip - 1), item(chain.clusters, tip)
            merge(clusters, a, b, height, done)
            record(merges, done, a, b, height)
            put(chain.on_chain, a, False)
            tip, done = max(tip - 2, 0), done + 1
    chain.tip[0] = tip
    return done
