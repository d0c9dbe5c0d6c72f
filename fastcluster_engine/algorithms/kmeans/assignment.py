"""Steps that measure one block against centres."""

import operator
from functools import partial

from fastcluster_engine.algorithms.survey import raise_bad_value
from fastcluster_engine.blocks.protocol import Block, Blocks
from fastcluster_engine.kernels.protocol.distance import Centres
from fastcluster_engine.kernels.protocol.rows import Array


def nearest(block: Block, centres: Centres, unit: bool) -> Array:
    """Each row's nearest centre. Raises ValueError for a row that has none."""
    labels = block.kernels.nearest(block.rows, centres)
    if labels.min() < 0:
        raise_bad_value(block, unit)
    return labels


def costs(block: Block, centres: Centres, labels: Array) -> Array:
    """Each row's weight times its squared distance from its centre."""
    return _weighted(block, block.kernels.distances(block.rows, centres, labels))


def rounded_costs(block: Block, centres: Centres, labels: Array) -> Array:
    """`costs`, to rounding."""
    return _weighted(block, block.kernels.rounded_distances(block.rows, centres, labels))


def total_cost(block: Block, centres: Centres, labels: Array) -> float:
    """The sum of `costs`, to rounding."""
    return float(rounded_costs(block, centres, labels).sum())


def _weighted(block: Block, distances: Array) -> Array:
    if block.weights is not None:
        distances *= block.weights
    return distances


def _inertia(block: Block, centres: Centres, unit: bool) -> float:
    return total_cost(block, centres, nearest(block, centres, unit))


def inertia(blocks: Blocks, centres: Centres) -> float:
    """The weighted sum of squared distances to the nearest centres."""
    return blocks.fold(partial(_inertia, centres=centres, unit=blocks.unit), operator.add)
