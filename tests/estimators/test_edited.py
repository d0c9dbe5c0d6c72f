"""Starts and fitted attributes that users supply or edit."""

import copy

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

import fastcluster_engine as engine
from fastcluster_engine import BisectingKMeans, KMeans, MiniBatchKMeans, load, save

X = np.random.default_rng(0).normal(size=(60, 3)) * [1, 10, 100]
FRAMES = pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])


def columns(rows, names):
    return {name: rows[:, "abc".find(name)] for name in names}


@FRAMES
@pytest.mark.parametrize("names", ["bac", "abz"])
def test_a_start_with_other_columns_is_refused(frame, names):
    rows, start = frame(columns(X, "abc")), frame(columns(X[:2], names))
    for fit in (
        KMeans(2, init=start).fit,
        MiniBatchKMeans(2, init=start).fit,
        MiniBatchKMeans(2, init=start).partial_fit,
        KMeans.from_centers(start).fit,
        KMeans.from_centers(start).predict,
        *(
            kind(2, init=lambda *_, **__: start).fit
            for kind in (KMeans, MiniBatchKMeans, BisectingKMeans)
        ),
    ):
        with pytest.raises(ValueError, match="feature names"):
            fit(rows)
    model = KMeans(2).fit(rows)
    model.cluster_centers_ = start
    with pytest.raises(ValueError, match=r"cluster_centers_ has \['[bz]'"):
        model.predict(rows)


@FRAMES
def test_a_start_with_the_same_columns_or_none_is_read_as_an_array_is(frame, tmp_path):
    rows, start = frame(columns(X, "abc")), frame(columns(X[:2], "abc"))
    expected = KMeans(2, init=X[:2]).fit(X).cluster_centers_
    save(KMeans.from_centers(start), tmp_path / "model")
    for model, given in (
        (KMeans(2, init=start), rows),
        (KMeans(2, init=start), X),
        (KMeans(2, init=pd.DataFrame(X[:2])), rows),
        (KMeans.from_centers(start), rows),
        (load(tmp_path / "model"), rows),
    ):
        np.testing.assert_array_equal(model.fit(given).cluster_centers_, expected)


def test_a_start_of_reordered_series_or_of_no_real_numbers_is_refused():
    rows = pd.DataFrame(columns(X, "abc"))
    for start, message in (
        ([rows.iloc[0], rows.iloc[1][::-1]], "feature names"),
        (np.ma.masked_greater(X[:2], 0), "masked"),
        (X[:2] * 1j, "Complex"),
    ):
        with pytest.raises(ValueError, match=message):
            KMeans(2, init=start).fit(rows)


@FRAMES
def test_a_mixture_holds_frames_of_parameters_to_its_columns(frame):
    kind, rows = engine.GaussianMixture, frame(columns(X, "abc"))
    means, moved = (frame(columns(abs(X[:2]), names)) for names in ("abc", "bac"))
    given = kind.from_parameters([0.5, 0.5], moved, moved, covariance_type="diag")
    for call in (
        kind(2, means_init=moved).fit,
        kind(2, covariance_type="diag", precisions_init=moved).fit,
        given.predict,
        given.fit,
        lambda _: kind.from_parameters([0.5, 0.5], means, moved, covariance_type="diag"),
    ):
        with pytest.raises(ValueError, match="feature names"):
            call(rows)
    given.predict(frame(columns(X, "bac")))
    given.fit(frame(columns(X, "bac")))


def test_scores_in_another_order_are_not_restored():
    model = engine.PCA(2).set_output(transform="pandas")
    scores = model.fit_transform(X)
    with pytest.raises(ValueError, match="feature names"):
        model.inverse_transform(scores[["pca1", "pca0"]])
    renamed = scores.set_axis(["first", "second"], axis=1)
    np.testing.assert_array_equal(model.inverse_transform(renamed), model.inverse_transform(scores))


