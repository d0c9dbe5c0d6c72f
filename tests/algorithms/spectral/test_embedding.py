"""The eigenpairs of awkward graphs, against LAPACK's, ARPACK's and known ones."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, sparse
from scipy.sparse.linalg import eigsh
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs, make_moons
from sklearn.neighbors import kneighbors_graph

from fastcluster_engine.algorithms.spectral import embedding, graphs

pytestmark = pytest.mark.filterwarnings("ignore:Graph is not fully connected")

N = 400
BLOBS = make_blobs(N, centers=5, random_state=0)[0]


def draws():
    return np.random.default_rng(0)


def rbf(X, gamma=1.0):
    return np.exp(-gamma * cdist(X, X, "sqeuclidean"))


def neighbours(X, k=10):
    lists = kneighbors_graph(X, k - 1)
    return sparse.csr_array(lists + lists.T)


def path(weights):
    return sparse.diags_array([weights, weights], offsets=[1, -1]).tocsr()


def embed(affinity, count, tolerance=embedding.TOLERANCE, threads=2):
    found = embedding.embed(affinity, count, tolerance, draws(), threads)
    assert found.converged
    return found


def laplacian(affinity):
    """Of the rows that have edges; and the roots of all degrees."""
    weights = sparse.csr_array(affinity).toarray() * (1 - np.eye(affinity.shape[0]))
    weights /= weights.max()
    weights[weights < 2.0**-53] = 0
    roots = np.sqrt(weights.sum(axis=1))
    tied = np.ix_(roots > 0, roots > 0)
    return np.eye(len(tied[0])) - weights[tied] / np.outer(roots, roots)[tied], roots


GRAPHS = {
    "neighbours": lambda: neighbours(BLOBS),
    "many components": lambda: neighbours(BLOBS, 3),
    "several components": lambda: neighbours(BLOBS + 50 * (np.arange(N) % 3)[:, None]),
    "tiny": lambda: rbf(BLOBS[:25]),
    "complete": lambda: np.ones((N, N)),
    "wide kernel": lambda: rbf(BLOBS, 1e-5),
    "kernel": lambda: rbf(BLOBS),
    "narrow kernel": lambda: rbf(BLOBS, 100),
    "degrees far apart": lambda: rbf(draws().normal(size=(N, 20))),
    "outliers": lambda: rbf(draws().standard_cauchy((N, 2))),
    "one row repeated": lambda: neighbours(np.zeros((N, 1))),
    "three rows repeated": lambda: rbf(draws().integers(3, size=(N, 1))),
    "bipartite": lambda: np.add.outer(np.arange(N), np.arange(N)) % 2,
    "cliques": lambda: np.kron(np.eye(20), np.ones((20, 20))) + 1e-9,
    "uneven path": lambda: path(10 ** draws().uniform(-14, 0, N)),
}


@pytest.mark.parametrize("count", [2, 9, 22])
@pytest.mark.parametrize("name", GRAPHS)
def test_the_eigenpairs_are_the_least_and_orthonormal(name, count):
    matrix, roots = laplacian(affinity := GRAPHS[name]())
    found, values = embed(affinity, count), linalg.eigvalsh(matrix)[:count]
    vectors = (found.coordinates * roots[:, None])[roots > 0]
    assert_allclose(found.values, values, rtol=1e-6, atol=1e-9)
    assert_allclose(vectors.T @ vectors, np.eye(count), atol=1e-10)
    assert_allclose(vectors.T @ matrix @ vectors, np.diag(found.values), atol=1e-10)


@pytest.mark.parametrize("tolerance", [1e-2, 1e-4, 1e-6])
@pytest.mark.parametrize("name", ["neighbours", "kernel", "degrees far apart"])
def test_the_tolerance_bounds_the_angle(name, tolerance):
    matrix, roots = laplacian(affinity := GRAPHS[name]())
    vectors = (embed(affinity, 6, tolerance).coordinates * roots[:, None])[roots > 0]
    assert linalg.subspace_angles(vectors, linalg.eigh(matrix)[1][:, :6]).max() < 3 * tolerance


def test_eigenvectors_beyond_the_rank_of_a_kernel_do_not_hold_up_the_solver(monkeypatch):
    monkeypatch.setattr(embedding, "_MOST_STEPS", 150)
    matrix, _ = laplacian(affinity := rbf(draws().normal(size=(N, 1)), 0.02))
    assert_allclose(embed(affinity, 10).values, linalg.eigvalsh(matrix)[:10], rtol=0, atol=1e-7)


def test_a_tolerance_of_zero_is_met():
    matrix, _ = laplacian(affinity := GRAPHS["neighbours"]())
    assert_allclose(embed(affinity, 8, 0).values, linalg.eigvalsh(matrix)[:8], rtol=0, atol=1e-13)


@pytest.mark.parametrize("n", [30_000, pytest.param(1_000_000, marks=pytest.mark.long)])
def test_a_long_path_takes_few_steps(n, monkeypatch):
    monkeypatch.setattr(embedding, "_MOST_STEPS", 40)
    found, angles = embed(path(np.ones(n - 1)), 4), np.pi * np.arange(4) / (n - 1)
    assert_allclose(found.values, 2 * np.sin(angles / 2) ** 2, rtol=1e-6, atol=1e-15)
    assert (
        linalg.subspace_angles(found.coordinates, np.cos(np.outer(range(n), angles))).max() < 1e-3
    )


def test_moons_agree_with_arpack_in_few_steps_and_to_the_bit_on_any_threads(monkeypatch):
    monkeypatch.setattr(embedding, "_MOST_STEPS", 25)
    affinity = neighbours(make_moons(20_000, noise=0.1, random_state=0)[0])
    found, matrix = embed(affinity, 5), sparse.csgraph.laplacian(affinity, normed=True)
    assert_allclose(found.values, eigsh(matrix.tocsc(), 5, sigma=-1e-6)[0], rtol=1e-6, atol=1e-14)
    monkeypatch.setattr(graphs, "_STRIP_ENTRIES", 10_000)
    for threads in 1, 5:
        assert_array_equal(embed(affinity, 5, threads=threads).coordinates, found.coordinates)


@pytest.mark.parametrize("gap", [3, 5.5, 15])
def test_a_weakly_tied_row_lies_beside_its_neighbour(gap):
    line = np.linspace(0, 30, N)
    coordinates = embed(rbf(np.append(line, 30 + gap)[:, None]), 3).coordinates
    assert_allclose(coordinates[-1], coordinates[-2], rtol=0.05)
