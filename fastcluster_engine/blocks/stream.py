"""Rows that are read again on each pass, a block at a time and ahead of the kernels.

A command reads its table with this while SciPy and Numba are still being imported.
"""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate
from typing import Any, TypeAlias

import numpy as np

from fastcluster_engine.blocks.ahead import read_ahead
from fastcluster_engine.blocks.arrays import common_type, require_type
from fastcluster_engine.kernels.protocol.rows import Columns
from fastcluster_engine.kernels.runtime.pool import default_threads

Values: TypeAlias = np.ndarray | Columns


@dataclass(frozen=True)
class Part:
    """Consecutive rows that can be read without those before them."""

    rows: int
    read: Callable[[], Iterable[Values]]
    """Gives the same blocks each time, and never overwrites one. It runs on other threads."""
    fetch: Callable[[np.ndarray], Values] | None = None
    """Gives the part's rows by ascending number, where that costs less than reading them all."""
    lend: Callable[[ExitStack], Iterable[Values]] | None = None
    """`read` without a copy. The blocks are valid until the stack is closed."""

    def take(self, numbers: np.ndarray) -> Iterator[Values]:
        """The part's rows with these ascending numbers, in runs."""
        if self.fetch is not None:
            yield self.fetch(numbers)
            return
        first = 0
        for block in self.read():
            low, high = numbers.searchsorted((first, first + block.shape[0]))
            yield block[numbers[low:high] - first]
            if high == len(numbers):
                return
            first += block.shape[0]


@dataclass(frozen=True, eq=False)
class Stream:
    """Rows of a known shape that need not fit in memory. Pass it wherever `X` is expected."""

    parts: Sequence[Part] = field(repr=False)
    shape: tuple[int, int]
    dtype: np.dtype
    """A type that holds the values of every block."""
    columns: tuple[str, ...] | None = None
    """The names of the columns, if they have any."""
    cache: bool = False
    """Whether blocks stay in memory once all have been read."""
    checks: Sequence[Callable[[], None]] = field(default=(), repr=False)
    """Each raises ValueError if a file has changed. Reading a part checks that part too."""
    _kept: list[Values] = field(default_factory=list, init=False, repr=False)

    @classmethod
    def of(
        cls, read: Callable[[], Iterable[Values]], shape: tuple[int, int], dtype: Any
    ) -> "Stream":
        """The blocks that `read()` gives, which must be the same on every call."""
        return cls((Part(shape[0], read),), shape, np.dtype(dtype))

    def __len__(self) -> int:
        return self.shape[0]

    def blocks(self, threads: int = 1, borrow: bool = False) -> Generator[Values, None, None]:
        """Every block that has rows, in order. Those borrowed are valid until this is closed."""
        if self._kept:
            yield from self._kept
            return
        kept, count = [], 0
        with ExitStack() as loans:
            borrow = borrow and not self.cache
            readers = (partial(p.lend, loans) if borrow and p.lend else p.read for p in self.parts)
            with closing(read_ahead(readers, threads)) as blocks:
                for block in blocks:
                    count += block.shape[0]
                    self._check(block, count)
                    if block.shape[0]:
                        if self.cache:
                            kept.append(block := np.ascontiguousarray(block))
                        yield block
        if count != self.shape[0]:
            raise ValueError(f"X changed while it was read: {self.shape[0]} rows became {count}.")
        self._kept[:] = kept

    def take(self, numbers: np.ndarray, threads: int = 1, dtype: Any = np.float64) -> np.ndarray:
        """The rows with these numbers. Parts that hold none of them are not read."""
        parts = [Part(b.shape[0], tuple, b.__getitem__) for b in self._kept] or self.parts
        order = np.argsort(numbers, kind="stable")
        wanted, firsts = numbers[order], list(accumulate((p.rows for p in parts), initial=0))
        cuts = wanted.searchsorted(firsts)
        readers = (
            partial(part.take, wanted[low:high] - first)
            for part, first, low, high in zip(parts, firsts, cuts, cuts[1:], strict=False)
            if high > low
        )
        rows, done = np.empty((len(numbers), self.shape[1]), dtype), 0
        for run in read_ahead(readers, threads):
            rows[order[done : done + run.shape[0]]] = np.asarray(run, dtype)
            done += run.shape[0]
        if done != len(numbers):
            raise ValueError("X changed while it was read: it has lost rows.")
        return rows

    def to_numpy(self) -> np.ndarray:
        """All of the rows as one matrix, in memory."""
        whole, first = np.empty(self.shape, self.dtype), 0
        for block in self.blocks(default_threads(), borrow=True):
            # Integers with nulls arrive as floats with NaN.
            whole = whole.astype(np.result_type(whole, common_type(block)), copy=False)
            share = whole[first : (first := first + block.shape[0])]
            if isinstance(block, Columns):
                block.fill(share)
            else:
                share[:] = block
        return whole

    def _check(self, block: Values, count: int) -> None:
        if count > self.shape[0] or block.shape[1:] != self.shape[1:]:
            raise ValueError(
                f"X changed while it was read: a block of shape {block.shape} that ends at row "
                f"{count} is no part of {self.shape}."
            )
        require_type(block, self.dtype)
