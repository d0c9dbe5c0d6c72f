import pickle

import numpy as np
import pytest
from scipy import sparse

from fastcluster_engine.kernels.cuda import upload
from fastcluster_engine.kernels.protocol.rows import Columns
from fastcluster_engine.kernels.reference import ReferenceKernels
from fastcluster_engine.kernels.reference.rows import deciding_distances

pytestmark = pytest.mark.cuda
REFERENCE = ReferenceKernels()


def seen(kernels, block, unit=False):
    return kernels.take(kernels.prepare(block, unit), np.arange(block.shape[0]))


@pytest.mark.parametrize("code", [*"?bBhHiIlLefd", ">f4", ">i2"])
def test_every_type_is_read_exactly(cuda, code):
    dtype, rng = np.dtype(code), np.random.default_rng(0)
    X = np.frombuffer(rng.bytes(60 * dtype.itemsize), dtype).reshape(20, 3)
    X = rng.random((20, 3)) < 0.5 if code == "?" else X
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(seen(cuda, X), X.astype(np.float64))


def test_subnormal_float32_is_not_flushed(cuda):
    X = np.array([[1e-45, -3e-39]], np.float32)
    np.testing.assert_array_equal(seen(cuda, X), X)


@pytest.mark.parametrize("view", [lambda a: a.T, lambda a: a[::-2, 1::3], lambda a: a[3:, :11]])
@pytest.mark.parametrize("unit", [False, True])
def test_device_views_are_read_in_place(cuda, view, unit):
    X = np.random.default_rng(0).normal(size=(37, 41)).astype(np.float32)
    placed = view(cuda.to_device(X))
    assert cuda.prepare(placed).values is placed
    np.testing.assert_array_equal(seen(cuda, placed, unit), seen(REFERENCE, view(X), unit))


@pytest.mark.parametrize(
    "form", [np.array, np.asfortranarray, sparse.csr_array, lambda X: Columns(tuple(X.T))]
)
def test_a_run_of_blocks_arrives_whole_through_the_pinned_buffers(cuda, form, monkeypatch):
    monkeypatch.setattr(upload, "_BUFFER_BYTES", 900)
    monkeypatch.setattr(upload, "_SLICE_BYTES", 100)
    rng = np.random.default_rng(0)
    blocks = [rng.normal(size=(n, 5)) for n in (150, 150, 150, 31, 150, 200, 1)]
    prepared = [cuda.prepare(form(block)) for block in blocks]
    for rows, block in zip(prepared, blocks, strict=True):
        np.testing.assert_array_equal(rows.values.get(), block)


@pytest.mark.parametrize("shape", [(1, 1), (5000, 3), (700, 32), (333, 70)])
def test_the_survey_is_that_of_the_reference(cuda, shape):
    X = np.random.default_rng(0).normal(4e6, 1, shape)
    X[1::7, 0], X[:, -1] = -1e-3, 0
    ours, theirs = cuda.survey(cuda.prepare(X)), REFERENCE.survey(REFERENCE.prepare(X))
    np.testing.assert_array_equal([ours.largest, ours.smallest], [theirs.largest, theirs.smallest])
    np.testing.assert_allclose([ours.mean, ours.scatter], [theirs.mean, theirs.scatter], 1e-9)


@pytest.mark.parametrize("shape", [(300, 3), (33, 16), (257, 45)])
def test_distances_have_the_bits_of_the_deciding_formula(cuda, shape):
    rng = np.random.default_rng(0)
    X, points = rng.normal(size=shape), rng.normal(size=(4, shape[1]))
    labels = rng.integers(4, size=len(X), dtype=np.int32)
    found = cuda.distances_from(cuda.prepare(X), cuda.to_device(points), cuda.to_device(labels))
    np.testing.assert_array_equal(found.get(), deciding_distances(X, points[labels]))


def test_kernels_that_have_uploaded_can_be_pickled(cuda):
    cuda.prepare(np.ones((2, 2)))
    assert pickle.loads(pickle.dumps(cuda)).card == cuda.card
