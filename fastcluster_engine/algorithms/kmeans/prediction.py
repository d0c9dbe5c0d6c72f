"""Steps that give a fitted model's answers for one block.

`limit` is the squared distance beyond which a row belongs to no cluster, and is labelled -1.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastcluster_engine.algorithms.survey import raise_bad_value, squares_from
from fastcluster_engine.blocks.protocol import Block
from fastcluster_engine.kernels.protocol.distance import Centres, Metric
from fastcluster_engine.kernels.protocol.rows import Array

Measure = Callable[[Block], tuple[Array, Array]]
"""A step that gives labels, and squared distances from those centres."""


def own_centre(
    block: Block, labeller: Callable[[Block], Array], centres: Centres, limit: float, exact: bool
) -> tuple[Array, Array]:
    """A `Measure` of each row's own centre: to rounding, unless `exact` or there is a limit."""
    labels, kernels = labeller(block), block.kernels
    distances = kernels.distances if exact or limit < math.inf else kernels.rounded_distances
    return within(limit, labels, distances(block.rows, centres, labels))


def nearest_centres(
    block: Block, centres: Centres, count: int, limit: float, unit: bool
) -> tuple[Array, Array]:
    """A `Measure` of each row's `count` nearest centres."""
    require_finite_rows(block, unit)
    return within(limit, *block.kernels.knn(block.rows, centres, count, Metric.SQUARED))


def within(limit: float, labels: Array, squares: Array) -> tuple[Array, Array]:
    """The same arrays, with -1 written over each label that is beyond the limit."""
    if limit < math.inf:
        labels[squares > limit] = -1
    return labels, squares


def require_finite_rows(block: Block, unit: bool) -> None:
    """Raise ValueError for a row that has no finite distances, before a kernel that needs them."""
    if not squares_from(block, block.kernels.xp.zeros((1, block.rows.shape[1]))).max() < np.inf:
        raise_bad_value(block, unit)


def labels(block: Block, measure: Measure) -> Array:
    """Each row's label."""
    return measure(block)[0]


def inertia(block: Block, measure: Measure) -> float:
    """The weighted sum of the squared distances of rows that have a label."""
    return total_cost(*measure(block), block.weights)


def total_cost(labels: Array, squares: Array, weights: Array | None = None) -> float:
    """`inertia`, given the results of a `Measure`, which it overwrites."""
    squares[labels < 0] = 0
    return float((squares if weights is None else squares * weights).sum())


def assign(block: Block, measure: Measure, unit: bool) -> tuple[Array, Array]:
    """Labels and distances."""
    labels, squares = measure(block)
    return labels, as_distances(squares, unit, block.kernels.xp)


def as_distances(squares: Array, unit: bool, xp: Any = np) -> Array:
    """Overwrite squares with their roots, or between unit vectors with one minus the cosine."""
    return xp.multiply(squares, 0.5, out=squares) if unit else xp.sqrt(squares, out=squares)


def transform(block: Block, centres: Centres, dtype: np.dtype, unit: bool) -> Array:
    """Each row's distance from every centre."""
    matrix = block.kernels.distance_matrix(block.rows, centres.values, dtype, root=not unit)
    if not block.kernels.xp.isfinite(matrix[:, 0]).all():
        raise_bad_value(block, unit)
    return as_distances(matrix, unit, block.kernels.xp) if unit else matrix
