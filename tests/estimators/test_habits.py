"""What users do to any estimator: pass NumPy scalars, fail a fit, and bring their own centres."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.exceptions import NotFittedError

import fastcluster_engine as engine
from fastcluster_engine import KMeans, metrics

pytestmark = pytest.mark.filterwarnings("error")
X = np.random.default_rng(0).normal(size=(300, 4)) + np.arange(300)[:, None] % 3 * 8
FRAME = pd.DataFrame(X, columns=list("abcd"))
each_estimator = pytest.mark.parametrize(
    "kind",
    [
        engine.KMeans,
        engine.MiniBatchKMeans,
        engine.BisectingKMeans,
        engine.GaussianMixture,
        engine.PCA,
        engine.AgglomerativeClustering,
        engine.DivisiveClustering,
    ],
)


def seeded(kind, size):
    model = kind(size)
    return model.set_params(random_state=0) if "random_state" in model.get_params() else model


def result(model, rows):
    return model.predict(rows) if hasattr(model, "predict") else model.transform(rows)


@each_estimator
def test_a_failed_fit_leaves_the_model_as_it_was(kind):
    model, wider = seeded(kind, 3), np.full((50, 9), np.nan)
    with pytest.raises(ValueError, match="NaN"):
        model.fit(wider)
    with pytest.raises(NotFittedError):
        result(model, FRAME)
    before = result(model.fit(FRAME), FRAME)
    with pytest.raises(ValueError, match="NaN"):
        model.fit(wider)
    assert_array_equal(result(model, FRAME), before)


def test_an_interrupted_fit_leaves_the_model_as_it_was():
    def interrupt(_):
        raise KeyboardInterrupt

    model = KMeans(3).fit(X)
    with pytest.raises(KeyboardInterrupt):
        model.set_params(callback=interrupt).fit(X[:, :2])
    assert_array_equal(model.predict(X), model.labels_)


@each_estimator
def test_a_narrow_numpy_integer_is_taken_for_its_value(kind):
    assert_array_equal(
        result(seeded(kind, np.int8(3)).fit(X), X), result(seeded(kind, 3).fit(X), X)
    )


@pytest.mark.parametrize(
    "model",
    [
        KMeans(3),
        KMeans(1, init=X[:1], n_init=2),
        engine.MiniBatchKMeans(3),
        engine.GaussianMixture(max_iter=1),
    ],
)
def test_a_warning_points_at_the_users_line(model):
    with pytest.warns(Warning, match="distinct|only one init|converge") as caught:
        model.fit(np.ones((9, 4)))
    assert {warning.filename for warning in caught} == {__file__}


def test_a_float32_tolerance_does_not_overflow():
    fits = [KMeans(9, tol=t(2**-14), random_state=0).fit(X * 1e25) for t in (np.float32, float)]
    assert fits[0].n_iter_ == fits[1].n_iter_ > 1


@pytest.mark.parametrize(
    "call",
    [
        lambda n: engine.kmeans_plusplus(X, n, random_state=0)[1],
        lambda n: metrics.silhouette_score(X, np.arange(300) % 3, sample_size=n, random_state=0),
        lambda n: metrics.pair_precision_recall_f(np.arange(300) % 3, np.arange(300) % 2, beta=n),
    ],
)
def test_functions_take_a_narrow_numpy_integer_for_its_value(call):
    assert_array_equal(call(np.int8(100)), call(100))


@pytest.mark.parametrize("rows", [FRAME, X.tolist()], ids=["frame", "list"])
def test_a_callable_init_is_given_an_array(rows):
    model = KMeans(3, init=lambda x, k, random_state: x[np.arange(k)], n_init=1).fit(rows)
    assert_array_equal(model.labels_, np.arange(300) % 3)


def test_centres_from_a_frame_keep_its_column_names():
    model = KMeans.from_centers(FRAME[:3])
    assert_array_equal(model.predict(FRAME), np.arange(300) % 3)
    with pytest.raises(ValueError, match="same order"):
        model.predict(FRAME[list("dcba")])


def test_assigned_centres_of_another_width_are_refused():
    model = KMeans(3).fit(X)
    model.cluster_centers_ = X[:3, :2]
    with pytest.raises(ValueError, match=r"\(3, 2\), but X has 4"):
        model.predict(X)


def test_trimming_starts_where_every_cost_underflows():
    model = KMeans(3, trim=0.1, random_state=0).fit(X * 1e-100, sample_weight=1e-200)
    assert np.count_nonzero(model.labels_ == -1) == 30
