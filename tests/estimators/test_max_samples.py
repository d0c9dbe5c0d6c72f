import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

from fastcluster_engine import KMeans, scan
from fastcluster_engine.blocks.stream import Stream

X = np.random.default_rng(0).normal(size=(3000, 4)) + 6 * (np.arange(3000) // 600)[:, None]
WEIGHTS = np.random.default_rng(1).choice([0, 0.5, 3], 3000)


def sampled(**parameters):
    return KMeans(5, max_samples=300, random_state=0).set_params(**parameters)


def test_the_centres_come_from_that_many_different_rows():
    model = KMeans(1, max_samples=7, random_state=0).fit(np.eye(50))
    assert sorted(model.cluster_centers_[0] * 7) == pytest.approx([0] * 43 + [1] * 7)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("weights", [None, WEIGHTS])
def test_labels_and_inertia_are_those_of_all_rows(metric, weights):
    model = sampled(metric=metric, n_init=2, refine=True).fit(X, sample_weight=weights)
    costs = cdist(X, model.cluster_centers_, metric.replace("euclid", "sqeuclid"))
    assert (model.labels_ == costs.argmin(axis=1)).all()
    assert model.inertia_ == pytest.approx((costs.min(axis=1) * (weights is None or weights)).sum())


def test_a_sample_of_every_row_is_a_plain_fit():
    whole, plain = (sampled(max_samples=size).fit(X) for size in (3000, None))
    assert (whole.cluster_centers_ == plain.cluster_centers_).all()


def test_the_sample_stands_for_the_weights():
    weights = np.where(np.arange(3000) < 2400, 1.0, 0.1)
    weights[:3], weights[600:1200] = 500, 0
    fits = (KMeans(1, max_samples=200, random_state=s).fit(X, None, weights) for s in range(20))
    mean = np.mean([fit.cluster_centers_[0] for fit in fits], axis=0)
    assert mean == pytest.approx(np.average(X, 0, weights), abs=0.2)


@pytest.mark.parametrize("more", [{}, {"trim": 0.1}, {"size_max": 2}])
def test_fewer_rows_of_any_weight_than_clusters_only_warn(more):
    with pytest.warns(UserWarning, match="distinct clusters"):
        model = sampled(**more).fit(X, sample_weight=np.arange(3000) < 3)
    assert model.inertia_ == 0


@pytest.mark.parametrize("more", [{}, {"trim": 0.1}, {"size_max": 620}])
@pytest.mark.parametrize("weights", [None, WEIGHTS])
def test_every_backend_and_source_draws_the_same_rows(backend, more, weights, tmp_path):
    for number, part in enumerate(np.split(X, [100, 1700])):
        np.save(tmp_path / f"{number}.npy", part)
    lazy = pytest.importorskip("dask.array").from_array(X, (1100, 4))
    first = sampled(backend="cpu", max_iter=2, **more).fit(X, sample_weight=weights)
    for rows in [sparse.csr_array(X), scan(tmp_path), lazy] if backend == "cpu" else [X]:
        other = sampled(backend=backend, max_iter=2, **more).fit(rows, sample_weight=weights)
        assert (other.cluster_centers_ == first.cluster_centers_).all()
        assert (np.asarray(other.labels_) == first.labels_).all()
        assert other.inertia_ == pytest.approx(first.inertia_)


def test_a_stream_is_read_for_the_sample_and_for_the_labels_only():
    passes = []

    def blocks():
        passes.append(1)
        return np.split(X, 3)

    sampled().fit(Stream.of(blocks, X.shape, X.dtype))
    assert len(passes) == 2


@pytest.mark.parametrize("size", [5, 2999])  # Outside the sample, and in it.
@pytest.mark.parametrize(("value", "named"), [(np.nan, "NaN"), (-np.inf, "infinity"), (1e200, "")])
@pytest.mark.parametrize("kind", ["dense", "sparse", "dask"])
def test_a_bad_value_is_named_by_its_row_in_x(size, value, named, kind):
    rows = X.copy()
    rows[2998, 1] = value
    if kind == "dask":
        rows = pytest.importorskip("dask.array").from_array(rows, (1100, 4))
    with pytest.raises(ValueError, match=f"{named} at row 2998, column 1"):
        sampled(max_samples=size).fit(sparse.csr_array(rows) if kind == "sparse" else rows)


def test_trimming_leaves_out_its_share_of_all_rows():
    model = sampled(trim=0.1).fit(X)
    assert (model.labels_ == -1).sum() == 300
    assert (model.predict(X) == model.labels_).all()


def test_size_limits_hold_for_all_rows_and_shape_the_centres():
    rows = np.exp(X[:600, :1].repeat(5, axis=0) + X[:, 1:2] % 0.1)
    model = sampled(size_min=600, max_samples=503).fit(rows)
    assert (np.bincount(model.labels_) == 600).all()
    fifths = np.sort(rows[:, 0]).reshape(5, 600).mean(axis=1)
    assert np.sort(model.cluster_centers_[:, 0]) == pytest.approx(fifths, rel=0.2)


def test_a_sample_smaller_than_k_is_refused():
    with pytest.raises(ValueError, match="max_samples=4 should be >= n_clusters=5"):
        sampled(max_samples=4).fit(X)
