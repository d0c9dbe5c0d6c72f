import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import metrics as theirs
from sklearn.datasets import load_iris

from fastcluster_engine import GaussianMixture, KMeans, choose_k, scan
from fastcluster_engine.metrics import criteria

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
        [rng.normal(*given, (n, 2)) for n, *given in zip(sizes, corners, spreads, strict=False)]
    )
    choice = choose_k(X, range(1, 9), rng=0)
    assert choice.table["calinski_harabasz"][1:].argmax() + 2 > len(sizes) == choice.k
    assert "well apart" in choice.notes[0]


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


def test_iris_has_three_clusters():
    assert choose_k(load_iris().data, range(1, 11), rng=0).k == 3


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
def test_one_skewed_cluster_is_one_cluster(kind):
    choice = choose_k(SKEWED[kind](np.random.default_rng(0)), FEW, rng=0)
    assert choice.k == choice.model.n_clusters == 1
    assert "one peak" in choice.notes[0]


def test_a_few_rows_far_from_a_skewed_cluster_are_a_second_peak():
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
    monkeypatch.setattr(criteria, "_SILHOUETTE_ROWS", (500, 500))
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
    assert choice.table["bic"].argmin() > 0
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
