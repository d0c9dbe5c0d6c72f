import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.optimize import linprog
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.datasets import load_digits

from fastcluster_engine import KMeans, choose_k, load, save, scan
from fastcluster_engine.algorithms.kmeans.constrained import assignment, candidates
from fastcluster_engine.algorithms.kmeans.constrained.lloyd import Sizes
from fastcluster_engine.backends import choose_kernels
from fastcluster_engine.blocks.memory import MemoryBlocks

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def least_cost(costs, least, most):
    """The optimum of the linear programme over every pair, by HiGHS."""
    n, k = costs.shape
    rows, sizes = sparse.kron(sparse.eye(n), np.ones((1, k))), sparse.hstack([sparse.eye(k)] * n)
    limits = np.repeat([most or n, -(least or 0)], k)
    tight = {"dual_feasibility_tolerance": 1e-10}
    scale = costs.mean() or 1
    found = linprog(
        costs.ravel() / scale,
        sparse.vstack([sizes, -sizes]),
        limits,
        rows,
        np.ones(n),
        options=tight,
    )
    return found.fun * scale


def assert_cheapest(costs, labels, least, most):
    sizes = np.bincount(labels, minlength=costs.shape[1])
    assert (least or 0) <= sizes.min() <= sizes.max() <= (most or len(labels))
    cost = costs[np.arange(len(labels)), labels].sum()
    assert cost == pytest.approx(least_cost(costs, least, most), rel=1e-9, abs=1e-12)
    return cost


