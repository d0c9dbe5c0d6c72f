"""Using a fitted k-means model: edits of its centres, the nearest few, and exemplars."""

import copy
import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import cluster

from fastcluster_engine import BisectingKMeans, KMeans, MiniBatchKMeans, k_means
from fastcluster_engine.blocks.stream import Stream
from fastcluster_engine.estimators import kept_centres
from fastcluster_engine.kernels.cpu.distance import flat, screens

RNG = np.random.default_rng(0)
X = RNG.normal(size=(300, 20)).astype(np.float32)
CENTRES = RNG.normal(size=(70, 20)).astype(np.float32)
METRICS = pytest.mark.parametrize("metric", ["euclidean", "cosine"])
KINDS = {
    "array": lambda x: x,
    "few": lambda x: x[:5],
    "frame": pd.DataFrame,
    "sparse": sparse.csr_array,
    "stream": lambda x: Stream.of(lambda: np.split(x, [1, 100]), x.shape, x.dtype),
    "dask": lambda x: da.from_array(x, (110, -1)),
}


@pytest.fixture(autouse=True)
def _only_few_rows_are_searched_flat(monkeypatch):
    monkeypatch.setattr(flat, "_SHORT_CYCLES", 0)


def assert_current(model, rows):
    wanted = cdist(X[: rows.shape[0]], model.cluster_centers_, model.metric)
    np.testing.assert_array_equal(model.predict(rows), wanted.argmin(axis=1))
    np.testing.assert_array_equal(model.assign(rows, 2)[0], wanted.argsort(axis=1)[:, :2])
    np.testing.assert_allclose(model.assign(rows)[1], wanted.min(axis=1), atol=1e-5)
    np.testing.assert_allclose(model.transform(rows), wanted, atol=1e-5)
    power = 1 if model.metric == "cosine" else 2
    assert model.score(rows) == pytest.approx(-(wanted.min(axis=1) ** power).sum(), abs=1e-3)


@METRICS
@pytest.mark.parametrize("kind", ["array", "few", "sparse"])
@pytest.mark.parametrize("estimator", [KMeans, MiniBatchKMeans])
def test_every_edit_of_the_centres_shows_in_the_next_call(estimator, kind, metric):
    model, rows = estimator(70, metric=metric, random_state=0).fit(X), KINDS[kind](X)
    view, held = model.cluster_centers_[60:], CENTRES.copy()
    for edit in (
        lambda: None,
        lambda: model.cluster_centers_.__setitem__(3, -X[0]),
        lambda: model.cluster_centers_.__imul__(-1),
        lambda: view.__setitem__((-1, -1), 0.5),
        lambda: setattr(model, "cluster_centers_", held),
        lambda: held.__setitem__([0, 1], held[[1, 0]]),
        lambda: setattr(model, "cluster_centers_", np.asfortranarray(held[:9], float)),
        lambda: setattr(model, "cluster_centers_", (held * 9).astype(int).tolist()),
        lambda: model.cluster_centers_[0].reverse(),
        lambda: model.set_params(metric={"cosine": "euclidean"}.get(metric, "cosine")),
    ):
        edit()
        assert_current(model, rows)


@pytest.mark.parametrize("place", [0, 123_456, -1])
def test_one_changed_bit_among_many_centres_is_noticed(place):
    model = KMeans.from_centers(np.zeros((4001, 99), np.float32), n_threads=2)
    rows = np.zeros((100, 99), np.float32)
    assert not model.transform(rows.repeat(2, axis=0)).any()
    model.cluster_centers_.flat[place] = 2
    assert np.count_nonzero(model.transform(rows.repeat(2, axis=0))[0]) == 1


def test_centres_are_packed_once_until_they_change(monkeypatch):
    packs, pack = [], screens.pack_f32
    monkeypatch.setattr(screens, "pack_f32", lambda *given: packs.append(1) or pack(*given))
    model = KMeans.from_centers(CENTRES)
    for n in 1, 40, 300, 40:
        model.predict(X[:n])
        model.assign(X[:n], 3)
        model.score(X[:n])
    assert len(packs) == 2
    model.cluster_centers_[0] = 0
    model.predict(X)
    assert len(packs) == 3


def test_what_is_kept_is_no_part_of_the_model_and_ends_with_it():
    model = KMeans(3, random_state=0).fit(X)
    before = pickle.dumps(model)
    model.predict(X)
    assert pickle.dumps(model) == before
    twin = copy.deepcopy(model)
    twin.cluster_centers_ *= 2
    assert_current(twin, X)
    kept = weakref.ref(kept_centres._kept[id(model)])
    del model
    gc.collect()
    assert kept() is None


