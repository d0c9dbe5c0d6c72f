"""The steps of divisive clustering. A cluster's `members` are int64 row numbers, ascending."""

from typing import NamedTuple

import numpy as np

from fastcluster_engine.kernels.runtime.jit import inlined, kernel
from fastcluster_engine.kernels.runtime.simd import item

_DRIFT = 8
"""A sum that subtraction has shrunk by this factor is added up afresh."""


class Tallies(NamedTuple):
    """What each row of a matrix last learned about its cluster."""

    matrix: np.ndarray
    clusters: np.ndarray
    """A name for each row's cluster."""
    farthest: np.ndarray
    reach: np.ndarray
    """The distance of that row: an upper bound, once it has left."""
    sums: np.ndarray
    """Distances to the rest of the cluster."""
    added: np.ndarray
    """The sum when it was last added up."""


@inlined
def _tally(tallies: Tallies, members: np.ndarray, row: int) -> None:
    total, reach, farthest = 0.0, -np.inf, row
    for other in members:
        if other != row:
            distance = item(tallies.matrix, row * len(tallies.matrix) + other)
            total += distance
            if distance > reach:
                reach, farthest = distance, other
    tallies.sums[row] = tallies.added[row] = total
    tallies.reach[row], tallies.farthest[row] = reach, farthest


@kernel
def widest_row(tallies: Tallies, members: np.ndarray, scans: int) -> int:
    """The first row whose reach is the cluster's diameter, or -1 if that takes more `scans`."""
    for row in members:
        if tallies.added[row] > _DRIFT * abs(tallies.sums[row]):
            if not scans:
                return -1
            _tally(tallies, members, row)
            scans -= 1
    for _ in range(scans):
        widest = members[0]
        for row in members:
            widest = row if item(tallies.reach, row) > item(tallies.reach, widest) else widest
        if tallies.clusters[tallies.farthest[widest]] == tallies.clusters[widest]:
            return widest
        _tally(tallies, members, widest)
    return -1


@kernel
def splinter(
    tallies: Tallies, members: np.ndarray, gone: np.ndarray, apart: np.ndarray, scans: int
) -> bool:
    """Kaufman and Rousseeuw's split. Returns whether it is finished, or else needs more `scans`.

    `gone` marks the members of the splinter group, and `apart` sums each member's distances to it;
    both start as zeros. The member that is on average farthest from the rest founds the group, and
    then whoever most prefers the group moves, while anybody does.
    """
    count = 0
    for flag in gone:
        count += flag
    for _ in range(scans):
        mover, keenest, staying = -1, 0.0 if count else -np.inf, len(members) - count - 1
        for i in range(len(members) if staying else 0):
            keenness = (item(tallies.sums, members[i]) - apart[i]) / staying - apart[i] / max(
                count, 1
            )
            if keenness > keenest and not gone[i]:
                mover, keenest = i, keenness
        if mover < 0:
            for i in range(len(members)):
                row = members[i]
                tallies.sums[row] = apart[i] if gone[i] else tallies.sums[row] - apart[i]
                tallies.added[row] = apart[i] if gone[i] else tallies.added[row]
            return True
        gone[mover], count, start = True, count + 1, members[mover] * len(tallies.matrix)
        for i in range(len(members)):
            apart[i] += item(tallies.matrix, start + members[i])
    return False
