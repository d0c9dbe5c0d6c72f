"""Gaussian mixtures over a range of k, for `choose_k`."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone

from fastcluster_engine.algorithms.mixture import start_sample
from fastcluster_engine.algorithms.mixture.floor import Scales
from fastcluster_engine.algorithms.mixture.start_clusters import StartClusters
from fastcluster_engine.algorithms.sampling import Sample
from fastcluster_engine.algorithms.survey import survey
from fastcluster_engine.blocks.protocol import Blocks
from fastcluster_engine.estimators.mixture import GaussianMixture
from fastcluster_engine.estimators.mixture_parameters import Layout
from fastcluster_engine.metrics.criteria import Fits

_BOX_ROWS = 2**14
"""Rows whose range stands for that of all."""
_SAMPLE_ROWS, _SAMPLE_VALUES, _ROWS_PER_COMPONENT = 2**14, 2**21, 24
"""k-means runs on 16,384 rows or 16 MB of them, whichever is less, but 24 for each component."""

Start = dict[str, Any]
"""The parameters that start a `GaussianMixture`."""


def template_for(X: Any, **parameters: Any) -> GaussianMixture:
    """The estimator that every fit copies. Raises at once for what it would refuse."""
    template = GaussianMixture(**parameters)
    template._validate_params()
    template._input(X, reset=True)
    return clone(template)


@dataclass(frozen=True)
class Scaled:
    """A sample of the rows for k-means, and a metric in which the columns' units have no say."""

    points: start_sample.SamplePoints
    metric: np.ndarray

    @classmethod
    def of(
        cls, blocks: Blocks, template: GaussianMixture, k: int, rng: np.random.Generator
    ) -> "Scaled":
        n, scales = survey(blocks).weighted_rows, Scales.of(blocks, correlated=False)
        metric = scales.metric(template.covariance_type == "spherical")
        size = max(min(_SAMPLE_ROWS, _SAMPLE_VALUES // blocks.shape[1]), _ROWS_PER_COMPONENT * k)
        return cls(start_sample.draw(blocks, n, scales, metric, k, size, rng), metric)

    @property
    def blocks(self) -> Blocks:
        return self.points.whitened(self.metric)

    def start(self, centres: np.ndarray, template: GaussianMixture) -> Start:
        """The clusters of some `centres` of `blocks`, with their pooled variances."""
        clusters = StartClusters.of(self.points, self.metric, lambda _: centres)
        kind = template.covariance_type
        floor = 0 if isinstance(template.reg_covar, str) else template.reg_covar
        inverses = 1 / (clusters.pooled(kind == "spherical") + floor)
        shared = {"diag": inverses, "spherical": inverses[0]}.get(kind)
        shape = Layout(kind, *centres.shape).public
        precisions = np.broadcast_to(np.diag(inverses) if shared is None else shared, shape)
        return _start(clusters.shares, clusters.centres, precisions.copy())


@dataclass(frozen=True)
class Mixtures:
    """The start of the best fit for each k, and the criteria of those fits."""

    template: GaussianMixture
    starts: tuple[Start, ...]
    table: dict[str, np.ndarray]
    collapsed: np.ndarray
    """Whether a fit has a component of so few rows that `reg_covar` sets its likelihood."""

    @classmethod
    def of(
        cls, X: Any, n: int, template: GaussianMixture, scaled: Scaled, fits: Fits
    ) -> "Mixtures":
        """Each k is started from its `fits` to `scaled`, and from the next k's, less its lightest.

        The first suits round clusters. The second finds long ones, which k-means cuts across.
        """
        kept, larger = [], None
        for centres in reversed(fits.starts):
            tried = [scaled.start(centres, template)]
            if larger is not None:
                tried.append(_without_lightest(larger, len(centres)))
            models = [clone(template).set_params(**start).fit(X) for start in tried]
            scores = [model.score(X) for model in models]
            best = int(np.argmax(scores))
            larger = models[best]
            kept.append((tried[best], scores[best], larger._n_parameters(), larger.weights_.min()))
        starts, means, counts, lightest = zip(*reversed(kept), strict=True)
        likelihoods = n * np.array(means)
        deviances, sizes = -2 * likelihoods, np.array(counts)
        table = {
            "k": fits.ks,
            "log_likelihood": likelihoods,
            "bic": deviances + sizes * math.log(n),
            "aic": deviances + 2 * sizes,
        }
        needed = {"full": fits.blocks.shape[1] + 1, "tied": 0}.get(template.covariance_type, 2)
        return cls(template, starts, table, np.rint(n * np.array(lightest)) < needed)

    def fit(self, X: Any, place: int) -> GaussianMixture:
        return clone(self.template).set_params(**self.starts[place]).fit(X)

    def beaten_by_one(self, X: Any, blocks: Blocks, rng: np.random.Generator) -> bool:
        """Whether one full Gaussian, or a box along the columns or its axes, has the lowest BIC."""
        n, d = blocks.shape
        gaussian = clone(self.template).set_params(covariance_type="full", random_state=0).fit(X)
        sample = Sample.of(blocks, _BOX_ROWS, rng).blocks
        rows, rivals = sample.take(np.arange(sample.shape[0]))[0], [gaussian.bic(X)]
        for axes, count in (
            (np.eye(d), 2 * d),
            (np.linalg.eigh(gaussian.covariances_[0])[1], d * (d + 3) / 2),
        ):
            values = (rows - rows[0]) @ axes
            floor = np.sqrt(2 * math.pi * math.e * gaussian.reg_covar_ @ axes**2)
            widths = np.ptp(values, axis=0) * (len(rows) + 1) / (len(rows) - 1)
            rivals.append(2 * n * np.log(np.maximum(widths, floor)).sum() + count * math.log(n))
        return bool(min(rivals) <= self.table["bic"].min(where=~self.collapsed, initial=np.inf))


def _without_lightest(model: GaussianMixture, k: int) -> Start:
    kept = np.sort(np.argsort(-model.weights_, kind="stable")[:k])
    precisions = model.precisions_ if model.covariance_type == "tied" else model.precisions_[kept]
    return _start(model.weights_[kept], model.means_[kept], precisions)


def _start(weights: np.ndarray, means: np.ndarray, precisions: np.ndarray) -> Start:
    return {
        "n_components": len(weights),
        "weights_init": weights / weights.sum(),
        "means_init": means,
        "precisions_init": precisions,
    }
