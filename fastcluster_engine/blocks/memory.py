"""Rows in this process's memory: one block, which the backend divides as it sees fit."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fastcluster_engine.blocks.local import LocalBlocks
from fastcluster_engine.blocks.protocol import Block
from fastcluster_engine.kernels.protocol import Kernels
from fastcluster_engine.kernels.protocol.rows import Columns


class MemoryBlocks(LocalBlocks):
    """`Blocks` over anything that the backend can prepare."""

    def __init__(
        self, data: Any, kernels: Kernels, weights: np.ndarray | None = None, unit: bool = False
    ) -> None:
        self.shape, self.kernels, self.unit = data.shape, kernels, unit
        self._weights = weights
        if isinstance(data, Columns):
            types = [array.dtype for array in data.arrays]
            row_bytes, common = sum(t.itemsize for t in types), np.result_type(*set(types))
        else:
            row_bytes, common = data.dtype.itemsize * data.size // self.shape[0], data.dtype
        self.dtype = np.dtype(np.float32 if common.type is np.float32 else np.float64)
        placed = None if weights is None else kernels.to_device(weights)
        self._block = Block(kernels, kernels.prepare(data, unit), placed, 0, row_bytes // 2)

    def __iter__(self) -> Iterator[Block]:
        return iter((self._block,))

    def take(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        weights = np.ones(len(numbers)) if self._weights is None else self._weights[numbers]
        return self.kernels.take(self._block.rows, numbers), weights
