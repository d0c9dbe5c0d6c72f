"""Which jobs "auto" sends to which card. The rows are views of one value, and are never read."""

import numpy as np
import pytest

from fastcluster_engine import (
    PCA,
    BisectingKMeans,
    GaussianMixture,
    KMeans,
    MiniBatchKMeans,
    backends,
    linkage,
    metrics,
)
from fastcluster_engine.gpu.call import FallbackWarning
from fastcluster_engine.kernels.cuda.card import Card

H100 = Card(0, "H100", 90, 132, 227 * 1024, 80 * 2**30)
RTX_3060 = Card(0, "RTX 3060", 86, 28, 99 * 1024, 12 * 2**30)
RTX_4090 = Card(0, "RTX 4090", 89, 128, 99 * 1024, 24 * 2**30)


class Chosen(Exception):
    """Ends a call as soon as it has a backend."""


def takes_gpu(monkeypatch, card, job, shape, dtype="float32", threads=8, free=None):
    def stop(on_gpu):
        raise Chosen(on_gpu)

    monkeypatch.setattr(backends, "usable_card", lambda _: card)
    monkeypatch.setattr(backends, "use_gpu", lambda _: None)
    monkeypatch.setattr(backends, "free_bytes", lambda _: card.memory if free is None else free)
    monkeypatch.setattr(backends, "_cuda_kernels", lambda *_: stop(True))
    monkeypatch.setattr(backends, "CpuKernels", lambda _: stop(False))
    with pytest.raises(Chosen) as raised:
        job(np.broadcast_to(np.ones(1, dtype), shape), threads)
    return raised.value.args[0]


def fit(kind, k, **options):
    return lambda X, threads: kind(k, n_threads=threads, **options).fit(X)


def tree(method, metric="euclidean"):
    return lambda X, threads: linkage(X, method, metric, n_threads=threads)


def silhouette(**options):
    def job(X, threads):
        metrics.silhouette_score(X, np.arange(len(X)) % 10, n_threads=threads, **options)

    return job


def transform(X, threads):
    KMeans.from_centers(np.eye(2000, X.shape[1]), n_threads=threads).transform(X)


@pytest.mark.parametrize("dtype", ["float64", "int32"])
@pytest.mark.parametrize(
    ("job", "shape"),
    [(fit(GaussianMixture, 64), (10**6, 64)), (silhouette(), (500_000, 64))],
)
def test_float64_arithmetic_goes_only_to_cards_that_are_fast_at_it(monkeypatch, job, shape, dtype):
    for narrow in ("float32", "float16", "uint8"):
        assert takes_gpu(monkeypatch, RTX_4090, job, shape, narrow)
    assert takes_gpu(monkeypatch, H100, job, shape, dtype)
    assert not takes_gpu(monkeypatch, RTX_4090, job, shape, dtype)
    assert not takes_gpu(monkeypatch, RTX_3060, job, shape, dtype, threads=2)


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16"])
def test_k_means_screens_every_type_so_a_consumer_card_gains(monkeypatch, dtype):
    assert takes_gpu(monkeypatch, RTX_4090, fit(KMeans, 4096), (10**6, 128), dtype)


@pytest.mark.parametrize(
    ("job", "shape"),
    [
        (fit(KMeans, 8), (100_000, 10)),
        (fit(KMeans, 4096, max_iter=1), (10**6, 128)),
        (fit(KMeans, 8), (10**9, 128)),  # It would cross the link on each pass.
        (fit(MiniBatchKMeans, 4096), (10**6, 128)),
        (fit(BisectingKMeans, 4096), (10**6, 128)),
        (fit(PCA, 10), (10**8, 128)),
        (transform, (10**7, 32)),
        (tree("single"), (10**7, 3)),
        (tree("average"), (200_000, 16)),
        (tree("average", "canberra"), (50_000, 4000)),
        (silhouette(metric="cosine"), (10**6, 128)),
        (silhouette(metric="canberra"), (10**6, 128)),
        (silhouette(sample_size=5000), (10**6, 128)),
    ],
)
def test_jobs_that_would_lose_stay_on_the_cpu_even_beside_an_h100(monkeypatch, job, shape):
    assert not takes_gpu(monkeypatch, H100, job, shape)


@pytest.mark.parametrize(
    ("job", "shape"),
    [
        (fit(KMeans, 4096, trim=0.1), (10**7, 128)),
        (fit(MiniBatchKMeans, 16_384), (10**8, 128)),
        (fit(PCA, None), (10**6, 4000)),
        (tree("single"), (10**6, 64)),
        (tree("ward"), (10**6, 64)),
    ],
)
def test_long_jobs_go_to_an_h100(monkeypatch, job, shape):
    assert takes_gpu(monkeypatch, H100, job, shape)


def test_a_card_must_beat_the_threads_that_the_call_may_use(monkeypatch):
    job = fit(KMeans, 4096), (10**7, 128)
    assert takes_gpu(monkeypatch, RTX_3060, *job, threads=2)
    assert not takes_gpu(monkeypatch, RTX_3060, *job, threads=64)


@pytest.mark.parametrize("free", [0, 10**6, 10**9])
def test_a_card_too_full_to_gain_is_left_with_a_warning(monkeypatch, free):
    job = fit(KMeans, 256), (10**8, 128)
    assert takes_gpu(monkeypatch, H100, *job)
    with pytest.warns(FallbackWarning, match=f"too little free memory to gain .{free:,} bytes"):
        assert not takes_gpu(monkeypatch, H100, *job, free=free)


def test_a_short_job_never_looks_for_a_card(monkeypatch):
    monkeypatch.setattr(backends, "usable_card", None)
    assert KMeans(2).fit(np.eye(9)).backend_ == "cpu"


@pytest.mark.parametrize(
    ("more", "expected"),
    [
        ({}, True),
        ({"max_samples": 10**9}, True),
        ({"max_samples": 10**4}, False),
        ({"size_min": 1}, False),
    ],
)
def test_a_small_sample_or_size_limits_keep_k_means_on_the_cpu(monkeypatch, more, expected):
    def job(X, threads):
        KMeans(4096, n_threads=threads, **more).fit(X)

    assert takes_gpu(monkeypatch, H100, job, (2_000_000, 128)) == expected
