"""Lloyd's algorithm in many independent groups of rows. Every backend gives the same labels.

A row's group is an int32, or -1 for none. With k centres in each group, group g has the centres,
sums and labels k g to k g + k - 1.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from fastcluster_engine.kernels.fixed_point import FixedPoint
from fastcluster_engine.kernels.protocol.distance import Centres
from fastcluster_engine.kernels.protocol.kmeans import LloydState, Sums
from fastcluster_engine.kernels.protocol.rows import Array, RowKernels, Rows


class Momentum(NamedTuple):
    """How far centres overshoot their means. A mean's *stride* is its change in one iteration."""

    share: float = 0.0
    """A centre goes this share of the stride beyond its mean."""
    iterations: int = 0
    """Later iterations have none."""
    max_stride: float = 0.0
    """Nor has one in which a group's squared strides add up to this share, or more, of the least
    squared distance between two of its means."""


class LloydOptions(NamedTuple):
    """How a group's centres move, and when they stop."""

    scale: FixedPoint
    unit: bool
    tolerance: float
    """A group's last move is the first in which its centres' squared distances from their means
    add up to at most this, or else the move numbered `max_iter`."""
    max_iter: int
    dtype: np.dtype = np.dtype(np.float64)
    """The last move puts the centres on their means, rounded to this type."""
    momentum: Momentum = Momentum()
    cache_bytes_per_row: int = 0
    """As in `lloyd`."""


class Groups(NamedTuple):
    """Rows divided among groups, none of which is empty. `lloyd_groups` overwrites both arrays."""

    labels: Array
    """Each row's group, which becomes its label."""
    squares: Array
    """A grouped row's entry becomes its squared distance from its centre, to rounding."""
    totals: Sequence[Array | None]
    """Each group's entry in the `GroupClusters.totals` of an earlier call, or all None."""


class GroupClusters(NamedTuple):
    """The clusters of all groups, in the order of their labels."""

    centres: np.ndarray
    weights: np.ndarray
    totals: Any
    """The words of each one's sum. Given `Groups`, None for any that is cheaper to add up again."""
    iterations: int = 0
    state: LloydState | None = None
    """Without `Groups`: the moves made, and the state of the `lloyd` step at `centres`."""


class GroupKernels(RowKernels, Protocol):
    """A whole run, for rows in one block; and one step of it, for rows in several."""

    def lloyd_groups(
        self,
        rows: Rows,
        weights: Array | None,
        groups: Groups | None,
        starts: np.ndarray,
        options: LloydOptions,
    ) -> GroupClusters:
        """Run Lloyd's algorithm in each group until it stops. An empty cluster keeps its mean.

        `starts` is (groups, k, d) float64 points, or the (groups, k) numbers of rows.

        With no `groups`, all rows are one group, whose run the caller finishes with `means` and
        `lloyd`. It has no momentum, and returns before its last move, or once a cluster is empty.
        """

    def assign_groups(
        self,
        rows: Rows,
        weights: Array | None,
        groups: Array,
        k: int,
        centres: Centres,
        sums: Sums | None,
        state: LloydState | None,
    ) -> LloydState:
        """`lloyd`, where a row chooses among its group's centres. With no group its label is -1.

        With no `state`, the row is in its group's first sum already; with no `sums`, it is only
        labelled. `groups` is the same in each step that shares a state, which holds at most 20
        bytes a row, and may work out its labels each time that they are asked for.
        """
