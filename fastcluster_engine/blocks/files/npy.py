"""NumPy's .npy files, a block at a time: mapped where that is safe, and otherwise read."""

import mmap
import tokenize
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from fastcluster_engine.blocks.files.lease import leased_map
from fastcluster_engine.blocks.files.shard import SMALL_PART, File, Shard
from fastcluster_engine.blocks.stream import Part, Values

_BLOCK_BYTES = 2**25
"""Large enough that a pass's fixed costs for each block are lost in its work."""
_SEEK_BYTES = 2**14
"""The bytes that can be read in the time of one seek."""


def open_npy(file: File, columns: Sequence[Any] | None) -> Shard:
    """The shard of a matrix, or of the columns of it that have these numbers."""
    with file.reading(EOFError, SyntaxError, tokenize.TokenError):
        whole = np.lib.format.open_memmap(file.path, mode="r")  # Only its header is read.
    if whole.ndim != 2 or whole.dtype.kind not in "biuf" or whole.itemsize > 8:
        raise ValueError(
            f"{file.path} must hold a matrix of real numbers, not an array of shape {whole.shape} "
            f"and type {whole.dtype}."
        )
    count, width = whole.shape
    for column in columns or ():
        if not (isinstance(column, Integral) and -width <= int(column) < width):
            raise ValueError(
                f"{file.path} has no column {column!r}: its columns are numbered 0 to {width - 1}."
            )
    matrix = _Matrix(
        file, whole.dtype, whole.shape, whole.offset, whole.flags.c_contiguous, columns
    )
    step = count // max(1, round(whole.nbytes / _BLOCK_BYTES)) + 1
    spans = [range(start, min(count, start + step)) for start in range(0, count, step)]
    parts = [matrix.part(span) for span in spans]
    return Shard(file, parts, width if columns is None else len(columns), whole.dtype)


@dataclass(frozen=True)
class _Matrix:
    file: File
    dtype: np.dtype
    shape: tuple[int, ...]
    offset: int
    """Where its values start in the file."""
    by_row: bool
    columns: Sequence[int] | None

    def part(self, span: range) -> Part:
        read, fetch = partial(self.read, span), partial(self.fetch, span)
        return Part(len(span), read, fetch, partial(self.lend, span))

    def read(self, span: range) -> Iterator[Values]:
        yield self._chosen(self._read([span]))

    def lend(self, span: range, loans: ExitStack) -> Iterator[Values]:
        large = len(span) * self.shape[1] >= SMALL_PART
        # Populating makes the reading thread, not the kernels, wait for the disk.
        rows = self._map(span, loans, populate=self.by_row) if large else None
        yield self._chosen(self._read([span]) if rows is None else rows)

    def fetch(self, span: range, numbers: np.ndarray) -> Values:
        with ExitStack() as loans:
            if (rows := self._map(span, loans, populate=False)) is not None:
                return self._chosen(rows[numbers])
        seeks = len(numbers) * (1 if self.by_row else self.shape[1])
        if seeks * _SEEK_BYTES > len(span) * self.shape[1] * self.dtype.itemsize:
            return self._chosen(self._read([span])[numbers])
        return self._chosen(self._read([span[at : at + 1] for at in numbers.tolist()]))

    def _chosen(self, rows: np.ndarray) -> Values:
        return rows if self.columns is None else rows[:, list(self.columns)]

    @property
    def _strides(self) -> tuple[int, int]:
        (count, width), size = self.shape, self.dtype.itemsize
        return (width * size, size) if self.by_row else (size, count * size)

    def _read(self, spans: list[range]) -> np.ndarray:
        """The rows of these spans, one after another."""
        shape, (down, across), done = (sum(map(len, spans)), self.shape[1]), self._strides, 0
        rows = np.empty(shape, self.dtype, "C" if self.by_row else "F")
        with self.file.reading(), open(self.file.path, "rb") as opened:
            for span in spans:
                share = rows[done : (done := done + len(span))]
                for column, run in enumerate([share] if self.by_row else share.T):
                    opened.seek(self.offset + span.start * down + column * across)
                    if opened.readinto(run.data) < run.nbytes:
                        raise ValueError("it ends too soon.")
        return rows

    def _map(self, span: range, loans: ExitStack, populate: bool) -> np.ndarray | None:
        """A view of these rows that is valid while `loans` is open, if they can be mapped."""
        shape, (down, across) = (len(span), self.shape[1]), self._strides
        start = self.offset + span.start * down
        skipped = start % mmap.ALLOCATIONGRANULARITY
        size = skipped + (shape[0] - 1) * down + (shape[1] - 1) * across + self.dtype.itemsize
        with self.file.reading():
            pages = leased_map(self.file.path, start - skipped, size, populate)
            if pages is None:
                return None
            loans.callback(pages.release)
        return np.ndarray(shape, self.dtype, pages, skipped, (down, across))
