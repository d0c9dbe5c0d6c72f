import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy.spatial.distance import cdist
from scipy.stats import chisquare
from sklearn import cluster

from fastcluster_engine import KMeans, kmeans_plusplus
from fastcluster_engine.algorithms.kmeans import seeding
from fastcluster_engine.backends import choose_kernels
from fastcluster_engine.blocks.memory import MemoryBlocks


def cost(x, centres):
    return cdist(x, centres, "sqeuclidean").min(axis=1).sum()


def test_seeds_are_distinct_rows_and_the_same_on_every_backend(backend):
    x = np.random.default_rng(0).standard_normal((9000, 3)).astype("f4")
    centres, numbers = kmeans_plusplus(x, 12, random_state=3, backend=backend)
    assert centres.dtype == np.float32
    assert_array_equal(centres, x[numbers])
    assert len(set(numbers)) == 12
    assert_array_equal(numbers, kmeans_plusplus(x, 12, random_state=3, backend="reference")[1])


def test_trials_follow_the_law_of_squared_distances():
    x, weights = np.array([[0.0], [1], [2.5], [4.5], [7]]), np.array([1.0, 2, 1, 3, 1])
    squares = (x - x.T) ** 2
    third = np.zeros(5)
    for a, b in zip(*np.nonzero(squares), strict=True):
        shares = weights * np.minimum(squares[a], squares[b])
        chance = weights[a] / weights.sum() * weights[b] * squares[a, b] / (weights @ squares[a])
        third += chance * shares / shares.sum()
    blocks, rng = MemoryBlocks(x, choose_kernels("cpu", 1), weights), np.random.default_rng(0)
    drawn = [seeding.plusplus(blocks, 3, rng, trials=1).numbers[2] for _ in range(1500)]
    assert chisquare(np.bincount(drawn), third * 1500).pvalue > 0.01


def test_seeds_from_candidates_cost_no_more_than_those_from_all_rows():
    rng = np.random.default_rng(0)
    sizes = rng.pareto(1, 40) + 0.1
    x = rng.normal(0, 6, (40, 4))[rng.choice(40, 20_000, p=sizes / sizes.sum())]
    x += rng.standard_normal(x.shape)
    ours, theirs = (
        np.mean([cost(x, seed(x, 40, random_state=state)[0]) for state in range(8)])
        for seed in (kmeans_plusplus, cluster.kmeans_plusplus)
    )
    assert ours < 1.03 * theirs


@pytest.mark.parametrize("seed", range(3))
def test_default_seeding_finds_small_far_clusters_among_a_million_rows(seed):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((1_000_100, 5), np.float32)
    x[100:] += 20 * np.eye(5, dtype="f4")[rng.integers(5, size=1_000_000)]
    x[:100] -= np.float32([1e3, 3e3, 1e4, 1e6, 1e12]).repeat(20)[:, None] * np.eye(5).repeat(20, 0)
    labels = KMeans(10, random_state=seed, backend="cpu").fit(x).labels_
    assert sorted(np.bincount(labels))[:5] == [20] * 5


