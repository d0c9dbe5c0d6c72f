"""Where a score is 0 / 0 or x / 0, it does not flatter."""

import math

import numpy as np
import pytest

from fastcluster_engine import metrics

CROSS = [[0, 0], [1, 1], [0, 1], [1, 0]]


@pytest.mark.parametrize(
    ("X", "labels"),
    [
        (CROSS, [0, 0, 1, 1]),
        ([*CROSS, [50, 50], [50, 51]], [0, 0, 1, 1, 2, 2]),
        ([[-3], [3], [0], [9]], ["ring", "ring", "dot", "far"]),
        (np.full((6, 2), 0.1), [0, 0, 0, 1, 1, 1]),
    ],
)
def test_davies_bouldin_is_infinite_where_two_centres_coincide(X, labels, backend):
    assert metrics.davies_bouldin_score(X, labels, backend=backend) == math.inf
    assert metrics.evaluate(X, labels, backend=backend)["davies_bouldin"] == math.inf


def test_davies_bouldin_compares_no_cluster_with_itself_however_many_there_are():
    X, labels = (10 * np.arange(1100)[:, None] + [-1, 1]).reshape(-1, 1), np.arange(2200) // 2
    assert metrics.davies_bouldin_score(X, labels) == pytest.approx(0.2)


def test_calinski_harabasz_puts_perfect_clusters_first_and_equal_ones_last():
    labels = [0, 0, 1, 1]
    assert metrics.calinski_harabasz_score([[0], [0], [5], [5]], labels) == math.inf
    assert metrics.calinski_harabasz_score(np.ones((4, 2)), labels) == 0
    assert metrics.calinski_harabasz_score(CROSS, labels) == 0


def test_a_labelling_that_joins_no_pair_is_not_precise():
    assert metrics.pair_precision_recall_f([0, 0, 1, 1], [0, 1, 2, 3]) == (0, 0, 0)
    assert metrics.pair_precision_recall_f([0, 1, 2], [0, 0, 0], beta=0) == (0, 0, 0)
    assert metrics.pair_precision_recall_f([0, 1, 2], [5, 4, 3]) == (1, 1, 1)


def test_an_undefined_distance_is_no_silhouette_of_zero():
    X = np.array([[0, 0], [0, 0], [1, 2], [2, 1], [9, 9.0]])
    with pytest.raises(ValueError, match="row 0 of X is NaN"):
        metrics.silhouette_score(X, [0, 0, 1, 1, 1], metric="braycurtis")


def test_rows_of_one_direction_have_no_cosine_silhouette():
    X = np.repeat([0.3, 1.1, 7.7], 5)[:, None] * [1, 2, 3]
    assert metrics.silhouette_score(X, np.arange(15) // 5, metric="cosine") == 0
