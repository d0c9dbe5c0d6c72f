"""The eigenvectors u of (D - W) u = λ D u with the least λ, which relax the normalised cut.

They are found as x = D^½ u, the eigenvectors of the normalised Laplacian. Each component of the
graph gives one with λ = 0, which is known exactly, and LOBPCG looks for the rest.
"""

from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastcluster_engine.algorithms.linalg.lobpcg import Estimate, lobpcg
from fastcluster_engine.algorithms.linalg.tall import LANES
from fastcluster_engine.algorithms.spectral import graphs
from fastcluster_engine.algorithms.spectral.graphs import Graph
from fastcluster_engine.algorithms.spectral.multigrid import SHIFT, Laplacian
from fastcluster_engine.kernels.generic.lapack import eigenpairs
from fastcluster_engine.kernels.runtime.progress import announce
from fastcluster_engine.memory import require_memory
from fastcluster_engine.warning import warn

# These change seeded results, within the tolerance.
TOLERANCE = 1e-4
"""The default angle, in radians. The error of an eigenvalue goes as its square."""
_SPARE_VECTORS = 3
"""The block has at least this many more than are wanted, which opens a gap beyond those."""
_LEAST_TIE, _TIE_GROWTH, _MOST_TIE = 1e-6, 1.1, 0.1
"""A gap counts as at least a share of the eigenvalue, which grows with each step. Eigenvalues that
a hundred steps have not told apart give cuts that are as good."""
_ROW_ERROR = 1e-2
"""The most residual of one row's place, as a share of the farthest place."""
_DENSE_NODES = 256
"""Up to here LAPACK is as fast. It also takes graphs that leave LOBPCG no room."""

_ROUNDING_LENGTH = 1e-14
"""The length of a residual that may be all rounding."""
_MOST_STEPS = 1000
_MOST_BLOCKS = 10
"""The most blocks of vectors that are held at once."""


class Embedding(NamedTuple):
    """Each row's place, and the rising eigenvalues."""

    places: np.ndarray
    """(n, count): the eigenvectors, with u' D u = 1 if the heaviest edge weighs one."""
    values: np.ndarray
    converged: bool


def require_embedding(n: int, count: int) -> None:
    """Raise MemoryError unless `count` eigenvectors of `n` rows can be found."""
    size = 8 * _MOST_BLOCKS * n * (count + LANES)
    require_memory(size, f"Finding {count:,} eigenvectors of {n:,} rows", "Ask for fewer.")


def embed(
    affinity: Any, count: int, tolerance: float, rng: np.random.Generator, threads: int
) -> Embedding:
    """The first `count` eigenpairs. With more components than that, those of the largest.

    A row without edges gets an eigenvector only when the others have run out, as cutting it off
    says nothing of them. It is placed by what negligible affinities it has, or else at the origin.
    """
    graph = graphs.graph_of(affinity, threads)
    order, components = graphs.breadth_first(graph)
    sizes = np.bincount(components)
    lone = np.flatnonzero(sizes[components] == 1)
    _warn_if_apart(len(sizes) - len(lone), len(lone), count)
    largest = np.argsort(-sizes, kind="stable")[: min(count, len(sizes) - len(lone))]
    ranks = np.full(len(sizes), -1, np.int32)
    ranks[largest] = np.arange(len(largest))
    # Reordering a graph this dense gains nothing, and would be a third of an rbf fit of 8,000 rows.
    order = np.arange(len(order)) if graph.nnz > len(order) ** 2 / 8 else order
    order = order[ranks[components[order]] >= 0]

    known, found = len(largest), min(count, len(order))
    places, values, converged = np.zeros((len(components), count)), np.zeros(count), True
    if known:
        groups, degrees = ranks[components[order]], graph.sum(axis=1)[order]
        heights, roots = np.bincount(groups, degrees)[groups] ** -0.5, np.sqrt(degrees)
        places[order, groups] = heights
    if found > known:
        graph = graphs.renumbered(graph, order, threads)
        null = graphs.membership(groups, roots * heights)
        vectors, values[known:found], converged = _beyond_null(
            graph, roots, null, found - known, tolerance, rng, threads
        )
        places[order, known:found] = vectors / roots[:, None]
    _place_lone_rows(affinity, lone, places, threads)
    places[lone[: count - found], np.arange(found, count)], values[found:] = 1, 1
    return Embedding(places, values, converged)


