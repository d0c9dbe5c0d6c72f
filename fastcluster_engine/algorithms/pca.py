"""Principal components: the solvers, and the choice among them. None makes a centred copy of X."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from fastcluster_engine.algorithms.lanczos import Search, largest_eigenpairs
from fastcluster_engine.algorithms.mixture import DOUBLE, SINGLE, SINGLE_VARIANCES, require_matrices
from fastcluster_engine.algorithms.spectrum import EPSILON, Frame, Spectrum, how_many
from fastcluster_engine.algorithms.survey import SMALLEST, refuse, survey
from fastcluster_engine.blocks.protocol import Block, Blocks
from fastcluster_engine.kernels.host.blas import serial_blas
from fastcluster_engine.kernels.protocol import Kernels
from fastcluster_engine.kernels.protocol.moments import Moments
from fastcluster_engine.kernels.protocol.rows import Array

_SINGLE_RANGE = 2.0**-14
"""An eigenvalue above this share of what was summed for it keeps four digits from float32 sums."""
_DOUBLE_RANGE = 2.0**-30
"""Above this share of the largest, one keeps six digits from squaring the rows in float64."""
_WORTH_SINGLE = 2**24
"""Multiply-adds below which float32 saves no time."""
_KRYLOV_STEPS = 7
"""Fitted so that every variance is at least as near as scikit-learn's 7 power iterations get."""
_CONVERGED = {SINGLE: 1e-6, DOUBLE: 1e-10}
_MANY = 24
"""Beyond this many eigenpairs, Lanczos gains more from blocks of eight than from blocks of four."""
_RESTARTED_FROM = 1024
"""The size from which restarted Lanczos finds a few eigenpairs sooner than LAPACK does."""
_EIGH_COST, _BASIS_COST = 30, 16
"""LAPACK's time for a size cubed, and Lanczos's for d times its basis squared, in multiply-adds."""
_BATCH_VALUES = 2**23
"""The most values in a batch of rows or axes that the Gram solver multiplies by."""


@dataclass(frozen=True)
class Request:
    """What to find, and how. The fields are `PCA`'s parameters."""

    n_components: int | float | str
    svd_solver: str
    standardize: bool
    whiten: bool
    tol: float
    iterated_power: int | str
    n_oversamples: int


@dataclass(frozen=True)
class Solution:
    """A solver's name and result, and the moments of the rows if it came by them."""

    solver: str
    spectrum: Spectrum
    moments: Moments | None = None


@serial_blas()
def solve(blocks: Blocks, request: Request, stored: int | None, rng: Any) -> Solution:
    """The principal components. `stored` counts the values of sparse rows."""
    solver = _choose(blocks, request, stored)
    solution = _SOLVERS[solver](blocks, request, rng)
    squared = solver in ("covariance_eigh", "gram")
    if squared and request.svd_solver != solver and solution.spectrum.range < _DOUBLE_RANGE:
        # Squaring the rows lost small components that scikit-learn's choice would keep.
        if (iterative := _iterative(blocks.shape, request, stored)) is not None:
            return _SOLVERS[iterative](blocks, request, rng)
        if request.whiten or not (_is_tall(blocks.shape) or stored is not None):
            return replace(_full(blocks, request, rng), moments=solution.moments)
    return solution


def _is_tall(shape: tuple[int, int]) -> bool:
    return shape[1] <= 1000 and shape[0] >= 10 * shape[1]


def _iterative(shape: tuple[int, int], request: Request, stored: int | None) -> str | None:
    """The iterative solver that scikit-learn would use, if there is room for its basis."""
    solver, count = request.svd_solver, request.n_components
    if solver == "auto":
        exact = _is_tall(shape) or max(shape) <= 500
        solver = "arpack" if stored is not None else "full" if exact else "randomized"
    if solver not in ("arpack", "randomized") or not isinstance(count, int) or count == 0:
        return None
    search = _search(request, solver, DOUBLE)
    return solver if search.width * (search.steps + 1) + count <= min(shape) else None


