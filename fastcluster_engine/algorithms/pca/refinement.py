"""Resolving the small eigenvalues of a scatter, from a full set of approximate eigenvectors.

Each level is block diagonalisation and then Rayleigh-Ritz: the unresolved axes are corrected until
the scatter no longer couples them to the resolved ones, and its restriction to them is solved.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from fastcluster_engine.algorithms.linalg.bases import orthonormalise, project_out
from fastcluster_engine.algorithms.pca.counting import needed
from fastcluster_engine.algorithms.pca.passes import Centred
from fastcluster_engine.algorithms.pca.spectrum import (
    DOUBLE_RANGE,
    EPSILON,
    SAME_SCALE,
    UNDERFLOW,
    Spectrum,
    Standardisation,
    product_cut,
    rounding,
)
from fastcluster_engine.kernels.generic.lapack import eigenpairs
from fastcluster_engine.kernels.protocol import Kernels

_SCATTER_ROUNDING = 2.0**-42
"""A bound in practice on a stored scatter's error, as a share of the magnitude."""
_PROBES = 2
"""Random mixes by which a set of directions is tested for variance. Two make a miss unlikely."""


@dataclass(frozen=True)
class Product:
    """A way to multiply by the scatter."""

    times: Callable[[np.ndarray], np.ndarray]
    """Of (d, m) columns."""
    cut: Callable[[float, float], float]
    """The eigenvalue down to which it resolves a level, from `product_cut`'s top and magnitude."""

    @classmethod
    def by_rows(cls, times: Callable[[np.ndarray], np.ndarray], d: int) -> "Product":
        """One that multiplies by the rows, or by their QR triangle, and then by the transpose."""
        return cls(times=times, cut=partial(product_cut, size=d))

    @classmethod
    def by_matrix(cls, scatter: np.ndarray, last_resort: bool) -> "Product":
        """The stored scatter. As the last resort, it is trusted for as long as it has any digit."""
        share = _SCATTER_ROUNDING if last_resort else DOUBLE_RANGE

        def cut(top: float, magnitude: float) -> float:
            return max(DOUBLE_RANGE * top, share * magnitude, UNDERFLOW)

        return cls(times=scatter.__matmul__, cut=cut)


def refine(
    kernels: Kernels,
    first: Spectrum,
    resolved: int,
    wanted: int | float | str,
    product: Product,
    rows: Centred | None = None,
) -> Spectrum:
    """The pairs that are `wanted`, from all d of them, of which the leading `resolved` are right.

    The `rows` take over from the `product` at the first level that has variance it cannot resolve.
    """
    columns, basis = first.columns, _Basis(kernels, first, resolved)
    while basis.done < columns.varying:
        top, magnitude = basis.solve_level(product)
        cut, values = product.cut(top, magnitude), np.sort(basis.values)[::-1]
        if Spectrum.of(columns, values, basis.axes[: needed(wanted, values, columns)]).least > cut:
            break
        if top > cut:
            basis.done += int((basis.values[basis.done :] > cut).sum())
            continue
        directions, magnitudes = basis.largest_directions()
        if rows is None or _are_null(rows, directions, magnitudes, top):
            basis.settle_as_null(magnitudes)
        else:
            product, rows = Product.by_rows(rows.scatter_times_on_host, len(values)), None
    else:
        basis.values[basis.done :] = 0
    return basis.spectrum(wanted)


def _are_null(rows: Centred, directions: np.ndarray, magnitudes: np.ndarray, top: float) -> bool:
    """Whether the rows have only rounding along `directions`, where the scatter shows up to `top`.

    That is the rounding of float64 products, or that of the data if no column is nearly as small.
    Only if the scatter leaves it open are the rows read, once, against random mixes of them all.
    """
    columns, blocks = rows.columns, rows.blocks
    of_products = max(rounding(blocks.shape[1]) ** 2 * magnitudes.sum(), UNDERFLOW)
    of_data = directions**2 @ columns.input_rounding(blocks.dtype)
    negligible = DOUBLE_RANGE * columns.squares[columns.squares > 0].min()
    allowed = np.maximum(of_products, np.minimum(of_data, negligible))
    doubt = _SCATTER_ROUNDING * magnitudes
    if (top + doubt <= allowed).all():
        return True
    if top - doubt.sum() > allowed.sum():
        return False
    mixes = np.random.default_rng(0).standard_normal((len(allowed), min(len(allowed), _PROBES)))
    mixes /= np.sqrt((mixes**2).sum(axis=1) * allowed)[:, None]
    return rows.sum_of_squares(blocks.kernels.to_device(directions.T @ mixes)) <= 1


