"""Resolving small eigenvalues by deflation: the axes found are projected out of the rows.

It serves the solvers that have no basis of the remaining directions, only a projector onto them.
"""

from typing import Protocol

import numpy as np

from fastcluster_engine.algorithms.linalg.bases import orthonormalise, project_out
from fastcluster_engine.algorithms.pca.counting import needed
from fastcluster_engine.algorithms.pca.matrices import require_axes
from fastcluster_engine.algorithms.pca.passes import Centred
from fastcluster_engine.algorithms.pca.spectrum import (
    DOUBLE_RANGE,
    SAME_SCALE,
    Spectrum,
    product_cut,
)
from fastcluster_engine.kernels.protocol.rows import Array

_PROBES = 8
"""Random vectors that estimate how much of each column is left. A factor of ten is near enough."""
_MOST_NULL_VALUES = 2**24
"""Entries (128 MB) in the null axes that are dropped at once."""


class Remainder:
    """The centred rows, less their parts along the axes found so far."""

    def __init__(self, rows: Centred) -> None:
        self.rows, self.columns, self.kernels = rows, rows.columns, rows.blocks.kernels
        self.values, self._store = np.empty(0), np.empty((0, rows.blocks.shape[1]))
        self._placed: Array = None

    @property
    def axes(self) -> np.ndarray:
        return self._store[: len(self.values)]

    @property
    def dimension(self) -> int:
        """The directions that are left among the columns that vary."""
        return self.columns.varying - len(self.values)

    def room(self, count: int, total: int = 0) -> np.ndarray:
        """The rows to fill with the next `count` axes, of a likely `total`, before `add`."""
        start = len(self.values)
        if start + count > len(self._store):
            shape = max(start + count, total), self._store.shape[1]
            require_axes(*shape, copies=1.25)  # A quarter of them are mixed at a time.
            found, self._store = self.axes, np.empty(shape)
            self._store[:start] = found
        return self._store[start : start + count]

    def add(self, values: np.ndarray) -> None:
        """Take out the axes that were written to `room`, which have these eigenvalues."""
        self.values, self._placed = np.append(self.values, values), None

    def apart(self, vectors: Array) -> Array:
        """(d, m) columns on the backend, with the axes projected out.

        In a Gram matrix, one projection stands between two factors of the rows, so it is doubled.
        """
        if not len(self.values):
            return vectors
        if self._placed is None:
            self._placed = self.kernels.to_device(self.axes)
        return project_out(self._placed, vectors, 2 * self.columns.projections)

    def apart_on_host(self, vectors: np.ndarray) -> np.ndarray:
        """(d, m) columns on the host, with the axes projected out."""
        return project_out(self.axes, vectors, self.columns.projections)

    def magnitudes(self) -> np.ndarray:
        """Each column's sum of squares, times roughly its share in the directions that are left."""
        if not len(self.values):
            return self.columns.squares
        probes = np.random.default_rng(0).standard_normal((len(self.columns.mean), _PROBES))
        return self.columns.squares * (self.apart_on_host(probes) ** 2).mean(axis=1)

    def drop_largest_nulls(self, magnitudes: np.ndarray) -> bool:
        """Add the directions in which the largest columns cancel, if smaller ones hide behind."""
        largest, d = np.flatnonzero(magnitudes >= SAME_SCALE * magnitudes.max()), len(magnitudes)
        hiding = (magnitudes[self.columns.squares > 0] < DOUBLE_RANGE * magnitudes.max()).any()
        if not hiding or len(largest) * d > _MOST_NULL_VALUES:
            return False
        spanning = self._projector_columns(largest)
        lengths, mixes = np.linalg.eigh(spanning.T @ spanning)
        own = lengths > SAME_SCALE * lengths[-1]
        if not 0 < own.sum() < self.dimension:
            return False
        self._add_nulls(spanning @ (mixes[:, own] / np.sqrt(lengths[own])))
        return True

    def complete(self, count: int) -> None:
        """Add axes of no variance, until there are `count` in all."""
        if (missing := count - len(self.values)) > 0:
            rng = np.random.default_rng(0)
            self._add_nulls(rng.standard_normal((len(self.columns.mean), missing)))

    def sum_of_squares(self) -> float:
        """The remainder's own, without the cancellation of subtracting the values found."""
        rows, axes, squares = self.rows, self.axes, self.columns.squares
        images = rows.scatter_times_on_host(axes.T).T
        left = squares - np.einsum("ij,ij->j", axes, 2 * images - images @ axes.T @ axes)
        cancelled = left < SAME_SCALE**2 * squares
        if cancelled.sum() > self.columns.count:
            return sum(float((self.apart_on_host(x.T) ** 2).sum()) for _, x in rows.batches())
        total, numbers = float(left[~cancelled].sum()), np.flatnonzero(cancelled)
        for start in range(0, len(numbers), rows.batch):
            matrix = self._projector_columns(numbers[start : start + rows.batch])
            total += rows.sum_of_squares(self.kernels.to_device(matrix))
        return total

    def _projector_columns(self, numbers: np.ndarray) -> np.ndarray:
        units = np.zeros((len(self.columns.mean), len(numbers)))
        units[numbers, np.arange(len(numbers))] = 1
        return self.apart_on_host(units)

    def _add_nulls(self, vectors: np.ndarray) -> None:
        new = self.room(vectors.shape[1])
        for _ in range(min(len(new), 2)):  # Orthonormalising magnifies what a projection left.
            new[:] = self.apart_on_host(vectors).T
            orthonormalise(new)
            vectors = new.T
        self.add(np.zeros(len(new)))


