"""Rows in this process's memory: one block, which the backend divides as it sees fit."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fastcluster_engine.blocks.arrays import common_type, result_type
from fastcluster_engine.blocks.local import LocalBlocks
from fastcluster_engine.blocks.protocol import Block, Blocks, Summary
from fastcluster_engine.kernels.protocol import Kernels
from fastcluster_engine.kernels.protocol.rows import arithmetic_type, row_bytes


class MemoryBlocks(LocalBlocks):
    """`Blocks` over anything that the backend can prepare."""

    def __init__(
        self, data: Any, kernels: Kernels, weights: np.ndarray | None = None, unit: bool = False
    ) -> None:
        self.shape, self.kernels, self.unit = data.shape, kernels, unit
        self._data, self._weights = data, weights
        self.dtype = result_type(common_type(data))
        self.arithmetic = arithmetic_type(common_type(data), on_card=kernels.xp is not np)
        placed = None if weights is None else kernels.to_device(weights)
        self._block = Block(kernels, kernels.prepare(data, unit), placed, 0, row_bytes(data) // 2)

    def visit(self, step: Callable[[Block], Summary]) -> Iterator[Summary]:
        return iter((step(self._block),))

    def resident(self) -> Block:
        return self._block

    def take(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.kernels.take(self._block.rows, numbers), self._weights_of(numbers)

    def subset(self, numbers: np.ndarray, weights: np.ndarray | None = None) -> Blocks:
        weights = self._subset_weights(numbers, weights)
        data = self._data
        adjacent = isinstance(data, np.ndarray) and data.flags.c_contiguous and data.flags.aligned
        # `take` is the faster, but would first copy any other array whole.
        rows = data.take(numbers, axis=0) if adjacent else data[numbers]
        return type(self)(rows, self.kernels, weights, self.unit)
