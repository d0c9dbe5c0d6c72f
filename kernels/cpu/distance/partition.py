"""Sorting points and queries into cells by a quick k-means, so that searches can skip far ones.

Nothing here changes a result. `cells.py` has the bound that does the skipping.
"""

import math

import numpy as np

from fastcluster_engine.kernels.cpu.distance.cells import Partition
from fastcluster_engine.kernels.cpu.distance.knn import knn
from fastcluster_engine.kernels.cpu.distance.top_k_points import KeyTerms, KnnPoints
from fastcluster_engine.kernels.cpu.rows.prepared import DenseRows
from fastcluster_engine.kernels.generic.pair_packing import DIRECT_MAX_WIDTH
from fastcluster_engine.kernels.protocol.distance import Metric

_MIN_POINTS, _MIN_QUERIES = 8192, 4096
"""With fewer of either, sorting would take more than about a tenth of meeting all pairs."""
_CELL_POINTS, _MAX_CELLS_PER_ROOT, _MAX_CELLS = 256, 2, 2**14
"""m points get m / 256 cells, but no more than 2 sqrt(m)."""
_SAMPLED_PER_CELL, _ITERATIONS = 16, 2
_OUTLYING = 2.5
"""A query is searched for among other outliers if its square is this many times its cell's mean."""


def in_cells(
    rows: DenseRows, numbers: np.ndarray, points: KnnPoints, threads: int
) -> tuple[KnnPoints, np.ndarray, np.ndarray]:
    """The points to search, an order of the queries that keeps near ones together, and their cells.

    A small job gets the points as they are, which are one cell.
    """
    n, m = len(numbers), len(points.key_terms.numbers)
    if n < _MIN_QUERIES or m < _MIN_POINTS or rows.shape[1] <= DIRECT_MAX_WIDTH:
        return points, np.arange(n), np.zeros(n, np.int32)
    if points.in_cells is None:
        partition = _quick_kmeans(points.table, points.key_terms.numbers, threads)
        points.in_cells = KnnPoints(points.table, points.key_terms, 1.0, threads, partition)
    assert points.in_cells.partition
    centres, known, known_squares = points.in_cells.partition
    cells, squares = np.full(n, -1, np.int32), np.empty(n)
    if rows.block is points.table:
        cells, squares = known[numbers], known_squares[numbers]
    new = np.flatnonzero(cells < 0)
    squares[new], cells[new] = _nearest(rows, numbers[new], centres, threads)
    means = np.bincount(cells, np.sqrt(squares)) / np.maximum(np.bincount(cells), 1)
    ranks = cells + len(centres) * (squares > _OUTLYING * means[cells] ** 2)
    order = np.argsort(squares)
    return points.in_cells, order[np.argsort(ranks[order].astype(np.uint16), kind="stable")], cells


def _quick_kmeans(table: np.ndarray, numbers: np.ndarray, threads: int) -> Partition:
    """Of the rows with these numbers, which are in a scattered order."""
    rows, m = DenseRows(table), len(numbers)
    count = min(m // _CELL_POINTS, _MAX_CELLS_PER_ROOT * math.isqrt(m), _MAX_CELLS)
    centres, sample = table[numbers[:count]], numbers[: _SAMPLED_PER_CELL * count]
    for _ in range(_ITERATIONS):
        labels = _nearest(rows, sample, centres, threads)[1]
        sizes = np.bincount(labels)
        sizes = sizes[sizes > 0]
        sums = np.add.reduceat(table[sample[np.argsort(labels)]], sizes.cumsum() - sizes)
        centres = sums / sizes[:, None]
    cells, squares = np.full(len(table), -1, np.int32), np.empty(len(table))
    ascending = np.sort(numbers)
    squares[ascending], cells[ascending] = _nearest(rows, ascending, centres, threads)
    return Partition(centres, cells, squares)


def _nearest(
    rows: DenseRows, numbers: np.ndarray, centres: np.ndarray, threads: int
) -> tuple[np.ndarray, np.ndarray]:
    queries = KeyTerms.plain(rows.shape[0], label=-1)._replace(numbers=numbers)
    points = KnnPoints(centres, KeyTerms.plain(len(centres), label=0), 1.0, threads)
    squares, found = knn(rows, queries, np.arange(len(numbers)), points, Metric.SQUARED, 1, threads)
    return squares[:, 0], np.maximum(found[:, 0], 0)