def _choose(blocks: Blocks, request: Request, stored: int | None) -> str:
    """The cheapest solver that is as accurate as the one asked for."""
    if request.svd_solver in ("covariance_eigh", "gram", "full"):
        return request.svd_solver
    (n, d), count = blocks.shape, request.n_components
    price = blocks.dtype.itemsize / 4
    iterative = _iterative(blocks.shape, request, stored)
    if iterative and request.svd_solver != "auto":
        return iterative
    if iterative and stored is not None:
        return "covariance_eigh" if d * d <= max(stored, 512**2) else iterative
    costs = {
        "covariance_eigh": price * n * d * d / 2 + _eigen_cost(d, count),
        "gram": 2 * n * n * d + _eigen_cost(n, count),
    }
    if iterative:
        search = _search(request, iterative, DOUBLE)
        basis = search.width * search.steps
        costs[iterative] = basis * (
            2 * price * n * d + basis * (_BASIS_COST * min(n, d) + _EIGH_COST * basis)
        )
    return min(costs, key=costs.__getitem__)


def _search(request: Request, solver: str, dtype: np.dtype) -> Search:
    count, power = int(request.n_components), request.iterated_power
    if solver == "arpack":
        return _restarted(count, request.tol or _CONVERGED[dtype])
    steps = _KRYLOV_STEPS if isinstance(power, str) else power + 2
    return Search(count, -(-(count + request.n_oversamples) // 16) * 16, steps, None)


def _restarted(count: int, tolerance: float) -> Search:
    width = 8 if count > _MANY else 4
    return Search(count, width, 2 * -(-count // width) + 10, tolerance)


def _wants_few(size: int, wanted: int | float | str) -> bool:
    return isinstance(wanted, int) and size >= _RESTARTED_FROM and 0 < 16 * wanted <= size


def _eigen_cost(size: int, wanted: int | float | str) -> float:
    return _EIGH_COST * size * size * (8 * int(wanted) + 200 if _wants_few(size, wanted) else size)


def _eigenpairs(
    kernels: Kernels, matrix: Array, wanted: int | float | str, shape: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """The falling eigenvalues of a scatter or Gram matrix, and the eigenvectors wanted, as rows."""
    if _wants_few(len(matrix), wanted):
        rows, origin = kernels.prepare(matrix), kernels.xp.zeros(len(matrix))
        apply = partial(kernels.project, rows, origin, dtype=DOUBLE)
        search, rng = _restarted(int(wanted), _CONVERGED[DOUBLE]), np.random.default_rng(0)
        values, vectors = largest_eigenpairs(kernels, apply, len(matrix), search, rng)
        return np.maximum(values, 0), kernels.to_host(vectors)
    count = max(wanted, 1) if isinstance(wanted, int) else min(shape)
    values, vectors = kernels.eigenpairs(matrix, count)
    values = np.maximum(values, 0)
    return values, vectors[: how_many(wanted, values, shape[0])].copy()


def _error(d: int) -> float:
    return 16 * math.sqrt(d) * EPSILON


def _require(solver: str, height: int, width: int) -> None:
    what = f"The {height:,} x {width:,} matrix of svd_solver={solver!r}"
    require_matrices(height * width, what, "Fit a small count of components with 'auto'.")


def _frame(blocks: Blocks, standardize: bool) -> Frame:
    columns = survey(blocks).columns
    return Frame.of(columns.count, columns.mean, columns.scatter, standardize)


def _suits_single(frame: Frame) -> bool:
    variances = frame.squares * frame.scale**2 / frame.count
    least = variances.max() if (frame.scale == 1).all() else variances.min()
    return bool(SINGLE_VARIANCES[0] < least and variances.max() < SINGLE_VARIANCES[1])


def gather(blocks: Blocks, arithmetic: np.dtype = DOUBLE) -> Moments:
    """The rows' moments, on the host. Raises ValueError for values that float64 cannot square."""
    _require("covariance_eigh", blocks.shape[1], blocks.shape[1])
    found = blocks.fold(partial(_moments, arithmetic=arithmetic), Moments.merge)
    moments = Moments(*map(blocks.kernels.to_host, (found.weight, found.mean, found.scatter)))
    if arithmetic == DOUBLE and not SMALLEST**2 * blocks.shape[0] < moments.squares.sum() < np.inf:
        survey(blocks)
    return moments


@serial_blas()
def from_moments(kernels: Kernels, moments: Moments, request: Request) -> Solution:
    """The eigenpairs of the scatter itself."""
    count, d = round(moments.weight[0]), moments.mean.shape[1]
    frame = Frame.of(count, moments.mean[0], moments.squares[0], request.standardize)
    matrix = moments.scatter[0]
    if request.standardize:
        matrix = matrix / frame.scale / frame.scale[:, None]
    pairs = _eigenpairs(kernels, kernels.to_device(matrix), request.n_components, (count, d))
    return Solution("covariance_eigh", Spectrum(frame, *pairs, _error(d)), moments)


def _covariance(blocks: Blocks, request: Request, _: Any) -> Solution:
    """One pass: with float32 products for float32 rows, unless the result shows they fell short."""
    n, d = blocks.shape
    if blocks.dtype == SINGLE and n * d * d > _WORTH_SINGLE:
        moments = gather(blocks, SINGLE)
        with np.errstate(all="ignore"):
            frame = Frame.of(n, moments.mean[0], moments.squares[0], request.standardize)
        if np.isfinite(moments.squares).all() and _suits_single(frame):
            solution = from_moments(blocks.kernels, moments, request)
            spectrum = solution.spectrum
            summed = spectrum.axes**2 @ frame.squares
            if all(summed * _SINGLE_RANGE <= spectrum.kept + spectrum.error * spectrum.values[0]):
                return solution
    return from_moments(blocks.kernels, gather(blocks), request)


def _gram(blocks: Blocks, request: Request, _: Any) -> Solution:
    """The eigenvectors of the rows' products with each other say how to mix rows into axes."""
    _require("gram", blocks.shape[0], blocks.shape[0])
    kernels, n, frame = blocks.kernels, blocks.shape[0], _frame(blocks, request.standardize)
    xp, mean = kernels.xp, kernels.to_device(frame.mean)
    batch, gram = _batch(blocks.shape), xp.empty((n, n))
    for start in range(0, n, batch):
        rows = blocks.take(np.arange(start, min(n, start + batch)))[0]
        rows -= frame.mean
        rows /= frame.scale**2
        matrix = kernels.to_device(rows.T)
        gram[:, start : start + batch] = _times(blocks, mean, matrix)
    values, mixes = _eigenpairs(kernels, gram, request.n_components, blocks.shape)
    axes = _mixed_axes(blocks, frame, values, mixes)
    return Solution("gram", Spectrum(frame, values, axes, _error(n)))


def _batch(shape: tuple[int, int]) -> int:
    return max(1, min(max(shape[0] // 16, 16), _BATCH_VALUES // shape[1]))


def _mixed_axes(blocks: Blocks, frame: Frame, values: np.ndarray, mixes: np.ndarray) -> np.ndarray:
    """The axes, from the eigenpairs of the Gram matrix."""
    kernels, (n, d), batch = blocks.kernels, blocks.shape, _batch(blocks.shape)
    mean = kernels.to_device(frame.mean)
    axes = np.empty((len(mixes), d))
    for start in range(0, len(mixes), batch):
        mix = kernels.to_device(mixes[start : start + batch].T)
        axes[start : start + batch] = kernels.to_host(_transposed_times(blocks, mean, mix)).T
    axes /= frame.scale
    # Mixing loses orthogonality as the values fall, and gives no axis at all for a zero.
    clear = int((values[: len(axes)] > _SINGLE_RANGE * values[0]).sum())
    strong, weak = axes[:clear], axes[clear:]
    strong /= np.sqrt(values[:clear, None])
    null = values[clear : len(axes)] <= _error(n) ** 2 * values[0]
    weak[null] = np.random.default_rng(0).standard_normal((null.sum(), d))
    for _ in range(2 * (len(weak) > 0)):
        weak[:] = np.linalg.qr((weak - weak @ strong.T @ strong).T)[0].T
    return axes


def _full(blocks: Blocks, request: Request, _: Any) -> Solution:
    """The SVD of the triangle of a QR factorisation, which never squares the rows."""
    _require("full", min(blocks.shape), blocks.shape[1])
    kernels, frame = blocks.kernels, _frame(blocks, request.standardize)
    xp, mean = kernels.xp, kernels.to_device(frame.mean)
    triangle = blocks.fold(partial(_triangle, centre=mean), partial(_stack, kernels))
    triangle /= kernels.to_device(frame.scale)
    singular, axes = map(kernels.to_host, xp.linalg.svd(triangle, full_matrices=False)[1:])
    axes = axes[: how_many(request.n_components, singular**2, frame.count)].copy()
    return Solution("full", Spectrum(frame, singular**2, axes, _error(blocks.shape[1]) ** 2))


def _krylov(solver: str, blocks: Blocks, request: Request, rng: Any) -> Solution:
    """Lanczos on the scatter or the Gram matrix, whichever is smaller, without forming it.

    What is too small to resolve beside the largest is sought again, with the rest projected out.
    """
    kernels, (n, d), frame = blocks.kernels, blocks.shape, _frame(blocks, request.standardize)
    xp, search = kernels.xp, _search(request, solver, blocks.dtype)
    mean, scale = kernels.to_device(frame.mean), kernels.to_device(frame.scale[:, None])
    values, axes, error = np.empty(0), xp.empty((0, min(n, d))), _error(d) ** 2
    single = blocks.dtype == SINGLE and solver == "randomized" and _suits_single(frame)

    def apart(vectors: Array) -> Array:
        return vectors - axes.T @ (axes @ vectors) if len(axes) else vectors

    def scaled(vectors: Array) -> Array:
        return vectors / scale if request.standardize else vectors

    def narrowed(vectors: Array) -> Array:
        return vectors.astype(SINGLE, copy=False) if single else vectors

    def apply(vectors: Array) -> Array:
        if n < d:
            mixed = scaled(scaled(_transposed_times(blocks, mean, narrowed(apart(vectors)))))
            return apart(_times(blocks, mean, narrowed(mixed)).astype(DOUBLE, copy=False))
        step = partial(_scattered, centre=mean, matrix=narrowed(scaled(apart(vectors))))
        return apart(scaled(blocks.fold(step, xp.add)))

    while len(values) < search.count:
        left = replace(search, count=search.count - len(values), removed=values.max(initial=0))
        found, vectors = largest_eigenpairs(kernels, apply, min(n, d), left, rng)
        if single and not found[-1] > _SINGLE_RANGE * found[0]:
            single = False
            continue
        noise = found[0] <= error * values.max(initial=0)
        clear = len(found) if noise else int((found >= _DOUBLE_RANGE * found[0]).sum())
        new = xp.linalg.qr(apart(apart(vectors[:clear].T)))[0].T if len(axes) else vectors[:clear]
        values, axes = np.append(values, np.maximum(found[:clear], 0)), xp.concatenate((axes, new))
        if not noise:  # An axis errs by more the smaller it is, and leaks that into what follows.
            error = max(error, (_error(d) * found[0] / values[0]) ** 2 * values[0] / values[-1])
    found = kernels.to_host(axes)
    found = _mixed_axes(blocks, frame, values, found) if n < d else found
    return Solution(solver, Spectrum(frame, values, found, error))


_SOLVERS: dict[str, Any] = {
    "covariance_eigh": _covariance,
    "gram": _gram,
    "full": _full,
    "randomized": partial(_krylov, "randomized"),
    "arpack": partial(_krylov, "arpack"),
}


def project(block: Block, centre: Array, matrix: Array, single: bool, dtype: np.dtype) -> Array:
    """(rows - centre) @ matrix, by float32 products if `single` and they do not overflow."""
    kernels, d = block.kernels, block.rows.shape[1]
    if centre.shape != (d,) or len(matrix) != d:
        raise ValueError(f"The model's mean_ and components_ must have {d} columns, as X has.")
    for arithmetic in (SINGLE, DOUBLE)[not single :]:
        projected = kernels.project(
            block.rows, centre, matrix.astype(arithmetic, copy=False), dtype
        )
        if kernels.xp.isfinite(projected[:, :1]).all():
            break
    else:
        refuse(block, unit=False)
    return projected


def _times(blocks: Blocks, centre: Array, matrix: Array) -> Array:
    parts = blocks.fold(partial(_projected, centre=centre, matrix=matrix), list.__add__)
    return blocks.kernels.xp.concatenate(parts)


def _transposed_times(blocks: Blocks, centre: Array, coefficients: Array) -> Array:
    step = partial(_combined, centre=centre, coefficients=coefficients)
    return blocks.fold(step, blocks.kernels.xp.add)


def _moments(block: Block, arithmetic: np.dtype) -> Moments:
    return block.kernels.moments(block.rows, None, arithmetic)


def _projected(block: Block, centre: Array, matrix: Array) -> list[Array]:
    return [block.kernels.project(block.rows, centre, matrix, matrix.dtype)]


def _combined(block: Block, centre: Array, coefficients: Array) -> Array:
    own = coefficients[block.first : block.first + block.rows.shape[0]]
    return block.kernels.combine(block.rows, centre, own)


def _scattered(block: Block, centre: Array, matrix: Array) -> Array:
    projected = block.kernels.project(block.rows, centre, matrix, matrix.dtype)
    return block.kernels.combine(block.rows, centre, projected)


def _triangle(block: Block, centre: Array) -> Array:
    return block.kernels.triangle(block.rows, centre)


@serial_blas()
def _stack(kernels: Kernels, upper: Array, lower: Array) -> Array:
    return kernels.xp.linalg.qr(kernels.xp.concatenate((upper, lower)), mode="r")
