"""Fitting the models that join each row to its neighbours, and saying what to try next."""

import logging
from typing import Any

import numpy as np

import fastcluster_engine as engine
from fastcluster_engine.cli import earth, preparation, rows
from fastcluster_engine.cli.console import Stages
from fastcluster_engine.cli.fitting import FitRequest, Fitted, placement, require_rows
from fastcluster_engine.cli.labelling import core_rows
from fastcluster_engine.cli.rows import Rows
from fastcluster_engine.cli.summary_text import figure
from fastcluster_engine.kernels.runtime.progress import listening

log = logging.getLogger(__name__)

_SPACING_ROWS, _SPACING_DISTANCES = 1000, 2**23
"""The most rows whose neighbours are found to suggest an --eps, and the most distances held."""
_MANY_CLUSTERS = 100


def dbscan(request: FitRequest, eps: float | None, min_samples: int, metric: str) -> Fitted:
    require_rows(X := request.training_rows(), min_samples, "--min-samples")
    if eps is None:
        preparation.warn_of_dominant_column(request.data)
        hint = _hint(_spacing(request, X, min_samples, metric), min_samples, metric)
        raise ValueError(f"say how far a neighbourhood reaches with --eps. {hint}")
    model = engine.DBSCAN(eps / earth.unit(metric)[0], min_samples=min_samples, metric=metric)
    k = _fit(request, model, X, "Lower --memory, so that the rows are streamed.")
    if request.options.save is not None and not hasattr(model, "components_"):
        # The core rows may not fit in memory.
        model.components_ = rows.spilled(rows.select_rows(X, core_rows(model)))
    if k > 1 and request.options.report is None:
        return Fitted(model)
    hint = _hint(spacing := _spacing(request, X, min_samples, metric), min_samples, metric)
    if k == 0:
        log.warning("every row is noise: raise --eps, or lower --min-samples. %s", hint)
    elif k == 1:
        log.info("there is only one cluster: another --eps may find more. %s", hint)
    return Fitted(model, spacing=spacing)


def hdbscan(
    request: FitRequest,
    min_cluster_size: int,
    min_samples: int | None,
    eps: float,
    selection: str,
    allow_single_cluster: bool,
    metric: str,
) -> Fitted:
    require_rows(X := request.rows_in_memory("HDBSCAN"), min_cluster_size, "--min-cluster-size")
    require_rows(X, min_samples or 1, "--min-samples")
    model = engine.HDBSCAN(
        min_cluster_size,
        min_samples,
        eps / earth.unit(metric)[0],
        metric=metric,
        cluster_selection_method=selection,
        allow_single_cluster=allow_single_cluster,
    )
    k = _fit(request, model, X, "Pass --fit-sample, or lower --min-samples.")
    if k == 0:
        single = ", or pass --allow-single-cluster if the rows may be one group"
        advice = "" if allow_single_cluster else single
        log.warning("every row is noise: lower --min-cluster-size or --min-samples%s.", advice)
    elif k > _MANY_CLUSTERS:
        log.info("a higher --min-cluster-size gives fewer and larger clusters.")
    return Fitted(model)


def spectral(
    request: FitRequest, k: int, affinity: str, neighbors: int | None, gamma: float | None
) -> Fitted:
    require_rows(X := request.rows_in_memory("spectral clustering"), k)
    settings = request.given("n_init", n_neighbors=neighbors, gamma=gamma)
    seed = request.options.seed
    model = engine.SpectralClustering(k, affinity=affinity, random_state=seed, **settings)
    instead = "Pass --fit-sample, or leave out --affinity rbf, whose memory is quadratic."
    if affinity != "rbf":
        require_rows(X, model.n_neighbors, "--neighbors")
        instead = "Pass --fit-sample, or lower -k or --neighbors."
    _fit(request, model, X, instead)
    return Fitted(model)


def _fit(request: FitRequest, model: Any, X: Rows, instead: str) -> int:
    """Fit, and count the clusters. `instead` is the remedy for a lack of memory, in options."""
    (stages := Stages(request.reporter)).announce(f"Clustering {len(X):,} rows")
    try:
        with listening(stages):
            model.set_params(**placement(request.options)).fit(X)
    except MemoryError as error:
        size = str(error).partition(". ")[0] or "out of memory"
        raise MemoryError(f"{size}. {instead}") from None
    return int(model.labels_.max()) + 1


def _spacing(request: FitRequest, X: Rows, min_samples: int, metric: str) -> np.ndarray:
    """Percentiles of the distance within which a row has `min_samples` rows, and at least two."""
    request.reporter.stage("Measuring the distances to neighbours")
    rng, count = np.random.default_rng(request.options.seed), max(2, min_samples)
    size = min(len(X), _SPACING_ROWS, 1 + _SPACING_DISTANCES // count)
    queries = rows.take(X, np.sort(rng.choice(len(X), size, replace=False)))
    search = engine.NearestNeighbors(metric=metric, **placement(request.options))
    nearest = np.empty((len(queries), 0))
    for _, block in rows.blocks(X):
        found = search.fit(block).kneighbors(queries, min(count, len(block)))[0]
        nearest = np.sort(np.hstack([nearest, found]))[:, :count]
    return earth.unit(metric)[0] * np.percentile(nearest[:, -1], np.arange(101))


def _hint(spacing: np.ndarray, min_samples: int, metric: str) -> str:
    half, most = (figure(spacing[n]).replace(",", "") + earth.unit(metric)[1] for n in (50, 90))
    others = "a neighbour" if min_samples <= 2 else f"{min_samples - 1:,} neighbours"
    return f"Half of the rows have {others} within {half}, and nine in ten within {most}."
