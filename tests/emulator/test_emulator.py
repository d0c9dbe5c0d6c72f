"""The emulator catches what a GPU would punish, silently or not."""

import sys

import numpy as np
import pytest

from fastcluster_engine.backends import available_backends
from fastcluster_engine.kernels.cuda.program import Kernel, Program
from tests import emulator

pytestmark = pytest.mark.cuda

SOURCE = """
extern "C" __global__ void __launch_bounds__(64) faulty(float* x, i64 fault) {
  __shared__ float tile[64], other[2][4];
  extern __shared__ float dynamic[];
  const int i = threadIdx.x;
  tile[i] = x[i + (fault == 1)];
  __syncthreads();
  if (fault == 3) dynamic[i] = 0;
  if (fault == 4) x[0] = ((float4*)(x + 1))->w;
  if (fault == 5 && i == 1) __syncwarp();
  if (fault == 6) x[i] = other[0][i % 5];
  __syncthreads();
  if (fault == 7) tile[i] = tile[i ^ 32];
  x[i] = tile[63 - i];
}

// c = a b' for 16 x 16 halves, with fragments from shared memory.
extern "C" __global__ void product(const uint4* a, const uint4* b, float* c, i64 wait) {
  __shared__ uint4 left[32], right[32];
  const int lane = threadIdx.x, g = lane / 4, t = lane % 4;
  copy_async(left + lane, a + lane), copy_async(right + lane, b + lane), commit_copies();
  if (wait) await_copies<0>();
  __syncthreads();
  unsigned x[4], y[4];
  for (int i = 0; i < 4; ++i) {
    const int pair = (g + i % 2 * 8) * 8 + t + i / 2 * 4;
    x[i] = ((unsigned*)left)[pair], y[i] = ((unsigned*)right)[pair];
  }
  for (int h = 0; h < 2; ++h) {
    float sum[4] = {};
    multiply_halves(sum, x, y[h], y[h + 2]);
    for (int i = 0; i < 4; ++i) c[(g + i / 2 * 8) * 16 + 8 * h + 2 * t + i % 2] = sum[i];
  }
}
"""


def kernel(cupy, name):
    source = Program("hardware.cuh").source + SOURCE
    return Kernel(cupy.RawModule(code=source).get_function(name))


def product(cupy, a, b, wait=1):
    c = cupy.empty((16, 16), np.float32)
    kernel(cupy, "product")(1, 32, *(cupy.asarray(x, np.float16) for x in (a, b)), c, wait)
    return c.get()


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (1, "out of bounds in global"),
        (3, "out of bounds in shared"),
        (4, "misaligned"),
        (5, "never come"),
        (6, "out of bounds in an array"),
        (7, "race"),
    ],
)
def test_a_faulty_kernel_is_stopped_and_the_next_launch_works(emulated, fault, message):
    x = emulated.arange(64, dtype=np.float32)
    with pytest.raises(RuntimeError, match=message):
        kernel(emulated, "faulty")(1, 64, x.copy(), fault, shared=128)
    kernel(emulated, "faulty")(1, 64, x, 0)
    assert x.tolist() == list(range(63, -1, -1))


@pytest.mark.parametrize(
    ("launch", "message"),
    [
        (lambda run, x: run(1, 64, x.get(), 0), "numpy.ndarray"),
        (lambda run, x: run(1, 64, x.astype(float), 0), "must be f4"),
        (lambda run, x: run(1, 64, x, np.int32(0)), "must be i8"),
        (lambda run, x: run(1, 64, x[::-1], 0), "C order"),
        (lambda run, x: run(1, 64, x), "takes 2"),
        (lambda run, x: run(1, 96, x, 0), "INVALID_VALUE"),
        (lambda run, x: run((1, 2**16), 64, x, 0), "INVALID_VALUE"),
        (lambda run, x: run(1, 64, x, 0, shared=100 * 1024), "INVALID_VALUE"),
        (lambda run, x: np.asarray(x), "Implicit conversion"),
        (lambda run, x: np.ones(64) + x, "Unsupported type"),
    ],
)
def test_what_cupy_or_the_driver_would_refuse_is_refused(emulated, launch, message):
    with pytest.raises((TypeError, ValueError, RuntimeError), match=message):
        launch(kernel(emulated, "faulty"), emulated.zeros(64, np.float32))


def test_fragments_multiply_as_matrices_do(cupy):
    a, b = np.random.default_rng(0).integers(-9, 9, (2, 16, 16))
    np.testing.assert_array_equal(product(cupy, a, b), a @ b.T)


def test_a_copy_has_not_arrived_until_it_is_awaited(emulated):
    assert np.isnan(product(emulated, np.eye(16), np.eye(16), wait=0)).all()


def test_tensor_cores_cut_off_small_terms(emulated):
    a = np.full((16, 16), 0.75 * 2.0**-11)
    a[:, 0] = 1
    assert product(emulated, a, a * np.where(a < 1, 0.5, 1))[0, 0] == 1


def test_the_stand_in_is_gone_when_its_test_ends():
    with pytest.MonkeyPatch.context() as monkeypatch:
        stand_in = emulator.install(monkeypatch)
        assert "cuda" in available_backends()
    assert sys.modules.get("cupy") is not stand_in
    assert ("cuda" in available_backends()) == emulator.has_gpu()
