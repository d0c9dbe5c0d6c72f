"""Rows that are a matrix where they fit in memory, and a `Stream` where they do not."""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import TypeAlias, TypeVar

import numpy as np

from fastcluster_engine.blocks.ahead import map_ahead
from fastcluster_engine.blocks.stream import Part, Stream
from fastcluster_engine.kernels.runtime.pool import default_threads

Rows: TypeAlias = np.ndarray | Stream
Change: TypeAlias = Callable[[np.ndarray], np.ndarray]
Result = TypeVar("Result")

_BLOCK_VALUES = 2**20
"""Small enough that NumPy's temporaries stay in the cache."""


def held_if_fits(rows: Stream, memory: int) -> Rows:
    """The rows in memory, if they take no more than this."""
    return rows.to_numpy() if fits(rows, memory) else rows


def fits(rows: Rows, memory: int) -> bool:
    return rows.shape[0] * rows.shape[1] * rows.dtype.itemsize <= memory


def streamed(rows: Rows) -> Stream:
    if isinstance(rows, Stream):
        return rows
    parts = [Part(len(p), partial(iter, [p]), p.__getitem__) for p in _pieces(rows)]
    return Stream(parts, (len(rows), rows.shape[1]), rows.dtype)


def spilled(rows: Rows) -> np.ndarray:
    """The rows in a nameless temporary file."""
    with tempfile.TemporaryFile() as file:
        for _, block in blocks(rows):
            file.write(np.ascontiguousarray(block).data)
        file.flush()
        return np.asarray(np.memmap(file, rows.dtype, "r", shape=rows.shape))


def blocks(rows: Rows) -> Iterator[tuple[slice, np.ndarray]]:
    """The rows in small blocks, each after the span that it holds."""
    first = 0
    for block in rows.blocks(default_threads()) if isinstance(rows, Stream) else [rows]:
        for piece in _pieces(np.asarray(block)):
            yield slice(first, first := first + len(piece)), piece


def _pieces(matrix: np.ndarray) -> Iterator[np.ndarray]:
    step = max(1, _BLOCK_VALUES // matrix.shape[1])
    return (matrix[first : first + step] for first in range(0, len(matrix), step))


def mapped(work: Callable[[slice, np.ndarray], Result], rows: Rows) -> Iterator[Result]:
    """`work` on each of `blocks(rows)`, on other threads."""
    return map_ahead(work, blocks(rows), default_threads())


def take(rows: Rows, numbers: np.ndarray) -> np.ndarray:
    if isinstance(rows, Stream):
        return rows.take(numbers, default_threads()).astype(rows.dtype, copy=False)
    return rows[numbers]


def transformed(rows: Rows, change: Change) -> Stream:
    """The rows as `change` leaves them, block by block."""
    source = streamed(rows)

    def read(part: Part) -> Iterator[np.ndarray]:
        return (change(np.asarray(block, source.dtype)) for block in part.read())

    def fetch(part: Part, numbers: np.ndarray) -> np.ndarray:
        return change(np.concatenate([np.asarray(run, source.dtype) for run in part.take(numbers)]))

    example = change(np.ones((1, source.shape[1]), source.dtype))
    parts = [Part(part.rows, partial(read, part), partial(fetch, part)) for part in source.parts]
    return Stream(parts, (len(source), example.shape[1]), example.dtype)


def select_columns(rows: Rows, wanted: np.ndarray, memory: int) -> Rows:
    """Only the features for which `wanted` is true."""
    if isinstance(rows, np.ndarray):
        return rows.compress(wanted, axis=1)
    return held_if_fits(rows[:, wanted], memory)


def select_rows(rows: Rows, wanted: np.ndarray) -> Rows:
    """Only the rows for which `wanted` is true."""
    if wanted.all():
        return rows
    if isinstance(rows, np.ndarray):
        return rows[wanted]

    def read(part: Part, first: int) -> Iterator[np.ndarray]:
        for block in map(np.asarray, part.read()):
            yield block[wanted[first : (first := first + len(block))]]

    parts, first = [], 0
    for part in rows.parts:
        count = int(wanted[first : first + part.rows].sum())
        parts.append(Part(count, partial(read, part, first)))
        first += part.rows
    return replace(rows, parts=parts, shape=(int(wanted.sum()), rows.shape[1]))
