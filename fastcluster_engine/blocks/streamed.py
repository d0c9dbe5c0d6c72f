"""A `Stream` as Blocks."""

from collections.abc import Callable, Iterator
from contextlib import closing

import numpy as np

from fastcluster_engine.blocks.arrays import result_type
from fastcluster_engine.blocks.directions import with_directions
from fastcluster_engine.blocks.files.lease import is_leased
from fastcluster_engine.blocks.hashing import digest
from fastcluster_engine.blocks.local import LocalBlocks
from fastcluster_engine.blocks.memory import MemoryBlocks
from fastcluster_engine.blocks.protocol import Block, Blocks, Summary
from fastcluster_engine.blocks.stream import Stream, Values
from fastcluster_engine.kernels.protocol import Kernels
from fastcluster_engine.kernels.protocol.rows import Columns, row_bytes, unit_rows
from fastcluster_engine.kernels.runtime.pool import default_threads


class StreamBlocks(LocalBlocks):
    """`Blocks` over a `Stream`."""

    def __init__(
        self, stream: Stream, kernels: Kernels, weights: np.ndarray | None, unit: bool
    ) -> None:
        self.shape, self.kernels, self.unit = stream.shape, kernels, unit
        self.dtype = result_type(stream.dtype)
        self._stream, self._weights = stream, weights
        self._threads: int = getattr(kernels, "threads", None) or default_threads()
        self._seen: dict[int, tuple[int, int | None]] = {}
        """By first row, each block's length and checksum on the first pass."""
        self._kept: list[Block] = []

    def visit(self, step: Callable[[Block], Summary]) -> Iterator[Summary]:
        if self._kept:
            yield from map(step, self._kept)
            return
        # A stream's only block is kept, and so cannot be borrowed.
        borrow = len(self._stream.parts) > 1
        with closing(self._stream.blocks(self._threads, borrow)) as blocks:
            yield from map(step, self._prepared(blocks))

    def take(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if len(self._kept) == 1:
            return self.kernels.take(self._kept[0].rows, numbers), self._weights_of(numbers)
        rows = self._stream.take(numbers, self._threads)
        weights = self._weights_of(numbers)
        return unit_rows(with_directions(rows, weights)) if self.unit else rows, weights

    def subset(self, numbers: np.ndarray, weights: np.ndarray | None = None) -> Blocks:
        rows = self._stream.take(numbers, self._threads, self.dtype)
        rows = with_directions(rows, self._weights_of(numbers)) if self.unit else rows
        return MemoryBlocks(rows, self.kernels, self._subset_weights(numbers, weights), self.unit)

    def _prepared(self, blocks: Iterator[Values]) -> Iterator[Block]:
        kernels, kept, first = self.kernels, [], 0
        for values in blocks:
            size, weights = values.shape[0], None
            keep = self._stream.cache or size == self.shape[0]
            if not keep:
                self._require_same(first, values)
            if self._weights is not None:
                own = self._weights[first : first + size]
                values = with_directions(values, own) if self.unit else values
                weights = kernels.to_device(own)
            spare = row_bytes(values) // 2 if keep else 0
            block = Block(kernels, kernels.prepare(values, self.unit), weights, first, spare)
            if keep:
                kept.append(block)
            yield block
            first += size
        self._kept = kept
        self.checks = self._stream.checks if kept and not self._stream.cache else ()

    def _require_same(self, first: int, values: Values) -> None:
        """Refuse a block that differs from that of the first pass, whose state it would be given.

        A file's times miss writes through a memory map that is already open. A file that could be
        leased had no such writer, and so needs no checksum.
        """
        size, before = self._seen.get(first, (values.shape[0], None))
        checksum = None
        if before is not None or not is_leased(values):
            arrays = values.arrays if isinstance(values, Columns) else [values.ravel("K")]
            checksum = hash(tuple(map(digest, arrays)))
        if size != values.shape[0] or before not in (None, checksum):
            raise ValueError(f"X changed while it was read: see the block at row {first}.")
        self._seen[first] = size, checksum
