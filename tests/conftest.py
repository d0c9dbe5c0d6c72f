import pytest
from hypothesis import HealthCheck, settings

from fastcluster_engine.backends import choose_kernels

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=30,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


@pytest.fixture(params=["reference", "cpu"])
def backend(request):
    """Runs a test on every backend."""
    return request.param


@pytest.fixture
def kernels(backend):
    return choose_kernels(backend, None)
