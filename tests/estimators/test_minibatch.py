import pickle

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import cluster
from sklearn.datasets import make_blobs
from sklearn.utils.estimator_checks import check_estimator

from fastcluster_engine import KMeans, MiniBatchKMeans, load, save, scan

X, CLASSES = make_blobs(3000, 4, centers=6, random_state=0)


def test_it_passes_scikit_learns_checks():
    random = {f"check_sample_weight_equivalence_on_{x}_data": "random" for x in ("dense", "sparse")}
    check_estimator(MiniBatchKMeans(max_iter=5), expected_failed_checks=random, on_skip=None)


def test_the_inertia_is_near_lloyds_and_the_labels_are_exact(backend):
    model = MiniBatchKMeans(6, batch_size=256, random_state=0, backend=backend).fit(X)
    distances = cdist(X, model.cluster_centers_, "sqeuclidean")
    assert np.array_equal(model.labels_, distances.argmin(axis=1))
    assert model.inertia_ == pytest.approx(distances.min(axis=1).sum())
    assert model.inertia_ < 1.01 * KMeans(6, refine=True, random_state=0).fit(X).inertia_


def test_partial_fit_follows_scikit_learn_from_the_same_start(backend):
    options, weights = {"init": X[:6], "reassignment_ratio": 0}, np.arange(3000) % 3 / 2
    ours = MiniBatchKMeans(6, backend=backend, **options)
    theirs = cluster.MiniBatchKMeans(6, **options)
    for rows in np.split(np.arange(3000), [500, 502, 1700]):
        for model in (ours, theirs):
            model.partial_fit(X[rows], sample_weight=weights[rows])
        assert np.allclose(ours.cluster_centers_, theirs.cluster_centers_)
        assert np.array_equal(ours.labels_, theirs.labels_)
    assert ours.n_steps_ == 4
    assert np.allclose(*(m.partial_fit(X).cluster_centers_ for m in (ours.to_sklearn(), theirs)))


def test_moves_too_small_for_float32_still_add_up():
    model = MiniBatchKMeans(1).partial_fit(np.float32([[4e6]]), sample_weight=[1000])
    for _ in range(100):
        model.partial_fit(np.float32([[4e6 + 11]]))
    assert model.cluster_centers_.tolist() == [[4e6 + 1]]


def test_partial_fit_goes_on_from_centres_that_a_user_assigned():
    model = MiniBatchKMeans(2, init=[[0], [9]]).partial_fit([[0], [9]])
    model.cluster_centers_ = np.array([[2.0], [7.0]])
    assert model.partial_fit([[4], [5]]).cluster_centers_.tolist() == [[3], [6]]
    model.cluster_centers_ = np.zeros((3, 1))
    with pytest.raises(ValueError, match=r"shape \(3, 1\)"):
        model.partial_fit([[4]])


def test_a_saved_or_pickled_model_goes_on_as_the_original_does(tmp_path):
    model = MiniBatchKMeans(6, reassignment_ratio=0.9, random_state=0).fit(X[:500])
    save(model, tmp_path / "model.npz")
    copies = load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model))
    model.partial_fit(X)
    for copy in copies:
        assert np.array_equal(copy.partial_fit(X).cluster_centers_, model.cluster_centers_)


def test_files_and_sparse_rows_give_the_centres_of_an_array(tmp_path):
    for number, part in enumerate(np.array_split(X, 3)):
        np.save(tmp_path / f"{number}.npy", part)
    expected, *others = (
        MiniBatchKMeans(6, random_state=0).fit(source).cluster_centers_
        for source in (X, scan(tmp_path / "*.npy"), sparse.csr_array(X))
    )
    assert np.allclose(others, expected)


@pytest.mark.parametrize("init", ["k-means++", "random", np.full((20, 4), 1e3)])
def test_every_cluster_is_in_use_on_skewed_rows(init):
    skewed = np.concatenate((np.zeros((30_000, 4)), X[:60]))
    model = MiniBatchKMeans(20, init=init, batch_size=100, random_state=0).fit(skewed)
    assert len(set(model.labels_)) == 20
    assert np.array_equal(model.predict(skewed), model.labels_)


def test_a_starved_centre_starts_again_but_that_of_a_small_far_cluster_stays():
    rows = np.concatenate((X[CLASSES < 2], np.full((3, 4), 500.0)))
    model = MiniBatchKMeans(3, init=[rows[0], rows[-1], -rows[-1]], random_state=0)
    sizes = np.bincount(model.partial_fit(rows).labels_, minlength=3)
    assert sizes[1] == 3
    assert sizes[2] > 0


def test_rows_of_no_weight_move_no_centre():
    weights = (CLASSES < 2) * 1e-3
    model = MiniBatchKMeans(2, random_state=0).fit(X, sample_weight=weights)
    means = [X[c == CLASSES].mean(axis=0) for c in (0, 1)]
    assert cdist(means, model.cluster_centers_).min(axis=1).max() < 0.2


def test_equal_weights_act_as_none():
    plain, weighted = (
        MiniBatchKMeans(6, random_state=0).fit(X, sample_weight=w) for w in (None, 2)
    )
    assert np.allclose(plain.cluster_centers_, weighted.cluster_centers_)


def test_cosine_centres_have_length_one():
    model = MiniBatchKMeans(6, metric="cosine", random_state=0).fit(X)
    assert np.allclose(np.linalg.norm(model.cluster_centers_, axis=1), 1)
    assert model.inertia_ == pytest.approx(cdist(X, model.cluster_centers_, "cosine").min(1).sum())


def test_each_rule_ends_the_fit():
    def steps(**options):
        options = {"max_no_improvement": None, "max_iter": 20, "batch_size": 500, **options}
        return MiniBatchKMeans(6, random_state=0, **options).fit(X).n_steps_

    assert steps() == 120
    assert steps(callback=lambda state: state.iteration == 7) == 7
    assert steps(tol=1e-2) < steps(tol=1e-4) < 120
    assert steps(max_no_improvement=2) < steps(max_no_improvement=10) < 120


def test_without_labels_the_inertia_is_an_estimate():
    model = MiniBatchKMeans(6, compute_labels=False, random_state=0)
    labels = model.fit_predict(X)
    assert not hasattr(model, "labels_")
    assert np.array_equal(labels, model.predict(X))
    assert model.inertia_ == pytest.approx(-model.score(X), rel=0.1)