def test_a_lazy_result_keeps_the_centres_that_it_was_asked_with():
    model = KMeans.from_centers(CENTRES.astype(float))
    lazy = model.predict(KINDS["dask"](X))
    model.cluster_centers_ *= -1
    model.predict(X)
    np.testing.assert_array_equal(lazy, cdist(X, CENTRES).argmin(axis=1))


def test_threads_may_ask_one_model_at_once():
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(600, 64)).astype(np.float32)
    # Far rows defeat an integer screen, which some thread then drops.
    batches = [rng.normal(far, size=(n, 64)) for n in (1, 40, 300) for far in (0, 1e3)]
    wanted = [cdist(rows, centres).argmin(axis=1) for rows in batches]
    with ThreadPoolExecutor(6) as pool:
        for _ in range(10):
            model = KMeans.from_centers(centres)
            np.testing.assert_equal(list(pool.map(model.predict, batches * 2)), wanted * 2)


@METRICS
@pytest.mark.parametrize("kind", KINDS)
def test_the_nearest_centres_are_listed_in_order(backend, kind, metric):
    rows = KINDS[kind](X)
    labels, distances = KMeans.from_centers(CENTRES, metric=metric, backend=backend).assign(rows, 4)
    wanted = cdist(X[: rows.shape[0]], CENTRES, metric)
    assert (labels.dtype, distances.dtype) == (np.int32, np.float64)
    np.testing.assert_array_equal(labels, wanted.argsort(axis=1)[:, :4])
    np.testing.assert_allclose(distances, np.sort(wanted, axis=1)[:, :4], 1e-6)


@METRICS
@pytest.mark.parametrize("n", [9, 300])
def test_a_listed_centre_beyond_the_trim_radius_has_no_label(n, metric):
    model = KMeans(9, trim=0.3, metric=metric, random_state=0).fit(X)
    labels, distances = model.assign(X[:n], n_nearest=9)
    np.testing.assert_array_equal(labels[:, 0], model.labels_[:n])
    np.testing.assert_array_equal(labels < 0, distances > model.trim_radius_)
    assert np.isfinite(distances).all()


@pytest.mark.parametrize("n", [3, 300])
def test_a_bad_row_or_count_is_named(backend, n):
    model, rows = KMeans.from_centers(CENTRES, backend=backend), X[:n].copy()
    rows[2, 7] = np.nan
    for call in model.predict, model.transform, model.exemplars, lambda x: model.assign(x, 2):
        with pytest.raises(ValueError, match="NaN at row 2, column 7"):
            call(rows)
    with pytest.raises(ValueError, match="n_nearest is 71, but there are only 70 centres"):
        model.assign(X[:n], 71)
    for call in model.assign, model.exemplars:
        for count in 0, 1.5:
            with pytest.raises(ValueError, match="must be a positive integer"):
                call(X[:n], count)


def nearest_members(model, rows, labels, n):
    distances = cdist(rows, model.cluster_centers_, model.metric)
    lists = (
        sorted(np.flatnonzero(labels == c), key=column.__getitem__)
        for c, column in enumerate(distances.T)
    )
    return [[*members, *[-1] * n][:n] for members in lists]


@METRICS
@pytest.mark.parametrize("kind", KINDS)
def test_exemplars_are_the_nearest_members_and_then_minus_one(backend, kind, metric):
    model = KMeans.from_centers(CENTRES, metric=metric, backend=backend)
    rows = KINDS[kind](twice := np.vstack([X[:150], X[:150]]))
    labels = cdist(twice := twice[: rows.shape[0]], CENTRES, metric).argmin(axis=1)
    assert model.exemplars(rows, 5).tolist() == nearest_members(model, twice, labels, 5)


@pytest.mark.parametrize("model", [KMeans(6, trim=0.5), BisectingKMeans(6)])
@pytest.mark.parametrize("n", [1, 30, 2000])
def test_exemplars_of_many_rows_are_among_those_with_the_label(model, n):
    rows = np.random.default_rng(0).integers(20, size=(9000, 2))
    labels = model.set_params(random_state=0).fit_predict(rows)
    assert model.exemplars(rows, n).tolist() == nearest_members(model, rows, labels, n)


def test_k_means_returns_what_scikit_learn_does(backend):
    rows, weights = X.astype(float), np.linspace(1, 2, 300)
    options = {"init": rows[:5], "sample_weight": weights, "tol": 0, "return_n_iter": True}
    ours, theirs = k_means(rows, 5, backend=backend, **options), cluster.k_means(rows, 5, **options)
    for found, wanted in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-12)
    assert len(k_means(rows, 5, metric="cosine", trim=0.1)) == 3
