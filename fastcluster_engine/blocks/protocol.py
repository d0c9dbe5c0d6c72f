"""What an algorithm may ask of its rows.

Steps may run in other processes and may be retried, so they must be picklable (a `partial` of a
module-level function), and must return their results rather than write to shared objects.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias, TypeVar

import numpy as np

from fastcluster_engine.kernels.protocol import Kernels
from fastcluster_engine.kernels.protocol.rows import Array, Rows

Summary = TypeVar("Summary")

Merge: TypeAlias = Callable[[Summary, Summary], Summary]
"""Joins the summaries of two consecutive runs of rows."""

Advance: TypeAlias = Callable[["Block", Any, Summary | None], tuple[Any, Summary]]
"""A step of `States.fold`."""

PerRow: TypeAlias = Any
"""A result for each row, where the input lives: a NumPy, CuPy, PyTorch or lazy Dask array."""


@dataclass(frozen=True)
class Block:
    """One or more consecutive rows, ready for their kernels."""

    kernels: Kernels
    rows: Rows
    weights: Array | None
    """(n,) float64, or None for ones."""
    first: int
    """The number of its first row among all rows."""
    spare: int
    """Bytes a row that a backend may use for caches, on top of the 32 that any fit may use."""


class States(Protocol):
    """Something kept beside each block from one pass to the next. It starts as None."""

    def fold(self, step: Advance[Summary], merge: Merge[Summary], total: Summary | None) -> Summary:
        """Run `step(block, state, total) -> (state, total)` on each block, and return the total.

        A step may update both in place. Where blocks run apart, a step is given None for the total
        and starts a new one, and these are merged in a fixed order. A state may be lost, or be
        ahead after a retry, so a step checks it and rebuilds it from its parameters.
        """

    def on_resident(self, step: Callable[[Block, Any], tuple[Any, Summary]]) -> Summary | None:
        """Run `step(block, state) -> (state, result)` on `Blocks.resident`, and return the result.

        Returns None if there is no such block, or its device has too little memory for the step.
        """

    def summarise(self, step: Callable[[Block, Any], Summary], merge: Merge[Summary]) -> Summary:
        """`Blocks.fold` with each block's state, which the step leaves as it is."""

    def map(self, step: Callable[[Block, Any], Array]) -> PerRow:
        """`Blocks.map` with each block's state."""


class Blocks(Protocol):
    """All of the rows."""

    @property
    def shape(self) -> tuple[int, int]: ...

    @property
    def dtype(self) -> np.dtype:
        """float32 if the rows are, and otherwise float64: the type of results that follow them."""

    @property
    def arithmetic(self) -> np.dtype:
        """The narrowest type for products that need only be right to rounding."""

    @property
    def unit(self) -> bool:
        """Whether the kernels see each row scaled to length one."""

    @property
    def kernels(self) -> Kernels:
        """The backend for work on the model, and on rows that were taken."""

    def resident(self) -> Block | None:
        """All of the rows as one block, if this process holds them so.

        A device that runs short of memory cuts its rows into several, so the answer may change.
        """

    def fold(self, step: Callable[[Block], Summary], merge: Merge[Summary]) -> Summary:
        """Run `step` on each block, and merge the summaries in a fixed order."""

    def map(self, step: Callable[[Block], Array]) -> PerRow:
        """Run `step` on each block, and join its results, an array or a tuple of them, by row."""

    def take(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows with these numbers as the kernels see them, and their weights, as float64."""

    def fetch(self, numbers: np.ndarray) -> tuple[Any, np.ndarray]:
        """`take` for many rows: sparse ones stay sparse, as sorted CSR with no stored zeros."""

    def subset(self, numbers: np.ndarray, weights: np.ndarray | None = None) -> "Blocks":
        """A copy of these rows in this process's memory, with their own weights or those given."""

    def states(self) -> States:
        """A new, empty state for each block."""

    def beside(self, values: PerRow) -> States:
        """States that are each block's share of `values`, which has an entry for each row.

        A share is an array of the block's backend, and may be a view: steps must not change it.
        """