def test_numbered_columns_in_another_order_are_refused():
    with pytest.raises(ValueError, match=r"are \[0, 1\], init has \[1, 0\]"):
        KMeans(2, init=pd.DataFrame(X[:2])[[1, 0, 2]]).fit(pd.DataFrame(X))


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e200])
@pytest.mark.parametrize("kind", [KMeans, MiniBatchKMeans, BisectingKMeans])
def test_centres_that_are_not_finite_are_refused(kind, value, backend, tmp_path):
    model = kind(3, random_state=0).fit(X).set_params(backend=backend)
    model.cluster_centers_[1, 2] = value
    save(model, tmp_path / "model")
    for edited in model, load(tmp_path / "model"):
        for name in {"predict", "assign", "transform", "score", "partial_fit"} & set(dir(kind)):
            for rows in X, sparse.csr_array(X):
                with pytest.raises(ValueError, match="Row 1 of the model's cluster_centers_"):
                    getattr(edited, name)(rows)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize(
    ("model", "names", "methods"),
    [
        (BisectingKMeans(3), "_node_centres", "predict assign"),
        (MiniBatchKMeans(3), "_counts", "partial_fit"),
        (engine.AgglomerativeClustering(), "training_rows_", "predict"),
        (engine.DivisiveClustering(metric="hamming"), "training_rows_", "predict"),
        (engine.GaussianMixture(2), "weights_ means_ precisions_cholesky_", "predict score"),
        (engine.PCA(2), "mean_ scale_ components_", "transform score"),
        (engine.PCA(3, whiten=True), "components_ explained_variance_", "inverse_transform"),
        (engine.PCA(2), "mean_ scatter_", "partial_fit"),
    ],
)
def test_other_attributes_that_are_not_finite_are_refused(model, names, methods, value):
    model.fit(X)
    for name in names.split():
        edited = copy.deepcopy(model)
        getattr(edited, name).flat[-1] = value
        for method in methods.split():
            with pytest.raises(ValueError, match=r"(model's|parameter) .* contains NaN"):
                getattr(edited, method)(X)


@pytest.mark.parametrize(
    "model",
    [
        engine.DBSCAN(30, min_samples=3),
        engine.HDBSCAN(),
        engine.SpectralClustering(2, gamma=1e-4, assign_labels="cluster_qr"),
        engine.AgglomerativeClustering(),
    ],
)
def test_edited_labels_are_read_by_position_and_must_fit(model):
    labels = model.fit_predict(X)
    model.labels_ = pd.Series(labels, index=np.arange(60)[::-1])
    np.testing.assert_array_equal(model.predict(X), labels)
    model.labels_ = labels[:5]
    with pytest.raises(ValueError, match="5 labels_"):
        model.predict(X)


def test_a_trim_radius_of_nan_is_refused():
    model = KMeans(2, trim=0.1).fit(X)
    model.trim_radius_ = np.nan
    with pytest.raises(ValueError, match="trim_radius_"):
        model.predict(X)


def test_an_infinite_scale_in_a_prepared_model_is_refused():
    from fastcluster_engine.estimators.prepared import PreparedModel

    steps = {"columns": list("abc"), "offsets": np.zeros(3), "scales": np.array([1, np.inf, 1])}
    with pytest.raises(ValueError, match="scales contains NaN or infinity"):
        PreparedModel(KMeans(2).fit(X), steps).predict(X)


def test_assigned_centres_of_any_length_are_compared_by_cosine():
    model = KMeans(2, metric="cosine").fit(X)
    model.cluster_centers_ = np.array([[9.0, 0, 0], [0, 1, 0]])
    np.testing.assert_array_equal(model.predict(X), X[:, :2].argmax(axis=1))


def test_a_callable_metric_must_give_a_number_for_every_pair():
    def metric(rows, others=None):
        return 1 - np.eye(len(rows)) if others is None else np.full((len(rows), 60), np.nan)

    with pytest.raises(ValueError, match="callable distance of a row of X is NaN"):
        engine.DivisiveClustering(metric=metric).fit(X).predict(X)
    with pytest.raises(ValueError, match=r"\(60, 60\), but the metric returned"):
        engine.DivisiveClustering(metric=lambda rows: np.cov(rows.T)).fit(X)
