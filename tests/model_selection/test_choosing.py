import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn import metrics as theirs
from sklearn.datasets import load_wine
from sklearn.preprocessing import scale

from fastcluster_engine import GaussianMixture, KMeans, choose_k, scan
from fastcluster_engine.model_selection import kmeans_fits
from fastcluster_engine.model_selection.resolution import grid_steps

pytestmark = pytest.mark.filterwarnings("error")
FEW = range(1, 8)


def blobs(k, n=600, d=2, seed=0):
    """Round clusters, 8 apart on a lattice."""
    corners = np.zeros((k, d))
    corners[:, :2] = np.column_stack(np.divmod(np.arange(k), 3))[:, :d] if d > 1 else np.c_[:k]
    return np.random.default_rng(seed).normal(size=(n, d)) + 8 * corners[np.arange(n) % k]


def shapeless(kind, n, d):
    rng = np.random.default_rng(n + d)
    rows = rng.random((n, d)) if kind.endswith("box") else rng.normal(size=(n, d))
    if kind.startswith("stretched"):
        return rows * np.geomspace(1, 100, d) @ np.linalg.qr(rng.normal(size=(d, d)))[0]
    return rows


@pytest.mark.parametrize(("k", "d"), [(2, 2), (3, 1), (5, 12), (14, 2)])
def test_it_finds_the_true_k(k, d):
    choice = choose_k(blobs(k, d=d), range(1, k + 6), rng=0)
    assert (choice.k, choice.model.n_clusters, choice.notes) == (k, k, ())


@pytest.mark.parametrize(
    ("sizes", "spreads"),
    [
        ([1500, 150, 30, 15], [1, 1, 1, 1]),
        ([200, 200, 200], [1, 4, 0.3]),
        ([150] * 4, [[4, 1]] * 4),
        ([100, 100], [[3, 0]] * 2),
    ],
    ids=["unbalanced", "of unlike spread", "long", "flat"],
)
def test_clusters_that_lie_well_apart_are_not_cut_in_pieces(sizes, spreads):
    rng, corners = np.random.default_rng(0), [[0, 0], [0, 30], [30, 0], [30, 30]]
    X = np.vstack(
        [rng.normal(*own, (n, 2)) for n, *own in zip(sizes, corners, spreads, strict=False)]
    )
    choice = choose_k(X, range(1, 9), rng=0)
    assert choice.table["calinski_harabasz"][1:].argmax() + 2 > len(sizes) == choice.k


@pytest.mark.parametrize("seed", range(2))
def test_a_handful_of_rows_is_not_cut_into_pairs(seed):
    assert choose_k(blobs(3, 18, seed=seed), rng=0).k == 3


def test_long_clusters_that_k_means_cannot_follow_are_noted():
    X = np.random.default_rng(0).normal(size=(800, 2)) * [6, 1] + np.c_[:800] % 2 * [0, 8]
    with warnings.catch_warnings(action="ignore"):
        assert "Most of these clusters touch" in choose_k(X, range(1, 13), rng=0).notes[0]


@pytest.mark.parametrize("k", [1, 3])
def test_a_far_origin_or_a_large_constant_column_changes_nothing(k):
    for X in blobs(k) + 1e13, np.c_[blobs(k), np.full(600, 1.7e18 + 123456789)]:
        assert choose_k(X, FEW, rng=0).k == k


def test_pieces_of_a_wide_cluster_beside_a_tight_one_are_joined():
    rng = np.random.default_rng(0)
    choice = choose_k(np.r_[rng.normal(0, 0.2, (100, 2)), rng.normal([9, 2], 1.7, (100, 2))], rng=0)
    assert (choice.k, choice.runners_up[0]) == (2, np.nanargmax(choice.table["score"]) + 1)
    assert "well apart" in choice.notes[0]


def test_standardised_wine_has_three_clusters():
    assert choose_k(scale(load_wine().data), range(1, 11), rng=0).k == 3


def test_near_clusters_count_beside_a_far_one_unlike_in_the_silhouette():
    X = np.random.default_rng(0).normal(size=(600, 2)) + np.tile(
        [[0, 0], [5, 0], [9, 18]], (200, 1)
    )
    choice = choose_k(X, FEW, rng=0)
    assert (choice.k, np.nanargmax(choice.table["silhouette"]) + 1) == (3, 2)


