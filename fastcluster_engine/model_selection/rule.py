"""The rule of `criterion="auto"` for k-means. docs/choosing.md gives it in words."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import isotonic_regression

from fastcluster_engine.backends import choose_kernels
from fastcluster_engine.model_selection.gap import Gap
from fastcluster_engine.model_selection.kmeans_fits import Fits

# These change the k that is chosen.
_STABLE, _STEEPNESS = 0.8, 8
"""A score counts in full from a stability of 0.8. At 0.7 a third is left, and at 0.6 a tenth."""
_LEAST_SILHOUETTE = 1e-3
_APART = 2.2
"""The separation that fewer clusters need to overrule the score."""
_ROWS_PER_CLUSTER = 8
"""With under 8 rows a cluster, the pieces of one cluster can look separate by chance."""


@dataclass(frozen=True)
class Evidence:
    """The columns `lead`, `stability` and `score`, and whether there are clusters at all."""

    table: dict[str, np.ndarray]
    structure: bool

    @classmethod
    @np.errstate(divide="ignore", invalid="ignore")
    def of(
        cls,
        fits: Fits,
        gap: Gap,
        silhouettes: np.ndarray,
        tol: float,
        threads: int | None,
        rng: np.random.Generator,
    ) -> "Evidence":
        """`silhouettes` are those of the table, which serve unless the metric or rows differ."""
        kernels, ks, several = choose_kernels("auto", threads), fits.ks, fits.ks > 1
        rows = fits.spread_sample(kernels, rng)
        if rows is not fits.sample or rows.unit:
            silhouettes = fits.silhouettes(rows, "euclidean", threads)
        stabilities, cloud = fits.stabilities(tol, rng), gap.silhouettes(kernels, rng)
        if several.any():  # A box happens to divide neatly at some k, which says nothing of X.
            cloud[several] = isotonic_regression(cloud[several], increasing=False).x
        leads = (silhouettes - cloud) / np.maximum(silhouettes, _LEAST_SILHOUETTE)
        calinski_harabasz = (1 / fits.shares - 1) * (fits.count - ks) / (ks - 1)
        trust = np.clip(stabilities / _STABLE, 0, 1) ** _STEEPNESS
        scores = np.sqrt(calinski_harabasz) * leads * trust
        # A box is hard to beat along one axis, so two near clusters get a test of their own.
        valley = (stabilities[ks == 2] >= _STABLE).any() and fits.halves_have_valley(rows)
        table = {"lead": leads, "stability": stabilities, "score": scores}
        return cls(table, bool(gap.structure or valley))


def uncut(fits: Fits, stabilities: np.ndarray, best: int) -> int:
    """The place of a smaller k, if the best one only cuts its clusters in pieces; or else `best`.

    A score gains by cutting a cluster that is much larger, wider or longer than the rest. A single
    pair that touches may well be two clusters that overlap, unless the rows are few.
    """
    k = fits.ks[best]
    most = k - 1 if fits.count < _ROWS_PER_CLUSTER * k else k - 2
    if k == 1 or (groups := fits.groups(best)) > most:
        return best
    fewer = np.flatnonzero((fits.ks <= groups) & (stabilities >= _STABLE))[::-1].tolist()
    return next((place for place in fewer if fits.groups(place, _APART) == fits.ks[place]), best)