@pytest.mark.parametrize("seed", [seeding.plusplus, seeding.random_rows])
@pytest.mark.parametrize("n", [60, 9000])
def test_a_row_of_weight_zero_is_never_a_seed(kernels, seed, n):
    rng = np.random.default_rng(0)
    x, weights = rng.standard_normal((n, 2)), (np.arange(n) % (n // 10) == 0) * 1.0
    x[weights == 0] *= 100
    numbers = seed(MemoryBlocks(x, kernels, weights), 10, rng).numbers
    assert sorted(numbers) == np.flatnonzero(weights).tolist()


def test_copies_of_centres_are_taken_only_when_nothing_else_is_left():
    x = np.tile([[0.0, 1e150], [3, 1e150], [9, 1e150]], (40, 1))
    centres, numbers = kmeans_plusplus(x, 5, random_state=0)
    assert sorted(centres[:3, 0]) == [0, 3, 9]
    assert len(set(numbers)) == 5


def test_passes_over_the_rows_do_not_grow_with_k(monkeypatch):
    blocks = MemoryBlocks(np.random.default_rng(0).random((40_000, 2)), choose_kernels("cpu", 1))
    passes, fold = [], blocks.fold
    monkeypatch.setattr(blocks, "fold", lambda *given: passes.append(1) or fold(*given))
    seeding.plusplus(blocks, 500, np.random.default_rng(0))
    assert len(passes) == 2


@pytest.mark.parametrize(
    ("n", "groups"),
    [
        (2_000_000, [(2000, -99999), (5, 10_000)]),
        (300_000, [(1500, 1e30), (3, -1e24), (900, 1e18), (1, 1e12), (700, -1e8), (2, 1e5)]),
    ],
    ids=["a fill value", "six scales"],
)
def test_costly_far_rows_hide_no_other_far_rows(n, groups):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((n, 3)) + rng.normal(0, 10, (5, 3))[rng.integers(5, size=n)]
    sizes, offsets = zip(*groups, strict=True)
    x[: sum(sizes)] += np.repeat(offsets, sizes)[:, None]
    for seed in range(12):
        numbers = kmeans_plusplus(x, 5 + len(groups), random_state=seed, backend="cpu")[1]
        assert set(np.cumsum(sizes).searchsorted(numbers, "right")) >= set(range(len(groups)))


def falling_sizes(rng, n, d, k, power, spread):
    shares = np.arange(1.0, k + 1) ** -power
    sizes = np.maximum(n * shares // shares.sum(), 2).astype(int)
    centres = rng.normal(0, spread, (k, d)).repeat(sizes, axis=0)
    return rng.permutation(centres + rng.standard_normal(centres.shape))


def inertia_over_scikit_learns(x, k, seeds):
    ours, theirs = (
        np.mean([cost(x, kind(k, random_state=seed).fit(x).cluster_centers_) for seed in seeds])
        for kind in (KMeans, cluster.KMeans)
    )
    return ours / theirs


@pytest.mark.parametrize("shape", [(60_000, 6, 40, 2.5, 50), (30_000, 20, 60, 1.5, 6)])
def test_clusters_of_falling_size_get_scikit_learns_inertia(shape):
    x = falling_sizes(np.random.default_rng(0), *shape)
    assert inertia_over_scikit_learns(x, shape[2], range(8)) < 1.01


def test_mean_inertia_on_awkward_data_is_no_worse_than_scikit_learns():
    ratios = []

    @settings(max_examples=15)
    @given(st.integers(0, 2**32), st.integers(2, 8), st.integers(3, 25), st.floats(0, 3))
    def compare(seed, d, k, power):
        rng = np.random.default_rng(seed)
        x = falling_sizes(rng, 15_000, d, k, power, rng.choice([3, 30, 300]))
        x = x[rng.integers(len(x), size=len(x))] * 10 ** rng.uniform(-1, 1, d)  # With repeats.
        for value in rng.choice([-999, -99999, 1e7], rng.integers(3), replace=False):
            x[rng.random(len(x)) < 10 ** rng.uniform(-3.5, -1), rng.integers(d)] = value
        ratios.append(inertia_over_scikit_learns(x, k, range(3)))

    compare()
    assert np.log(ratios).mean() <= 0


def test_seeds_are_those_of_this_release():
    """Any change to the constants of `seeding` changes users' seeded results."""
    x = np.random.default_rng(0).standard_normal((50_000, 4))
    assert kmeans_plusplus(x, 6, random_state=0)[1].tolist() == [
        15264,
        25284,
        45417,
        37209,
        29592,
        43755,
    ]
    assert kmeans_plusplus(x[:500], 6, random_state=0)[1].tolist() == [181, 202, 130, 297, 77, 395]
