import numpy as np
import pytest
from numpy.testing import assert_array_equal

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
