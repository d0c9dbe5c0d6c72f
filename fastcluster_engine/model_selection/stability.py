"""How well a clustering comes back from resamples of its rows (Ben-Hur and others, 2002)."""

from collections.abc import Callable

import numpy as np

from fastcluster_engine.metrics.external import adjusted_rand_score

UNSTABLE = 0.6
"""Clusters of a lower stability are not to be relied on."""
_RESAMPLES = 5


def stability(
    labels: np.ndarray, recluster: Callable[[np.ndarray], np.ndarray], rng: np.random.Generator
) -> np.ndarray:
    """The mean adjusted Rand index between `labels` and fresh clusterings of half of the rows.

    `labels` has a row for each of some clusterings, and the result a number for each: near 1 if it
    always comes back. `recluster` takes rising row numbers, and gives their labels in that layout.
    """
    n, scores = labels.shape[1], []
    for _ in range(_RESAMPLES):
        half = np.sort(rng.choice(n, (n + 1) // 2, replace=False))
        scores.append(list(map(adjusted_rand_score, labels[:, half], recluster(half))))
    return np.mean(scores, axis=0)
