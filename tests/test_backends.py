import gc
import multiprocessing
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import sparse

from fastcluster_engine import KMeans, available_backends
from fastcluster_engine.backends import choose_kernels, describe_backends
from fastcluster_engine.gpu import cost
from fastcluster_engine.gpu.call import FallbackWarning
from fastcluster_engine.kernels.cuda import card, rows

LARGE = np.broadcast_to(np.float32(0), (10**6, 128))
LONG = cost.lloyd(4096, 300)


@pytest.fixture(autouse=True)
def _any_card_gains(monkeypatch):
    """The emulated card has two multiprocessors. tests/gpu/test_cost.py has the real choices."""
    monkeypatch.setattr(cost, "gains", lambda *_: True)


def chosen(data=LARGE, job=LONG):
    return choose_kernels("auto", 1, data, job).name


def assert_cuda_is_refused(reason):
    assert chosen() == "cpu"
    with pytest.raises(RuntimeError, match=reason):
        KMeans(1, backend="cuda").fit([[0.0]])


@pytest.mark.parametrize("name", ["gpu", "cuda:", "cuda:-1", "CPU"])
def test_an_unknown_backend_is_refused_by_name(name):
    with pytest.raises(ValueError, match=f"not '{name}'"):
        choose_kernels(name, None)


def test_without_cupy_the_error_has_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert available_backends() == ["cpu", "reference"]
    assert "CuPy is not installed" in describe_backends()[1].detail
    assert_cuda_is_refused(r"pip install 'cupy-cuda13x\[ctk\]'")


@pytest.mark.parametrize(
    ("found", "reason"),
    [
        (SimpleNamespace(), "cannot be loaded"),
        (SimpleNamespace(__version__="13.6.0"), "older than 14"),
        (SimpleNamespace(__version__="14.0.0"), "finds no GPU"),
    ],
)
def test_a_shadowed_old_or_broken_cupy_leaves_auto_on_the_cpu(monkeypatch, found, reason):
    monkeypatch.setitem(sys.modules, "cupy", found)
    assert_cuda_is_refused(reason)


@pytest.mark.cuda
def test_auto_takes_the_gpu_for_gpu_rows_and_for_jobs_that_gain(cupy):
    assert chosen() == chosen(cupy.empty((0, 2)), cost.ON_HOST) == "cuda"
    assert chosen(job=cost.nearest(8)) == chosen(LARGE[:1000]) == "cpu"
    assert chosen(sparse.csr_array(np.eye(2))) == "cpu"


@pytest.mark.cuda
def test_free_memory_counts_the_pools_idle_blocks_and_its_limit(emulated, monkeypatch):
    monkeypatch.setattr(emulated.cuda, "default_pool", pool := emulated.cuda.MemoryPool())
    gc.collect()
    before, kept = card.free_bytes(emulated), emulated.empty(1024, np.uint8)
    emulated.empty(2048, np.uint8)
    assert card.free_bytes(emulated) == before - kept.nbytes
    pool.set_limit(5000)
    assert card.free_bytes(emulated) == 5000 - kept.nbytes


@pytest.mark.cuda
def test_each_card_is_described(emulated):
    assert available_backends() == ["cpu", "cuda", "reference"]
    assert [status.name for status in describe_backends()][1:3] == ["cuda", "cuda:1"]
    assert describe_backends()[1].detail == "Emulated card, 8 GiB, compute capability 8.6"
    with pytest.raises(RuntimeError, match="no GPU 2"):
        choose_kernels("cuda:2", None)


@pytest.mark.cuda
def test_cupy_without_a_driver_leaves_auto_on_the_cpu(emulated, monkeypatch):
    monkeypatch.setattr(emulated.cuda, "cards", [])
    assert "cuda" not in available_backends()
    assert_cuda_is_refused("no driver.*cudaErrorNoDevice")


@pytest.mark.cuda
def test_an_old_card_is_refused(emulated, monkeypatch):
    monkeypatch.setattr(emulated.cuda.cards[0], "capability", 61)
    monkeypatch.setattr(card, "_card", card._card.__wrapped__)
    assert_cuda_is_refused(r"6\.1 is too old")


@pytest.mark.cuda
def test_cupy_without_its_compiler_leaves_auto_on_the_cpu(cupy, monkeypatch):
    def missing(**_):
        raise OSError("libnvrtc.so.13: cannot open shared object file")

    placed = cupy.asarray([[0.0]])
    monkeypatch.setattr(rows._PROGRAM, "_kernels", {})
    monkeypatch.setattr(cupy, "RawModule", missing)
    with pytest.raises(RuntimeError, match=r"libnvrtc.*pip install"):
        KMeans(1, backend="cuda").fit([[0.0]])
    with pytest.warns(FallbackWarning, match=r"libnvrtc.*pip install"):
        assert KMeans(1).fit(placed).backend_ == "cpu"


@pytest.mark.cuda
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_after_a_fork_auto_takes_the_cpu(cupy):
    assert chosen() == "cuda"
    child = multiprocessing.get_context("fork").Process(
        target=assert_cuda_is_refused, args=["fork"]
    )
    child.start()
    child.join()
    assert child.exitcode == 0
