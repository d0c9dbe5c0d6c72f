import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import cluster
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import fastcluster_engine as fe
from fastcluster_engine import KMeans, load, save
from tests.estimators.saved.write import ESTIMATORS, results

STORED = Path(__file__).parents[1] / "estimators" / "saved"
X = np.random.default_rng(0).normal(size=(40, 3)).astype(np.float32)


@pytest.fixture
def path(tmp_path):
    save(KMeans(3, random_state=0).fit(X), tmp_path / "model.npz")
    return tmp_path / "model.npz"


def rewrite(path, edit):
    arrays = dict(np.load(path))
    manifest = json.loads(arrays["manifest"].tobytes())
    edit(manifest, arrays)
    np.savez(path, **{**arrays, "manifest": np.frombuffer(json.dumps(manifest).encode(), "u1")})


def test_every_kind_of_value_comes_back_as_it_was(tmp_path):
    frame = pd.DataFrame(X, columns=["größe", "=1+1", "a\0"])
    model = KMeans(np.int64(3), init=X[:3].tolist()).fit(frame)
    model.notes_ = {1: (float("inf"), None, np.float32(2)), "inner": KMeans(2).fit(X), "": [True]}
    save(model, tmp_path / "no suffix")
    loaded = load(tmp_path / "no suffix")
    inner = [each.notes_.pop("inner") for each in (loaded, model)]
    np.testing.assert_equal(*map(vars, inner))
    np.testing.assert_equal(vars(loaded), vars(model))
    assert repr(loaded.notes_) == repr(model.notes_)
    assert loaded.feature_names_in_.dtype == object


def test_parameters_that_are_code_load_as_their_defaults(path):
    given = {"init": lambda X, k, random_state: X[:k], "callback": lambda state: False}
    model = KMeans(3, random_state=np.random.RandomState(0), **given).fit(X)
    save(model, path)
    assert load(path).get_params() == KMeans(3).get_params()
    np.testing.assert_array_equal(load(path).predict(X), model.labels_)


def test_a_model_fitted_on_a_gpu_predicts_where_there_is_none(path):
    model = KMeans(3, random_state=0).fit(X).set_params(backend="cuda:99")
    save(model, path)
    for copy in (load(path), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(copy.predict(X), model.labels_)
    assert pickle.loads(pickle.dumps(KMeans(backend="cuda:99"))).backend == "cuda:99"


def test_only_our_fitted_estimators_are_saved(path):
    with pytest.raises(NotFittedError):
        save(KMeans(), path)
    with pytest.raises(TypeError, match="save takes one of"):
        save(cluster.KMeans(), path)


def test_an_interrupted_save_leaves_the_old_file_whole(path, monkeypatch):
    def interrupted(file, **arrays):
        file.write(b"half of it")
        raise KeyboardInterrupt

    before = path.read_bytes()
    monkeypatch.setattr(np, "savez", interrupted)
    with pytest.raises(KeyboardInterrupt):
        save(KMeans(2).fit(X), path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_a_changed_byte_gives_a_clear_error_or_changes_nothing(path):
    whole, wanted, refused = path.read_bytes(), vars(load(path)), []
    for at in range(len(whole)):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1 << at % 8]) + whole[at + 1 :])
        try:
            np.testing.assert_equal(vars(load(path)), wanted)
        except ValueError as error:
            refused.append(str(error))
    assert len(refused) > len(whole) / 2
    assert all("model.npz is damaged" in message for message in refused)


@pytest.mark.parametrize("kept", [0, 0.5, 0.99])
def test_a_truncated_file_is_refused(path, kept):
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept)])
    with pytest.raises(ValueError, match=r"model\.npz is damaged"):
        load(path)


def test_another_npz_is_refused(path):
    np.savez(path, X=X)
    with pytest.raises(ValueError, match="not a fastcluster-engine model"):
        load(path)


def test_a_newer_file_says_so(path):
    rewrite(path, lambda manifest, _: manifest.update(version=2, model="of a new kind"))
    with pytest.raises(ValueError, match=r"format version 2.*newer release"):
        load(path)


class Marker:
    """Creates a file if it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_a_pickle_in_the_file_is_refused_and_not_run(path):
    marker = path.with_name("ran")
    rewrite(path, lambda _, arrays: arrays.update(array0=np.array([Marker(marker)])))
    with pytest.raises(ValueError, match="damaged"):
        load(path)
    assert not marker.exists()


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda model: model.update({"class": "collections.Counter"}), "no estimator named"),
        (lambda model: model["attributes"].update(predict=1), "'predict' is not an attribute"),
        (lambda model: model["attributes"].update(n_features_in_=4), r"shape \(3, 3\)"),
        (lambda model: model["attributes"].pop("cluster_centers_"), "cluster_centers_"),
    ],
)
def test_a_manifest_that_makes_no_sense_is_refused(path, edit, message):
    rewrite(path, lambda manifest, _: edit(manifest["model"]["estimator"]))
    with pytest.raises(ValueError, match=message):
        load(path)


def test_every_public_estimator_is_tested_here():
    public = (getattr(fe, name) for name in fe.__all__)
    kinds = {kind for kind in public if isinstance(kind, type) and hasattr(kind, "fit")}
    assert kinds == set(map(type, ESTIMATORS.values()))


@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_loaded_estimator_is_the_one_that_was_saved(path, name):
    save(model := clone(ESTIMATORS[name]).set_params(backend="reference").fit(X), path)
    loaded = load(path)
    assert type(loaded) is type(model)
    states = (
        {name: v.toarray() if hasattr(v, "nnz") else v for name, v in vars(each).items()}
        for each in (loaded, model)
    )
    np.testing.assert_equal(*states)
    np.testing.assert_equal(results(loaded, X[::-1] * 2), results(model, X[::-1] * 2))


@pytest.mark.parametrize("name", ["MiniBatchKMeans", "PCA"])
def test_partial_fit_carries_on_after_loading(path, name):
    save(model := clone(ESTIMATORS[name]).partial_fit(X[:20]), path)
    np.testing.assert_equal(*(vars(each.partial_fit(X[20:])) for each in (load(path), model)))


@pytest.mark.parametrize("name", [*ESTIMATORS, "PreparedModel"])
def test_a_stored_version_1_file_gives_the_results_that_it_first_gave(name):
    model, folder = load(STORED / "version-1" / f"{name}.npz"), STORED / "version-1"
    assert type(model).__name__ == name.partition("-")[0]
    table = pd.read_csv(folder / "rows.csv")
    found = results(model, table if name == "PreparedModel" else table[["x", "y", "z"]])
    own = folder / f"{name}.json"
    wanted = json.loads((own if own.exists() else folder / "results.json").read_text())[name]
    for method, values in wanted.items():
        np.testing.assert_allclose(found[method], values, rtol=1e-7, atol=1e-7)


@pytest.mark.parametrize("name", ["MiniBatchKMeans", "PCA"])
def test_partial_fit_carries_on_from_a_stored_version_1_file(name):
    model = load(STORED / "version-1" / f"{name}.npz")
    rows = pd.read_csv(STORED / "version-1" / "rows.csv")[["x", "y", "z"]]
    before = model.transform(rows)
    assert 0 < np.abs(model.partial_fit(rows[:2]).transform(rows) - before).max() < 1
