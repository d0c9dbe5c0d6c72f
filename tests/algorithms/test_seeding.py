import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.spatial.distance import cdist
from scipy.stats import chisquare
from sklearn import cluster

from fastcluster_engine import KMeans, kmeans_plusplus
from fastcluster_engine.algorithms import seeding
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