class LevelSolver(Protocol):
    """A solver of the remainder, whose error is relative to the largest eigenvalue in it."""

    def values(self, remainder: Remainder, count: int | None, magnitude: float) -> np.ndarray:
        """The largest `count` eigenvalues or more, falling. With None, all of them."""

    def write_axes(self, remainder: Remainder, out: np.ndarray, final: bool) -> None:
        """Fill `out` with the leading axes of the last call to `values`.

        Unless `final`, they are combinations of the rows. Each entry is then accurate relative to
        its own column, which projecting the axes out relies on.
        """


def deflate(rows: Centred, wanted: int | float | str, solver: LevelSolver) -> Spectrum:
    """The pairs that are `wanted`, a level at a time. Most rows have only one level."""
    columns, remainder, d = rows.columns, Remainder(rows), rows.blocks.shape[1]
    resolved, exhausted = np.empty(0), columns.rank == 0
    while not exhausted:
        magnitudes = remainder.magnitudes()
        magnitude = float(magnitudes.sum())
        sought = wanted - len(resolved) if isinstance(wanted, int) else None
        found = solver.values(remainder, sought, magnitude)
        count = needed(wanted, np.append(resolved, found), columns)
        missing = max(0, min(count, columns.rank) - len(resolved))
        new = found[: min(missing, remainder.dimension)]
        new = new[new > product_cut(float(found[0]), magnitude, d)]
        rest = columns.total - resolved.sum() - new.sum()
        rest_is_resolved = rest > DOUBLE_RANGE * columns.total
        if len(new):
            final = len(new) == missing and rest_is_resolved
            solver.write_axes(remainder, remainder.room(len(new), count), final)
            remainder.add(new)
            resolved = np.append(resolved, new)
        if len(new) == missing:
            break
        if not remainder.dimension:
            exhausted = True
        elif not len(new):
            exhausted = not remainder.drop_largest_nulls(magnitudes)
    if exhausted or len(resolved) >= columns.rank:
        count, rest = needed(wanted, resolved, columns), 0
    elif not rest_is_resolved:
        rest = _rest(remainder)
    remainder.complete(count)
    order = np.argsort(-remainder.values, kind="stable")[:count]
    in_order = np.array_equal(order, np.arange(len(remainder.values)))
    axes = remainder.axes if in_order else remainder.axes[order]
    return Spectrum(columns, remainder.values[order], axes, float(rest))


def _rest(remainder: Remainder) -> float:
    """The sum of the eigenvalues that were not sought, or zero if it is only rounding."""
    while remainder.dimension:
        rest, magnitudes = remainder.sum_of_squares(), remainder.magnitudes()
        if rest > product_cut(rest, float(magnitudes.sum()), len(magnitudes)):
            return rest
        if not remainder.drop_largest_nulls(magnitudes):
            break
    return 0.0
