"""The `cpu` backend, assembled from its families of kernels."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from scipy.sparse import csr_array, csr_matrix

from fastcluster_engine.kernels.cpu.distance.family import CpuPairs
from fastcluster_engine.kernels.cpu.groups import CpuGroups
from fastcluster_engine.kernels.cpu.kmeans import CpuKMeans
from fastcluster_engine.kernels.cpu.labels import CpuLabels
from fastcluster_engine.kernels.cpu.minibatch import CpuBatches
from fastcluster_engine.kernels.cpu.moments import CpuMoments
from fastcluster_engine.kernels.cpu.sparse.family import SparseKernels
from fastcluster_engine.kernels.cpu.sparse.rows import SparseRows


class DenseKernels(CpuKMeans, CpuGroups, CpuLabels, CpuBatches, CpuMoments, CpuPairs):
    """The kernels for dense rows, and those that take no rows."""


def _by_rows(sparse_kernel: Callable[..., Any]) -> Any:
    """This method of `SparseKernels` for sparse rows, and its dense namesake for others."""
    dense_kernel = getattr(DenseKernels, sparse_kernel.__name__)

    @wraps(dense_kernel)
    def kernel(self: DenseKernels, rows: Any, *arguments: Any, **options: Any) -> Any:
        if isinstance(rows, (SparseRows, csr_array, csr_matrix)):
            return sparse_kernel(SparseKernels(self.threads), rows, *arguments, **options)
        return dense_kernel(self, rows, *arguments, **options)

    return kernel


class CpuKernels(DenseKernels):
    """The `cpu` backend. This is the only place that tells sparse rows from dense ones."""

    prepare = _by_rows(SparseKernels.prepare)
    take = _by_rows(SparseKernels.take)
    survey = _by_rows(SparseKernels.survey)
    nearest = _by_rows(SparseKernels.nearest)
    radius = _by_rows(SparseKernels.radius)
    distances = _by_rows(SparseKernels.distances)
    rounded_distances = _by_rows(SparseKernels.rounded_distances)
    distance_matrix = _by_rows(SparseKernels.distance_matrix)
    add_rows = _by_rows(SparseKernels.add_rows)
    lloyd = _by_rows(SparseKernels.lloyd)
    short_iterations = _by_rows(SparseKernels.short_iterations)
    assign_sides = _by_rows(SparseKernels.assign_sides)
    two_means = _by_rows(SparseKernels.two_means)
    minibatch_update = _by_rows(SparseKernels.minibatch_update)
    moments = _by_rows(SparseKernels.moments)
    project = _by_rows(SparseKernels.project)
    rmatmul = _by_rows(SparseKernels.rmatmul)
