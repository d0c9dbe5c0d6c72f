import importlib
import warnings

import pytest
from hypothesis import HealthCheck, settings

from fastcluster_engine.backends import choose_kernels
from fastcluster_engine.gpu.call import FallbackWarning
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


@pytest.fixture
def cupy(monkeypatch):
    """CuPy if it has a GPU, and otherwise its stand-in, for the length of one test."""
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
