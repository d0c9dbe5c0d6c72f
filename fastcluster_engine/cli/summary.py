"""The facts of a run, as plain values: --json prints them, and the other summaries word them."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np

from fastcluster_engine import metrics
from fastcluster_engine.cli import categories, earth, extremes, preparation, rows
from fastcluster_engine.cli.columns import MOST_NUMBERED_COLUMNS
from fastcluster_engine.cli.dataset import Dataset
from fastcluster_engine.cli.fitting import Fitted, placement
from fastcluster_engine.cli.labelling import Assignment, original_means
from fastcluster_engine.cli.rows import Rows

log = logging.getLogger(__name__)

Summary: TypeAlias = dict[str, Any]

_TRAITS = 3
_NOTABLE_DEVIATIONS = 0.3
"""Standard deviations from the overall mean that set a cluster apart."""
_ROWS_TO_SCORE = 10
"""With fewer of a cluster's rows in the sample, its scores would mislead."""
_DRAGGED_SPREAD = 2
"""Far values that multiply a column's spread by this much are left out of comparisons with it."""


@dataclass(frozen=True)
class Clusters:
    """The facts of each cluster, by its label. There may be millions, of which a few are shown."""

    names: Sequence[Any]
    sizes: np.ndarray
    features: Sequence[str] = ()
    means: np.ndarray | None = None
    deviations: np.ndarray | None = None
    """Of `means` from the `usual` means, in their standard deviations."""
    radii: np.ndarray | None = None
    unused: Mapping[str, categories.Category] = field(default_factory=dict)

    def facts(self, labels: np.ndarray) -> list[Summary]:
        """Those of the clusters with these labels. An empty cluster's means are NaN."""
        found = {"cluster": [self.names[n] for n in labels], "size": self.sizes[labels].tolist()}
        if self.means is not None:
            means = self.means[labels].tolist()
            found["means"] = [dict(zip(self.features, own, strict=True)) for own in means]
        if self.deviations is not None:
            order = (-(apart := abs(self.deviations[labels]))).argsort(axis=1)[:, :_TRAITS]
            counts = (apart >= _NOTABLE_DEVIATIONS).sum(axis=1).tolist()
            ranked = np.array(self.features, object)[order].tolist()
            found["set_apart_by"] = [own[:n] for own, n in zip(ranked, counts, strict=True)]
        if self.radii is not None:
            found["radius_km"] = self.radii[labels].tolist()
        if unused := self.unused.items():
            found["category_shares"] = [{n: c.within(own) for n, c in unused} for own in labels]
        return [dict(zip(found, own, strict=True)) for own in zip(*found.values(), strict=True)]


def of_data(data: Dataset) -> Summary:
    recipe = data.recipe
    return {
        "data": data.table.title,
        "rows": data.table.count,
        "rows_used": len(data.raw),
        "features": len(recipe.names),
        "columns": recipe.columns,
        "left_out": data.selection.left_out,
        "categories": recipe.categories,
        **preparation.facts(data),
        "streamed": data.streamed,
    }


def of_fit(fitted: Fitted) -> Summary:
    model, choice = fitted.model, fitted.choice
    names = {
        "iterations": "n_iter_",
        "backend": "backend_",
        "log_likelihood": "lower_bound_",
        "eigenvalues": "eigenvalues_",
    }
    facts = {name: getattr(model, own) for name, own in names.items() if hasattr(model, own)}
    if choice is not None:
        facts.pop("iterations")  # Only the last few, from the best fit of the search.
        facts["choice"] = {n: getattr(choice, n) for n in ("criterion", "runners_up", "table")}
    return facts


def of_labelling(data: Dataset, model: Any, labelling: Assignment) -> Summary:
    labels, k, metric = labelling.labels, labelling.k, getattr(model, "metric", "euclidean")
    facts = of_clusters(data, labels, range(k), metric)
    if hasattr(model, "cluster_centers_"):
        near = labelling.measures["distance"][labels >= 0]
        facts["inertia"] = (near if metric == "cosine" else near * near).sum()
        facts["trimmed"] = facts["noise"]
    inside = labels[data.sampled] >= 0
    if inside.any() and (len(inside) == len(labels) or inside.sum() >= _ROWS_TO_SCORE * k):
        X = data.recipe.apply(data.sample[inside])
        facts |= scores(data, X, labels[data.sampled][inside], metric, None)
        facts["scored_rows"] = inside.sum()
    elif k > 1:
        log.info("a sample has too few rows of each cluster for scores: `evaluate` uses all.")
    return facts


