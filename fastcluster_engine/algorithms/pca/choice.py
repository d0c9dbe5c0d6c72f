"""Choosing the cheapest solver. It is an iterative one only where scikit-learn's would be."""

from collections.abc import Callable
from functools import partial

from fastcluster_engine.algorithms.pca.direct import by_covariance, by_triangle
from fastcluster_engine.algorithms.pca.gram import by_gram
from fastcluster_engine.algorithms.pca.iterative import by_lanczos, search_for
from fastcluster_engine.algorithms.pca.matrices import wants_few
from fastcluster_engine.algorithms.pca.problem import Request, Solution
from fastcluster_engine.blocks.protocol import Blocks
from fastcluster_engine.kernels.protocol.moments import DOUBLE

SOLVERS: dict[str, Callable[[Blocks, Request], Solution]] = {
    "covariance_eigh": by_covariance,
    "gram": by_gram,
    "full": by_triangle,
    "randomized": partial(by_lanczos, "randomized"),
    "arpack": partial(by_lanczos, "arpack"),
}

# Speed knobs. A cost is a time, counted in float32 multiply-adds.
_ALL_PAIRS_COST, _FEW_PAIRS_COST = 14, 5
"""Factorising an m x m matrix costs 14 m^3 for all eigenpairs, and 5 m^3 for up to a quarter."""
_BASIS_COST = 16
"""Keeping b Lanczos vectors of length m orthogonal costs 16 m b^2."""
_CONVERGING_COST = 2000
"""Running Lanczos to convergence costs 2,000 for each value of a dense matrix."""
_UNCACHED_SIZE = 1280
"""The size of float64 matrix from which Lanczos waits on memory, at three times that cost."""
_SMALL_SCATTER = 512
"""Sparse rows of up to this many columns have their scatter formed, however few their values."""


def solve(blocks: Blocks, request: Request, stored: int | None) -> Solution:
    """The principal components. `stored` counts the values of sparse rows."""
    iterative = _iterative(blocks.shape, request, stored)
    return SOLVERS[_choose(blocks, request, iterative, stored)](blocks, request)


def _iterative(shape: tuple[int, int], request: Request, stored: int | None) -> str | None:
    """The iterative solver that scikit-learn would use, if there is room for its basis."""
    solver, count = request.svd_solver, request.n_components
    if solver == "auto":
        n, d = shape
        exact = (d <= 1000 and n >= 10 * d) or max(n, d) <= 500
        solver = "arpack" if stored is not None else "full" if exact else "randomized"
    if solver not in ("arpack", "randomized") or not isinstance(count, int) or count == 0:
        return None
    search = search_for(request, solver, shape, DOUBLE)
    return solver if search.width * (search.steps + 1) + count <= min(shape) else None


def _choose(blocks: Blocks, request: Request, iterative: str | None, stored: int | None) -> str:
    asked, (n, d), count = request.svd_solver, blocks.shape, request.n_components
    if asked in ("covariance_eigh", "gram", "full") or asked == iterative == "randomized":
        return asked
    if iterative and stored is not None:
        return "covariance_eigh" if d * d <= max(stored, _SMALL_SCATTER**2) else iterative
    price = 2 if asked == "arpack" else blocks.dtype.itemsize / 4
    costs = {
        "covariance_eigh": price * n * d * d / 2 + _eigen_cost(d, count),
        "gram": 2 * n * n * d + _eigen_cost(n, count),
    }
    if iterative == "arpack":
        costs[iterative] = _converging_cost(int(count)) * n * d
    elif iterative:
        search = search_for(request, iterative, blocks.shape, DOUBLE)
        basis = search.width * search.steps
        upkeep = _BASIS_COST * min(n, d) * basis**2 + _eigen_cost(basis, count)
        costs[iterative] = 2 * price * n * d * basis + upkeep
    return min(costs, key=costs.__getitem__)


def _converging_cost(count: int) -> float:
    return _CONVERGING_COST * (1 + count / 25)


def _eigen_cost(size: int, wanted: int | float | str) -> float:
    if wants_few(size, wanted) and size >= _UNCACHED_SIZE:
        return 3 * _converging_cost(int(wanted)) * size**2
    few = isinstance(wanted, int) and 4 * wanted <= size
    return (_FEW_PAIRS_COST if few else _ALL_PAIRS_COST) * size**3
