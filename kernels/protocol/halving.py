"""The kernel of bisecting k-means. Every backend gives the same bits from it."""

from typing import Protocol

from fastcluster_engine.kernels.protocol.kmeans import Centres, LloydState, Sums
from fastcluster_engine.kernels.protocol.rows import Array, RowKernels, Rows


class HalvingKernels(RowKernels, Protocol):
    """2-means in many groups of rows at once."""

    def halve(
        self,
        rows: Rows,
        weights: Array | None,
        groups: Array,
        centres: Centres,
        sums: Sums | None,
        state: LloydState | None,
    ) -> LloydState:
        """`lloyd`, where a row whose int32 group is g chooses between centres 2g and 2g + 1.

        With no `state`, the row is in sum 2g already; with no `sums`, it is only labelled. A row of
        the group -1 has the label -1. `groups` is the same in each step that shares a state, which
        holds at most 20 bytes a row, and may work out its labels each time that they are asked for.
        """
