"""Run scikit-learn's own installed tests with our names swapped in.

    python tools/sklearn_tests.py [MODULE ...] [-- PYTEST OPTIONS]

MODULE is a key of `MODULES`. Each of our names replaces its namesake in the test module alone, so
scikit-learn's own code still uses its own classes. Tests that use none of our names are left out.
"""

import inspect
import sys
from pathlib import Path
from types import FunctionType, SimpleNamespace

import pytest
import sklearn
from sklearn import cluster, neighbors

import fastcluster_engine

MODULES = {
    "kmeans": "cluster/tests/test_k_means.py",
    "bisecting": "cluster/tests/test_bisect_k_means.py",
    "hdbscan": "cluster/tests/test_hdbscan.py",
    "hierarchies": "cluster/tests/test_hierarchical.py",
    "dbscan": "cluster/tests/test_dbscan.py",
    "neighbours": "neighbors/tests/test_neighbors.py",
    "graphs": "neighbors/tests/test_graph.py",
    "pipelines": "neighbors/tests/test_neighbors_pipeline.py",
    "spectral": "cluster/tests/test_spectral.py",
    "mixtures": "mixture/tests/test_gaussian_mixture.py",
    "pca": "decomposition/tests/test_pca.py",
    "supervised": "metrics/cluster/tests/test_supervised.py",
    "unsupervised": "metrics/cluster/tests/test_unsupervised.py",
    "metrics": "metrics/cluster/tests/test_common.py",
}


def _our_names() -> dict:
    from fastcluster_engine import metrics

    homes = (fastcluster_engine, metrics)
    return {name: getattr(home, name) for home in homes for name in home.__all__}


class Swap:
    """A pytest plugin."""

    def __init__(self) -> None:
        self.ours = _our_names()

    def _swapped(self, value):
        if value is neighbors:
            return SimpleNamespace(**self._swapped(vars(value)))
        if value is cluster.dbscan:  # A wrapper of the class, through which most tests reach it.
            plain = inspect.unwrap(value)
            twin = FunctionType(plain.__code__, self.ours, None, plain.__defaults__)
            twin.__kwdefaults__ = plain.__kwdefaults__
            return twin
        if isinstance(value, dict):
            return {key: self._swapped(entry) for key, entry in value.items()}
        if callable(value) and getattr(value, "__module__", "").startswith("sklearn."):
            return self.ours.get(getattr(value, "__name__", None), value)
        return value

    def pytest_collection_modifyitems(self, items) -> None:
        swapped = set()
        for module in {item.module for item in items}:
            for name, value in list(vars(module).items()):
                if name.isupper() or name in (*self.ours, "dbscan", "neighbors"):
                    new = self._swapped(value)
                    if isinstance(value, dict) or new is not value:
                        setattr(module, name, new)
                        swapped.add(name)
        swapped.discard("neighbors")
        swapped |= {f"neighbors.{name}" for name in self.ours}
        for item in list(items):
            given = item.callspec.params if hasattr(item, "callspec") else {}
            given.update(self._swapped(given))
            named = any(name in inspect.getsource(item.function) for name in swapped)
            if not (named or any(v is o for v in given.values() for o in self.ours.values())):
                items.remove(item)


if __name__ == "__main__":
    words = [*sys.argv[1:], "--"]
    names, options = words[: words.index("--")], words[words.index("--") + 1 : -1]
    root = Path(sklearn.__file__).parent
    paths = [str(root / MODULES[name]) for name in names or MODULES]
    quiet = ["-q", "--tb=line", "-p", "no:cacheprovider", "-c", "/dev/null", f"--rootdir={root}"]
    sys.exit(pytest.main([*quiet, *paths, *options], plugins=[Swap()]))