def test_a_narrow_gap_between_two_halves_of_a_box_is_structure():
    X = np.random.default_rng(0).random((1000, 2)) * [1.6, 3] + np.c_[:1000] % 2 * [2.2, 0]
    assert choose_k(X, FEW, rng=0).k == 2


def test_faint_topics_in_wide_unit_rows_are_found():
    rng, topics = np.random.default_rng(0), np.arange(600) % 4
    X = rng.normal(size=(600, 200)) + 4 * np.eye(200)[topics]
    choice = choose_k(X, FEW, metric="cosine", rng=0)
    assert choice.table["silhouette"][3] < 0.1
    assert theirs.adjusted_rand_score(topics, choice.model.labels_) > 0.9


def test_the_runners_up_are_next_by_the_criterion_and_the_true_k_is_stable():
    choice = choose_k(blobs(4), FEW, criterion="bic", rng=0)
    assert [choice.k, *choice.runners_up] == (choice.table["bic"].argsort()[:3] + 1).tolist()
    assert str(choice).startswith("k = 4, by BIC, then {} and {}\n".format(*choice.runners_up))
    assert choice.table["stability"][3] > 0.99 > 0.9 > choice.table["stability"][6]


def test_slices_of_a_round_cloud_are_said_to_be_unstable():
    choice = choose_k(shapeless("Gaussian", 300, 5), [3], rng=0)
    assert "unstable" in choice.notes[0]


WHOLE = {
    "counts": lambda rng: rng.poisson(4, (1000, 1)),
    "rare counts": lambda rng: rng.poisson(1, (1000, 2)),
    "ratings": lambda rng: rng.integers(1, 6, (1000, 6)),
    "standardised ratings": lambda rng: scale(rng.integers(1, 6, (1000, 2))).astype("f4"),
    "yes or no": lambda rng: rng.integers(2, size=(1000, 4)),
}


@pytest.mark.parametrize("model", ["kmeans", "gmm"])
@pytest.mark.parametrize("kind", WHOLE)
def test_the_steps_between_whole_numbers_are_not_clusters(kind, model):
    assert choose_k(WHOLE[kind](np.random.default_rng(0)), FEW, model=model, rng=0).k == 1


COARSE = {
    "rounded": lambda X, rng: X.round(),
    "a rating": lambda X, rng: np.c_[X, rng.integers(1, 6, len(X))],
    "mostly no": lambda X, rng: np.c_[X, rng.random(len(X)) < 0.2],
    "often zero": lambda X, rng: np.c_[
        X, rng.exponential(size=len(X)) * rng.integers(2, size=len(X))
    ],
    "copies of a row": lambda X, rng: np.r_[X, np.full((8, 2), 1.7)],
}


@pytest.mark.parametrize("kind", COARSE)
def test_no_mixture_wins_by_collapsing_or_by_slicing_a_coarse_column(kind):
    X = COARSE[kind](blobs(3, 3000), np.random.default_rng(0))
    choice = choose_k(X, FEW, model="gmm", rng=0)
    assert choice.k == 3
    assert theirs.adjusted_rand_score(np.arange(3000) % 3, choice.model.labels_[:3000]) > 0.99


def test_few_rows_do_not_pay_for_columns_that_tell_no_cluster_apart():
    X = np.c_[blobs(2, 80) * [1, 0.7], np.random.default_rng(1).integers(3, size=(80, 4))]
    choice = choose_k(X, [2], model="gmm", rng=0)
    assert choice.table["bic"][0] < choice.model.bic(X) - 20


@pytest.mark.parametrize(
    ("kind", "shapes"),
    [
        ("spherical", [0.3 * np.eye(2), np.eye(2)]),
        ("diag", [np.diag([1, 0.2]), np.diag([0.2, 1])]),
        ("tied", [[[1, 1], [0, 0.3]]] * 2),
        ("full", [[[1, 1], [0, 0.3]], [[1, -1], [0, 0.3]]]),
    ],
)
def test_the_covariance_type_is_chosen_by_bic(kind, shapes):
    rng = np.random.default_rng(0)
    X = np.vstack([rng.normal(size=(300, 2)) @ shape + 9 * n for n, shape in enumerate(shapes)])
    choice = choose_k(X, range(1, 4), model="gmm", covariance_type="auto", rng=0)
    assert (choice.k, choice.model.covariance_type) == (2, kind)
    assert choice.table["covariance_type"][1] == kind
    assert kind in str(choice)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.floats(1e-6, 1e6), st.floats(-100, 100), st.integers(3, 40))
