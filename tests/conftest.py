import importlib
import os
import sys
import warnings

import pytest
from hypothesis import HealthCheck, settings
from threadpoolctl import ThreadpoolController, threadpool_info

from fastcluster_engine.backends import choose_kernels
from fastcluster_engine.gpu.call import FallbackWarning
from fastcluster_engine.kernels.runtime import limits
from tests import emulator

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=30,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")

_IN_XDIST_WORKER = "PYTEST_XDIST_WORKER" in os.environ
_FIRST_FILES = [
    "tests/estimators/test_kmeans.py",
    "tests/kernels/cuda/test_program.py",
    "tests/kernels/cpu/test_screens.py",
    "tests/estimators/test_mixture.py",
    "tests/test_vector_width.py",
    "tests/algorithms/hierarchy/test_agglomerative.py",
    "tests/blocks/test_sparse.py",
    "tests/estimators/test_pca.py",
    "tests/kernels/cpu/moments/test_screening.py",
]
"""Each compiles much, and different kernels from the others. So workers that begin with them seldom
compile the same kernel at once, and none is left with a slow file at the end."""


def pytest_configure(config):
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")  # Idle threads leave the cores to workers.
    config.option.loadscopereorder = False  # xdist would sort the files by their number of tests.


def pytest_collection_modifyitems(items):
    if _IN_XDIST_WORKER:
        places = {name: place for place, name in enumerate(_FIRST_FILES)}
        items.sort(key=lambda item: places.get(item.nodeid.partition("::")[0], len(places)))


def _set_blas_threads(count):
    """As if the machine had that many cores: no limit is left open."""
    importlib.import_module("scipy.linalg")  # It has a BLAS of its own.
    for library in ThreadpoolController().select(user_api="blas").lib_controllers:
        if counts := limits._fragile_counts(library):
            library.dynlib.blas_thread_shutdown_()
            counts[1].value = count
        limits._set(library, count)


@pytest.fixture(scope="session", autouse=True)
def _serial_blas():
    """Where xdist fills the cores, BLAS's threads mostly spin while they wait for each other."""
    if _IN_XDIST_WORKER:
        _set_blas_threads(1)


@pytest.fixture
def threaded_blas():
    """BLAS has four threads, for a test that is about them."""
    usual = [each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"]
    _set_blas_threads(4)
    yield
    _set_blas_threads(min(usual, default=1))


@pytest.fixture
def cupy(monkeypatch):
    """CuPy if it has a GPU, and otherwise its stand-in, for the length of one test."""
    if sys.platform != "linux" and not emulator.has_gpu():
        pytest.skip("the emulator needs Linux")
    warnings.simplefilter("error", FallbackWarning)
    return importlib.import_module("cupy") if emulator.has_gpu() else emulator.install(monkeypatch)


@pytest.fixture
def emulated(cupy):
    """The stand-in, for a test that looks inside it or changes its cards."""
    if emulator.has_gpu():
        pytest.skip("needs the emulator")
    return cupy


@pytest.fixture
def cuda(cupy):
    """The kernels of the `cuda` backend."""
    return choose_kernels("cuda", None)


@pytest.fixture(params=["reference", "cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def backend(request):
    """Runs a test on every backend."""
    if request.param == "cuda":
        request.getfixturevalue("cupy")
    return request.param


@pytest.fixture
def kernels(backend):
    return choose_kernels(backend, None)
