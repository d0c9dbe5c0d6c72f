"""Rows that are read again on each pass, a block at a time and ahead of the kernels.

A command reads its table with this while SciPy and Numba are still being imported.
"""

from bisect import bisect_left
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, TypeAlias

import numpy as np

from fastcluster_engine.blocks.ahead import read_ahead
from fastcluster_engine.blocks.arrays import common_type, require_type
from fastcluster_engine.kernels.protocol.rows import Columns
from fastcluster_engine.kernels.runtime.pool import default_threads

Values: TypeAlias = np.ndarray | Columns
Picked: TypeAlias = list[int] | None
"""The numbers of some columns, or None for all."""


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

    def cut(self, rows: range, columns: Picked) -> "Part":
        """Some of its rows, in ascending order, and some of its columns."""
        if len(rows) == self.rows and columns is None:
            return self
        read, lend = (f and partial(_read_cut, f, rows, columns) for f in (self.read, self.lend))
        fetch = self.fetch and partial(_fetch_cut, self.fetch, rows, columns)
        return Part(len(rows), read, fetch, lend)  # type: ignore[arg-type]


def _read_cut(
    read: Callable[..., Iterable[Values]], rows: range, columns: Picked, *loans: ExitStack
) -> Iterator[Values]:
    first = 0
    for block in read(*loans):
        own = _within(rows, first, first := first + block.shape[0])
        yield _picked(block[own.start : own.stop : own.step], columns)
        if first > rows[-1]:
            return


def _fetch_cut(
    fetch: Callable[[np.ndarray], Values], rows: range, columns: Picked, numbers: np.ndarray
) -> Values:
    return _picked(fetch(rows.start + rows.step * numbers), columns)


def _within(rows: range, start: int, stop: int) -> range:
    """Those of the ascending rows that are in `start:stop`, counted from `start`."""
    own = rows[bisect_left(rows, start) : bisect_left(rows, stop)]
    return range(own.start - start, own.stop - start, own.step) if own else range(0)


def _picked(block: Values, columns: Picked) -> Values:
    if columns is None:
        return block
    if isinstance(block, Columns):
        return Columns(tuple(block.arrays[j] for j in columns))
    return block.take(columns, axis=1)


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
    worth_holding: bool = False
    """Whether a call that makes many passes should first read it into memory, if it fits easily."""
    _kept: list[Values] = field(default_factory=list, init=False, repr=False)

    @classmethod
    def of(
        cls, read: Callable[[], Iterable[Values]], shape: tuple[int, int], dtype: Any
    ) -> "Stream":
        """The blocks that `read()` gives, which must be the same on every call."""
        return cls((Part(shape[0], read),), shape, np.dtype(dtype))

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def ndim(self) -> int:
        return 2

    def __getitem__(self, key: Any) -> Any:
        """As in NumPy. Rows that are sliced forwards stay a `Stream`; any others are read now."""
        key = key if isinstance(key, tuple) else (key,)
        if not 1 <= len(key) <= 2 or any(each is None or each is ... for each in key):
            raise IndexError("Index these rows as X[rows] or X[rows, columns].")
        rows, columns = key if len(key) == 2 else (key[0], slice(None))
        if isinstance(rows, slice) and (rows.step is None or rows.step > 0):
            picked = np.arange(self.shape[1])[columns]
            if picked.ndim > 1:
                raise IndexError("Choose columns by a slice, a number, or a list of numbers.")
            sliced = self._sliced(range(len(self))[rows], picked.ravel().tolist())
            return sliced if picked.ndim else sliced.to_numpy()[:, 0]
        numbers = _numbers(rows, len(self))
        read = self.take(numbers.ravel(), default_threads(), None)
        return read[np.arange(numbers.size).reshape(numbers.shape), columns]

    def __iter__(self) -> Iterator[np.ndarray]:
        for block in self.blocks():
            yield from np.array(block, np.result_type(self.dtype, common_type(block)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("Rows in files cannot be an array without a copy.")
        return np.asarray(self.to_numpy(), dtype)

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
        """The rows with these numbers, in `dtype` or with None in their own.

        Parts that hold none of them are not read.
        """
        parts = self._nearest_parts
        order = np.argsort(numbers, kind="stable")
        wanted, firsts = numbers[order], list(accumulate((p.rows for p in parts), initial=0))
        cuts = wanted.searchsorted(firsts)
        readers = (
            partial(part.take, wanted[low:high] - first)
            for part, first, low, high in zip(parts, firsts, cuts, cuts[1:], strict=False)
            if high > low
        )
        rows = np.empty((len(numbers), self.shape[1]), self.dtype if dtype is None else dtype)
        done = 0
        for run in read_ahead(readers, threads):
            rows = _widened(rows, run) if dtype is None else rows
            rows[order[done : done + run.shape[0]]] = np.asarray(run, rows.dtype)
            done += run.shape[0]
        if done != len(numbers):
            raise ValueError("X changed while it was read: it has lost rows.")
        return rows

    def to_numpy(self, threads: int | None = None) -> np.ndarray:
        """All of the rows as one matrix, in memory."""
        whole, first = np.empty(self.shape, self.dtype), 0
        for block in self.blocks(threads or default_threads(), borrow=True):
            whole = _widened(whole, block)
            share = whole[first : (first := first + block.shape[0])]
            if isinstance(block, Columns):
                block.fill(share)
            else:
                share[:] = block
        return whole

    @property
    def _nearest_parts(self) -> Sequence[Part]:
        """The blocks that are kept, or else the parts."""
        kept = [Part(b.shape[0], partial(iter, [b]), b.__getitem__) for b in self._kept]
        return kept or self.parts

    def _sliced(self, rows: range, columns: list[int]) -> "Stream":
        picked, whole = None if columns == [*range(self.shape[1])] else columns, self._nearest_parts
        spans = pairwise(accumulate((part.rows for part in whole), initial=0))
        shares = zip(whole, (_within(rows, *span) for span in spans), strict=True)
        return replace(
            self,
            parts=[part.cut(own, picked) for part, own in shares if own],
            shape=(len(rows), len(columns)),
            columns=self.columns and tuple(self.columns[j] for j in columns),
        )

    def _check(self, block: Values, count: int) -> None:
        if count > self.shape[0] or block.shape[1:] != self.shape[1:]:
            raise ValueError(
                f"X changed while it was read: a block of shape {block.shape} that ends at row "
                f"{count} is no part of {self.shape}."
            )
        require_type(block, self.dtype)


def _widened(matrix: np.ndarray, block: Values) -> np.ndarray:
    """The matrix in a type that also holds the block: integers with nulls arrive as floats."""
    return matrix.astype(np.result_type(matrix, common_type(block)), copy=False)


def _numbers(rows: Any, count: int) -> np.ndarray:
    """The row numbers that a NumPy index means, without listing all `count` of them."""
    if isinstance(rows, slice):
        return np.arange(*rows.indices(count))
    index = np.asarray(rows)
    if index.dtype == bool and index.shape == (count,):
        return np.flatnonzero(index)
    if index.size and index.dtype.kind not in "iu":
        raise IndexError(
            f"Choose rows by a slice, by numbers, or by {count:,} booleans, not by {rows!r:.40}."
        )
    if len(outside := index[(index < -count) | (index >= count)]):
        raise IndexError(f"There is no row {outside[0]:,} among {count:,}.")
    return np.asarray(index.astype(np.int64) % max(count, 1))
