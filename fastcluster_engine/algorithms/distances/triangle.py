"""Distances as users give them: the upper triangle of a square matrix, or its condensed form."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastcluster_engine.algorithms.distances.reductions import extremes
from fastcluster_engine.algorithms.interrupts import steps_per_call
from fastcluster_engine.kernels.runtime.jit import jitable, kernel, read_only
from fastcluster_engine.kernels.runtime.loads import address_of, load_four_columns
from fastcluster_engine.kernels.runtime.parallel import parallel_for
from fastcluster_engine.kernels.runtime.simd import convert, iota, item, load, put, store
from fastcluster_engine.kernels.runtime.target import DOUBLES


class Triangle(NamedTuple):
    """The distance between rows i < j is `values[origin_of(triangle, i) + j]`."""

    values: np.ndarray
    """Flat and contiguous, float32 or float64. It is never written."""
    size: int
    square: bool

    @classmethod
    def of(cls, distances: np.ndarray, size: int) -> "Triangle":
        """For a square or a condensed matrix in C order."""
        return cls(values=read_only(distances.ravel()), size=size, square=distances.ndim == 2)

    def extremes(self) -> tuple[float, float]:
        """The least and greatest of zero and the distances; NaN unless all are finite."""
        if self.square:
            spans = [self.span(i) for i in range(self.size - 1)]
        else:
            count, step = len(self.values), steps_per_call(1)
            spans = [(start, min(start + step, count)) for start in range(0, count, step)]
        found = np.array([extremes(self.values[start:stop]) for start, stop in spans])
        return found.min(), found.max()

    def span(self, i: int) -> tuple[int, int]:
        """Where the distances from row i to the later rows start and stop."""
        origin = origin_of(self, i)
        return origin + i + 1, origin + self.size

    def matrix(self, squared: bool, threads: int | None) -> np.ndarray:
        """A new symmetric float64 matrix of the distances, or of their squares."""
        out = np.empty((self.size, self.size))
        fill = partial(_fill_square, self, squared, out)
        parallel_for(fill, range(self.size), 4 * self.size, threads, DOUBLES)
        return out


@jitable
def origin_of(triangle: Triangle, row: Any) -> Any:
    """Where column 0 is, or would be, of a row or of an array of them."""
    n = triangle.size
    return row * n if triangle.square else ((2 * n - 3 - row) * row >> 1) - 1


@kernel
def _fill_square(triangle: Triangle, squared: bool, out: np.ndarray, start: int, stop: int) -> None:
    """Fill the rows `start:stop` of `out` from the diagonal on, and their mirror image."""
    values, n, stride = triangle.values, triangle.size, out.shape[1]
    for top in range(start, stop, DOUBLES):
        bottom = min(top + DOUBLES, stop)
        for i in range(top, bottom):
            origin = origin_of(triangle, i)
            put(out, i * stride + i, 0.0)
            if n - i > DOUBLES:
                for j in range(i + 1, n, DOUBLES):
                    at = min(j, n - DOUBLES)  # The last vector overlaps the one before.
                    run = convert(load(values, origin + at, DOUBLES), np.float64)
                    store(out, i * stride + at, run * run if squared else run)
            else:
                for j in range(i + 1, n):
                    one = np.float64(item(values, origin + j))
                    put(out, i * stride + j, one * one if squared else one)

        # Mirror this band of rows: four columns at a time where it is full, and then the edges.
        whole = bottom + ((n - bottom) & -4) if bottom - top == DOUBLES else bottom
        rows = (convert(iota(DOUBLES), np.int64) + top) * (8 * stride) + address_of(out, 0)
        for j in range(bottom, whole, 4):
            four = load_four_columns(out, rows, j)
            for i in range(4):
                store(out, (j + i) * stride + top, four[i])
        for first, last in (top, bottom), (whole, n):
            for j in range(first, last):
                for i in range(top, min(j, bottom)):
                    put(out, j * stride + i, item(out, i * stride + j))
