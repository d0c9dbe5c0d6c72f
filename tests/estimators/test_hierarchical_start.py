import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import cluster
from sklearn.datasets import load_digits

from fastcluster_engine import KMeans, hierarchical_centers, scan
from fastcluster_engine.algorithms.kmeans import parts, two_level
from fastcluster_engine.backends import choose_kernels
from fastcluster_engine.blocks.inputs import as_input

X = np.random.default_rng(0).lognormal(size=(3000, 5)).astype(np.float32)
WEIGHTS = np.random.default_rng(1).choice([0, 0.5, 3], 3000)


@pytest.fixture
def early(monkeypatch):
    """Two levels from 16 centres, on a sample of 40 rows for each."""
    monkeypatch.setattr(two_level, "_MIN_CENTRES", 16)
    monkeypatch.setattr(two_level, "_ROWS_PER_CENTRE", 40)


def inertia(rows, centres, weights=1):
    return (cdist(rows, centres, "sqeuclidean").min(axis=1) * weights).sum()


@pytest.mark.parametrize("k", [10, 600])
def test_the_centres_are_nearly_as_good_as_a_whole_fit_from_random_rows(k):
    digits = load_digits().data
    whole = cluster.KMeans(k, init="random", n_init=1, random_state=0).fit(digits)
    assert inertia(digits, hierarchical_centers(digits, k, 0)) < 1.05 * whole.inertia_


def test_more_repairs_give_a_lower_inertia(early):
    costs = [inertia(X, hierarchical_centers(X, 100, 0, n_repairs=count)) for count in (1, 2, 6)]
    assert costs[0] > 1.01 * costs[1] > 1.02 * costs[2]


def test_a_repair_passes_over_centres_that_have_no_rows(early):
    blocks, rng = as_input(X).blocks(choose_kernels("cpu", 2)), np.random.default_rng(0)
    centres = np.vstack([X[:100], 1000 + X[:300]]).astype(float)
    labels = cdist(X, centres).argmin(axis=1)
    two_level._repair(two_level._draw(blocks, len(X), rng), centres, labels, True, rng)
    assert (centres[100:] == 1000 + X[:300]).all()
    assert centres[7] == pytest.approx(X[labels == 7].mean(axis=0))


@pytest.mark.parametrize(
    "more", [{}, {"sample_weight": WEIGHTS, "metric": "cosine", "n_repairs": 2}]
)
def test_every_backend_gives_the_same_bits(early, backend, more):
    first = hierarchical_centers(X, 64, 0, backend="cpu", n_threads=1, **more)
    assert (hierarchical_centers(X, 64, 0, backend=backend, n_threads=3, **more) == first).all()


@pytest.mark.parametrize("k", [9, 64, 100])
@pytest.mark.parametrize("weights", [None, WEIGHTS])
@pytest.mark.parametrize("memory", [2**30, 40_000])  # The second holds a sixth of the rows.
def test_every_source_gives_the_same_bits(early, monkeypatch, tmp_path, k, weights, memory):
    monkeypatch.setattr(parts, "available_memory", lambda: memory)
    for number, part in enumerate(np.split(X, [100, 1700])):
        np.save(tmp_path / f"{number}.npy", part)
    lazy = pytest.importorskip("dask.array").from_array(X, (1100, 5))
    first = hierarchical_centers(X, k, 0, sample_weight=weights)
    for rows in np.asfortranarray(X), sparse.csr_array(X), scan(tmp_path), lazy:
        assert (hierarchical_centers(rows, k, 0, sample_weight=weights) == first).all()


def test_rows_of_no_weight_attract_no_centre(early):
    rows = np.where(WEIGHTS[:, None] > 0, X, -1000)
    assert hierarchical_centers(rows, 64, 0, sample_weight=WEIGHTS).min() > 0


def test_centres_go_where_the_weight_is(early):
    weights = np.where(X[:, 0] > 1, 1000.0, 1.0)
    weighted, plain = (hierarchical_centers(X, 64, 0, sample_weight=w) for w in (weights, None))
    assert inertia(X, weighted, weights) < 0.9 * inertia(X, plain, weights)


def test_cosine_centres_have_length_one_whatever_the_rows_have(early):
    centres = hierarchical_centers(X, 64, 0, metric="cosine")
    scaled = X * 2.0 ** np.random.default_rng(0).integers(9, size=(3000, 1)).astype(np.float32)
    assert np.linalg.norm(centres, axis=1) == pytest.approx(1)
    assert (hierarchical_centers(scaled, 64, 0, metric="cosine") == centres).all()


@given(st.integers(1, 200), st.integers(16, 120), st.integers(0, 99))
def test_centres_repeat_only_where_too_few_rows_differ(early, different, k, seed):
    rng = np.random.default_rng(seed)
    copies = np.minimum(rng.zipf(1.3, different), 40 * k // different)
    rows = rng.permutation(X[:different].repeat(np.maximum(copies, -(-k // different)), axis=0))
    centres = hierarchical_centers(rows, k, seed)
    assert len(centres) == k
    assert len(np.unique(centres, axis=0)) == min(k, different)


@pytest.mark.parametrize("far", [-99999, 1e20])
@pytest.mark.parametrize("repairs", [1, 6])
def test_a_fill_value_in_a_few_rows_costs_the_others_little(early, far, repairs):
    rows = X.astype(float)
    rows[:3, 2] = far
    beside, alone = (hierarchical_centers(r, 100, 0, n_repairs=repairs) for r in (rows, rows[3:]))
    assert inertia(rows, beside) < 1.15 * inertia(rows[3:], alone)


def test_a_fit_starts_from_them_and_ends_with_exact_labels(early):
    rows = X.astype(float)
    model = KMeans(64, init="hierarchical", max_iter=3, random_state=0).fit(rows)
    given = KMeans(64, init=hierarchical_centers(rows, 64, 0, n_repairs=6), max_iter=3).fit(rows)
    assert (model.cluster_centers_ == given.cluster_centers_).all()
    assert (model.labels_ == cdist(rows, model.cluster_centers_).argmin(axis=1)).all()
    assert model.to_sklearn().fit(rows).cluster_centers_.shape == (64, 5)


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="n_samples=3000 should be >= n_clusters=3001"):
        hierarchical_centers(X, 3001)
    with pytest.raises(ValueError, match="NaN at row 3000, column 0"):
        hierarchical_centers(np.vstack([X, np.full(5, np.nan)]), 2)
