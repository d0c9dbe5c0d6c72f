"""The kernels of bisecting k-means. Every backend gives the same centres and labels from them."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from fastcluster_engine.kernels.fixed_point import FixedPoint
from fastcluster_engine.kernels.protocol.distance import Centres
from fastcluster_engine.kernels.protocol.kmeans import LloydState, Sums
from fastcluster_engine.kernels.protocol.rows import Array, RowKernels, Rows

MOMENTUM, MOMENTUM_ITERATIONS = 0.5, 50
"""For so many iterations, centres go this share of their last stride beyond their means.

That saves a third of the passes on Gaussians and image patches. Plain steps are sure to end.
"""
MAX_MOMENTUM_STEP = 0.0617
"""Only a squared stride below this share of the squared gap between the means has momentum.

That leaves each mean on its own side, so that neither side is emptied. No small fraction equals
it, so on whole numbers rounding does not decide.
"""


class TwoMeansOptions(NamedTuple):
    """How a pair of centres moves, and when it stops."""

    scale: FixedPoint
    unit: bool
    tolerance: float
    """The pair stops once its squared distance from its means is within this."""
    limit: int
    """The most times that it moves."""
    dtype: np.dtype
    """It stops on its means, rounded to this type."""


class Splits(NamedTuple):
    """Group g's two halves are 2g and 2g + 1."""

    centres: np.ndarray
    """In the rule's type."""
    weights: np.ndarray
    totals: Any
    """For each half, the words of its sum; or None, if its own split would sooner add them up."""


class HalvingKernels(RowKernels, Protocol):
    """2-means in many groups of rows at once. A row's group is an int32, or -1 for none."""

    def halve(
        self,
        rows: Rows,
        weights: Array | None,
        groups: Array,
        centres: Centres,
        sums: Sums | None,
        state: LloydState | None,
    ) -> LloydState:
        """`lloyd`, where a row of group g chooses between centres 2g and 2g + 1.

        With no `state`, the row is in sum 2g already; with no `sums`, it is only labelled. A row of
        no group has the label -1. `groups` is the same in each step that shares a state, which
        holds at most 20 bytes a row, and may work out its labels each time that they are asked for.
        """

    def split(
        self,
        rows: Rows,
        weights: Array | None,
        groups: np.ndarray,
        starts: np.ndarray,
        totals: Sequence[Array | None],
        rule: TwoMeansOptions,
        squares: np.ndarray,
    ) -> Splits:
        """The whole of 2-means, for groups that have all of their rows here.

        `starts` holds two float64 points for each group, or the numbers of two rows. `totals` is as
        an earlier split gave it, or all None. A grouped row's entry in `groups` becomes its
        label, and that in `squares` its squared distance from that centre, to rounding.
        `generic.two_means` is the definition.
        """

    def distances_within(self, rows: Rows, numbers: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """Each row's deciding distance from the row `numbers[its group]`. All have a group."""
