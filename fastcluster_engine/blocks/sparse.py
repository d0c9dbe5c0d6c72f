"""SciPy's sparse matrices, which are never made dense whole."""

from typing import Any

import numpy as np
from scipy import sparse

from fastcluster_engine.blocks.memory import MemoryBlocks
from fastcluster_engine.blocks.sparse_checks import has_repeats, is_canonical
from fastcluster_engine.blocks.sparse_formats import require_compressed, require_convertible
from fastcluster_engine.kernels.runtime.jit import read_only

_MOST_COLUMNS = 2**31 - 1


def as_csr(X: Any) -> sparse.csr_array:
    """`X` as valid CSR in which no row names a column twice. Such a matrix's arrays are shared."""
    if X.ndim != 2:
        return X  # For the caller to refuse by its shape.
    if X.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: X has the type {X.dtype}.")
    if X.shape[1] > _MOST_COLUMNS:
        raise ValueError(
            f"X has {X.shape[1]:,} columns, and at most {_MOST_COLUMNS:,} are supported."
        )
    require_convertible(X)
    matrix = sparse.csr_array(X)
    # Kernels trust the indices. NumPy's checks would add half to labelling by 8 centres.
    native = all(array.dtype.isnative for array in (matrix.indptr, matrix.indices, matrix.data))
    canonical = native and is_canonical(*_structure(matrix), matrix.shape[1])
    if not canonical:
        require_compressed(matrix, *matrix.shape)
    if matrix.dtype.itemsize > 8:
        matrix = matrix.copy().astype(np.float64)
    if canonical:
        matrix.has_canonical_format = True
        return matrix
    matrix.check_format()  # Which also puts the arrays in native byte order.
    if not matrix.has_canonical_format:
        seen = np.zeros(matrix.shape[1], matrix.indptr.dtype)
        if has_repeats(*_structure(matrix), seen):
            matrix = matrix.copy()
            matrix.sum_duplicates()
    return matrix


def _structure(matrix: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
    return read_only(matrix.indptr), read_only(matrix.indices)


class SparseBlocks(MemoryBlocks):
    """`Blocks` over what `as_csr` returns."""

    def fetch(self, numbers: np.ndarray) -> tuple[sparse.csr_array, np.ndarray]:
        rows = self._data[numbers].astype(np.float64, copy=False)
        rows.eliminate_zeros()
        rows.sort_indices()
        if self.unit:  # `bincount` adds in order, as the deciding distance does.
            owners = np.arange(len(numbers)).repeat(np.diff(rows.indptr))
            rows.data *= 1 / np.sqrt(np.bincount(owners, rows.data * rows.data)[owners])
        return rows, self._weights_of(numbers)
