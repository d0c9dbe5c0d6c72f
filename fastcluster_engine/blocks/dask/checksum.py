"""Telling whether a block that Dask computed again is the block that it computed before."""

import weakref
from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy import sparse

from fastcluster_engine.backends import dispatching
from fastcluster_engine.blocks.hashing import digest
from fastcluster_engine.blocks.inputs import as_values
from fastcluster_engine.blocks.outputs import on_host
from fastcluster_engine.kernels.protocol.rows import Columns

_known: dict[int, int] = {}
"""The checksums of live chunks, by `id`. Dask never changes one, so each is read once."""


@dispatching
def checksum(values: Any, weights: np.ndarray | None) -> tuple[int, int]:
    """The checksum of a block's rows, and that of its weights."""
    return _checksum(values), 0 if weights is None else _checksum(weights)


def _checksum(chunk: Any) -> int:
    if (key := id(chunk)) not in _known:
        _known[key] = hash(tuple(map(digest, _arrays(chunk))))
        weakref.finalize(chunk, _known.pop, key, None)
    return _known[key]


def _arrays(chunk: Any) -> Iterable[np.ndarray]:
    """Its values, in an order that does not depend on how they lie in memory."""
    block = as_values(chunk)
    if sparse.issparse(block):
        return block.indptr, block.indices, block.data
    if isinstance(block, Columns):
        return block.arrays
    return block.T if hasattr(chunk, "columns") else [on_host(block)]
