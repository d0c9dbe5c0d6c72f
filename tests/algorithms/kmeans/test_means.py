import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse

from fastcluster_engine import BisectingKMeans, KMeans, MiniBatchKMeans, metrics

RNG = np.random.default_rng(0)
X = RNG.normal(size=(600, 2)) + RNG.integers(3, size=(600, 1)) * 8


@pytest.mark.parametrize("constant", [1.7e18 + 123456789, -1e17 / 3, 9.96921e36])
@pytest.mark.parametrize("weights", [None, RNG.random(600)], ids=["plain", "weighted"])
def test_a_large_constant_column_changes_nothing(backend, constant, weights):
    wider = np.c_[X, np.full(600, constant)]
    plain, found = (
        KMeans(3, random_state=0, backend=backend).fit(rows, sample_weight=weights)
        for rows in (X, wider)
    )
    assert_array_equal(found.labels_, plain.labels_)
    assert_array_equal(found.cluster_centers_, np.c_[plain.cluster_centers_, [constant] * 3])
    inertia = metrics.inertia(wider, found.labels_, sample_weight=weights, backend=backend)
    assert inertia == pytest.approx(plain.inertia_)


@pytest.mark.parametrize("kind", [BisectingKMeans, MiniBatchKMeans])
@pytest.mark.parametrize("constant", [1.7e18 + 123456789, -1e17 / 3])
def test_the_variants_keep_a_constant_column_exact(kind, constant):
    model = kind(3, random_state=0).fit(np.c_[X, np.full(600, constant)])
    assert_array_equal(model.cluster_centers_[:, 2], constant)
    assert model.inertia_ == pytest.approx(kind(3, random_state=0).fit(X).inertia_)


def test_a_column_that_is_constant_in_each_batch_alone_is_averaged():
    model = MiniBatchKMeans(1).partial_fit(np.full((4, 1), 1.0)).partial_fit(np.full((4, 1), 3.0))
    assert model.cluster_centers_ == 2


@pytest.mark.parametrize("odd", [0, -1])
def test_one_zero_or_other_sign_keeps_a_column_from_being_constant(backend, odd):
    column = np.r_[np.ones(999), odd][:, None]
    assert KMeans(1, backend=backend).fit(column).cluster_centers_ == pytest.approx(column.mean())


def filled(n, values, share, seed=0):
    """Rows with these values in this share of one column, and the same with mild values there."""
    rng = np.random.default_rng(seed)
    rows, which = rng.normal(size=(n, 4)), rng.integers(len(values), size=n)
    mild, chosen = rows.copy(), rng.random(n) < share
    rows[chosen, 1], mild[chosen, 1] = np.take(values, which[chosen]), 1e4 * (which[chosen] + 1)
    return rows, mild


FILLS = [[1e20], [-9.96921e36 / 7, 1e20 / 3, 1.7e18 + 123456789]]


@pytest.mark.parametrize("kind", [KMeans, BisectingKMeans, MiniBatchKMeans])
@pytest.mark.parametrize("values", FILLS, ids=["one", "three"])
@pytest.mark.parametrize("weight", [None, 0.1])
def test_fill_values_in_some_rows_cost_no_inertia(kind, values, weight):
    rows, mild = filled(20_000, values, 0.3)
    weights = None if weight is None else np.full(len(rows), weight)
    model = kind(20, random_state=0).fit(rows, sample_weight=weights)
    assert set(model.cluster_centers_[abs(model.cluster_centers_) > 1e3]) == set(values)
    attainable = KMeans(20, random_state=0).fit(mild, sample_weight=weights).inertia_
    assert model.inertia_ < (1.2 if kind is BisectingKMeans else 1.05) * attainable


@pytest.mark.parametrize("kind", [KMeans, BisectingKMeans, MiniBatchKMeans])
def test_fill_values_give_the_same_bits_on_every_backend_and_when_sparse(backend, kind):
    rows, _ = filled(500, FILLS[1], 0.3)
    rows[abs(rows) < 0.5] = 0
    wanted = kind(6, random_state=0, max_iter=5, backend="cpu").fit(sparse.csr_array(rows))
    found = kind(6, random_state=0, max_iter=5, backend=backend).fit(rows)
    assert_array_equal(found.cluster_centers_, wanted.cluster_centers_)


@pytest.mark.parametrize("seed", range(4))
def test_mini_batches_find_fill_values_that_their_first_sample_missed(seed):
    rows, mild = filled(100_000, FILLS[1], 1e-4, seed)
    attainable = KMeans(10, random_state=0).fit(mild).inertia_
    assert MiniBatchKMeans(10, random_state=seed).fit(rows).inertia_ < 1.05 * attainable


@given(st.floats(1e15, 1e30), st.integers(2, 400))
def test_the_mean_of_equal_huge_values_is_that_value_from_any_start(value, count):
    rows = np.r_[np.full(count, value), 1e32, 1.0, 1.5][:, None]
    model = KMeans(3, init=[[value * 1.01], [1e32], [0]], max_iter=1).fit(rows)
    assert model.cluster_centers_[:, 0].tolist() == [value, 1e32, 1.25]


@pytest.mark.parametrize("kind", [KMeans, BisectingKMeans])
@pytest.mark.parametrize(("value", "share"), [(-99999, 0.001), (1e20, 0.3)])
def test_a_fill_value_does_not_end_the_iterations_early(kind, value, share):
    rows, _ = filled(20_000, [value], share)
    converged = kind(12, random_state=0, tol=0).fit(rows).inertia_
    assert kind(12, random_state=0).fit(rows).inertia_ < 1.02 * converged