def test_a_grids_step_is_found_in_any_unit(step, offset, levels):
    rng = np.random.default_rng(levels)
    X = (np.c_[rng.integers(levels, size=500), rng.normal(size=500)] + offset) * step
    assert grid_steps(X) == pytest.approx([step, 0])


@pytest.mark.parametrize(
    "criterion", ["calinski_harabasz", "silhouette", "davies_bouldin", "bic", "gap"]
)
def test_each_criterion_can_decide(criterion):
    choice = choose_k(blobs(4), FEW, criterion=criterion, rng=0)
    assert (choice.k, choice.criterion) == (4, criterion)


def test_the_table_holds_the_scores_of_the_model(backend):
    X = blobs(3, 90)
    choice = choose_k(X, [4, 1, 3, 2], rng=0, backend=backend)
    table, labels = pd.DataFrame(choice.table).set_index("k"), choice.model.labels_
    assert table.index.tolist() == [1, 2, 3, 4]
    assert table["inertia"].is_monotonic_decreasing
    assert table.loc[3, "inertia"] == choice.model.inertia_
    for name in ("calinski_harabasz", "silhouette", "davies_bouldin"):
        assert table.loc[3, name] == pytest.approx(getattr(theirs, f"{name}_score")(X, labels))
    assert table.loc[1, "bic"] == pytest.approx(
        GaussianMixture(covariance_type="spherical").fit(X).bic(X)
    )


@pytest.mark.parametrize("kind", ["box", "Gaussian", "stretched box", "stretched Gaussian"])
@pytest.mark.parametrize(("n", "d"), [(30, 1), (1000, 2), (300, 5), (60, 80)])
def test_rows_with_no_structure_are_one_cluster(kind, n, d):
    choice = choose_k(shapeless(kind, n, d), FEW, rng=0)
    assert choice.k == choice.model.n_clusters == 1
    assert "no more structure" in str(choice)


SKEWED = {
    "lognormal": lambda rng: rng.lognormal(0, 1.2, (1500, 4)),
    "Pareto": lambda rng: rng.pareto(3, size=(1500, 3)),
    "exponential, sampled": lambda rng: rng.exponential(size=(40_000, 4)),
}


@pytest.mark.parametrize("kind", SKEWED)
def test_slices_of_one_skewed_cluster_are_said_to_be_weak(kind):
    choice = choose_k(SKEWED[kind](np.random.default_rng(0)), FEW, rng=0)
    assert "weak" in choice.notes[0]


def test_a_few_rows_far_from_a_skewed_cluster_are_a_second_cluster():
    rng = np.random.default_rng(0)
    X = np.vstack((rng.exponential(size=(1500, 2)), rng.normal(60, 1, (6, 2))))
    assert choose_k(X, FEW, rng=0).k == 2


@pytest.mark.parametrize(("ks", "k"), [(range(1, 6), 5), (range(5, 9), 5)])
def test_a_best_k_at_an_end_of_the_range_is_said(ks, k):
    with pytest.warns(UserWarning, match="end of the range"):
        choice = choose_k(blobs(5), ks, rng=0)
    assert choice.k == k
    assert "end of the range" in choice.notes[-1]


def test_many_rows_are_sampled_and_small_far_clusters_still_count(monkeypatch, tmp_path):
    monkeypatch.setattr(kmeans_fits, "_SILHOUETTE_ROWS", (500, 500))
    X = blobs(3, 40_000)
    X[:5] += 3000
    X[5:10] -= 3000
    for number, part in enumerate(np.array_split(X, 2)):
        np.save(tmp_path / f"{number}.npy", part)
    first, second = (choose_k(source, FEW, rng=0) for source in (X, scan(tmp_path / "*.npy")))
    assert first.k == 5
    assert set(first.table["silhouette_rows"]) == {500}
    assert "sample of 500 rows" in first.notes[0]
    pd.testing.assert_frame_equal(pd.DataFrame(first.table), pd.DataFrame(second.table))


