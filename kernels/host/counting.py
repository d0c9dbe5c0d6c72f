"""Counting pairs of labels."""

import numpy as np

from fastcluster_engine.kernels.jit import kernel


@kernel
def count_pairs(
    first: np.ndarray, second: np.ndarray, lows: tuple[int, int], table: np.ndarray
) -> None:
    """Add one to `table[first[i] - lows[0], second[i] - lows[1]]` for each i, unchecked."""
    for i in range(len(first)):
        table[np.uintp(first[i] - lows[0]), np.uintp(second[i] - lows[1])] += 1
