"""Gaussian mixtures over a range of k, for `choose_k`."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone

from fastcluster_engine.algorithms.mixture import start_sample
from fastcluster_engine.algorithms.mixture.floor import Scales
from fastcluster_engine.algorithms.mixture.start_clusters import StartClusters
from fastcluster_engine.algorithms.sampling import new_key
from fastcluster_engine.algorithms.survey import survey
from fastcluster_engine.blocks.protocol import Blocks
from fastcluster_engine.estimators.mixture import GaussianMixture
from fastcluster_engine.estimators.mixture_parameters import Layout
from fastcluster_engine.model_selection.mixture_likelihood import Rows, sample_size
from fastcluster_engine.model_selection.stability import stability

_TYPES = "full", "tied", "diag", "spherical"
_STABILITY_ROWS, _STABILITY_ROWS_PER_COMPONENT, _STABILITY_ITERATIONS = 2**11, 48, 30
"""Changes results: resamples are of 2,048 rows, or 48 a component, and get 30 iterations."""

Start = dict[str, Any]
"""The parameters that start a `GaussianMixture`."""


def templates_for(X: Any, covariance_type: str = "full", **given: Any) -> list[GaussianMixture]:
    """The estimators that every fit copies, one for each type. Raises for what they refuse."""
    kinds = _TYPES if covariance_type == "auto" else [covariance_type]
    templates = [GaussianMixture(covariance_type=kind, **given) for kind in kinds]
    templates[0]._validate_params()
    clone(templates[0])._input(X, reset=True)
    return templates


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
        size = sample_size(blocks.shape[1], k)
        return cls(start_sample.draw(blocks, n, scales, metric, k, size, rng), metric)

    @property
    def blocks(self) -> Blocks:
        return self.points.whitened(self.metric)

    def start(self, centres: np.ndarray, template: GaussianMixture) -> Start:
        """The clusters of some `centres` of `blocks`, with their pooled variances."""
        clusters = StartClusters.of(self.points, self.metric, lambda _: centres)
        kind = template.covariance_type
        floor = 0 if isinstance(template.reg_covar, str) else template.reg_covar
        variances = clusters.pooled(kind == "spherical") + floor
        inverses = 1 / variances
        shared = {"diag": inverses, "spherical": 1 / variances.mean()}.get(kind)
        shape = Layout(kind, *centres.shape).public
        precisions = np.broadcast_to(np.diag(inverses) if shared is None else shared, shape)
        return _start(clusters.shares, clusters.centres, precisions.copy())


@dataclass(frozen=True)
class _Fit:
    """A mixture that is kept without its labels, as the start that gives it."""

    unfitted: GaussianMixture
    model: GaussianMixture
    log_likelihood: float
    bic: float
    spurious: bool

    @classmethod
    def of(cls, rows: Rows, unfitted: GaussianMixture) -> "_Fit":
        model = clone(unfitted).fit(rows.X)
        likelihood = rows.log_likelihood(model)
        for name in "labels_", "feature_names_in_":  # It is next given an array.
            vars(model).pop(name, None)
        return cls(unfitted, model, likelihood, rows.bic(model, likelihood), rows.spurious(model))


def _best(fits: Iterable[_Fit]) -> _Fit:
    return min(fits, key=lambda fit: (fit.spurious, fit.bic))


@dataclass(frozen=True)
class Mixtures:
    """The best fit for each k."""

    rows: Rows
    templates: list[GaussianMixture]
    fits: list[_Fit]

    @classmethod
    def of(
        cls,
        X: Any,
        blocks: Blocks,
        templates: list[GaussianMixture],
        scaled: Scaled,
        centres: list[np.ndarray],
        rng: np.random.Generator,
    ) -> "Mixtures":
        """Each k is started from its `centres` in `scaled`, and from the next k less its lightest.

        The first suits round clusters. The second finds long ones, which k-means cuts across.
        k-means also cuts between the values of a piled column, so then the default start is tried.
        """
        full = templates[0].covariance_type in ("full", "tied")
        rows = Rows.of(X, blocks, len(centres[-1]), full, rng)
        templates, by_type = list(map(rows.floored, templates)), []
        for template in templates:
            fits: list[_Fit] = []
            for own in reversed(centres):
                starts = [scaled.start(own, template)]
                starts += [_without_lightest(larger.model, len(own)) for larger in fits[-1:]]
                if rows.piled.any():
                    starts.append({"n_components": len(own), "random_state": new_key(rng) % 2**32})
                fits.append(_best(_Fit.of(rows, clone(template).set_params(**s)) for s in starts))
            by_type.append(fits[::-1])
        return cls(rows, templates, list(map(_best, zip(*by_type, strict=True))))

    def fit(self, place: int) -> GaussianMixture:
        return clone(self.fits[place].unfitted).fit(self.rows.X)

    def table(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        models = [fit.model for fit in self.fits]
        likelihoods = np.array([fit.log_likelihood for fit in self.fits])
        bics = np.array([fit.bic for fit in self.fits])
        table = {
            "log_likelihood": likelihoods,
            "bic": bics,
            "aic": 2 * np.array([model._n_parameters() for model in models]) - 2 * likelihoods,
            "stability": self._stabilities(rng),
            "spurious": np.array([fit.spurious for fit in self.fits]),
        }
        if len(self.templates) > 1:
            table["covariance_type"] = np.array([model.covariance_type for model in models])
        return table

    def beaten_by_one(self) -> bool:
        """Whether one full Gaussian, or a box along the columns or its axes, has the lowest BIC."""
        rows, (m, d) = self.rows, self.rows.sample.shape
        one = clone(self.templates[0]).set_params(covariance_type="full", random_state=0)
        gaussian = _Fit.of(rows, one)
        rivals, n = [gaussian.bic], rows.count
        for axes, count in (
            (np.eye(d), 2 * d),
            (np.linalg.eigh(gaussian.model.covariances_[0])[1], d * (d + 3) / 2),
        ):
            floor = np.sqrt(2 * math.pi * math.e * gaussian.model.reg_covar_ @ axes**2)
            spans = np.ptp((rows.sample - rows.sample[0]) @ axes, axis=0) * (m + 1) / (m - 1)
            widths = np.maximum(spans + rows.widths @ abs(axes), floor)
            rivals.append(2 * n * np.log(widths).sum() + count * math.log(n))
        return min(rivals) <= min((f.bic for f in self.fits if not f.spurious), default=math.inf)

    def _stabilities(self, rng: np.random.Generator) -> np.ndarray:
        """How well fits from the default start, to halves of a sample, agree with each fit."""
        models = [fit.model for fit in self.fits]
        size = max(_STABILITY_ROWS, _STABILITY_ROWS_PER_COMPONENT * models[-1].n_components)
        sample = rng.permutation(self.rows.sample)[:size]
        fresh = GaussianMixture(
            reg_covar=self.rows.floors,
            random_state=rng,
            callback=lambda state: state.iteration == _STABILITY_ITERATIONS,
            backend=models[0].backend,
            n_threads=models[0].n_threads,
        )

        def labels_of(model: GaussianMixture, half: np.ndarray) -> np.ndarray:
            fresh.set_params(n_components=model.n_components, covariance_type=model.covariance_type)
            return fresh.fit(half).labels_ if model.n_components > 1 else np.zeros(len(half), int)

        def recluster(numbers: np.ndarray) -> np.ndarray:
            return np.array([labels_of(model, sample[numbers]) for model in models])

        found = stability(np.array([model.predict(sample) for model in models]), recluster, rng)
        return np.where([model.n_components > 1 for model in models], found, np.nan)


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
