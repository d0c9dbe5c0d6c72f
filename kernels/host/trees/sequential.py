"""The two classic algorithms that make one merge at a time, on either space of `scans`.

Each returns after a number of scans, so that Ctrl-C is answered, and carries on when called again.
"""

from typing import Any

import numpy as np

from fastcluster_engine.kernels.host.trees.forest import Merges, record
from fastcluster_engine.kernels.host.trees.scans import least, merge, nearest
from fastcluster_engine.kernels.jit import kernel


@kernel
def follow_chain(
    space: Any, state: tuple[np.ndarray, ...], merges: Merges, done: int, scans: int
) -> int:
    """The nearest-neighbour chain, for reducible methods. Returns how many merges are done.

    `state` is the chain, each link's distance from the one before, whether each cluster is on it,
    and its length. It starts as cluster 0, at an infinite distance; a union with 0 is called 0.
    """
    chain, links, chained, length = state
    for _ in range(scans):
        if done == len(merges.heights):
            break
        tip = length[0] - 1
        b, distance = nearest(space, chain[tip], done)
        # Links must shorten and stay off the chain, so neither ties nor rounding can close a loop.
        if distance < links[tip] and not chained[b]:
            chain[tip + 1], links[tip + 1], chained[b], length[0] = b, distance, True, tip + 2
        else:
            a, b = chain[tip - 1], chain[tip]
            merge(space, a, b, links[tip], done)
            record(merges, done, a, b, links[tip])
            chained[a], length[0], done = tip == 1, max(tip - 1, 1), done + 1
    return done


@kernel
def merge_closest(
    space: Any, state: tuple[np.ndarray, ...], merges: Merges, done: int, scans: int
) -> int:
    """Müllner's generic algorithm, which merges the closest pair under any method. Returns `done`.

    `state` is each cluster's nearest and its distance when it last looked, the merges done by then
    (-1 for never), and the merges done when it last changed. A union looks at once, so every pair
    is bounded from below by the distance that one of its two clusters holds.
    """
    partners, distances, looked, changed = state
    for _ in range(scans):
        if done == len(merges.heights):
            break
        a, height = least(distances, 0, len(distances))
        b = partners[a]
        if changed[b] <= looked[a]:
            merge(space, a, b, height, done)
            record(merges, done, a, b, height)
            done += 1
            changed[a], changed[b], distances[b] = done, done, np.inf
        partners[a], distances[a] = nearest(space, a, done)
        looked[a] = done
    return done