class _Basis:
    """All d axes. The first `done` are settled, and the others span the current level."""

    def __init__(self, kernels: Kernels, first: Spectrum, done: int) -> None:
        self.kernels, self.done = kernels, done
        self.columns: Standardisation = first.columns
        self.values, self.axes = first.values.copy(), np.array(first.axes, order="C")
        self.null_magnitudes = np.zeros(len(self.values))
        """The magnitude of each axis that is settled as null, and zero for the others."""

    def solve_level(self, product: Product) -> tuple[float, float]:
        """Make the level's axes its Ritz vectors. Returns its largest value and its magnitude."""
        restricted, magnitude = self._decouple(product)
        self.values[self.done :] = self._rotate(restricted)
        return float(self.values[self.done]), magnitude

    def largest_directions(self) -> tuple[np.ndarray, np.ndarray]:
        """Put first the level's directions that draw on the largest columns.

        Returns them and their magnitudes. Their rounding hides the directions of smaller columns.
        """
        level = self.axes[self.done :]
        magnitudes = self._rotate(level * self.columns.squares @ level.T)
        count = max(int((magnitudes >= SAME_SCALE * magnitudes[0]).sum()), 1)
        return level[:count], magnitudes[:count]

    def settle_as_null(self, magnitudes: np.ndarray) -> None:
        """Give no variance to the level's first axes, which have these magnitudes."""
        nulls = slice(self.done, self.done + len(magnitudes))
        self.values[nulls], self.null_magnitudes[nulls], self.done = 0, magnitudes, nulls.stop

    def spectrum(self, wanted: int | float | str) -> Spectrum:
        order = np.argsort(-self.values, kind="stable")
        values = self.values[order]
        axes = self.axes[order[: needed(wanted, values, self.columns)]]
        # An axis may take in the rounding only of those that draw on smaller columns.
        rising = np.argsort(axes**2 @ self.columns.squares)
        orthonormalise(ordered := axes[rising])
        axes[rising] = ordered
        return Spectrum.of(self.columns, values, axes)

    def _rotate(self, restricted: np.ndarray) -> np.ndarray:
        """Turn the level's axes to diagonalise this matrix. Returns its falling eigenvalues."""
        symmetric = self.kernels.to_device(restricted / 2 + restricted.T / 2)
        values, mixes = eigenpairs(symmetric, len(restricted), self.kernels.xp)
        self.axes[self.done :] = np.ascontiguousarray(mixes) @ self.axes[self.done :]
        return values

    def _decouple(self, product: Product) -> tuple[np.ndarray, float]:
        """Take out of the level what it has of the settled axes, and restrict the scatter to it.

        A null axis has no variance to measure a leak by, so its magnitude stands in for that.
        """
        done, squares, previous = self.done, self.columns.squares, math.inf
        settled, level = self.axes[:done], self.axes[done:]
        null = self.null_magnitudes[:done] > 0
        pivots = np.where(null, self.null_magnitudes[:done], self.values[:done])[:, None]
        while True:
            images = product.times(level.T)
            restricted, magnitude = level @ images, float((level**2 @ squares).sum())
            coupling = settled @ images
            coupling[null] = settled[null] * squares @ level.T
            leaks = np.divide(coupling, pivots, out=np.zeros_like(coupling), where=pivots > 0)
            level -= leaks.T @ settled
            orthonormalise(level)
            settled[:] = project_out(level, settled.T, self.columns.projections).T
            leaked = float((leaks * coupling).sum())
            harmless = EPSILON * restricted.trace() + rounding(len(squares)) ** 2 * magnitude
            if not harmless < leaked < previous / 4:
                return restricted, magnitude
            previous = leaked
