import numpy as np
import pytest

from fastcluster_engine.algorithms.density import dbscan
from fastcluster_engine.algorithms.density.strips import Strips
from fastcluster_engine.algorithms.distances.metric_space import MetricSpace
from fastcluster_engine.kernels.cpu.backend import CpuKernels
from fastcluster_engine.kernels.protocol.distance import Metric

METRICS = Metric.EUCLIDEAN, Metric.SQUARED, Metric.MANHATTAN, Metric.CHEBYSHEV


def strips_of(x, eps, metric=Metric.EUCLIDEAN):
    def slabs():
        return ((at, MetricSpace(x[at : at + 800], metric)) for at in range(0, len(x), 800))

    return Strips.of(slabs, len(x), eps, 1600)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("order", ["shuffled", "sorted"])
def test_strips_give_the_labels_of_memory_among_tied_distances(metric, order):
    rng = np.random.default_rng(0)
    x = rng.integers([400, 60], size=(6000, 2)).astype(float)
    x = x[x[:, 0].argsort()] if order == "sorted" else x
    weights = rng.integers(-1, 9, len(x)) / 4

    def fit(slab_rows):
        def read(start, stop):
            return MetricSpace(x[start:stop].copy(), metric)

        return dbscan.dbscan_rows(CpuKernels(2), read, x.shape, 2.0, 5, weights, 2, slab_rows)

    assert len(strips_of(x, 2.0, metric).edges) > 4
    np.testing.assert_equal(fit(800), fit(None))


def test_there_are_no_strips_if_one_or_the_rows_near_a_cut_would_not_fit():
    x = np.random.default_rng(0).random((6000, 2))
    assert strips_of(x, 0.01)
    assert strips_of(x, 0.3) is None
    x[:3000] = 0.5
    assert strips_of(x, 0.01) is None
