"""What all estimators share: their decorators, and holding frames to the columns of the fit."""

import ast
import inspect
import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

import fastcluster_engine as engine
from fastcluster_engine import GaussianMixture, KMeans, MiniBatchKMeans, load, save
from fastcluster_engine.estimators.base import Estimator
from fastcluster_engine.estimators.prepared import PreparedModel

X = np.random.default_rng(0).normal(size=(60, 3)) * [1, 10, 100]
PUBLIC = [getattr(engine, name) for name in engine.__all__]
KINDS = [kind for kind in PUBLIC if isinstance(kind, type) and issubclass(kind, Estimator)]
LABELS = {
    "positions": pd.RangeIndex(3),
    "years": pd.Index([2020, 1999, 2005]),
    "wavelengths": pd.Index([0.5, 1.5, np.nan]),
    "dates": pd.date_range("2020-01-01", periods=3),
    "pairs": pd.MultiIndex.from_tuples([("a", 1), ("a", 2), ("b", 1)]),
}


def decorators(method):
    found = []
    while hasattr(method, "__wrapped__"):
        found.append(method.__code__.co_qualname.partition(".")[0])
        method = method.__wrapped__
    return [name for name in found if name in ("dispatching", "all_or_nothing", "fitting")]


@pytest.mark.parametrize("kind", KINDS)
def test_every_public_method_that_takes_rows_has_its_decorator(kind):
    found, wanted = {}, {}
    for name, method in inspect.getmembers(kind, inspect.isfunction):
        ours = method.__module__.startswith("fastcluster_engine.") and name[0] != "_"
        if ours and "X" in inspect.signature(method).parameters:
            found[name], wanted[name] = decorators(method), ["dispatching"]
            if "fit" in name:
                wanted[name].append("all_or_nothing")
            if name in ("fit", "partial_fit"):
                wanted[name].append("fitting")
    assert "fit" in found
    assert found == wanted


def test_one_module_imports_private_names_of_scikit_learn():
    importers = {
        path.name
        for path in Path(engine.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("sklearn")
        if any("._" in f"{node.module}.{alias.name}" for alias in node.names)
    }
    assert importers == {"sklearn_private.py"}


def test_the_fallback_warning_is_public():
    assert issubclass(engine.FallbackWarning, RuntimeWarning)


def result(model, rows):
    name = next(name for name in ("predict", "kneighbors", "transform") if hasattr(model, name))
    return getattr(model, name)(rows)


@pytest.mark.parametrize("labels", LABELS)
@pytest.mark.parametrize("kind", KINDS)
def test_columns_not_named_by_strings_are_refused_in_another_order(kind, labels, tmp_path):
    frame = pd.DataFrame(X, columns=LABELS[labels])
    size = {"n_clusters", "n_components"} & inspect.signature(kind).parameters.keys()
    save(
        fitted := kind(backend="reference", **dict.fromkeys(size, 2)).fit(frame), tmp_path / "model"
    )
    assert not hasattr(fitted, "feature_names_in_")
    for model in fitted, load(tmp_path / "model"), pickle.loads(pickle.dumps(fitted)):
        assert_array_equal(result(model, frame), result(fitted, frame.to_numpy()))
        with pytest.raises(ValueError, match="same order"):
            result(model, frame.iloc[:, [1, 0, 2]])


def test_the_error_names_the_numbered_columns_that_moved():
    model = MiniBatchKMeans(2, backend="reference").partial_fit(frame := pd.DataFrame(X))
    with pytest.raises(ValueError, match=r"had \[1, 2\], X has \[2, 1\]"):
        model.partial_fit(frame[[0, 2, 1]])
    model.fit(X).predict(frame[[0, 2, 1]])  # A new fit forgets the labels.


def test_a_prepared_model_refuses_numbered_columns_in_another_order():
    steps = {"columns": ["0", "1", "2"], "table_width": 3}
    model = PreparedModel(KMeans(2, backend="reference").fit(X), steps)
    assert_array_equal(model.predict(pd.DataFrame(X)), model.predict(X))
    with pytest.raises(ValueError, match="same order"):
        model.predict(pd.DataFrame(X)[[1, 0, 2]])


@pytest.mark.parametrize("labels", [list("abc"), *LABELS.values()], ids=["strings", *LABELS])
def test_a_saved_start_keeps_its_column_labels(labels, tmp_path):
    frame = pd.DataFrame(X, columns=labels)
    for model in (
        KMeans(2, init=frame[:2]),
        KMeans(2, init=[frame.iloc[0], frame.iloc[1]]),
        GaussianMixture(2, means_init=frame[:2], random_state=0),
    ):
        save(model.set_params(backend="reference").fit(frame), tmp_path / "model")
        assert_array_equal(load(tmp_path / "model").fit(frame).labels_, model.labels_)
        with pytest.raises(ValueError, match="feature names"):
            load(tmp_path / "model").fit(frame.iloc[:, [1, 0, 2]])


def test_a_saved_start_keeps_its_column_names_without_pandas(tmp_path, monkeypatch):
    frame = pl.DataFrame(X, schema=list("abc"))
    save(KMeans.from_centers(frame[:2], backend="reference"), tmp_path / "model")
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "pandas", None)
        model = load(tmp_path / "model")
    assert_array_equal(model.fit(frame).labels_, model.set_params(init=X[:2]).fit(X).labels_)
    with pytest.raises(ValueError, match="feature names"):
        load(tmp_path / "model").fit(frame.select(list("bac")))
