import json

import numpy as np
import pandas as pd
import pytest
from sklearn import cluster
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import fastcluster_engine as fe
from fastcluster_engine import KMeans, load, save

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


ESTIMATORS = {
    "KMeans": fe.KMeans(3, random_state=0),
    "KMeans-trimmed": fe.KMeans(3, metric="cosine", trim=0.1, random_state=0),
    "MiniBatchKMeans": fe.MiniBatchKMeans(3, batch_size=16, random_state=0),
    "BisectingKMeans": fe.BisectingKMeans(4, random_state=0),
    **{
        f"GaussianMixture-{kind}": fe.GaussianMixture(2, covariance_type=kind, random_state=0)
        for kind in ("full", "tied", "diag", "spherical")
    },
    "PCA": fe.PCA(2, whiten=True, standardize=True),
    "AgglomerativeClustering": fe.AgglomerativeClustering(3),
    "DivisiveClustering": fe.DivisiveClustering(3),
}


def results(model, rows):
    methods = ("predict", "transform", "score_samples")
    return {name: getattr(model, name)(rows) for name in methods if hasattr(model, name)}


def test_every_public_estimator_is_tested_here():
    public = (getattr(fe, name) for name in fe.__all__)
    kinds = {kind for kind in public if isinstance(kind, type) and hasattr(kind, "fit")}
    assert kinds == set(map(type, ESTIMATORS.values()))


@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_loaded_estimator_is_the_one_that_was_saved(path, name):
    save(model := clone(ESTIMATORS[name]).set_params(backend="reference").fit(X), path)
    loaded = load(path)
    assert type(loaded) is type(model)
    np.testing.assert_equal(vars(loaded), vars(model))
    np.testing.assert_equal(results(loaded, X[::-1] * 2), results(model, X[::-1] * 2))


@pytest.mark.parametrize("name", ["MiniBatchKMeans", "PCA"])
def test_partial_fit_carries_on_after_loading(path, name):
    save(model := clone(ESTIMATORS[name]).partial_fit(X[:20]), path)
    np.testing.assert_equal(*(vars(each.partial_fit(X[20:])) for each in (load(path), model)))
