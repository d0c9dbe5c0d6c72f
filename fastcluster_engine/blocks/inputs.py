"""Whatever users pass as X, turned into Blocks. The only code that tells the kinds apart."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from fastcluster_engine.blocks.arrays import as_block
from fastcluster_engine.blocks.memory import MemoryBlocks
from fastcluster_engine.blocks.protocol import Blocks
from fastcluster_engine.blocks.sparse import SparseBlocks, as_csr
from fastcluster_engine.blocks.stream import Stream, StreamBlocks
from fastcluster_engine.kernels.protocol import Kernels
from fastcluster_engine.kernels.protocol.rows import Columns


@dataclass(frozen=True)
class Input:
    """Rows whose shape is known and valid, before a backend is chosen for them."""

    data: Any
    shape: tuple[int, int]

    def described(self, X: Any) -> Any:
        """What scikit-learn should read the column names and count from, given the original."""
        if isinstance(self.data, Stream) and self.data.columns is not None:
            import pyarrow

            return pyarrow.table({name: pyarrow.nulls(0) for name in self.data.columns})
        return X if isinstance(self.data, Columns) else self.data

    def whole(self, needed_by: str) -> Any:
        """The one block that holds every row, for an algorithm that cannot work block by block."""
        if isinstance(self.data, Stream):
            n, d = self.shape
            raise ValueError(
                f"{needed_by} needs all rows at once, so it cannot stream them. If these {n:,} x "
                f"{d:,} values fit in memory, pass X.to_numpy()."
            )
        return self.data

    def blocks(self, kernels: Kernels, sample_weight: Any = None, unit: bool = False) -> Blocks:
        weights = None if sample_weight is None else _weights(sample_weight, self.shape[0])
        if isinstance(self.data, Stream):
            return StreamBlocks(self.data, kernels, weights, unit)
        kind = SparseBlocks if sparse.issparse(self.data) else MemoryBlocks
        return kind(self.data, kernels, weights, unit)


def as_input(X: Any, allow_sparse: bool = False) -> Input:
    """Recognise `X` and check its shape, without reading its values."""
    if sparse.issparse(X):
        if not allow_sparse:
            raise TypeError(
                "Sparse input is supported by the k-means family and PCA, but not here. Convert "
                "it with X.toarray(), or reduce it with PCA first."
            )
        shape = _checked_shape(X.shape)
        return Input(as_csr(X), shape)
    data = X if isinstance(X, Stream) else as_block(X)
    return Input(data, _checked_shape(data.shape))


def _checked_shape(shape: tuple[int, ...]) -> tuple[int, int]:
    if len(shape) != 2:
        raise ValueError(
            f"Expected 2D array, got {len(shape)}D array of shape {shape} instead. Reshape your "
            "data with X.reshape(-1, 1) if it is one column, or X.reshape(1, -1) if it is one row."
        )
    for size, name in zip(shape, ("sample", "feature"), strict=True):
        if size == 0:
            raise ValueError(
                f"Found array with 0 {name}(s) (shape={shape}) while a minimum of 1 is required."
            )
    return shape[0], shape[1]


def _weights(sample_weight: Any, count: int) -> np.ndarray:
    weights = np.asarray(sample_weight, np.float64)
    if weights.shape not in ((), (count,)):
        raise ValueError(f"sample_weight.shape == {weights.shape}, expected {(count,)}.")
    weights = np.require(
        weights if weights.ndim else np.full(count, weights), requirements=["C", "A", "W"]
    )
    if not (weights.min() >= 0 and weights.max() < np.inf):
        row = np.argmin((weights >= 0) & (weights < np.inf))
        raise ValueError(
            f"sample_weight must be finite and not negative: row {row} has {weights[row]}."
        )
    if not weights.any():
        raise ValueError("sample_weight is zero for every row; at least one must be non-zero.")
    return weights