def of_clusters(data: Dataset, labels: np.ndarray, names: Sequence[Any], metric: str) -> Summary:
    """Each cluster's size, and its means in the original units where features mean something."""
    k, features = len(names), data.recipe.names
    noise, sizes = np.split(np.bincount(labels + 1, minlength=k + 1), [1])
    clusters = Clusters(names, sizes, features)
    facts = {"k": k, "noise": noise[0], "noise_share": noise[0] / len(labels), "clusters": clusters}
    if not (_has_meaningful_features(data) and sizes.any()):
        return facts
    clusters = replace(clusters, means=(means := original_means(data, labels, k, metric)))
    if metric == "haversine":
        radii = earth.radii(data.X, labels, data.recipe.apply(means))
        return facts | {"clusters": replace(clusters, radii=radii)}
    overall = np.average(np.nan_to_num(means), axis=0, weights=sizes)
    inside = data.sample[labels[data.sampled] >= 0]
    spread = inside.std(axis=0) if len(inside) else np.zeros(len(features))
    usual_means, usual_spread = _without_far_values(inside, overall, spread)
    deviations = (means - usual_means) / np.where(usual_spread > 0, usual_spread, np.inf)
    return facts | {
        "clusters": replace(clusters, deviations=np.nan_to_num(deviations)),
        "means": dict(zip(features, overall, strict=True)),
        "deviations": dict(zip(features, spread, strict=True)),
        "without_far_values": {
            features[j]: {"mean": usual_means[j], "deviation": usual_spread[j]}
            for j in np.flatnonzero(usual_means != overall)
        },
    }


def _without_far_values(sample: np.ndarray, means: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """The means and spreads, but those of the other values where a few far ones decide them."""
    if not len(sample):
        return np.array([means, spread])
    near = ~extremes.far(sample)
    mean, deviation = others = sample.mean(axis=0, where=near), sample.std(axis=0, where=near)
    # A far value outside the sample shows only in the mean.
    dragged = (deviation > 0) & (np.hypot(spread, means - mean) > _DRAGGED_SPREAD * deviation)
    return np.where(dragged, others, [means, spread])


def usual(summary: Summary, feature: str) -> tuple[float, float]:
    """The mean and the standard deviation that a cluster's mean is compared with."""
    if own := summary["without_far_values"].get(feature):
        return own["mean"], own["deviation"]
    return summary["means"][feature], summary["deviations"][feature]


def of_categories(data: Dataset, labels: np.ndarray, clusters: Clusters) -> Summary:
    """The clusters with their shares of the unused categories, and the overall shares."""
    unused = categories.unused(data, labels, clusters.sizes)
    overall = {name: dict(zip(c.values, c.overall, strict=True)) for name, c in unused.items()}
    return {"clusters": replace(clusters, unused=unused), "category_shares": overall}


def scores(data: Dataset, X: Rows, labels: np.ndarray, metric: str, most: int | None) -> Summary:
    """The internal scores of rows that are not noise, the silhouette on up to `most` of them."""
    if not 1 < len(np.unique(labels)) < len(labels):
        return {}
    if metric == "haversine":  # Most of the scores need means, and so straight lines.
        X = rows.held_if_fits(rows.transformed(X, earth.points), data.options.memory)
        metric = "euclidean"
    where, size = placement(data.options), most if most and most < len(labels) else None
    silhouette = metrics.silhouette_score(
        X, labels, metric=metric, sample_size=size, random_state=data.options.seed, **where
    )
    found = {"silhouette": silhouette, **metrics.evaluate(X, labels, **where)}
    if found["davies_bouldin"] == np.inf:
        log.warning("two clusters have the same mean, so Davies-Bouldin is infinite: the worst.")
    if found["calinski_harabasz"] == np.inf:
        log.info("every row is on its cluster's mean, so Calinski-Harabasz is infinite: the best.")
    if most is None:
        del found["inertia"]  # That of a sample says nothing.
    return {"scores": found}


def against_truth(data: Dataset, column: str, labels: np.ndarray) -> Summary:
    classes = categories.codes_of(data.table.column(column))[1][data.kept]
    if not (known := classes >= 0).any():
        raise ValueError(f"--truth column {column!r} is empty.")
    if not known.all():
        log.info("the scores against %r leave out %d rows that have none.", column, (~known).sum())
    if not (known := known & (labels >= 0)).any():
        return {}
    return {"truth": column, "agreement": metrics.compare(classes[known], labels[known])}


def of_components(data: Dataset, model: Any) -> Summary:
    shares, features = model.explained_variance_ratio_, data.recipe.names
    components = [
        {"component": f"pc{number}", "variance": variance, "share": share}
        for number, (variance, share) in enumerate(
            zip(model.explained_variance_, shares, strict=True), 1
        )
    ]
    if _has_meaningful_features(data):
        for component, axis in zip(components, model.components_, strict=True):
            heaviest = np.argsort(-abs(axis))[:_TRAITS]
            component["loadings"] = {features[j]: axis[j] for j in heaviest}
    return {"components": components}


def _has_meaningful_features(data: Dataset) -> bool:
    recipe = data.recipe
    return (recipe.named and recipe.list_width is None) or len(
        recipe.names
    ) <= MOST_NUMBERED_COLUMNS