def test_wide_sparse_rows_under_cosine_show_their_topics():
    rng = np.random.default_rng(0)
    words = rng.integers(30, size=(120, 15)) + np.arange(120)[:, None] % 4 * 500
    X = sparse.csr_array((np.ones(words.size), (np.arange(120).repeat(15), words.ravel())))
    assert choose_k(X, FEW, metric="cosine", rng=0).k == 4


def test_trimming_keeps_outliers_from_being_clusters():
    X = np.concatenate((blobs(4), np.random.default_rng(0).normal(0, 1e4, (12, 2))))
    choice = choose_k(X, FEW, trim=0.03, rng=0)
    assert choice.k == 4
    assert (choice.model.labels_[600:] == -1).all()


@pytest.mark.parametrize("different", [1, 3])
def test_few_different_rows_are_that_many_clusters(different):
    choice = choose_k(np.tile(blobs(3, different) / 7, (50, 1)), rng=0)
    assert choice.k == choice.table["k"][-1] == different
    assert "too few different rows" in choice.notes[0]


@pytest.mark.parametrize("kind", ["full", "tied", "diag", "spherical"])
def test_mixtures_are_chosen_by_their_own_bic(kind):
    X = blobs(3, 300)
    choice = choose_k(X, range(1, 6), model="gmm", covariance_type=kind, rng=0)
    assert (choice.k, choice.criterion, choice.model.covariance_type) == (3, "bic", kind)
    assert choice.table["bic"][2] == pytest.approx(choice.model.bic(X))
    assert choice.table["aic"][2] == pytest.approx(choice.model.aic(X))


def test_mixtures_find_long_clusters_that_k_means_cuts_across():
    X = np.random.default_rng(0).normal(size=(900, 2)) * [12, 0.3]
    X[:, 1] += np.arange(900) % 2 * 8
    assert theirs.adjusted_rand_score(np.arange(900) % 2, KMeans(2).fit_predict(X)) < 0.1
    choice = choose_k(X, range(1, 9), model="gmm", rng=0)
    assert theirs.adjusted_rand_score(np.arange(900) % 2, choice.model.labels_) == 1


@pytest.mark.parametrize(("kind", "covariance"), [("box", "full"), ("stretched Gaussian", "diag")])
def test_mixtures_also_find_no_structure_in_a_box_or_a_gaussian(kind, covariance):
    choice = choose_k(shapeless(kind, 2000, 2), FEW, model="gmm", covariance_type=covariance, rng=0)
    assert choice.table["bic"].argmin() > 0
    assert choice.k == choice.model.n_components == 1


def test_components_that_collapse_on_few_wide_rows_are_no_structure():
    choice = choose_k(shapeless("Gaussian", 100, 30), FEW, model="gmm", rng=0)
    assert choice.table["spurious"][choice.table["bic"].argmin()]
    assert choice.k == 1


def test_clusters_too_small_for_their_covariances_are_noted():
    choice = choose_k(blobs(2, 200, 40), [1, 2], model="gmm", rng=0)
    assert choice.k == 1
    assert "too few to pay" in choice.notes[0]


def test_the_plot_is_the_scree_curve_with_the_choice_marked():
    from matplotlib.figure import Figure

    choice = choose_k(blobs(3), FEW, rng=0)
    curve, mark = choice.plot(Figure().subplots()).lines
    assert np.array_equal(curve.get_ydata(), choice.table["inertia"])
    assert set(mark.get_xdata()) == {3}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ks": 5}, "ks must hold integers"),
        ({"ks": [0, 1]}, "ks must hold integers"),
        ({"ks": [9]}, "12 rows, too few"),
        ({"model": "ward"}, "model must be"),
        ({"criterion": "elbow"}, "not a sound criterion"),
        ({"model": "gmm", "criterion": "gap"}, "one of .*aic"),
        ({"sample_weight": 1}, "does not support sample_weight"),
        ({"random_state": 0}, "Seed it with rng"),
    ],
)
def test_bad_options_are_errors_that_name_the_cause(options, message):
    with pytest.raises(ValueError, match=message):
        choose_k(blobs(2, 12), **options)
