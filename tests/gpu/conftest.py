import pytest

from fastcluster_engine.gpu import checked, cost


@pytest.fixture(autouse=True)
def _no_lasting_faults(monkeypatch):
    monkeypatch.setattr(checked, "_faults", {})


@pytest.fixture
def eager(cupy, monkeypatch):
    """Makes "auto" choose the GPU for jobs that are small enough to emulate."""
    monkeypatch.setattr(cost, "is_long", lambda *_: True)
    monkeypatch.setattr(cost, "gains", lambda *_: True)
