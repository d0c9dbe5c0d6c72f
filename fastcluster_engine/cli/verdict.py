"""How far to trust a clustering, in words. docs/results.md states the rule."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastcluster_engine.cli import refitting, valleys
from fastcluster_engine.cli.dataset import Dataset
from fastcluster_engine.cli.fitting import Fitted
from fastcluster_engine.cli.summary import Clusters, Summary
from fastcluster_engine.cli.summary_text import percent
from fastcluster_engine.cli.tables.table import counted
from fastcluster_engine.kernels.runtime.blas import n_threads_limit
from fastcluster_engine.model_selection.stability import UNSTABLE

_FEWEST_ROWS = 5
"""A smaller cluster is too small to judge."""
_ROWS_FOR_GAPS = 30
"""Between smaller clusters, a real gap is often too doubtful to count."""
_STRAY_SIZE, _STRAY_SHARE = 0.02, 0.1
"""Clusters under this share of the largest are outliers, if together they hold at most this."""
_GAP_ERRORS, _SOUGHT_GAP_ERRORS = 2.5, 3.5
"""Standard errors that make a gap count; and where it is the best of many, as chance makes some."""
_CLEAR_SHARE, _PARTLY_CLEAR_SHARE = 0.8, 0.25
"""Of the tested clusters, the least that stand apart."""
_MOST_NAMED = 4


@dataclass(frozen=True)
class _Remedies:
    """What to try, in the options of the method that was fitted."""

    one: str = ""
    outliers: str = "Look at those rows, which may be errors."
    weak: str = ""
    unstable: str = ""


def judge(
    data: Dataset,
    labels: np.ndarray,
    clusters: Clusters,
    metric: str,
    fitted: Fitted | None,
    fresh: bool,
) -> Summary:
    """The verdict, its evidence and what to try. Only a `fresh` fit is refitted."""
    model, n = fitted and fitted.model, len(labels)
    remedies, noise = _remedies(model if fresh else None), n - clusters.sizes.sum()
    large = np.where(_is_small(clusters.sizes), 0, clusters.sizes)
    if plain := _by_sizes(clusters, large, n, remedies):
        return plain

    centres, mixture = getattr(model, "cluster_centers_", None), hasattr(model, "covariance_type")
    with n_threads_limit(data.options.threads):
        found = valleys.between_neighbours(data, labels, large, metric, centres, mixture)
    least = np.array([min(near.values()) for near in found.values()])
    errors = _SOUGHT_GAP_ERRORS if _seeks_gaps(model) else _GAP_ERRORS
    if not (clear := np.mean(least >= errors) >= _CLEAR_SHARE):
        errors = _SOUGHT_GAP_ERRORS
    stable = refitting.stability_of(data, fitted, labels, large) if fitted and fresh else math.nan

    evidence = _of_gaps(found, errors, clusters.names)
    if strays := n - noise - large.sum():
        small = counted(int((clusters.sizes > large).sum()), "very small cluster")
        evidence += f", leaving aside {counted(strays, 'row')} in {small}"
    if mostly_noise := noise > n / 2:
        evidence += f"; {percent(noise / n)} of the rows are noise"
    if not math.isnan(stable):
        back = "other" if stable < UNSTABLE else "much the same"
        evidence += f"; refits on half of the rows find {back} clusters (stability {stable:.2f})"
    elif fresh:
        evidence += "; stability was not measured"

    if stable < UNSTABLE:
        verdict, advice = "unstable", f"Do not rely on these. {remedies.unstable or remedies.weak}"
    elif clear:
        verdict, advice = "partly clear" if mostly_noise else "clear", ""
    elif (apart := np.mean(least >= errors)) or _seeks_gaps(model):
        verdict = "partly clear" if apart >= _PARTLY_CLEAR_SHARE else "weak"
        advice = f"Those that touch may be one group. {remedies.weak}"
    elif n < _ROWS_FOR_GAPS * len(large):
        verdict, advice = "weak", f"With so few rows in each, only wide gaps show. {remedies.weak}"
    else:
        verdict, advice = "weak", f"These are slices, not natural groups. {remedies.weak}"
    return _said(verdict, f"{evidence}.", advice, stable)


def _by_sizes(clusters: Clusters, large: np.ndarray, n: int, remedies: _Remedies) -> Summary | None:
    """The verdict where there are no two `large` clusters to compare."""
    if not (sizes := clusters.sizes).any():
        return _said("all noise", "No row is in a cluster.", remedies.one)
    if not (rest := n - sizes.max()):
        return _said("one cluster", "Every row is in the same cluster.", remedies.one)
    top = clusters.names[int(sizes.argmax())]
    holds = f"Cluster {top} holds {percent(sizes.max() / n)} of the rows"
    if (alone := np.count_nonzero(large) == 1) and rest <= _STRAY_SHARE * n:
        evidence = f"{holds}: all but {rest:,}."
        return _said("one cluster and a few outliers", evidence, remedies.outliers)
    if large.sum() < sizes.sum() / 2:
        evidence = f"Most clusters have fewer than {_FEWEST_ROWS} rows, which is too few to judge."
        return _said("weak", evidence, remedies.weak)
    if alone:
        others = "noise" if sizes.sum() == sizes.max() else "in no cluster large enough to judge"
        return _said("one cluster", f"{holds}, and the others are {others}.", remedies.one)
    return None


def _said(verdict: str, evidence: str, advice: str, stability: float = math.nan) -> Summary:
    advised = advice.strip() or None
    return {"verdict": verdict, "evidence": evidence, "advice": advised, "stability": stability}


def _is_small(sizes: np.ndarray) -> np.ndarray:
    """Which clusters are too small to judge, or are outliers beside the largest."""
    strays = sizes < _STRAY_SIZE * sizes.max(initial=0)
    return (sizes < _FEWEST_ROWS) | (strays & (sizes[strays].sum() <= _STRAY_SHARE * sizes.sum()))


def _seeks_gaps(model: Any) -> bool:
    """Whether the method cuts wherever rows happen to be sparse."""
    by_graph = hasattr(model, "min_samples") or hasattr(model, "affinity")
    return by_graph or getattr(model, "linkage", None) in ("single", "genie")


def _of_gaps(found: dict[int, dict[int, float]], errors: float, names: Sequence[Any]) -> str:
    """Which clusters stand apart, as the first clause of a sentence."""
    pairs = [(a, b) for a, near in found.items() for b in near if near[b] < errors]
    apart, touching = len(found) - len(dict(pairs)), np.unique(pairs).tolist()
    tested = f"the {len(found):,} clusters" + " tested" * (len(found) < len(names))
    if len(names) == 2:
        return f"{'No' if pairs else 'A'} gap in density parts the two clusters"
    if not pairs:
        return f"A gap in density parts each of {tested} from its neighbours"
    if not apart:
        return f"None of {tested} is parted from its neighbours by a sure gap in density"
    their = "its" if apart == 1 else "their"
    clause = f"A gap in density parts {apart} of {tested} from {their} neighbours"
    *some, last = (str(names[n]) for n in touching)
    return clause + f", but clusters {', '.join(some)} and {last} touch" * (len(some) < _MOST_NAMED)


def _remedies(model: Any) -> _Remedies:
    if model is None:
        return _Remedies()
    if hasattr(model, "eps"):
        other, lower = "Try another --eps, or hdbscan.", "A lower --eps may split it."
        return _Remedies(other, lower, "Try another --eps, or a higher --min-samples.")
    if hasattr(model, "min_cluster_size"):
        split = "Try a lower --min-cluster-size, or --selection leaf."
        return _Remedies(split, split, "Try a higher --min-cluster-size.")
    look = "Look at those rows, which may be errors, or try"
    if hasattr(model, "n_clusters_"):
        other = "a lower cut" if getattr(model, "linkage", None) == "ward" else "--method ward"
        return _Remedies("", f"{look} {other}.", "Try fewer clusters, or other columns.")
    other = "--trim 0.01" if hasattr(model, "cluster_centers_") else "a higher -k"
    starts = "Try another -k, or --n-init 10 in case this start was unlucky."
    return _Remedies("", f"{look} {other}.", "Try another -k, other columns, or hdbscan.", starts)
