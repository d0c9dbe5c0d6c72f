"""Blocks that this process visits one after another."""

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import Any

import numpy as np

from fastcluster_engine.blocks.outputs import on_host
from fastcluster_engine.blocks.protocol import Advance, Block, Merge, PerRow, Summary
from fastcluster_engine.kernels.protocol import Kernels
from fastcluster_engine.kernels.protocol.rows import Array


class LocalBlocks:
    """`Blocks`, for a subclass that can `visit` its blocks and `take` rows."""

    shape: tuple[int, int]
    kernels: Kernels
    _weights: np.ndarray | None
    checks: Sequence[Callable[[], None]] = ()
    """Run after each pass. Each raises ValueError if a file that the rows came from has changed."""

    def visit(self, step: Callable[[Block], Summary]) -> Iterator[Summary]:
        """The result of `step` on each block in turn."""
        raise NotImplementedError

    def take(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        raise NotImplementedError

    def resident(self) -> Block | None:
        return None

    def fetch(self, numbers: np.ndarray) -> tuple[Any, np.ndarray]:
        return self.take(numbers)

    def deliver(self, result: Array) -> PerRow:
        """Move a block's result to where the input lives."""
        return self.kernels.to_host(result)

    def room_for(self, part: PerRow) -> PerRow:
        """An array for the results of all rows, given those delivered for some."""
        return np.empty((self.shape[0], *part.shape[1:]), part.dtype)

    def fold(self, step: Callable[[Block], Summary], merge: Merge[Summary]) -> Summary:
        return self.checked(reduce(merge, self.visit(step)))

    def checked(self, result: Summary) -> Summary:
        """The result of a pass, once the `checks` have passed."""
        for check in self.checks:
            check()
        return result

    def map(self, step: Callable[[Block], Array]) -> PerRow:
        joined: list[PerRow] = []
        for first, result in self.visit(lambda block: (block.first, step(block))):
            parts = list(map(self.deliver, result if isinstance(result, tuple) else [result]))
            if len(parts[0]) == self.shape[0]:
                joined = parts
                break
            joined = joined or [self.room_for(part) for part in parts]
            for whole, part in zip(joined, parts, strict=True):
                whole[first : first + len(part)] = part
        return self.checked(tuple(joined) if isinstance(result, tuple) else joined[0])

    def states(self) -> "LocalStates":
        return LocalStates(self, lambda block: None)

    def beside(self, values: PerRow) -> "LocalStates":
        def share(block: Block) -> Array:
            return self.kernels.to_device(values[block.first : block.first + block.rows.shape[0]])

        if not isinstance(values, self.kernels.xp.ndarray):
            values = on_host(values)
        return LocalStates(self, share)

    def _weights_of(self, numbers: np.ndarray) -> np.ndarray:
        return np.ones(len(numbers)) if self._weights is None else self._weights[numbers]

    def _subset_weights(self, numbers: np.ndarray, given: np.ndarray | None) -> np.ndarray | None:
        return self._weights[numbers] if given is None and self._weights is not None else given


class LocalStates:
    """`States`, in this process's memory."""

    def __init__(self, blocks: LocalBlocks, initial: Callable[[Block], Any]) -> None:
        self._blocks, self._initial = blocks, initial
        self._states: dict[int, tuple[int, Any]] = {}

    def fold(self, step: Advance[Summary], merge: Merge[Summary], total: Summary | None) -> Summary:
        def advance(block: Block) -> Summary:
            state, summary = step(block, self._state(block), total)
            self._states[block.first] = block.rows.shape[0], state
            return summary

        for summary in self._blocks.visit(advance):
            total = summary
        assert total is not None
        return self._blocks.checked(total)

    def on_resident(self, step: Callable[[Block, Any], tuple[Any, Summary]]) -> Summary | None:
        if (block := self._blocks.resident()) is None:
            return None
        state, result = step(block, self._state(block))
        self._states[block.first] = block.rows.shape[0], state
        return self._blocks.checked(result)

    def summarise(self, step: Callable[[Block, Any], Summary], merge: Merge[Summary]) -> Summary:
        return self._blocks.fold(lambda block: step(block, self._state(block)), merge)

    def map(self, step: Callable[[Block, Any], Array]) -> PerRow:
        return self._blocks.map(lambda block: step(block, self._state(block)))

    def _state(self, block: Block) -> Any:
        size, state = self._states.get(block.first, (0, None))
        return state if size == block.rows.shape[0] else self._initial(block)  # Blocks may shrink.
