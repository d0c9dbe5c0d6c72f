import numpy as np
import pytest

from fastcluster_engine import accel


@pytest.fixture(autouse=True)
def _uninstalled():
    yield
    accel.uninstall()


@pytest.fixture
def accelerated(capsys):
    """Runs a function under accel with no size rule. Returns its result, and what -v printed."""

    def run(function, **options):
        accel.install(**{"verbose": True, "min_seconds": 0, "backend": "reference", **options})
        capsys.readouterr()
        try:
            return function(), capsys.readouterr().err
        finally:
            accel.uninstall()

    return run


@pytest.fixture
def X():
    """Three clusters, far apart. Row i is in cluster i % 3."""
    rng = np.random.default_rng(0)
    return rng.normal(size=(90, 4)) * [1, 0.8, 0.6, 0.4] + np.tile(
        np.diag([20, 30, 40, 0])[:3], (30, 1)
    )