def _beyond_null(
    graph: Graph,
    roots: np.ndarray,
    null: Graph,
    count: int,
    tolerance: float,
    rng: np.random.Generator,
    threads: int,
) -> tuple[np.ndarray, np.ndarray, bool]:
    """The next eigenvectors x and their eigenvalues, and whether they have converged."""
    n, width = len(roots), -(-(count + _SPARE_VECTORS) // LANES) * LANES
    if n - null.shape[1] <= max(_DENSE_NODES, 4 * width):
        # The null vectors move from the top of the adjacency's spectrum, 1, to below its foot, -1.
        adjacency = graph.toarray() / np.outer(roots, roots) - 3 * (null @ null.T).toarray()
        values, rows = eigenpairs(adjacency, count)
        return rows.T, 1 - values, True
    announce("eigenvectors")
    estimates = lobpcg(Laplacian(graph, null, threads), (n, width), rng)
    for step, estimate in enumerate(islice(estimates, _MOST_STEPS)):
        tie = min(_LEAST_TIE * _TIE_GROWTH**step, _MOST_TIE)
        if converged := _has_converged(estimate, roots, count, tolerance, tie):
            break
    return estimate.vectors[:, :count], estimate.values[:count] * (1 + SHIFT) - SHIFT, converged


def _has_converged(
    estimate: Estimate, roots: np.ndarray, count: int, tolerance: float, tie: float
) -> bool:
    """Whether the first `count` vectors are within an angle of `tolerance` of the block's target.

    Let a vector with Ritz value θ have parts c along the eigenvectors beyond the block, whose
    eigenvalues λ are about the block's last, Λ, or more. The energy of its residual is at least
    Σ c² (λ - θ)² / λ ≥ Σ c² (Λ - θ)² / Λ, which bounds the squared sine Σ c².

    That weighs each row by its degree, so the places of weakly tied rows are checked as well.
    """
    last = estimate.values[-1]
    gaps = np.maximum(last - estimate.values[:count], tie * last)
    if (
        estimate.energies[:count] > (tolerance * gaps) ** 2 / last + _ROUNDING_LENGTH**2 / SHIFT
    ).any():
        return False
    errors, farthest = (
        (abs(block[:, :count]) / roots[:, None]).max(axis=0)
        for block in (estimate.residuals, estimate.vectors)
    )
    return bool((errors <= _ROW_ERROR * farthest).all())


def _place_lone_rows(affinity: Any, lone: np.ndarray, places: np.ndarray, threads: int) -> None:
    """Give each the place of the row, among those that have one, to which it is most similar."""
    placed = np.flatnonzero(places.any(axis=1))

    def place(start: int, stop: int) -> None:
        rows = lone[start:stop]
        ties = sparse.coo_array(affinity[rows][:, placed])
        tied = ties.max(axis=1).toarray().ravel() > 0
        places[rows[tied]] = places[placed[np.ravel(ties.argmax(axis=1))[tied]]]

    if len(lone) and len(placed):
        graphs.in_strips(place, len(lone), affinity.size * len(lone) // len(places), threads)


def _warn_if_apart(components: int, lone: int, count: int) -> None:
    if components + lone == 1:
        return
    message = f"Graph is not fully connected: it has {components:,} component(s)"
    message += f", and {lone:,} row(s) with no affinity to speak of." if lone else "."
    if lone or components > count:
        message += " Some labels are arbitrary. To join more, raise n_neighbors or lower gamma."
    warn(message)
