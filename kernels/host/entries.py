"""Checking the entries of a sparse matrix."""

import numpy as np

from fastcluster_engine.kernels.jit import kernel


@kernel
def has_repeats(starts: np.ndarray, columns: np.ndarray, seen: np.ndarray) -> bool:
    """Whether a row of a valid CSR matrix names a column twice. `seen` is d zeros."""
    repeats = False
    for row in range(1, len(starts)):
        for at in range(np.uintp(starts[row - 1]), np.uintp(starts[row])):
            column = np.uintp(columns[at])
            repeats |= seen[column] == row
            seen[column] = row
    return repeats
