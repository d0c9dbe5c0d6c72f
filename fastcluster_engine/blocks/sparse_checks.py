"""Checking the entries of a sparse matrix."""

import numpy as np

from fastcluster_engine.kernels.runtime.jit import kernel

_RUN_ROWS = 4096
"""Rows that are checked before giving up."""


@kernel
def is_canonical(starts: np.ndarray, columns: np.ndarray, width: int) -> bool:
    """Whether the rows' starts never fall, and each row's columns rise within `width`."""
    for first in range(0, len(starts) - 1, _RUN_ROWS):
        some, falls, outside = starts[first : first + _RUN_ROWS + 1], 0, False
        if not 0 <= some[0] <= some[-1] <= len(columns):
            return False
        for row in range(1, len(some)):  # A column may fall where a row starts.
            start, stop = np.uintp(some[row - 1]), np.uintp(some[row])
            if not some[row - 1] <= some[row] <= some[-1]:
                return False
            if start < stop:
                outside |= (columns[start] < 0) | (columns[stop - np.uintp(1)] >= width)
                falls -= some[row - 1] > some[0] and columns[start] <= columns[start - np.uintp(1)]
        run = columns[some[0] : some[-1]]
        later = run[1:]
        for at in range(len(later)):
            falls += later[at] <= run[at]
        if falls or outside:
            return False
    return True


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
