"""Clusters' means, exact in the columns that are constant.

The mean of equal values is rounded twice, and so may miss them by an ulp. Where they are large,
such as a time in nanoseconds, that ulp would outweigh every other column.
"""

from dataclasses import dataclass

import numpy as np

from fastcluster_engine.kernels.fixed_point import FixedPoint
from fastcluster_engine.kernels.protocol import Kernels
from fastcluster_engine.kernels.protocol.kmeans import Means, Sums
from fastcluster_engine.kernels.protocol.rows import Array, Survey


@dataclass(frozen=True)
class PinnedScale(FixedPoint):
    """A scale for rows that all have these `values` in these `columns`."""

    columns: np.ndarray
    values: np.ndarray


def pinned(scale: FixedPoint, survey: Survey) -> FixedPoint:
    """The same scale, knowing the constant columns if there are any."""
    alike = survey.largest == survey.smallest
    if alike.any():  # One zero or one other sign would move the mean by at least 1 / count.
        alike &= abs(survey.mean) > survey.largest * (1 - 0.5 / survey.count)
    if not alike.any():
        return scale
    values = np.copysign(survey.largest, survey.mean)[alike]
    return PinnedScale(scale.factors, scale.words, scale.bits, np.flatnonzero(alike), values)


def means_of(kernels: Kernels, sums: Sums, before: Array, unit: bool) -> Means:
    """`kernels.means`, with each constant column at its value."""
    means, scale = kernels.means(sums, before, unit), sums.scale
    if unit or not isinstance(scale, PinnedScale):
        return means
    means.centres[:, kernels.to_device(scale.columns)] = kernels.to_device(scale.values)
    moves = means.centres - before
    return means._replace(shift=float((moves * moves).sum()))