def rows_of(kind, n, rng):
    X = rng.normal(size=(n, 3))
    some = rng.random(n) < 0.6
    return {
        "normal": X,
        "skewed": np.exp(1.5 * X),
        "line": X[:, :1],
        "lattice": np.round(X),
        "copies": np.where(some[:, None], X[0], X),
        "near copies": np.where(some[:, None], X[0] + 1e-9 * X, X),
        "far": X + 100 * rng.geometric(0.5, (n, 1)),
        "one-hot": np.eye(n)[:, : n // 2 + 1],
    }[kind]


KINDS = ["normal", "skewed", "line", "lattice", "copies", "near copies", "far", "one-hot"]


@settings(max_examples=120)
@given(st.sampled_from(KINDS), st.integers(0, 2**32))
def test_an_assignment_costs_what_the_linear_programme_does_from_any_prices(kind, seed):
    rng = np.random.default_rng(seed)
    k = int(rng.integers(1, 14))
    X = rows_of(kind, n := int(rng.integers(k, 120)), rng)
    centres = X[rng.integers(n, size=k)] + rng.choice([0, 1]) * rng.normal(size=(k, X.shape[1]))
    least = [None, n // k, int(rng.integers(n // k + 1))][rng.integers(3)]
    most = [None, -(-n // k), int(rng.integers(-(-n // k), n + 1))][rng.integers(3)]
    weights = [None, None, rng.integers(1, 4, n) / 2, rng.lognormal(size=n)][rng.integers(4)]
    prices = rng.choice([0, 1, 1e30]) * rng.normal(size=k)
    blocks = MemoryBlocks(X, choose_kernels("cpu", 1), weights)
    sizes, labels = Sizes.of(blocks, k, least, most), np.empty(n, int)
    with pytest.MonkeyPatch.context() as patch:  # Short lists and samples, as for many rows.
        patch.setattr(assignment, "_MAX_WIDTH", int(rng.integers(1, 4)))
        patch.setattr(assignment, "_MIN_DRAWS", int(rng.choice([3, 1000])))
        patch.setattr(candidates, "_DIRECT_CENTRES", int(rng.choice([0, 64])))
        patch.setattr(candidates, "_DIRECT_VALUES", 0)
        costs = candidates.Costs(blocks, centres)
        labels[sizes.members] = assignment.assign(costs, sizes.supplies, sizes.limits, prices)[0]
    factors = 1 if weights is None else weights[:, None]
    assert_cheapest(cdist(X, centres, "sqeuclidean") * factors, labels, least, most)


def assert_no_cheaper_cycle(costs, labels, least, most):
    """Optimality for more rows than HiGHS is quick on: Floyd-Warshall over the clusters' moves."""
    k = costs.shape[1]
    sizes, moves = np.bincount(labels, minlength=k), np.full((k + 1, k + 1), np.inf)
    assert least <= sizes.min() <= sizes.max() <= most
    own = costs[np.arange(len(labels)), labels]
    np.minimum.at(moves[:k, :k], labels, costs - own[:, None] + 1e-9 * own.mean())
    moves[:k, k][sizes < most] = moves[k, :k][sizes > least] = 0
    for via in range(k + 1):
        moves = np.minimum(moves, moves[:, via, None] + moves[via])
    assert moves.diagonal().min() >= 0


@pytest.mark.parametrize("kind", KINDS[:-1])
@pytest.mark.parametrize("limits", [(300, 300), (0, 400), (200, 12_000)])
def test_no_exchange_of_rows_makes_a_large_fit_cheaper(kind, limits):
    X = rows_of(kind, 12_000, np.random.default_rng(0))
    model = KMeans(40, size_min=limits[0], size_max=limits[1], max_iter=2, random_state=0).fit(X)
    assert_no_cheaper_cycle(cdist(X, model.cluster_centers_, "sqeuclidean"), model.labels_, *limits)


@pytest.fixture(scope="module")
def digits():
    return load_digits().data[:600]


def limited(**parameters):
    return KMeans(12, size_min=45, size_max=55, random_state=0).set_params(**parameters)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("weighted", [False, True])
def test_a_fit_ends_at_the_cheapest_labels_and_their_means(digits, metric, weighted):
    weights = np.random.default_rng(0).uniform(0.2, 3, 600) if weighted else np.ones(600)
    model = limited(metric=metric, tol=0).fit(digits, sample_weight=weights if weighted else None)
    costs = cdist(digits, model.cluster_centers_, metric.replace("euclid", "sqeuclid"))
    cost = assert_cheapest(costs * weights[:, None], model.labels_, 45, 55)
    assert model.inertia_ == pytest.approx(cost)
    if metric == "euclidean":
        own = model.labels_ == 3
        assert model.cluster_centers_[3] == pytest.approx(np.average(digits[own], 0, weights[own]))


def test_predict_is_the_nearest_centre_even_for_a_few_rows(digits):
    model = limited().fit(digits)
    nearest = cdist(digits, model.cluster_centers_).argmin(axis=1)
    assert (model.labels_ != nearest).any()
    assert (model.predict(digits) == nearest).all()
    assert (model.predict(digits[:3]) == nearest[:3]).all()
    assert (model.to_sklearn().predict(digits) == nearest).all()
    assert (limited().fit_predict(digits) == model.labels_).all()


def test_limits_that_never_bind_change_nothing(digits):
    free, loose = (limited(size_min=None, size_max=most).fit(digits) for most in (None, 10**30))
    assert (free.cluster_centers_ == loose.cluster_centers_).all()
    assert (free.labels_ == loose.labels_).all()
    assert free.n_iter_ == loose.n_iter_


def test_a_centre_that_is_far_from_every_row_is_still_used(digits):
    start = np.vstack([digits[:11], np.full(64, 1e6)])
    assert len(set(limited(init=start, size_min=None, size_max=200).fit(digits).labels_)) == 12


def test_rows_of_no_weight_fill_no_cluster_and_get_the_nearest(digits):
    X, weights = np.vstack([digits, digits[:300] + 1]), np.repeat([1.0, 0.0], [600, 300])
    model = limited(init=digits[:12]).fit(X, sample_weight=weights)
    assert (model.labels_[:600] == limited(init=digits[:12]).fit(digits).labels_).all()
    assert (model.labels_[600:] == model.predict(X[600:])).all()
    with pytest.raises(ValueError, match="need 720 rows of weight above zero, and there are 600"):
        limited(size_min=60, size_max=None).fit(X, sample_weight=weights)


def test_a_cluster_of_fill_values_costs_the_others_no_precision():
    X = np.random.default_rng(0).normal(size=(4000, 2))
    X[:400, 0] = 1e20
    model = KMeans(10, size_min=400, random_state=0).fit(X)
    others = np.flatnonzero(model.cluster_centers_[:, 0] < 1e10)
    costs = cdist(X[400:], model.cluster_centers_[others], "sqeuclidean")
    assert_no_cheaper_cycle(costs, others.searchsorted(model.labels_[400:]), 400, 400)


@pytest.mark.parametrize("direct", [0, 2**14])  # A search, and every pair.
def test_every_backend_gives_the_same_bits(backend, direct, monkeypatch):
    monkeypatch.setattr(candidates, "_DIRECT_CENTRES", direct)
    monkeypatch.setattr(candidates, "_DIRECT_VALUES", direct)
    monkeypatch.setattr(assignment, "_MAX_WIDTH", 3)
    X = np.round(np.random.default_rng(0).lognormal(size=(160, 3))).astype(np.float32)
    model = KMeans(8, size_min=20, max_iter=2, random_state=0, backend="cpu", n_threads=1)
    one, other = model.fit(X), clone(model).set_params(backend=backend, n_threads=3).fit(X)
    assert (one.labels_ == other.labels_).all()
    assert (one.cluster_centers_ == other.cluster_centers_).all()


@pytest.mark.parametrize("source", ["sparse", "frame", "files", "dask"])
@pytest.mark.parametrize("weights", [None, np.arange(600) % 40 / 20])
def test_every_source_gives_the_same_bits(digits, source, weights, tmp_path):
    X = np.vstack([digits[:500], digits[:100]])
    if source == "files":
        for number, part in enumerate(np.split(X, [100, 350])):
            np.save(tmp_path / f"{number}.npy", part)
        rows = scan(tmp_path)
    elif source == "dask":
        rows = pytest.importorskip("dask.array").from_array(X, (250, 64))
    else:
        rows = (sparse.csr_array if source == "sparse" else pd.DataFrame)(X)
    one, other = (limited(max_iter=3).fit(each, sample_weight=weights) for each in (X, rows))
    assert (one.labels_ == np.asarray(other.labels_)).all()
    assert (one.cluster_centers_ == other.cluster_centers_).all()


def test_a_callback_sees_the_inertia_within_the_limits_fall(digits):
    seen = []
    model = limited(callback=lambda state: seen.append(state.inertia)).fit(digits)
    assert seen == sorted(seen, reverse=True)
    assert seen[-1] == pytest.approx(model.inertia_)


def test_the_best_of_several_starts_is_kept(digits):
    last = {}
    model = limited(n_init=3, callback=lambda state: last.update({state.restart: state}))
    assert model.fit(digits).inertia_ == pytest.approx(min(each.inertia for each in last.values()))


def test_a_saved_model_keeps_its_limits(digits, tmp_path):
    save(model := limited().fit(digits), tmp_path / "model.npz")
    assert (clone(load(tmp_path / "model.npz")).fit(digits).labels_ == model.labels_).all()


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"size_min": 51}, "12 clusters of size_min=51 need 612 rows, and there are 600: .* 50 at"),
        ({"size_max": 49}, "12 clusters of size_max=49 hold 588 rows, and there are 600: .* 50 at"),
        ({"size_min": 0.1}, "'size_min' parameter"),
        ({"init": np.full((12, 64), 1e152)}, "would overflow"),
        ({"refine": True}, "refine cannot be combined"),
        ({"trim": 0.1}, "trim cannot be combined"),
    ],
)
def test_limits_that_cannot_be_met_are_refused(digits, parameters, message):
    with pytest.raises(ValueError, match=message):
        limited(**parameters).fit(digits)


def test_choose_k_refuses_limits(digits):
    with pytest.raises(ValueError, match="does not support size_max"):
        choose_k(digits, size_max=100)
