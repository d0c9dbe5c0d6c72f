"""Every estimator and metric gives, from each source of rows, what it gives from memory."""

import dask.array as da
import numpy as np
import pytest
from scipy import sparse

import fastcluster_engine as fe
from fastcluster_engine import metrics
from fastcluster_engine.blocks.outputs import on_host
from fastcluster_engine.blocks.stream import Stream
from tests.blocks.fits import assert_same_fit

rng = np.random.default_rng(0)
X = (rng.normal(size=(240, 6)) + 5 * np.eye(6)[np.arange(240) % 4]).astype(np.float32)
X[np.abs(X) < 0.7] = 0
WEIGHTS, LABELS = rng.integers(3, size=240) / 2, rng.integers(4, size=240)

SOURCES = {
    "stream": Stream.of(lambda: np.split(X, [1, 100]), X.shape, X.dtype),
    "dask": da.from_array(X, ((1, 0, 99, 140), 6)),
    "sparse": sparse.csr_array(X),
}
every_source = pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
dense_sources = pytest.mark.parametrize("source", [SOURCES["stream"], SOURCES["dask"]])


@every_source
@pytest.mark.parametrize(
    ("kind", "given"),
    [
        (fe.KMeans, {"init": "random", "n_init": 2}),
        (fe.KMeans, {"trim": 0.1}),
        (fe.KMeans, {"refine": True}),
        (fe.MiniBatchKMeans, {"batch_size": 50, "max_iter": 3}),
        (fe.BisectingKMeans, {}),
        (fe.BisectingKMeans, {"metric": "cosine"}),
    ],
)
def test_the_kmeans_family_gives_the_same_bits(source, kind, given):
    ours, theirs = (
        kind(5, random_state=0, **given).fit(rows, sample_weight=WEIGHTS) for rows in (source, X)
    )
    assert_same_fit(ours, theirs)
    np.testing.assert_array_equal(on_host(ours.predict(source)), theirs.labels_, strict=True)
    assert ours.score(source) == pytest.approx(theirs.score(X), rel=1e-9)


@every_source
def test_seeding_picks_the_same_rows(source):
    np.testing.assert_equal(*(fe.kmeans_plusplus(rows, 9, random_state=0) for rows in (source, X)))


@dense_sources
@pytest.mark.parametrize(("kind", "start"), [("full", "kmeans"), ("diag", "random")])
def test_a_mixture_agrees_to_rounding(source, kind, start):
    given = {"covariance_type": kind, "init_params": start, "max_iter": 4, "tol": 1e9}
    ours, theirs = (
        fe.GaussianMixture(4, random_state=0, **given).fit(rows, sample_weight=WEIGHTS)
        for rows in (source, X)
    )
    np.testing.assert_allclose(ours.covariances_, theirs.covariances_, atol=1e-4)
    np.testing.assert_allclose(on_host(ours.transform(source)), theirs.transform(X), atol=1e-4)
    np.testing.assert_array_equal(on_host(ours.labels_), on_host(ours.predict(source)))
    assert ours.bic(source) == pytest.approx(theirs.bic(X))


@every_source
def test_pca_agrees_to_rounding(source):
    ours, theirs = (fe.PCA(3, standardize=True, random_state=0).fit(rows) for rows in (source, X))
    np.testing.assert_allclose(ours.components_, theirs.components_, atol=1e-4)
    scores = ours.transform(source)
    np.testing.assert_allclose(on_host(scores), theirs.transform(X), atol=1e-3, strict=True)
    restored = theirs.inverse_transform(theirs.transform(X))
    np.testing.assert_allclose(on_host(ours.inverse_transform(scores)), restored, atol=1e-3)


@every_source
@pytest.mark.parametrize(
    "score", [metrics.inertia, metrics.calinski_harabasz_score, metrics.davies_bouldin_score]
)
def test_linear_time_metrics_agree_to_rounding(source, score):
    assert score(source, LABELS) == pytest.approx(score(X, LABELS), rel=1e-9)


def test_lazy_labels_can_be_scored():
    rows = SOURCES["dask"]
    model = fe.KMeans(4, random_state=0).fit(rows)
    assert metrics.inertia(rows, model.labels_) == pytest.approx(model.inertia_)
    assert metrics.adjusted_rand_score(model.labels_, model.predict(X)) == 1


@dense_sources
@pytest.mark.parametrize("kind", [fe.AgglomerativeClustering, fe.DivisiveClustering])
def test_a_hierarchy_says_that_it_needs_all_rows_and_predicts_on_any(source, kind):
    with pytest.raises(ValueError, match="needs all rows at once"):
        kind().fit(source)
    model = kind(4).fit(X)
    np.testing.assert_array_equal(on_host(model.predict(source)), model.predict(X))


@pytest.mark.parametrize("kind", [fe.GaussianMixture, fe.AgglomerativeClustering])
def test_estimators_without_sparse_kernels_say_what_to_do(kind):
    with pytest.raises(TypeError, match="toarray"):
        kind().fit(SOURCES["sparse"])
