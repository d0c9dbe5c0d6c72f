"""Sizes that only a real GPU can run, and offsets beyond 32 bits."""

import numpy as np
import pytest

from fastcluster_engine import KMeans
from tests import emulator

pytestmark = [pytest.mark.cuda, pytest.mark.long]


@pytest.fixture
def gpu(cupy):
    if not emulator.has_gpu():
        pytest.skip("too large to emulate")
    return cupy


def fit(X, start, iterations=3, **options):
    return KMeans(len(start), init=start, max_iter=iterations, tol=0, **options).fit(X)


def assert_nearest(cupy, X, model):
    """By float64 products, which owe nothing to the engine. Only a near tie may differ."""
    centres = cupy.asarray(model.cluster_centers_, np.float64)
    halves, step = (centres * centres).sum(axis=1) / 2, 2**26 // max(centres.shape)
    for first in range(0, len(X), step):
        scores = halves - X[first : first + step].astype(np.float64) @ centres.T
        own = scores[cupy.arange(len(scores)), model.labels_[first : first + step]]
        assert float((own - scores.min(axis=1)).max()) < 1e-10


@pytest.mark.parametrize(
    ("n", "d", "k"),
    [(2**20 + 5, 128, 4096), (2**19, 256, 16384), (50_000_000, 3, 64), (100_000, 768, 1000)],
)
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_labels_are_the_nearest_in_float64_and_repeat_bit_for_bit(gpu, n, d, k, dtype):
    X = gpu.random.default_rng(0).standard_normal((n, d), np.float32).astype(dtype)
    first, second = (fit(X, X[:k].get()) for _ in range(2))
    assert_nearest(gpu, X, first)
    np.testing.assert_array_equal(first.cluster_centers_, second.cluster_centers_)
    assert bool((first.labels_ == second.labels_).all())
    assert first.inertia_ == second.inertia_


def test_an_input_of_more_than_2_to_the_31_values(gpu):
    rng, X = gpu.random.default_rng(0), gpu.empty((17 * 2**20, 128), np.float16)
    for first in range(0, len(X), 2**20):
        X[first : first + 2**20] = rng.standard_normal((2**20, 128), np.float32)
    assert_nearest(gpu, X, fit(X, X[-100:].get()))


def test_streaming_under_a_memory_cap_changes_no_bit(gpu):
    X = np.random.default_rng(0).random((2**22, 128), np.float32)
    whole, pool = fit(X, X[:500], backend="cuda"), gpu.get_default_memory_pool()
    pool.free_all_blocks()
    pool.set_limit(pool.total_bytes() + X.nbytes // 3)
    try:
        streamed = fit(X, X[:500], backend="cuda")
    finally:
        pool.set_limit(0)
    np.testing.assert_array_equal(streamed.cluster_centers_, whole.cluster_centers_)
    np.testing.assert_array_equal(streamed.labels_, whole.labels_)


def test_a_tensor_that_is_still_being_written_on_its_stream_is_waited_for(gpu):
    torch = pytest.importorskip("torch")
    values = torch.randn(2**18, 64, device="cuda")
    expected = fit(values, start := values[:50].cpu().numpy())
    with torch.cuda.stream(torch.cuda.Stream()):
        late = torch.zeros_like(values)
        torch.cuda._sleep(10**9)
        labels = fit(late.copy_(values), start).labels_
    assert torch.equal(labels, expected.labels_)


@pytest.mark.parametrize("d", [3, 40])
@pytest.mark.parametrize("dtype", ["uint8", "float16"])
def test_rows_more_than_2_to_the_31_values_apart_are_reached(cupy, d, dtype):
    values = np.random.default_rng(0).integers(0, 99, (34, d)).astype(dtype)
    X = cupy.empty((34, 2**26), dtype)[:, :d]
    X[...] = cupy.asarray(values)
    ours, theirs = fit(X, values[:4]), fit(values, values[:4], backend="reference")
    np.testing.assert_array_equal(ours.cluster_centers_, theirs.cluster_centers_)
    assert ours.inertia_ == pytest.approx(theirs.inertia_)
