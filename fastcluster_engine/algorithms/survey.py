"""The passes that validate the rows, and learn their range, mean and scatter."""

import operator
from dataclasses import dataclass, replace
from functools import partial
from typing import NoReturn

import numpy as np

from fastcluster_engine.algorithms.kmeans.clusters import round_to_24_bits
from fastcluster_engine.blocks.protocol import Block, Blocks
from fastcluster_engine.kernels.fixed_point import FixedPoint
from fastcluster_engine.kernels.generic.means import means_of, no_sums, with_huge_columns
from fastcluster_engine.kernels.protocol.distance import Centres
from fastcluster_engine.kernels.protocol.kmeans import Sums
from fastcluster_engine.kernels.protocol.moments import DOUBLE, Moments
from fastcluster_engine.kernels.protocol.rows import Array, ColumnStats
from fastcluster_engine.memory import COLUMN_BYTES, require_memory

LARGEST, SMALLEST = 1e152, 1e-152
"""Beyond these, squares leave the range of float64."""
_SEARCHED_VALUES = 2**18
"""Values fetched at a time while looking for a bad one."""


@dataclass(frozen=True)
class DataStats:
    """The columns' survey, and the range of the weights above zero."""

    columns: ColumnStats
    lightest: float
    heaviest: float
    weighted_rows: int
    """How many rows have a weight above zero."""
    weighted_scatter: float | None = None
    """The sum of those rows' squared distances from their own mean, if there are other rows."""

    def merge(self, other: "DataStats") -> "DataStats":
        return DataStats(
            self.columns.merge(other.columns),
            min(self.lightest, other.lightest),
            max(self.heaviest, other.heaviest),
            self.weighted_rows + other.weighted_rows,
        )

    @property
    def variance(self) -> float:
        """The columns' mean variance, rounded so as not to depend on the order of summing.

        Rows of weight zero are left out, since a fill value in one would loosen every tolerance.
        """
        scatter = self.weighted_scatter
        scatter = self.columns.scatter.sum() if scatter is None else scatter
        return float(round_to_24_bits(scatter / self.weighted_rows)) / len(self.columns.scatter)

    def fixed_point(self, blocks: Blocks) -> FixedPoint:
        """A scale in which sums of the weighted rows lose nothing."""
        unweighted = self.lightest == self.heaviest == 1 and not blocks.unit
        precision = 24 if unweighted and blocks.dtype == np.float32 else 53
        largest = np.concatenate((self.columns.largest, (1.0,))) * self.heaviest
        smallest = np.concatenate((self.columns.smallest, (1.0,))) * self.lightest
        scale = FixedPoint.spanning(
            largest, np.maximum(smallest, 5e-324), precision, blocks.shape[0]
        )
        # Sums of equal float32 values are exact in float64, and so are their means.
        return scale if precision == 24 or blocks.unit else with_huge_columns(scale, self.columns)


def survey(blocks: Blocks) -> DataStats:
    """Read every row once. Raises ValueError, naming a row and column, for a bad value."""
    what = f"Surveying {blocks.shape[1]:,} columns"
    instead = "Drop the empty ones, or hash them to fewer."
    require_memory(COLUMN_BYTES * blocks.shape[1], what, instead)
    stats = blocks.fold(partial(_survey, unit=blocks.unit), DataStats.merge)
    largest = float(stats.columns.largest.max())
    if 0 < largest < SMALLEST:
        raise ValueError(
            f"The largest value in X is {largest:.3g}, so squared distances would underflow "
            "float64. Rescale X."
        )
    if largest**2 * max(1.0, stats.heaviest) * blocks.shape[0] * blocks.shape[1] > 4e307:
        raise ValueError(
            f"Sums of squares would overflow float64: X has values up to {largest:.3g}, and "
            f"weights up to {stats.heaviest:.3g}. Rescale them."
        )
    if 0 < stats.weighted_rows < blocks.shape[0]:
        return replace(stats, weighted_scatter=_weighted_scatter(blocks, stats))
    return stats


def moments_of(blocks: Blocks, arithmetic: np.dtype = DOUBLE, diagonal: bool = False) -> Moments:
    """The weighted mean and scatter of all the rows, on the backend. They are not validated."""
    return blocks.fold(partial(_moments, arithmetic=arithmetic, diagonal=diagonal), Moments.merge)


def _moments(block: Block, arithmetic: np.dtype, diagonal: bool) -> Moments:
    return block.kernels.moments(block.rows, block.weights, arithmetic, diagonal)


def _weighted_scatter(blocks: Blocks, stats: DataStats) -> float:
    kernels, scale = blocks.kernels, replace(stats, lightest=1, heaviest=1).fixed_point(blocks)
    sums = blocks.fold(partial(_sum_weighted, scale=scale), Sums.merge)
    mean = means_of(kernels, sums, kernels.xp.zeros((1, blocks.shape[1])), False).centres
    return blocks.fold(partial(_squares_of_weighted, mean=mean), operator.add)


def squares_from(block: Block, point: Array) -> Array:
    """Each row's squared distance, to rounding, from a (1, d) point on the backend."""
    labels = block.kernels.xp.zeros(block.rows.shape[0], np.int32)
    return block.kernels.rounded_distances(block.rows, Centres(point), labels)


def _has_weight(block: Block) -> Array:
    assert block.weights is not None
    return block.weights > 0


def _sum_weighted(block: Block, scale: FixedPoint) -> Sums:
    sums = no_sums(block.kernels, 1, scale)
    block.kernels.add_rows(block.rows, None, _has_weight(block).astype(np.int32) - 1, sums)
    return sums


def _squares_of_weighted(block: Block, mean: Array) -> float:
    return float((squares_from(block, mean) * _has_weight(block)).sum())


def _survey(block: Block, unit: bool) -> DataStats:
    columns, weights = block.kernels.survey(block.rows), block.weights
    largest = columns.largest.max()
    if not (largest <= LARGEST and np.isfinite(columns.mean).all()):
        raise_bad_value(block, unit)
    if weights is None:
        return DataStats(columns, 1.0, 1.0, columns.count)
    positive = weights > 0
    lightest = block.kernels.xp.where(positive, weights, np.inf).min()
    return DataStats(columns, float(lightest), float(weights.max()), int(positive.sum()))


def raise_bad_value(block: Block, unit: bool) -> NoReturn:
    """Raise the error for a block that a kernel found to hold a bad value."""
    kernels, d = block.kernels, block.rows.shape[1]
    squares = kernels.to_host(squares_from(block, kernels.xp.zeros((1, d))))
    suspects, step = np.flatnonzero(~(squares < LARGEST**2)), max(1, _SEARCHED_VALUES // d)
    for start in range(0, len(suspects), step):
        values = kernels.take(block.rows, suspects[start : start + step])
        for row, column in np.argwhere(~(np.abs(values) <= LARGEST))[:1]:
            value, number = values[row, column], block.first + suspects[start + row]
            if unit:
                raise ValueError(
                    f"Row {number} of X has no direction, which metric='cosine' needs: it is all "
                    f"zeros, or has NaN, infinity or an extreme value in column {column}."
                )
            kind = "NaN" if np.isnan(value) else "infinity" if np.isinf(value) else None
            what = kind or f"{value:.3g}, whose square is too large for float64,"
            raise ValueError(f"Input X contains {what} at row {number}, column {column}.")
    raise ValueError("Squared distances between X and the model overflow float64. Rescale X.")
