import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastcluster_engine import memory
from fastcluster_engine.algorithms.distances.metric_space import MetricSpace
from fastcluster_engine.algorithms.neighbours.index import ScreenIndex, TreeIndex
from fastcluster_engine.kernels.cpu.backend import CpuKernels
from fastcluster_engine.kernels.protocol.distance import Metric
from tests.kernels.awkward import brute_distances, problems

KINDS = pytest.mark.parametrize("kind", [TreeIndex, ScreenIndex])
METRICS = st.sampled_from([Metric.EUCLIDEAN, Metric.MANHATTAN, Metric.CHEBYSHEV])


def reduced(queries, x, metric):
    """With no queries, the rows themselves, each at NaN from itself."""
    asked = x if queries is None else queries
    steps = np.abs(asked[:, None] - x)
    matrix = {
        Metric.EUCLIDEAN: brute_distances(asked, x),
        Metric.MANHATTAN: steps.cumsum(axis=2)[..., -1],
        Metric.CHEBYSHEV: steps.max(axis=2),
    }[metric]
    if queries is None:
        np.fill_diagonal(matrix, np.nan)
    return matrix


@KINDS
@given(problems(widths=(1, 2, 3, 7)), METRICS, st.sampled_from([1, 2, 9, 70]), st.booleans())
def test_the_k_nearest_are_those_of_brute_force(kind, problem, metric, k, own):
    x, queries = problem[0].astype(float), None if own else problem[1]
    found, keys = kind(CpuKernels(2), MetricSpace(x, metric), 2).reduced_knn(queries, k)
    matrix, listed = reduced(queries, x, metric), min(k, len(x) - own)
    best = np.argsort(matrix, axis=1, kind="stable")[:, :listed]
    np.testing.assert_array_equal(found[:, :listed], best)
    np.testing.assert_array_equal(keys[:, :listed], np.take_along_axis(matrix, best, 1))
    assert (found[:, listed:] == -1).all()


@KINDS
@pytest.mark.parametrize("metric", [Metric.EUCLIDEAN, Metric.MANHATTAN, Metric.CHEBYSHEV])
def test_a_large_k_keeps_no_sorted_lists(kind, metric, monkeypatch):
    monkeypatch.setattr(kind, "_knn", None)  # It takes 16 s to rank 100,000 rows for one query.
    x = np.random.default_rng(0).integers(9, size=(603, 5)) / 7
    index = kind(CpuKernels(2), MetricSpace(x, metric), 2)
    for queries, k in (None, 520), (None, 602), (x[:9] + 0.1, 603):
        matrix = reduced(queries, x, metric)
        best = np.argsort(matrix, axis=1, kind="stable")[:, :k]
        wanted = best, np.take_along_axis(matrix, best, 1)
        np.testing.assert_equal(index.reduced_knn(queries, k), wanted)


@KINDS
@given(problems(widths=(1, 2, 3, 7)), METRICS, st.floats(0, 1), st.booleans())
def test_a_radius_includes_a_row_exactly_that_far(kind, problem, metric, share, own):
    x, queries = problem[0].astype(float), None if own else problem[1]
    matrix = reduced(queries, x, metric) ** (0.5 if metric == Metric.EUCLIDEAN else 1)
    radius = np.quantile(np.nan_to_num(matrix), share, method="lower")
    graph = kind(CpuKernels(2), MetricSpace(x, metric), 2).radius(queries, radius)
    rows, columns = np.nonzero(matrix <= radius)
    starts = np.searchsorted(rows, np.arange(len(matrix) + 1))
    np.testing.assert_equal(tuple(graph), (starts, columns, matrix[rows, columns]))


@KINDS
def test_many_copies_of_a_row_find_its_first_copies(kind):
    x = np.eye(3)[np.arange(150_000) % 3]  # Meeting all copies would take minutes.
    found, distances = kind(CpuKernels(2), MetricSpace(x, Metric.EUCLIDEAN), 2).knn(None, 2)
    assert found[[0, 3, 149_999]].tolist() == [[3, 6], [0, 6], [2, 5]]
    assert not distances.any()


@KINDS
def test_a_result_that_cannot_fit_is_refused_with_its_size(kind, monkeypatch):
    monkeypatch.setattr(memory, "available_memory", lambda: 1e9)
    x = np.random.default_rng(0).random((100_000, 2))
    index = kind(CpuKernels(2), MetricSpace(x, Metric.EUCLIDEAN), 2)
    with pytest.raises(MemoryError, match=r"pairs of neighbours needs 3\d\d\.\d GB"):
        index.radius(None, 2.0)
    with pytest.raises(MemoryError, match=r"50,000 neighbours of 100,000 rows needs 60\.0 GB"):
        index.knn(None, 50_000)
