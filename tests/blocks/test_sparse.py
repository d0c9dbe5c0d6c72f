import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from fastcluster_engine import KMeans
from fastcluster_engine.blocks.inputs import as_input
from fastcluster_engine.blocks.sparse_checks import is_canonical
from tests.blocks.fits import assert_same_fit


def documents(n=150, d=60, dtype="float32"):
    """Rows of length one, many of which share no column and so are all but tied."""
    rng = np.random.default_rng(0)
    X = (
        rng.integers(1, 4, (n, d)) * (rng.random((n, d)) < 0.06)
        + np.eye(d)[rng.integers(d, size=n)]
    )
    return (X / np.linalg.norm(X, axis=1, keepdims=True)).astype(dtype)


@pytest.mark.parametrize(("metric", "dtype"), [("euclidean", "f4"), ("cosine", "f8")])
def test_a_sparse_fit_has_the_bits_of_the_dense_fit(backend, metric, dtype):
    X, weights = documents(dtype=dtype), np.arange(150) % 4 / 3
    matrix = sparse.csr_matrix(X)
    ours, theirs = (
        KMeans(7, metric=metric, random_state=0, backend=backend).fit(x, sample_weight=weights)
        for x in (matrix, X)
    )
    assert_same_fit(ours, theirs)
    np.testing.assert_array_equal(ours.predict(matrix), ours.labels_)
    np.testing.assert_allclose(ours.assign(matrix), theirs.assign(X), 1e-12)
    np.testing.assert_allclose(ours.transform(matrix), theirs.transform(X), 1e-5)
    assert ours.transform(matrix).dtype == dtype


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_seeding_from_sampled_candidates_picks_the_dense_seeds(metric):
    X = documents(9000)
    model = {"metric": metric, "random_state": 1, "max_iter": 3}
    assert_same_fit(*(KMeans(30, **model).fit(x) for x in (sparse.csr_array(X), X)))


def test_empty_clusters_are_refilled_as_in_the_dense_fit(backend):
    X = documents(40).repeat(3, axis=0)
    start = np.vstack((X[:1], np.full((4, 60), 9.0)))
    fits = (KMeans(5, init=start, backend=backend).fit(x) for x in (sparse.csr_array(X), X))
    assert_same_fit(*fits)


def with_int64_indices(X):
    matrix = sparse.csr_array(X)
    matrix.indices, matrix.indptr = matrix.indices.astype("i8"), matrix.indptr.astype("i8")
    return matrix


def unsorted(X):
    matrix = sparse.csr_array(X[:, ::-1])
    return sparse.csr_array((matrix.data, X.shape[1] - 1 - matrix.indices, matrix.indptr), X.shape)


def repeated(X):
    matrix = unsorted(X)
    halves = (matrix.data / 2).repeat(2), matrix.indices.repeat(2), matrix.indptr * 2
    return sparse.csr_array(halves, X.shape)


def stored_zeros(X):
    matrix = sparse.csr_array(X + 1)
    matrix.data = X.ravel().copy()
    return matrix


@pytest.mark.parametrize("form", [with_int64_indices, unsorted, repeated, stored_zeros])
def test_any_csr_layout_fits_as_a_clean_copy_and_is_left_unchanged(backend, form):
    X = documents(60, 20)
    matrix = form(X)
    for array in (arrays := (matrix.data, matrix.indices, matrix.indptr)):
        array.flags.writeable = False
    model = {"random_state": 0, "metric": "cosine", "backend": backend}
    assert_same_fit(*(KMeans(4, **model).fit(x) for x in (matrix, X)))
    assert all(map(np.shares_memory, arrays, (matrix.data, matrix.indices, matrix.indptr)))


@pytest.mark.parametrize("form", ["csc", "coo", "lil", "dok", "bsr", "dia"])
@pytest.mark.parametrize(  # Each type compiles all of the sparse kernels again.
    "dtype", ["int8", *(pytest.param(each, marks=pytest.mark.long) for each in (bool, "uint64"))]
)
def test_other_formats_and_types_fit_as_dense(form, dtype):
    X = (documents(40, 20) * 100).astype(dtype)
    matrix = sparse.csr_array(X).asformat(form)
    assert_same_fit(*(KMeans(3, random_state=0).fit(x) for x in (matrix, X)))


@pytest.mark.parametrize("form", [sparse.csr_array, with_int64_indices, unsorted])
def test_a_csr_matrix_is_not_copied(form):
    matrix = form(documents())
    kept = as_input(matrix, allow_sparse=True).data
    assert np.shares_memory(kept.data, matrix.data)
    assert np.shares_memory(kept.indices, matrix.indices)


def test_wide_rows_are_never_made_dense():
    X = sparse.random_array((9000, 50_000), density=2e-4, format="csr", rng=0)
    model = KMeans(4, random_state=0, max_iter=2, backend="cpu", n_threads=2)
    model.fit(X[:50])
    tracemalloc.start()
    model.fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.shape[0] * X.shape[1] * 8 / 100


def test_bad_values_are_named(backend):
    X = documents()
    model = KMeans(2, backend=backend).fit(sparse.csr_array(X))
    X[140, 33] = np.inf
    for method in (model.predict, model.transform, model.fit):
        with pytest.raises(ValueError, match="infinity at row 140, column 33"):
            method(sparse.csr_array(X))
    X[140] = 0
    with pytest.raises(ValueError, match="Row 140 of X has no direction"):
        KMeans(2, metric="cosine", backend=backend).fit(sparse.csr_array(X))


def test_a_matrix_of_zeros_is_one_cluster(backend):
    with pytest.warns(UserWarning, match="distinct clusters"):
        assert KMeans(2, backend=backend).fit(sparse.csr_array((5, 3))).inertia_ == 0


@given(st.integers(0, 2**32))
def test_the_quick_check_of_indices_agrees_with_scipys(seed):
    rng = np.random.default_rng(seed)
    matrix = sparse.random_array((rng.choice([3, 9000]), 4), density=0.4, format="csr", rng=rng)
    for array in (matrix.indices, matrix.indptr[1:-1]):
        array[rng.integers(len(array))] += rng.choice([0, 0, -1, 1, 4])
    valid = 0 <= matrix.indices.min() <= matrix.indices.max() < 4
    valid = valid and (np.diff(matrix.indptr) >= 0).all()
    fresh = sparse.csr_array((matrix.data, matrix.indices, matrix.indptr), matrix.shape)
    assert is_canonical(matrix.indptr, matrix.indices, 4) == (valid and fresh.has_canonical_format)


def test_malformed_matrices_are_refused():
    matrix = sparse.csr_array(documents())
    with pytest.raises(ValueError, match="Complex"):
        KMeans(2).fit(matrix * 1j)
    with pytest.raises(ValueError, match="Expected 2D"):
        KMeans(2).fit(sparse.coo_array(np.ones(3)))
    with pytest.raises(TypeError, match="toarray"):
        as_input(matrix)
    matrix.indices[5] = 60
    with pytest.raises(ValueError, match="< 60"):
        KMeans(2).fit(matrix)
