"""What each method asks of a card: launches, waits, and bytes over the link."""

from dataclasses import astuple
from functools import partial

import numpy as np
import pytest

from fastcluster_engine import (
    PCA,
    BisectingKMeans,
    GaussianMixture,
    KMeans,
    MiniBatchKMeans,
    linkage,
    metrics,
)
from fastcluster_engine.algorithms.hierarchy import agglomerative
from fastcluster_engine.algorithms.pca import direct
from fastcluster_engine.kernels.cuda.program import Program

pytestmark = [pytest.mark.cuda, pytest.mark.filterwarnings("ignore:.*converge")]
N, K, D = 1000, 6, 12
X = np.random.default_rng(0).normal(size=(N, D)).astype(np.float32)
WIDE = np.random.default_rng(0).normal(size=(N, 64)).astype(np.float32)


@pytest.fixture
def traffic(emulated):
    """Measures a job's second run, which has no self-check."""
    card = emulated.cuda.cards[0]

    def measure(job):
        job()
        card.traffic = type(card.traffic)()
        job()
        found, card.traffic = card.traffic, type(card.traffic)()
        return found

    return measure


def test_the_meter_sees_the_waits_that_cupy_hides(emulated, traffic):
    values = emulated.arange(9)
    assert astuple(traffic(lambda: values[2:].reshape(1, -1).T)) == (0, 0, 0, 0, 0)
    assert traffic(lambda: ((values + 1).get(), values.get())).waits == 1
    for job in (lambda: values[values > 3], values.nonzero, partial(emulated.bincount, values)):
        assert traffic(job).waits == 1


MIXTURE = partial(GaussianMixture, K, tol=0, init_params="random_from_data")
ITERATIONS = {
    # The rows, and the most launches, waits and bytes. No bound on bytes has room for the centres.
    "narrow": (partial(KMeans, K, tol=0, init=X[:K]), X, 7, 1, 8 * K),
    "wide": (partial(KMeans, K, tol=0, init=WIDE[:K]), WIDE, 11, 1, 8 * K),
    "trimmed": (partial(KMeans, K, tol=0, init=X[:K], trim=0.1), X, 32, 2, 8 * K + 8),
    "mini-batch": (
        partial(MiniBatchKMeans, K, init=X[:K], max_no_improvement=None),
        *(X, 14, 1, 8 * (N + K + 1)),
    ),
    "bisecting": (partial(BisectingKMeans, 2, tol=0), X, 36, 2, 24),
    "full": (MIXTURE, X, 60, 2, 16 * K + 80),
    "diagonal": (partial(MIXTURE, covariance_type="diag"), X, 55, 2, 16 * K + 80),
    "tied": (partial(MIXTURE, covariance_type="tied"), X, 80, 2, 16 * K + 80),
}


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("name", ITERATIONS)
def test_an_iteration_keeps_its_state_on_the_card(traffic, name, weighted):
    kind, rows, launches, waits, size = ITERATIONS[name]
    weights = 1.0 + np.arange(N) % 3 if weighted else None
    models = (kind(max_iter=count, random_state=0, backend="cuda") for count in (3, 4))
    short, long = (traffic(partial(model.fit, rows, sample_weight=weights)) for model in models)
    each = type(short)(*np.subtract(astuple(long), astuple(short)))
    assert 0 < each.kernels + each.calls <= launches
    assert each.waits <= waits
    assert each.uploaded + each.downloaded <= size


def test_bisecting_sends_the_rows_and_fetches_the_labels_once(traffic):
    rows = np.random.default_rng(0).normal(size=(20_000, 2))
    found = traffic(
        lambda: BisectingKMeans(8, max_iter=2, random_state=0, backend="cuda").fit(rows)
    )
    sampled = 8 * len(rows)  # Each of the rounds tries its starts on one row in 40.
    assert found.uploaded < rows.nbytes + sampled
    assert found.downloaded < 4 * len(rows) + sampled


def test_pca_sends_the_rows_once(traffic):
    found = traffic(lambda: PCA(3, svd_solver="covariance_eigh", backend="cuda").fit(WIDE))
    matrix = 8 * 64 * 64
    assert found.uploaded < WIDE.nbytes + 2 * matrix
    assert found.downloaded < 8 * 64 * 251 + 3 * matrix  # A sample places the centre.


def test_the_silhouette_sends_the_rows_once_and_fetches_none(traffic):
    found = traffic(
        lambda: metrics.silhouette_score(WIDE[:300], np.arange(300) % K, backend="cuda")
    )
    assert found.uploaded < 300 * 8 * (64 + 2)
    assert found.downloaded <= 300 * 16


def test_ward_sends_each_cluster_once(traffic, monkeypatch):
    monkeypatch.setattr(agglomerative, "_MATRIX_MAX_ROWS", 0)
    found = traffic(lambda: linkage(WIDE[:500], "ward", backend="cuda"))
    clusters, terms = 2 * 500 * 64 * 8, 500 * 400  # Each round sends their sizes and labels.
    assert 500 * 64 * 8 < found.uploaded < clusters + terms


@pytest.mark.parametrize("dtype", ["float16", "uint8", "int16"])
@pytest.mark.parametrize(
    "job",
    [
        lambda rows, **on: GaussianMixture(2, random_state=0, **on).fit(rows).predict_proba(rows),
        lambda rows, **on: PCA(2, **on).fit(rows).transform(rows),
        lambda rows, **on: KMeans.from_centers(rows[:3], **on).transform(rows),
        lambda rows, **on: metrics.silhouette_samples(rows, np.arange(200) % 2, **on),
    ],
    ids=["mixture", "PCA", "transform", "silhouette"],
)
def test_narrow_types_are_multiplied_in_float32(cuda, monkeypatch, job, dtype):
    monkeypatch.setattr(direct, "_WORTH_SINGLE", 0)
    rows = (60 + 9 * X[:200] + 40 * (np.arange(200) % 2)[:, None] * np.eye(1, D)).astype(dtype)
    job(rows, backend="cuda")
    asked, kernel = [], Program.kernel

    def recorded(program, name, **variant):
        if name in ("narrow16", "centred", "store", "sum_by_label"):
            asked.append(variant)
        return kernel(program, name, **variant)

    monkeypatch.setattr(Program, "kernel", recorded)
    found, right = job(rows, backend="cuda"), job(rows, backend="reference")
    assert asked[-1] in ({"DOUBLE": False}, {"SINGLE": 1})
    assert found.dtype == np.float64
    np.testing.assert_allclose(found, right, 0, 1e-4 * abs(right).max())
