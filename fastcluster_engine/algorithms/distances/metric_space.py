"""Named metrics as one of the pair kernels' own four, on float64 rows that are mapped to suit."""

import math
from bisect import bisect
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastcluster_engine.algorithms.distances.reductions import extremes
from fastcluster_engine.algorithms.survey import survey
from fastcluster_engine.blocks.memory import MemoryBlocks
from fastcluster_engine.kernels.protocol import Kernels
from fastcluster_engine.kernels.protocol.distance import Metric
from fastcluster_engine.kernels.runtime.jit import kernel

METRICS = {
    **dict.fromkeys(("euclidean", "l2"), Metric.EUCLIDEAN),
    **dict.fromkeys(("sqeuclidean", "cosine", "correlation"), Metric.SQUARED),
    **dict.fromkeys(("manhattan", "cityblock", "l1"), Metric.MANHATTAN),
    "chebyshev": Metric.CHEBYSHEV,
}
"""The metrics that the kernels have, by their names in SciPy and scikit-learn."""
ANGULAR = ("cosine", "correlation")
"""Those that are half the squared distance between rows of length one."""
MAPPED_METRICS = (*METRICS, "haversine")
"""Those that `as_metric_space` takes. Haversine distances rank as chords of the sphere do."""
_SAFE_MIN, _SAFE_MAX = 1e-100, 1e100
"""Sizes within these can neither underflow nor overflow a sum of squares."""


@dataclass(frozen=True)
class MetricSpace:
    """Rows whose distances under `metric`, times `factor`, are those that were asked for."""

    values: np.ndarray
    """A float64 copy in C order, which its user may overwrite."""
    metric: Metric
    factor: float = 1.0
    arcs: bool = False
    """Whether the rows are on the unit sphere, and the arcs between them were asked for instead."""

    @property
    def reduced_metric(self) -> Metric:
        """A metric that orders pairs alike, and takes no root."""
        return Metric.SQUARED if self.metric == Metric.EUCLIDEAN else self.metric

    def distances(self, reduced: Any, out: np.ndarray | None = None) -> Any:
        """The distances that were asked for, from those under `reduced_metric`.

        `out` may be `reduced` itself, which then need not be kept.
        """
        lengths = np.sqrt(reduced, out=out) if self.metric == Metric.EUCLIDEAN else reduced
        if self.arcs:
            return arcs_of(lengths, out)
        return (
            out if lengths is out and self.factor == 1 else np.multiply(lengths, self.factor, out)
        )

    def reduced_limit(self, radius: float) -> float:
        """The greatest finite reduced distance whose distance is at most `radius`."""

        def beyond(word: int) -> bool:  # Positive floats are in the order of their bits.
            return self.distances(np.int64(word).view(np.float64)) > radius

        words = range(np.float64(np.inf).view(np.int64))
        with np.errstate(over="ignore"):
            return float(np.int64(bisect(words, False, key=beyond) - 1).view(np.float64))


def checked_rows(kernels: Kernels, block: Any, unit: bool = False, copy: bool = True) -> np.ndarray:
    """A block as a float64 matrix on the host. Raises ValueError for a value that cannot do.

    With `unit`, rows have length one, to the bit as `prepare` scales them. Without `copy`, the
    block itself may be overwritten and returned.
    """
    rows = np.array(block, np.float64, order="C", copy=copy or None)
    low, high = extremes(rows)
    lengths = None
    if unit:
        _row_lengths(rows, lengths := np.empty(len(rows)))
    shortest = high - low if lengths is None else lengths.min()
    if not (shortest > _SAFE_MIN and high - low < _SAFE_MAX):
        survey(MemoryBlocks(block, kernels, unit=unit))  # It decides, and names what is wrong.
    return rows if lengths is None else np.multiply(rows, 1 / lengths[:, None], out=rows)


@kernel
def _row_lengths(values: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(values)):
        square = 0.0
        for value in values[i]:
            square += value * value
        out[i] = math.sqrt(square)


def standardised(rows: np.ndarray, first: int = 0) -> np.ndarray:
    """Overwrite finite rows, numbered from `first`, so that each has mean zero and length one."""
    ranges = np.ptp(rows, axis=1, keepdims=True)
    if not ranges.all():
        raise ValueError(f"Row {first + ranges.argmin()} of X is constant, so has no correlation.")
    rows -= rows.mean(axis=1, keepdims=True)
    rows /= ranges
    rows /= np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None]
    return rows


def on_sphere(rows: np.ndarray) -> np.ndarray:
    """Latitudes and longitudes, in radians, as points of the unit sphere."""
    if rows.shape[1] != 2:
        raise ValueError(
            "Haversine distance only valid in 2 dimensions, latitude and longitude in radians, but "
            f"X has {rows.shape[1]} columns."
        )
    (latitudes, longitudes), radii = rows.T, np.cos(rows[:, 0])
    return np.column_stack(
        (radii * np.cos(longitudes), radii * np.sin(longitudes), np.sin(latitudes))
    )


def arcs_of(chords: Any, out: np.ndarray | None = None) -> Any:
    """The great-circle distances between the ends of chords of the unit sphere."""
    return np.multiply(np.arcsin(np.minimum(chords / 2, 1)), 2, out)


def as_metric_space(
    kernels: Kernels, block: Any, metric: str, copy: bool = True, first: int = 0
) -> MetricSpace:
    """A block's rows, numbered from `first`, under one of `MAPPED_METRICS`."""
    rows = checked_rows(kernels, block, metric == "cosine", copy)
    if metric == "haversine":
        return MetricSpace(on_sphere(rows), Metric.EUCLIDEAN, arcs=True)
    rows = standardised(rows, first) if metric == "correlation" else rows
    return MetricSpace(rows, METRICS[metric], 0.5 if metric in ANGULAR else 1.0)
