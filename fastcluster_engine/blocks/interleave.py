"""Turning a block of many columns into rows, which the other kernels read about twice as fast."""

from functools import partial

import numpy as np

from fastcluster_engine.kernels.protocol.rows import Columns
from fastcluster_engine.kernels.runtime.jit import kernel
from fastcluster_engine.kernels.runtime.loads import load_four_columns
from fastcluster_engine.kernels.runtime.parallel import parallel_for
from fastcluster_engine.kernels.runtime.simd import load, store
from fastcluster_engine.kernels.runtime.target import FLOATS

_FEWEST_COLUMNS = 32
"""The hardware follows fewer columns than this at once, so they are read as fast where they are."""
_RUN_ROWS = 256
"""Rows moved at a time. They stay in the second-level cache until all of their columns are in."""
_MOVED_AS = {np.dtype(np.float32): np.int32, np.dtype(np.float64): np.float64}


@kernel
def _interleave(addresses: np.ndarray, out: np.ndarray, start: int, stop: int) -> None:
    """Fill `out[start:stop]` from the contiguous columns at `addresses`.

    `out` is at least (4, FLOATS). The last tile each way overlaps the one before.
    """
    n, d = out.shape
    for top in range(start, stop, _RUN_ROWS):
        for across in range(0, d, FLOATS):
            left = min(across, d - FLOATS)
            columns = load(addresses, left, FLOATS)
            for down in range(top, min(top + _RUN_ROWS, stop), 4):
                first = min(down, n - 4)
                four = load_four_columns(out, columns, first)
                for i in range(4):
                    store(out, (first + i) * d + left, four[i])


def by_rows(block: np.ndarray | Columns, threads: int) -> np.ndarray | Columns:
    """A copy as a matrix, if the block is many plain columns of one type. Otherwise, the block."""
    n, d = block.shape
    if not isinstance(block, Columns) or d < _FEWEST_COLUMNS or n < 4:
        return block
    columns, dtype = block.arrays, block.arrays[0].dtype
    if dtype not in _MOVED_AS or any(c.dtype != dtype or not c.flags.c_contiguous for c in columns):
        return block
    addresses, out = np.array([c.ctypes.data for c in columns]), np.empty((n, d), _MOVED_AS[dtype])
    parallel_for(partial(_interleave, addresses, out), range(n), d, threads, _RUN_ROWS)
    return out.view(dtype)
