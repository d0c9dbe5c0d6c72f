"""Installing, the size rule, workers, and the runner."""

import inspect
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy.cluster.hierarchy import linkage
from sklearn import cluster, metrics
from sklearn.cluster import KMeans

import fastcluster_engine
from fastcluster_engine import accel
from fastcluster_engine.accel.table import TABLE

ROOT = Path(__file__).parents[2]


def described():
    found = [getattr(row.owner, row.name) for row in TABLE]
    return [(inspect.signature(f), f.__doc__, f.__module__, f.__qualname__) for f in found]


def test_uninstalling_undoes_any_number_of_installs(X, capsys):
    def everything():
        found = [getattr(row.owner, row.name) for row in TABLE]
        own = [row.name in vars(row.owner) for row in TABLE]
        return own, [(f, f.__code__, f.__kwdefaults__, dict(vars(f))) for f in found]

    before, descriptions = everything(), described()
    for _ in range(2):
        accel.install(verbose=True, min_seconds=0, backend="reference")
    assert described() == descriptions
    KMeans(3).fit(X)
    assert capsys.readouterr().err == "accel: KMeans.fit ran on the engine\n"
    for _ in range(2):
        accel.uninstall()
    assert everything() == before


def test_the_table_has_each_name_that_both_libraries_have():
    names = {row.owner.__name__ if isinstance(row.owner, type) else row.name for row in TABLE}
    homes = [sys.modules[f"sklearn.{name}"] for name in ("mixture", "decomposition")]
    ours = {*fastcluster_engine.__all__, *fastcluster_engine.metrics.__all__}
    shared = {name for home in [cluster, metrics.cluster, *homes] for name in home.__all__} & ours
    assert shared - names == {"k_means", "silhouette_score"}  # They call names that it has.


def test_functions_that_were_already_held_are_accelerated_and_pickle(accelerated, X):
    scorer, model = metrics.get_scorer("adjusted_rand_score"), KMeans(3, init=X[:3]).fit(X)

    def run():
        stored = pickle.dumps((scorer, linkage))
        return stored, pickle.loads(stored)[0](model, X, np.arange(90) % 3)

    (stored, score), said = accelerated(run)
    assert score == 1
    assert b"fastcluster" not in stored
    assert "adjusted_rand_score ran on the engine" in said


def test_only_a_large_call_runs_on_the_engine(accelerated):
    for count, outcome in (10**3, "under min_seconds"), (2 * 10**6, "on the engine"):
        labels = np.arange(count) % 3
        run = lambda labels=labels: metrics.rand_score(labels, labels)  # noqa: E731
        assert outcome in accelerated(run, min_seconds=accel.MIN_SECONDS)[1]


def test_a_fault_of_the_engines_reaches_the_caller(accelerated, X, monkeypatch):
    monkeypatch.setattr(fastcluster_engine.KMeans, "fit", lambda *_, **__: [][0])
    with pytest.raises(IndexError):
        accelerated(lambda: KMeans(3).fit(X))


@pytest.mark.parametrize("options", [{"backend": "gpu"}, {"min_seconds": -1}, {"min_seconds": "1"}])
def test_a_bad_option_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        accel.install(**options)


def python(folder, *words):
    done = subprocess.run(
        [sys.executable, *words],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
    )
    return done.returncode, done.stdout, done.stderr


PROGRAM = """
import atexit, pickle, sys

class Own: pass

print(sys.argv, sys.path, __name__, __file__, __package__, sorted(globals()))
atexit.register(lambda: print(pickle.dumps(Own())))
{}
"""


@pytest.mark.parametrize(
    ("target", "ending"),
    [
        (["job/__main__.py"], "1 / 0"),
        (["-m", "job"], "sys.exit(7)"),
        pytest.param(["job"], "1 / 0", marks=pytest.mark.long),
        pytest.param(["-m", "absent"], "", marks=pytest.mark.long),
        pytest.param(["job/__main__.py"], "raise KeyboardInterrupt", marks=pytest.mark.long),
        pytest.param(["job/__main__.py"], "(", marks=pytest.mark.long),
    ],
)
def test_a_program_runs_as_under_plain_python(tmp_path, target, ending):
    (tmp_path / "job").mkdir()
    (tmp_path / "job" / "__main__.py").write_text(PROGRAM.format(ending))
    words = [*target, "-v", "--", "-m", "--help"]
    assert python(tmp_path, "-m", "fastcluster_engine.accel", *words) == python(tmp_path, *words)


WORKERS = """
import multiprocessing
import numpy as np
from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV

X = np.random.default_rng(0).normal(size=(40, 3))

def fit():
    PCA(1).fit_transform(X)

if __name__ == "__main__":
    (child := multiprocessing.get_context("spawn").Process(target=fit)).start()
    GridSearchCV(PCA(), {"n_components": [1, 2]}, cv=2, n_jobs=2, refit=False).fit(X)
    child.join()
"""


@pytest.mark.long
def test_workers_are_accelerated(tmp_path):
    (tmp_path / "job.py").write_text(WORKERS)
    options = "-v", "--min-seconds=0", "--backend=reference"
    code, _, said = python(tmp_path, "-m", "fastcluster_engine.accel", *options, "job.py")
    assert code == 0
    assert said.count("PCA.fit ran on the engine") == 4
    assert said.count("PCA.fit_transform ran on the engine") == 1
