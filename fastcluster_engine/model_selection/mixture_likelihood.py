"""A likelihood that no component can raise by collapsing onto a few rows or a single value."""

import math
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
from sklearn.base import clone

from fastcluster_engine.algorithms.mixture.floor import Scales, rows_of
from fastcluster_engine.algorithms.sampling import Sample
from fastcluster_engine.blocks.protocol import Blocks
from fastcluster_engine.estimators.mixture import GaussianMixture
from fastcluster_engine.kernels.protocol.moments import diagonals
from fastcluster_engine.model_selection.resolution import grid_steps, pile_shares, pile_widths
from fastcluster_engine.model_selection.separation import TOUCHING

# These change results.
_FLAT, _NOT_FLAT = 2, 100
"""A component is flat where its variance is under 2 floors, and the mean of all is over 100."""
_SAMPLE_ROWS, _SAMPLE_VALUES, _ROWS_PER_COMPONENT = 2**14, 2**21, 24
"""A sample has 16,384 rows or 16 MB of them, whichever is less, but 24 for each component."""


def sample_size(d: int, k: int) -> int:
    return max(min(_SAMPLE_ROWS, _SAMPLE_VALUES // d), _ROWS_PER_COMPONENT * k)


@dataclass(frozen=True)
class Rows:
    """The rows that are fitted, and what a fair likelihood needs to know of them."""

    X: Any
    count: int
    sample: np.ndarray
    widths: np.ndarray
    """For each column, the width that a value stands for; 0 if it is exact."""
    piled: np.ndarray
    """Whether each column piles up on one value, so that no cluster is Gaussian in it."""
    floor: np.ndarray
    """That of reg_covar="auto"."""

    @classmethod
    def of(cls, X: Any, blocks: Blocks, k: int, full: bool, rng: np.random.Generator) -> "Rows":
        scales = Scales.of(blocks, correlated=full)
        steps, piles = grid_steps(scales.rows), pile_shares(scales.rows)
        widths = np.where(steps > 0, steps, pile_widths(piles, scales.spread)) * scales.varies
        sample = rows_of(Sample.of(blocks, sample_size(blocks.shape[1], k), rng))[0]
        return cls(X, blocks.shape[0], sample, widths, piles > 0, scales.floor)

    @property
    def floors(self) -> np.ndarray:
        """For each column, the variance of its width, or else the automatic floor."""
        return np.maximum(self.floor, self.widths**2 / 12)

    def floored(self, template: GaussianMixture) -> GaussianMixture:
        """With those floors, unless a user has set another."""
        if not (isinstance(template.reg_covar, str) and self.widths.any()):
            return template
        return clone(template).set_params(reg_covar=self.floors)

    def log_likelihood(self, model: GaussianMixture) -> float:
        """A lower bound on that of all rows, with each value spread evenly over its width."""
        precisions = _stacked(model, model.precisions_)
        precisions = precisions if precisions.ndim == 2 else diagonals(precisions)
        losses = (precisions * self.widths**2 / 12).sum(axis=1) / 2
        return self.count * (model.score(self.X) - (model.weights_ * losses).sum())

    def bic(self, model: GaussianMixture, log_likelihood: float) -> float:
        """The model's, or if lower that of its marginal beside one Gaussian in the piled columns.

        Otherwise each component pays for a column such as a year, which tells none of them apart.
        Only few rows feel that price, so the second is left out if the sample is not all of them.
        """
        whole = model._n_parameters() * math.log(self.count) - 2 * log_likelihood
        if self.piled.all() or not self.piled.any() or len(self.sample) < self.count:
            return whole
        smooth, piled = self._only(~self.piled), self._only(self.piled)
        where: dict[str, Any] = {"backend": model.backend, "n_threads": model.n_threads}
        kind, covariances = model.covariance_type, model.covariances_
        if kind != "spherical":
            covariances = covariances[..., ~self.piled]
        if kind in ("full", "tied"):
            covariances = covariances[..., ~self.piled, :]
        marginal = GaussianMixture.from_parameters(
            model.weights_, model.means_[:, ~self.piled], covariances, covariance_type=kind, **where
        )
        one = GaussianMixture(covariance_type=kind, reg_covar=piled.floors, random_state=0, **where)
        parts = (smooth, marginal), (piled, one.fit(piled.X))
        return min(whole, sum(rows.bic(own, rows.log_likelihood(own)) for rows, own in parts))

    def _only(self, columns: np.ndarray) -> "Rows":
        """The sample in some of the columns."""
        X, own = self.sample[:, columns], (self.widths, self.piled, self.floor)
        return Rows(X, len(X), X, *(values[columns] for values in own))

    def spurious(self, model: GaussianMixture) -> bool:
        """Whether a fit owes its likelihood to something other than clusters."""
        return self._collapsed(model) or self._sliced(model)

    def _sliced(self, model: GaussianMixture) -> bool:
        """Whether two components touch, and differ mostly in piled columns.

        A rating is flat and a count is skewed, so their slices fit better than one Gaussian does.
        """
        if not self.piled.any():
            return False
        k = model.n_components
        covariances, precisions = (
            np.broadcast_to(own := _stacked(model, values), (k, *own.shape[1:]))
            for values in (model.covariances_, model.precisions_)
        )
        times = np.multiply if covariances.ndim == 2 else np.matmul
        variances = covariances if covariances.ndim == 2 else diagonals(covariances)
        for a, b in combinations(range(k), 2):
            apart = model.means_[a] - model.means_[b]
            by_column = apart**2 / (variances[a] + variances[b])
            if 2 * by_column[self.piled].sum() >= by_column.sum():
                line = times(precisions[a] + precisions[b], apart)  # About Fisher's direction.
                deviations = (math.sqrt(line @ times(covariances[c], line)) for c in (a, b))
                if line @ apart <= TOUCHING * sum(deviations):
                    return True
        return False

    def _collapsed(self, model: GaussianMixture) -> bool:
        """Whether the floor sets a component's likelihood: its rows are too few, or are flat."""
        kind, (k, d) = model.covariance_type, model.means_.shape
        if k == 1 or kind == "tied":
            return False
        if np.rint(self.count * model.weights_.min()) < (d + 1 if kind == "full" else 2):
            return True
        own = _stacked(model, model.covariances_)
        # Exact sums or copies of columns are flat in every component, and so in their mean.
        own = np.array([own.mean(axis=0), *own])
        if kind == "full":
            roots = np.sqrt(self.floor)
            variances = np.linalg.eigvalsh(own / roots / roots[:, None])
        else:
            variances = own / (self.floor if kind == "diag" else self.floor.min())
        return bool(((variances[1:] < _FLAT) & (variances[0] > _NOT_FLAT)).any())


def _stacked(model: GaussianMixture, values: np.ndarray) -> np.ndarray:
    """A model's covariances or precisions, with a first axis for the components."""
    return values.reshape(model._layout.inner)
