"""Small facts about clusters, computed so that every backend and input makes the same choices."""

from collections.abc import Iterator

import numpy as np

from fastcluster_engine.blocks.protocol import Block
from fastcluster_engine.kernels.fixed_point import FixedPoint
from fastcluster_engine.kernels.generic.means import no_sums
from fastcluster_engine.kernels.protocol import Kernels
from fastcluster_engine.kernels.protocol.kmeans import Sums
from fastcluster_engine.kernels.protocol.rows import Array

_MAX_PAIRS = 2**20
"""Distances between centres held at a time."""


def round_to_24_bits(values: np.ndarray | float) -> np.ndarray:
    """Rounded to 24 bits, so that no choice depends on the order in which they were summed."""
    fractions, exponents = np.frexp(values)
    return np.ldexp(fractions.astype(np.float32).astype(np.float64), exponents)


def sum_rows(block: Block, labels: Array, k: int, scale: FixedPoint) -> Sums:
    """The exact sum of the rows under each label but -1."""
    sums = no_sums(block.kernels, k, scale)
    block.kernels.add_rows(block.rows, block.weights, labels, sums)
    return sums


def squared_distances(
    some: np.ndarray, centres: np.ndarray, kernels: Kernels
) -> Iterator[tuple[slice, np.ndarray]]:
    """Runs of `some` points, each with its squared distances to all of the centres."""
    points, step = kernels.to_device(centres), max(1, _MAX_PAIRS // len(centres))
    for start in range(0, len(some), step):
        span = slice(start, start + step)
        squares = kernels.distance_matrix(
            kernels.prepare(some[span]), points, np.dtype(float), False
        )
        yield span, kernels.to_host(squares)


def neighbours(
    centres: np.ndarray, asked: np.ndarray, count: int, kernels: Kernels
) -> tuple[np.ndarray, np.ndarray]:
    """Each asked centre's nearest others, by rank; and its squared distance from the nearest."""
    found = np.empty((min(count, len(centres) - 1), len(asked)), np.int32)
    least = np.empty(len(asked))
    for span, exact in squared_distances(centres[asked], centres, kernels):
        squares, places, last = round_to_24_bits(exact), np.arange(len(exact)), asked[span]
        for rank in found:
            squares[places, last] = np.inf
            rank[span] = last = squares.argmin(axis=1)
        least[span] = round_to_24_bits(exact[places, found[0, span]])
    return found, least
