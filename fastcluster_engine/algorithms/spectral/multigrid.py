"""The normalised Laplacian of a graph, and an aggregation multigrid preconditioner for it.

Notay, "An aggregation-based algebraic multigrid method" (2010), with a fixed polynomial (AMLI)
W-cycle in place of its K-cycle. Each level contracts groups of strongly tied nodes, until no edge
is left, and is scaled to a unit diagonal: its matrix is I - N.

The gaps between the least eigenvalues shrink as a graph grows, to 1e-10 for a million rows along a
curve, and Lanczos would need steps in proportion to their inverse root. With this, LOBPCG needs
tens at any size. The constants here change seeded results, within the solver's tolerance.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from fastcluster_engine.algorithms.linalg.tall import Csr, sparse_product
from fastcluster_engine.algorithms.spectral import graphs
from fastcluster_engine.algorithms.spectral.graphs import Graph
from fastcluster_engine.kernels.runtime.jit import kernel
from fastcluster_engine.kernels.runtime.parallel import parallel_for
from fastcluster_engine.kernels.runtime.simd import item, put

SHIFT = 1e-10
"""Is added to every eigenvalue, so that the matrix has an inverse which rounding cannot swamp."""
_STRONG_SHARE = 0.45
"""An edge is strong for a node if it weighs this share of the node's heaviest."""
_DAMPING = 0.8
"""Of Jacobi's smoother. Below 1, and the next below 2, the cycle is positive definite."""
_OVERCORRECTION = 1.8
"""Makes up for coarse levels being too stiff, since their vectors are constant on each group."""
_COARSENING_RATIO = 2.5
"""A level is visited twice if it has this many times fewer edges, which keeps the cost linear."""


@dataclass(frozen=True)
class _Level:
    adjacency: Csr
    """N."""
    prolongation: Csr
    """From the next level to this one."""
    restriction: Csr


class Laplacian:
    """(L + SHIFT) / (1 + SHIFT), where L = I - D^-½ W D^-½, as a `Problem` for LOBPCG."""

    def __init__(self, graph: Graph, null_vectors: Graph, threads: int) -> None:
        """Every node must have an edge. The graph's weights are overwritten."""
        self.threads, self.levels = threads, list[_Level]()
        self.null, self.null_rows = Csr.of(null_vectors), Csr.of(null_vectors.T.tocsr())
        volumes = graph.sum(axis=1)
        roots = np.sqrt(volumes + SHIFT * volumes)
        while graph.nnz:
            groups = _aggregate(graph, threads)
            coarse = graphs.contracted(graph, groups, threads)
            volumes = np.bincount(groups, volumes)
            coarse_roots = np.sqrt(coarse.sum(axis=1) + SHIFT * volumes)
            graphs.in_strips(partial(_scale, graph, roots), len(roots), graph.nnz, threads)
            spread = graphs.membership(groups, roots / coarse_roots[groups])
            self.levels.append(_Level(*map(Csr.of, (graph, spread, spread.T.tocsr()))))
            graph, roots = coarse, coarse_roots

    def residuals(self, block: np.ndarray, values: np.ndarray | float) -> np.ndarray:
        adjacency = self.levels[0].adjacency
        return sparse_product(adjacency, block, self.threads, -1, [(1 - values, block)])

    def deflate(self, block: np.ndarray) -> None:
        parts = sparse_product(self.null_rows, block, self.threads)
        sparse_product(self.null, parts, self.threads, -1, [(1, block)], out=block)

    def precondition(self, block: np.ndarray, depth: int = 0) -> np.ndarray:
        """One cycle: smooth, correct on the next level, and smooth again."""
        level, damping = self.levels[depth], _DAMPING
        product = partial(sparse_product, threads=self.threads)
        # Smoothing zero gives damping * block, and this is the residual of that.
        residual = product(level.adjacency, block, times=damping, plus=[(1 - damping, block)])
        coarse, times = product(level.restriction, residual), 0.0  # Without edges, it is null.
        if depth + 1 < len(self.levels):
            below, given = self.levels[depth + 1].adjacency, coarse
            coarse, times = self.precondition(given, depth + 1), 1.0
            if _COARSENING_RATIO * len(below.values) < len(level.adjacency.values):
                times = _OVERCORRECTION
                product(below, coarse, times=times, plus=[(1, given), (-times, coarse)], out=given)
                coarse += self.precondition(given, depth + 1)
        x = product(level.prolongation, coarse, times=times, plus=[(damping, block)], out=residual)
        return product(level.adjacency, x, times=damping, plus=[(1 - damping, x), (damping, block)])


def _scale(graph: Graph, roots: np.ndarray, start: int, stop: int) -> None:
    edges, counts = slice(*graph.indptr[[start, stop]]), np.diff(graph.indptr[start : stop + 1])
    graph.data[edges] /= roots[start:stop].repeat(counts) * roots[graph.indices[edges]]


def _aggregate(graph: Graph, threads: int) -> np.ndarray:
    """Each node's group, numbered from 0. No node that has an edge is left alone."""
    n, edges = graph.shape[0], Csr.of(graph)
    cost = graphs.EDGE_CYCLES * (1 + graph.nnz / n)
    partners, heaviest, leaders = np.arange(n), np.zeros(n), np.full(n, -1)
    parallel_for(partial(_heaviest_edges, *edges, partners, heaviest), range(n), cost, threads)
    parallel_for(partial(_gather, *edges, heaviest, leaders), range(n), cost, workers=1)
    _join_partners(partners, leaders)
    return np.cumsum(leaders == np.arange(n), dtype=np.int32)[leaders] - 1


@kernel
def _heaviest_edges(
    starts: np.ndarray,
    columns: np.ndarray,
    weights: np.ndarray,
    partners: np.ndarray,
    heaviest: np.ndarray,
    start: int,
    stop: int,
) -> None:
    for node in range(start, stop):
        for edge in range(item(starts, node), item(starts, node + 1)):
            if item(weights, edge) > item(heaviest, node):
                put(heaviest, node, item(weights, edge))
                put(partners, node, item(columns, edge))


@kernel
def _gather(
    starts: np.ndarray,
    columns: np.ndarray,
    weights: np.ndarray,
    heaviest: np.ndarray,
    leaders: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Let each free node lead the free nodes whose edge to it is strong for them, if two or more.

    Judged from the follower's side, a weakly tied node cannot join two dense clusters into one.
    """
    for node in range(start, stop):
        if item(leaders, node) >= 0:
            continue
        followers, last = 0, node
        for edge in range(item(starts, node), item(starts, node + 1)):
            other = item(columns, edge)
            if item(leaders, other) < 0 and item(weights, edge) >= _STRONG_SHARE * item(
                heaviest, other
            ):
                put(leaders, other, node)
                followers, last = followers + 1, other
        if followers > 1:
            put(leaders, node, node)
        else:
            put(leaders, last, -1)


@kernel
def _join_partners(partners: np.ndarray, leaders: np.ndarray) -> None:
    """Put each node that is still free with the one at the end of its heaviest edge."""
    for node in range(len(leaders)):
        if item(leaders, node) < 0:
            partner = item(partners, node)
            if item(leaders, partner) < 0:
                put(leaders, partner, partner)
            put(leaders, node, item(leaders, partner))
