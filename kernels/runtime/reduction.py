"""Cutting work into tasks whose results are large sums."""

import numpy as np

from fastcluster_engine.kernels.runtime import pool
from fastcluster_engine.kernels.runtime.arena import round_up

_CYCLES_PER_TOTAL = 80
"""A task's least work for each value of its result: some twenty times that of merging it."""


def summing_spans(count: int, cost: float, size: int, multiple: int = 1) -> list[tuple[int, int]]:
    """`pool.even_spans` for tasks that each make a result of `size` values."""
    least = round_up(int(_CYCLES_PER_TOTAL * size / cost) + 1, multiple)
    return longer_spans(count, cost, least, multiple)


def longer_spans(count: int, cost: float, least: int, multiple: int = 1) -> list[tuple[int, int]]:
    """`pool.even_spans`, for tasks that should have about `least` items if there are enough."""
    cuts = pool.even_spans(count, cost, multiple)
    if cuts[0][1] >= least or len(cuts) == 1:
        return cuts
    # A power of two of equal tasks divides evenly among most numbers of threads.
    step = round_up(-(-count // 2 ** max(count // least, 1).bit_length()), multiple)
    return [(start, min(count, start + step)) for start in range(0, count, step)]


def add_in_place(total: np.ndarray, more: np.ndarray) -> np.ndarray:
    """Merge two arrays of sums."""
    with np.errstate(all="ignore"):
        return np.add(total, more, out=total)
