"""Rows of weight zero count for nothing, whatever they hold."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from fastcluster_engine import BisectingKMeans, KMeans, MiniBatchKMeans, scan

rng = np.random.default_rng(0)
X = np.eye(4)[1 + np.arange(90) % 3] * 9 + rng.normal(size=(90, 4))
WEIGHTS = rng.random(90) + 0.5
X[[3, 40, 89]] = WEIGHTS[[3, 40, 89, 7]] = 0
KEPT = WEIGHTS > 0


def scanned(rows, folder):
    for number, part in enumerate(np.array_split(rows, 3)):
        np.save(folder / f"{number}.npy", part)
    return scan(folder)


SOURCES = {
    "array": lambda rows, _: rows,
    "frame": lambda rows, _: pd.DataFrame({j: rows[:, j].copy() for j in range(4)}, copy=False),
    "sparse": lambda rows, _: sparse.csr_array(rows),
    "dask": lambda rows, _: da.from_array(rows, (40, 4)),
    "files": scanned,
}


@pytest.mark.parametrize("source", SOURCES)
def test_a_row_with_neither_direction_nor_weight_is_ignored(source, backend, tmp_path):
    rows, options = SOURCES[source](own := X.copy(), tmp_path), {"metric": "cosine", "init": X[:3]}
    expected = KMeans(3, **options).fit(X[KEPT], sample_weight=WEIGHTS[KEPT])
    found = KMeans(3, backend=backend, **options).fit(rows, sample_weight=WEIGHTS)
    np.testing.assert_array_equal(found.cluster_centers_, expected.cluster_centers_)
    np.testing.assert_array_equal(np.asarray(found.labels_)[KEPT], expected.labels_)
    assert found.inertia_ == pytest.approx(expected.inertia_)
    assert found.score(rows, sample_weight=WEIGHTS) == pytest.approx(-expected.inertia_)
    assert np.asarray(found.labels_)[3] == found.cluster_centers_[:, 0].argmax()
    np.testing.assert_array_equal(own, X)


@pytest.mark.parametrize("source", SOURCES)
def test_every_variant_ignores_such_a_row(source, tmp_path):
    rows = SOURCES[source](X, tmp_path)
    best = KMeans(3, metric="cosine", init=X[:3]).fit(X[KEPT], sample_weight=WEIGHTS[KEPT])
    for model in (
        KMeans(3, refine=True, init="random", n_init=1),
        KMeans(3, trim=0.01),
        BisectingKMeans(3),
        MiniBatchKMeans(3, compute_labels=False),
    ):
        model.set_params(metric="cosine", random_state=0)
        labels = np.asarray(model.fit_predict(rows, sample_weight=WEIGHTS))
        assert len({*zip(labels[KEPT], best.labels_, strict=True)}) <= 3 + bool(
            getattr(model, "trim", 0)
        )
        assert np.isfinite(np.asarray(model.fit_transform(rows, sample_weight=WEIGHTS))).all()
    assert np.isfinite(model.partial_fit(rows, sample_weight=WEIGHTS).cluster_centers_).all()


def test_a_row_with_weight_still_needs_a_direction():
    with pytest.raises(ValueError, match="Row 40 of X has no direction"):
        KMeans(3, metric="cosine").fit(X, sample_weight=np.where(np.arange(90) == 40, 1, WEIGHTS))


@pytest.mark.parametrize("convert", [np.asarray, np.float32, sparse.csr_array])
def test_a_fill_value_in_a_weightless_row_does_not_end_the_fit_early(convert, backend):
    rows = np.random.default_rng(1).random((300, 2)).astype(np.float32).astype(float)
    expected = KMeans(5, init=rows[:5]).fit(convert(rows))
    filled, weights = np.vstack([rows, [-99999, -99999]]), np.append(np.ones(300), 0)
    found = KMeans(5, init=rows[:5], backend=backend).fit(convert(filled), sample_weight=weights)
    assert found.n_iter_ == expected.n_iter_ > 3
    np.testing.assert_array_equal(found.cluster_centers_, expected.cluster_centers_)
