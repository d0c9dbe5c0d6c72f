"""NumPy's .npy files, mapped a block at a time so that the page cache is the only copy."""

import mmap
import tokenize
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from fastcluster_engine.blocks.files.shard import SMALL_PART, File, Shard
from fastcluster_engine.blocks.stream import Part, Values

_BLOCK_BYTES = 2**25
"""Large enough that a pass's fixed costs for each block are lost in its work."""
_LAZILY: dict[str, Any] = {"access": mmap.ACCESS_READ}
_AT_ONCE = (
    {"flags": mmap.MAP_SHARED | mmap.MAP_POPULATE, "prot": mmap.PROT_READ}
    if hasattr(mmap, "MAP_POPULATE")
    else _LAZILY
)
"""Makes the reading thread, not the kernels, wait for the disk."""


def open_npy(file: File, columns: Sequence[Any] | None) -> Shard:
    """The shard of a matrix, or of the columns of it that have these numbers."""
    with file.reading(EOFError, SyntaxError, tokenize.TokenError):
        whole = _map(file)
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
    offset = whole.offset if whole.flags.c_contiguous else None
    matrix = _Matrix(file, whole.dtype, width, offset, columns)
    step = count // max(1, round(whole.nbytes / _BLOCK_BYTES)) + 1
    spans = [range(start, min(count, start + step)) for start in range(0, count, step)]
    parts = [Part(len(s), partial(matrix.read, s), partial(matrix.fetch, s)) for s in spans]
    return Shard(file.path, parts, width if columns is None else len(columns), whole.dtype)


def _map(file: File) -> np.memmap:
    return np.lib.format.open_memmap(file.path, mode="r")


@dataclass(frozen=True)
class _Matrix:
    file: File
    dtype: np.dtype
    width: int
    offset: int | None
    """Where its rows start in the file; None if it is stored by column."""
    columns: Sequence[int] | None

    def read(self, span: range) -> Iterator[Values]:
        if len(span) * self.width >= SMALL_PART:
            yield self._chosen(self._mapped(span, _AT_ONCE))
        elif self.offset is None:  # Small parts are held many at a time, and a map holds its file.
            yield self._chosen(self._mapped(span, _LAZILY).copy("F"))
        else:
            rows = np.empty((len(span), self.width), self.dtype)
            with self.file.reading(), open(self.file.path, "rb") as opened:
                opened.seek(self.offset + span.start * rows.strides[0])
                if opened.readinto(rows.data) < rows.nbytes:
                    raise ValueError("it ends too soon.")
            yield self._chosen(rows)

    def fetch(self, span: range, numbers: np.ndarray) -> Values:
        return self._chosen(self._mapped(span, _LAZILY)[numbers])

    def _chosen(self, rows: np.ndarray) -> Values:
        return rows if self.columns is None else rows[:, list(self.columns)]

    def _mapped(self, span: range, access: dict[str, Any]) -> np.ndarray:
        with self.file.reading(), open(self.file.path, "rb") as opened:
            if self.offset is None:
                return np.asarray(_map(self.file))[span.start : span.stop]
            stride = self.width * self.dtype.itemsize
            start = self.offset + span.start * stride
            skipped = start % mmap.ALLOCATIONGRANULARITY
            size = skipped + len(span) * stride
            pages = mmap.mmap(opened.fileno(), size, offset=start - skipped, **access)
        return np.ndarray((len(span), self.width), self.dtype, pages, skipped)
