"""Sparse rows on the CPU."""

from typing import Any

from scipy.sparse import csr_array, csr_matrix

from fastcluster_engine.kernels.cpu.sparse.family import SparseKernels
from fastcluster_engine.kernels.cpu.sparse.rows import SparseRows


def _by_rows(name: str) -> Any:
    def method(self: Any, rows: Any, *arguments: Any, **options: Any) -> Any:
        sparse = isinstance(rows, (SparseRows, csr_array, csr_matrix))
        kernels = SparseKernels(self.threads) if sparse else super(CpuSparse, self)
        return getattr(kernels, name)(rows, *arguments, **options)

    return method


class CpuSparse:
    """Stands before the dense families, and sends sparse rows to their own kernels."""

    prepare, take, survey = _by_rows("prepare"), _by_rows("take"), _by_rows("survey")
    nearest, radius = _by_rows("nearest"), _by_rows("radius")
    distances, rounded_distances = _by_rows("distances"), _by_rows("rounded_distances")
    lloyd, add_rows = _by_rows("lloyd"), _by_rows("add_rows")
    halve, split, minibatch_update = (
        _by_rows("halve"),
        _by_rows("split"),
        _by_rows("minibatch_update"),
    )
    distances_within, distance_matrix = _by_rows("distances_within"), _by_rows("distance_matrix")
