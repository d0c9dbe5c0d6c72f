"""The distance core's searches, with queries from every kind of Blocks."""

import operator
from functools import partial

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

from fastcluster_engine.blocks.inputs import as_input
from fastcluster_engine.blocks.outputs import on_host
from fastcluster_engine.blocks.stream import Stream
from fastcluster_engine.kernels.protocol.distance import Metric

RNG = np.random.default_rng(0)
X = RNG.integers(-2, 3, (330, 21)).astype(np.float32)  # Whole numbers, so that ties are exact.
POINTS = RNG.integers(-2, 3, (600, 21)).astype(np.float64)
SOURCES = {
    "array": lambda: X,
    "bytes": lambda: np.asfortranarray(X, np.int8),
    "frame": lambda: pd.DataFrame(X).astype({0: "int16"}),
    "sparse": lambda: sparse.csr_array(X),
    "stream": lambda: Stream.of(lambda: np.split(X, [1, 200]), X.shape, X.dtype),
    "dask": lambda: da.from_array(X, (200, 21)),
}
NAMES = {Metric.SQUARED: "sqeuclidean", Metric.MANHATTAN: "cityblock"}


def opened(source, kernels, unit=False):
    return as_input(SOURCES[source](), allow_sparse=True).blocks(kernels, unit=unit)


def knn(block, points, k, metric):
    return block.kernels.knn(block.rows, points, k, metric)


def within(block, points, limit):
    pairs = block.kernels.radius(block.rows, points, np.full(block.rows.shape[0], limit))
    numbers = np.arange(len(pairs.starts) - 1).repeat(np.diff(pairs.starts))
    return list(zip(pairs.rows + block.first, numbers, pairs.distances, strict=True))


@pytest.mark.parametrize("metric", NAMES)
@pytest.mark.parametrize("source", SOURCES)
def test_knn_is_brute_force_with_ties_to_the_lowest_number(kernels, source, metric):
    step = partial(knn, points=kernels.prepare_points(POINTS), k=5, metric=metric)
    found, distances = map(on_host, opened(source, kernels).map(step))
    matrix = cdist(X, POINTS, NAMES[metric])
    np.testing.assert_array_equal(found, matrix.argsort(axis=1, kind="stable")[:, :5])
    np.testing.assert_array_equal(distances, np.sort(matrix)[:, :5])


def test_knn_of_unit_rows_is_padded_where_points_run_out(kernels):
    step = partial(knn, points=kernels.prepare_points(POINTS[:2]), k=3, metric=Metric.SQUARED)
    found, distances = opened("array", kernels, unit=True).map(step)
    unit = X / np.linalg.norm(X.astype(float), axis=1, keepdims=True)
    np.testing.assert_allclose(distances[:, :2], np.sort(cdist(unit, POINTS[:2], "sqeuclidean")))
    assert (found[:, 2] == -1).all()
    assert np.isinf(distances[:, 2]).all()


@pytest.mark.parametrize("source", SOURCES)
def test_radius_lists_every_pair_below_the_limit(kernels, source):
    step = partial(within, points=kernels.prepare_points(POINTS), limit=50.0)
    matrix = cdist(X, POINTS, "sqeuclidean")
    wanted = [(*pair, matrix[pair]) for pair in zip(*np.nonzero(matrix < 50), strict=True)]
    assert sorted(opened(source, kernels).fold(step, operator.add)) == wanted != []
