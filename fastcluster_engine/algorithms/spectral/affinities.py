"""Matrices of affinities, from neighbours or from distances."""

import numpy as np
from scipy import sparse

from fastcluster_engine.algorithms.distances.metric_space import MetricSpace
from fastcluster_engine.algorithms.spectral.graphs import in_strips
from fastcluster_engine.kernels.protocol import Kernels


def neighbour_affinity(neighbours: np.ndarray) -> sparse.csr_matrix:
    """1 where two rows each list the other among their `neighbours`, and 1/2 where one does."""
    n, k = neighbours.shape
    halves, starts = np.full(n * k, 0.5), np.arange(0, n * k + 1, k)
    lists = sparse.csr_matrix((halves, np.sort(neighbours).ravel(), starts), (n, n))
    return lists + lists.T


def exponential_affinity(
    kernels: Kernels, space: MetricSpace, gamma: float, threads: int
) -> np.ndarray:
    """exp(-gamma * distance), where a Euclidean distance is squared."""
    n = len(space.values)
    matrix = kernels.group_distances(space.values, np.arange(n + 1), None, space.reduced_metric)
    np.fill_diagonal(matrix, 0)

    @np.errstate(over="ignore", under="ignore")
    def strip(start: int, stop: int) -> None:
        np.exp(matrix[start:stop] * -gamma, out=matrix[start:stop])

    in_strips(strip, n, n * n, threads)
    return matrix
