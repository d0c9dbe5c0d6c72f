"""Rows of zeros that have no weight, under metric="cosine".

Such a row counts for nothing, but scaled to length one it would be NaN, and so would every sum
that it is added to. It is read as the first axis instead: an ordinary row of weight zero.
"""

from typing import Any

import numpy as np
from scipy import sparse

from fastcluster_engine.blocks.outputs import on_host
from fastcluster_engine.kernels.protocol.rows import Columns

_PIECE_VALUES = 2**20
"""Values that are searched at a time."""


def with_directions(block: Any, weights: np.ndarray | None) -> Any:
    """The block, or if it has such rows a copy in which their first value is one."""
    if weights is None or weights.all():
        return block
    blank = _zero_rows(block, np.flatnonzero(weights == 0))
    if not len(blank):
        return block
    if sparse.issparse(block):
        places = np.array([blank, 0 * blank], block.indptr.dtype)
        return block + sparse.csr_array((np.ones(len(blank), block.dtype), places), block.shape)
    if isinstance(block, Columns):
        first = block.arrays[0].copy()
        first[blank] = 1
        return Columns((first, *block.arrays[1:]))
    block = block.copy()
    block[blank, 0] = 1
    return block


def _zero_rows(block: Any, numbers: np.ndarray) -> np.ndarray:
    """Those of the rows with these numbers that are all zeros."""
    if sparse.issparse(block):
        return numbers[(block[numbers] != 0).sum(axis=1) == 0]
    runs = np.array_split(numbers, 1 + len(numbers) * block.shape[1] // _PIECE_VALUES)
    return np.concatenate([run[~np.asarray(on_host(block[run])).any(axis=1)] for run in runs])
