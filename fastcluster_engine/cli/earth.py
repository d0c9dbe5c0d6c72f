"""Places on the Earth, which a model sees as latitudes and longitudes in radians."""

import numpy as np

from fastcluster_engine.algorithms.distances.metric_space import arcs_of, on_sphere
from fastcluster_engine.cli import rows
from fastcluster_engine.cli.rows import Rows

RADIUS_KM = 6371.0088
"""The Earth's mean radius."""


def unit(metric: str) -> tuple[float, str]:
    """What makes a model's distance the user's, and what to write after that."""
    return (RADIUS_KM, " km") if metric == "haversine" else (1.0, "")


def points(places: np.ndarray) -> np.ndarray:
    """In three dimensions, in kilometres from the Earth's centre."""
    return RADIUS_KM * on_sphere(places.astype(np.float64, copy=False))


def above(inner: np.ndarray) -> np.ndarray:
    """The places above these points."""
    x, y, z = inner.T
    return np.column_stack([np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)])


def radii(places: Rows, labels: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """The kilometres over the ground from each cluster's centre to its farthest place."""
    hubs, chords = points(centres), np.zeros(len(centres))
    for span, block in rows.blocks(places):
        own = labels[span][inside := labels[span] >= 0]
        np.maximum.at(chords, own, np.linalg.norm(points(block[inside]) - hubs[own], axis=1))
    return RADIUS_KM * arcs_of(chords / RADIUS_KM)
