"""What cannot fit, or could never end, is refused at once and with its limit."""

import itertools
import sys

import dask.array as da
import numpy as np
import pytest
from scipy import sparse

import fastcluster_engine as engine
from fastcluster_engine import BisectingKMeans, KMeans, MiniBatchKMeans, choose_k, memory, metrics

X = np.random.default_rng(0).random((40, 2))
WIDE = sparse.eye_array(2000, 2**24, format="csr")
TALL = np.broadcast_to(X[0], (10**9, 2))
LABELS = np.arange(2000) % 1000
LIMIT = r"needs [\d,.]+ GB, and 8.0 GB is available"


@pytest.fixture(autouse=True)
def eight_gigabytes(monkeypatch):
    monkeypatch.setattr(memory, "available_memory", lambda: 8e9)


@pytest.mark.parametrize(
    "call",
    [
        KMeans(1000).fit,
        KMeans(1000, refine=True, trim=0.1, metric="cosine").fit,
        MiniBatchKMeans(1000).fit,
        MiniBatchKMeans(1000).partial_fit,
        BisectingKMeans(1000).fit,
        lambda rows: KMeans.from_centers(rows[:1000]),
        lambda rows: engine.kmeans_plusplus(rows, 1000),
        lambda rows: choose_k(rows, [1000]),
        lambda rows: metrics.evaluate(rows, LABELS),
    ],
)
def test_dense_centres_of_wide_sparse_rows_are_refused(call):
    with pytest.raises(MemoryError, match=rf"134.2 GB a copy\) {LIMIT}"):
        call(WIDE)


@pytest.mark.parametrize(
    "call",
    [
        lambda: choose_k(WIDE),
        lambda: engine.PCA(1000).fit(WIDE),
        lambda: engine.PCA().fit(WIDE),
        lambda: engine.PCA(2).fit(X).transform(TALL),
        lambda: engine.PCA(2).fit(X).inverse_transform(TALL),
        lambda: engine.GaussianMixture(2).fit(X).predict_proba(TALL),
        lambda: engine.GaussianMixture(2).fit(X).sample(10**12),
        lambda: KMeans(1).fit(sparse.eye_array(5, 2**31 - 1, format="csr")),
        lambda: KMeans(20).fit(X).transform(TALL),
        lambda: engine.kmeans_plusplus(X, 3, n_local_trials=10**12),
        lambda: metrics.contingency_matrix(np.arange(10**5), np.arange(10**5)),
        lambda: metrics.describe_clusters(WIDE, LABELS % 2),
    ],
)
def test_other_arrays_that_cannot_fit_are_refused(call):
    with pytest.raises(MemoryError, match=LIMIT):
        call()


def test_a_lazy_result_need_not_fit():
    assert KMeans(20).fit(X).transform(da.ones((10**9, 2), chunks=10**8)).shape == (10**9, 20)


@pytest.mark.parametrize("ks", [range(1, 10**9), range(10**30, 0, -1), itertools.count(1)])
def test_endless_ks_are_refused(ks):
    with pytest.raises(ValueError, match="at most 100,000"):
        choose_k(X, ks)


@pytest.mark.parametrize("kind", [KMeans, MiniBatchKMeans, BisectingKMeans, engine.GaussianMixture])
def test_endless_restarts_are_refused(kind):
    with pytest.raises(ValueError, match="at most 1,000,000"):
        kind(2, n_init=10**9).fit(X)


def test_limits_that_are_never_reached_may_be_huge():
    KMeans(2, n_init=10**9, callback=lambda state: state.restart == 2).fit(X)
    MiniBatchKMeans(2, init_size=10**12, batch_size=5, max_iter=sys.maxsize).fit(X)
