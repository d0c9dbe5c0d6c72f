"""Each cluster's size, radius and diameter, and the textbook definitions that it meets."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from fastcluster_engine.algorithms.distances.diameter import diameter
from fastcluster_engine.backends import dispatching
from fastcluster_engine.blocks.arrays import dense
from fastcluster_engine.estimators.sklearn_private import NON_NEGATIVE, validating
from fastcluster_engine.gpu import cost
from fastcluster_engine.kernels.protocol import Kernels
from fastcluster_engine.kernels.protocol.distance import Metric, Points
from fastcluster_engine.memory import require_memory
from fastcluster_engine.metrics.centroid import clusters_of
from fastcluster_engine.metrics.labelled import Labelled, labelled

_FETCHED_VALUES = 2**22
"""Speed knob: small clusters are fetched together, since a fetch may cost a pass over files."""
_MEAN_MARGIN = 1 + 1e-12
"""A mean of distances may pass the threshold by its own rounding."""


@validating(threshold=[NON_NEGATIVE, None], max_distance=[NON_NEGATIVE, None])
@dispatching
def describe_clusters(
    X: Any,
    labels: Any,
    threshold: float | None = None,
    max_distance: float | None = None,
    *,
    backend: str = "auto",
    n_threads: int | None = None,
) -> dict[str, np.ndarray]:
    """Each cluster's size, centre, radius and diameter, and the textbook definitions that it meets.

    A `threshold` T adds a column of booleans for each definition:

    - "all_pairs": every pair is within T.
    - "neighbor": every member has another within T. A cluster of one row fails only this.
    - "member_mean": every member's mean distance to the others is within T.
    - "overall_mean": the mean over all pairs is within T, and every pair is within `max_distance`.

    The largest cluster is held in memory as dense float64 rows, and takes up to quadratic time.

    Parameters
    ----------
    X : rows of shape (n_samples, n_features)
        Anything that `KMeans.fit` takes.
    labels : array-like of shape (n_samples,)
        Each row's cluster, as any hashable values.
    threshold : float, optional
        The distance T of the definitions.
    max_distance : float, optional
        For "overall_mean". By default, T.
    backend, n_threads
        As in `KMeans`.

    Returns
    -------
    dict
        Columns with an entry for each cluster, in the order of the labels: "label", "size",
        "center" (the mean), "radius" (the greatest distance from it) and "diameter" (the greatest
        between two members).

    Examples
    --------
    >>> table = describe_clusters([[0], [2], [4], [9]], [0, 0, 0, 1], threshold=3)
    >>> table["diameter"].tolist(), table["all_pairs"].tolist(), table["member_mean"].tolist()
    ([4.0, 0.0], [False, True], [True, True])
    """
    if threshold is None and max_distance is not None:
        raise ValueError(
            "max_distance belongs to a definition of a cluster, and needs a threshold."
        )
    data = labelled(X, labels, backend, n_threads, job=partial(_job, threshold))
    largest, d = int(np.bincount(data.codes).max()), data.blocks.shape[1]
    what = f"The largest cluster, as {largest:,} x {d:,} dense values,"
    require_memory(8 * largest * d, what, "Pass a sample of the rows, or reduce them with PCA.")
    clusters, kernels = clusters_of(data), data.blocks.kernels
    measures = [_measure(rows, threshold, kernels) for rows in _members(data)]
    diameters, worst_nearest, worst_mean, mean = np.array(measures).T
    table = {
        "label": data.names,
        "size": np.bincount(data.codes),
        "center": clusters.centres,
        "radius": clusters.dispersion.radii,
        "diameter": diameters,
    }
    if threshold is None:
        return table
    widest = threshold if max_distance is None else max_distance
    return table | {
        "all_pairs": diameters <= threshold,
        "neighbor": worst_nearest <= threshold,
        "member_mean": worst_mean <= threshold * _MEAN_MARGIN,
        "overall_mean": (mean <= threshold * _MEAN_MARGIN) & (diameters <= widest),
    }


def _job(threshold: float | None, n: int, k: int) -> cost.Workload:
    """A threshold needs all pairs within each cluster."""
    return cost.ON_HOST if threshold is None else cost.products(n / k)


def _members(data: Labelled) -> Iterator[np.ndarray]:
    """The float64 rows of each cluster in turn."""
    order, ends = np.argsort(data.codes, kind="stable"), np.bincount(data.codes).cumsum()
    turns = (ends - 1) // max(1, _FETCHED_VALUES // data.blocks.shape[1])
    start = 0
    for batch in np.split(ends, np.flatnonzero(np.diff(turns)) + 1):
        rows = data.blocks.fetch(order[start : batch[-1]])[0]
        for first, stop in pairwise([0, *(batch - start)]):
            yield dense(rows[first:stop])
        start = batch[-1]


def _measure(rows: np.ndarray, threshold: float | None, kernels: Kernels) -> tuple[float, ...]:
    """The diameter; the greatest distance to a nearest other; the greatest and the average mean.

    The diameter stands in for the last three where it decides as they would.
    """
    if len(rows) == 1:
        return 0.0, math.inf, 0.0, 0.0
    points = Points.of(rows)
    width = math.sqrt(diameter(kernels, points, Metric.SQUARED).distance)
    if threshold is None or width <= threshold:
        return (width,) * 4
    squares = kernels.neighbours(points, points, Metric.SQUARED, 1)[1]
    one = np.zeros(len(rows), np.int32)
    means = kernels.mean_distances(rows, one, Metric.EUCLIDEAN, rows.dtype)[0]
    return width, math.sqrt(squares.max()), means.max(), means.mean()
