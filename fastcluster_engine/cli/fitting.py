"""Fitting each kind of model as the options say, with progress and checkpoints."""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

import fastcluster_engine as engine
from fastcluster_engine.algorithms.kmeans.constrained.lloyd import require_feasible
from fastcluster_engine.blocks.stream import Stream
from fastcluster_engine.cli import rows
from fastcluster_engine.cli.console import Reporter
from fastcluster_engine.cli.dataset import Dataset
from fastcluster_engine.cli.options import Options
from fastcluster_engine.cli.rows import Rows
from fastcluster_engine.cli.saved import save_model
from fastcluster_engine.persistence.atomic import is_replaceable

log = logging.getLogger(__name__)

CHECKPOINT_SECONDS = 5.0
_CHECKPOINT_SHARE = 0.05
"""The most of a fit's time that goes on saving it."""
_DIVISIVE = ("diameter", "diana")


@dataclass(frozen=True)
class Fitted:
    """A model, and what its fit has to show."""

    model: Any
    history: list[float] = field(default_factory=list)
    """For each iteration of the first start, the centres' shift or the log-likelihood."""
    choice: Any = None
    """What `choose_k` returned."""
    centres: np.ndarray | None = None
    """The means of a hierarchy's clusters."""
    spacing: np.ndarray | None = None
    """For DBSCAN, each percentile from 0 to 100 of the least --eps at which a row is core."""


@dataclass(frozen=True)
class FitRequest:
    """What a fit is given."""

    data: Dataset
    reporter: Reporter
    resumed: Any = None
    """The model of --init."""

    @property
    def options(self) -> Options:
        return self.data.options

    @property
    def starts(self) -> int:
        return (self.options.n_init or 1) if self.resumed is None else 1

    def training_rows(self) -> Rows:
        if (most := self.options.fit_sample) is None or most >= len(self.data.raw):
            return self.data.X
        return self.data.recipe.apply(rows.take(self.data.raw, self.data.random_rows(most)))

    def rows_in_memory(self, method: str) -> np.ndarray:
        """The training rows, for a method that cannot stream."""
        if isinstance(X := self.training_rows(), Stream):
            size = math.ceil(len(X) * X.shape[1] * X.dtype.itemsize / 2**20)
            raise ValueError(
                f"{method} needs all rows at once, and these {len(X):,} take {size}M, "
                "which is more than --memory: raise it, or pass --fit-sample."
            )
        return X

    def given(self, *names: str, **own: Any) -> dict[str, Any]:
        """Those of these options, and of a command's `own`, that a user set."""
        settings = {name: getattr(self.options, name) for name in names} | own
        return {name: value for name, value in settings.items() if value is not None}


def limits_sizes(model: Any) -> bool:
    """Whether its `labels_` are within size limits, and so are of all rows and not predictions."""
    return getattr(model, "_limits_sizes", False)


def placement(options: Options) -> dict[str, Any]:
    return {"backend": options.backend, "n_threads": options.threads}


def kmeans(
    request: FitRequest,
    k: int | range | None,
    start: str | None,
    metric: str | None,
    refine: bool,
    trim: float | None,
    size_min: int | None,
    size_max: int | None,
) -> Fitted:
    if isinstance(k, range):
        return choose(request, k, "kmeans", "auto", metric=metric, trim=trim)
    own = {"trim": trim, "size_min": size_min, "size_max": size_max}
    settings = request.given("max_iter", "tol", init=start, metric=metric, **own)
    if (old := request.resumed) is not None:
        _require_resumable(request, "cluster_centers_", "k-means", k, metric=metric)
        k = len(old.cluster_centers_)
        inherited = {name: getattr(old, name) for name in ("metric", *own) if hasattr(old, name)}
        settings = inherited | settings | {"init": old.cluster_centers_}
    model = engine.KMeans(_required(k), refine=refine, **settings)
    if limits_sizes(model):  # They hold for all rows, so the model draws any sample itself.
        X, names = request.data.X, ("--min-size ", "--max-size ")
        require_feasible(model.size_min, model.size_max, len(X), model.n_clusters, names)
        model.set_params(max_samples=request.options.fit_sample)

    def checkpoint(state: Any) -> Any:
        # It labels every row, since it has no radius yet, but a resumed fit will trim again.
        untrimmed = engine.KMeans.from_centers(state.centers, metric=model.metric)
        return untrimmed.set_params(**{name: getattr(model, name) for name in own})

    return _iterate(request, model, model.n_clusters, checkpoint, lambda state: state.shift)


def gmm(
    request: FitRequest, k: int | range | None, covariance: str | None, reg_covar: float | None
) -> Fitted:
    own = {"covariance_type": covariance, "reg_covar": reg_covar}
    if isinstance(k, range):
        return choose(request, k, "gmm", "auto", **own)
    if covariance == "auto":
        for name in request.given("init", "n_init"):
            raise ValueError(f"--{name.replace('_', '-')} needs a type for --covariance, not auto.")
        return choose(request, range(k := _required(k), k + 1), "gmm", "bic", **own)
    settings, kind = request.given("max_iter", "tol", **own), engine.GaussianMixture
    if (old := request.resumed) is None:
        model = kind(_required(k), **settings)
    else:
        _require_resumable(request, "means_", "a mixture", k, covariance_type=covariance)
        inherited = {name: getattr(old, name) for name in own}
        model = kind.from_parameters(
            old.weights_, old.means_, old.covariances_, **inherited | settings
        )

    def checkpoint(state: Any) -> Any:
        inherited = {name: getattr(model, name) for name in own}
        return kind.from_parameters(state.weights, state.means, state.covariances, **inherited)

    return _iterate(request, model, model.n_components, checkpoint, lambda state: state.lower_bound)


def choose(request: FitRequest, ks: range, model: str, criterion: str, **own: Any) -> Fitted:
    for name in request.given("init", "n_init"):
        raise ValueError(f"--{name.replace('_', '-')} needs a number for -k, not auto.")
    request.reporter.stage(f"Trying k from {ks[0]} to {ks[-1]}" if len(ks) > 1 else "Trying types")
    settings = request.given("max_iter", "tol", **own) | placement(request.options)
    choice = engine.choose_k(
        request.training_rows(),
        ks,
        model=model,
        criterion=criterion,
        rng=request.options.seed,
        **settings,
    )
    for note in choice.notes:
        log.info("%s", note)
    return Fitted(choice.model, choice=choice)


def hierarchy(
    request: FitRequest, k: int | None, threshold: float | None, method: str, metric: str
) -> Fitted:
    require_rows(X := request.rows_in_memory("a hierarchy"), k or 1)
    settings = {"distance_threshold": threshold, "metric": metric, **placement(request.options)}
    request.reporter.stage(f"Building the tree of {len(X):,} rows")
    if method in _DIVISIVE:
        return Fitted(engine.DivisiveClustering(k, method=method, **settings).fit(X))
    return Fitted(engine.AgglomerativeClustering(k, linkage=method, **settings).fit(X))


def pca(request: FitRequest, components: int | float | None, whiten: bool = False) -> Fitted:
    X = request.training_rows()
    if (components or 0) > min(X.shape):
        raise ValueError(
            f"{len(X):,} rows of {X.shape[1]:,} features have fewer than {components} components."
        )
    request.reporter.stage("Finding the principal components")
    settings = {
        "whiten": whiten,
        "random_state": request.options.seed,
        **placement(request.options),
    }
    return Fitted(engine.PCA(components, **settings).fit(X))


def projected(request: FitRequest) -> Dataset:
    """The dataset with the projection that --pca asks for."""
    if request.options.pca is None:
        return request.data
    model = pca(request, request.options.pca).model
    recipe = replace(request.data.recipe, origin=model.mean_, axes=model.components_)
    share = model.explained_variance_ratio_.sum()
    log.info("--pca %d keeps %.0f%% of the variance.", request.options.pca, 100 * share)
    return replace(request.data, recipe=recipe)


def _required(k: int | None) -> int:
    assert k is not None, "A command asks for -k unless it has --init."
    return k


def require_rows(X: Rows, count: int, option: str = "-k") -> None:
    if len(X) < count:
        raise ValueError(
            f"{option} {count} needs at least {count:,} rows to fit on, and there are {len(X):,}."
        )


def _require_resumable(
    request: FitRequest, centres: str, kind: str, k: int | None, **given: Any
) -> None:
    old, path = request.resumed, request.options.init
    if not hasattr(old, centres):
        raise ValueError(f"{path} holds a {type(old).__name__}, not {kind}.")
    if k not in (None, count := len(getattr(old, centres))):
        raise ValueError(f"{path} has {count} clusters, not {k}.")
    for name, value in given.items():
        if value not in (None, getattr(old, name)):
            raise ValueError(f"{path} has the {name} {getattr(old, name)!r}, not {value!r}.")
    if (request.options.n_init or 1) > 1:
        log.warning("--n-init has no effect with --init, which is the one start.")


def _iterate(
    request: FitRequest,
    model: Any,
    k: int,
    checkpoint: Callable[[Any], Any],
    measure: Callable[[Any], float],
) -> Fitted:
    X, options = request.data.X if limits_sizes(model) else request.training_rows(), request.options
    require_rows(X, k)
    monitor = _Monitor(request, model.max_iter, checkpoint, measure)
    model.set_params(callback=monitor, random_state=options.seed, **placement(options))
    if options.n_init is not None:
        model.set_params(n_init=request.starts)
    request.reporter.stage("Choosing a start" if request.resumed is None else "Resuming")
    try:
        model.fit(X)
    except KeyboardInterrupt:
        if monitor.save():
            log.warning("saved the unfinished fit: add --init %s to resume it.", options.save)
        raise
    if model.n_iter_ == model.max_iter and hasattr(model, "inertia_") and not model.refine:
        log.info("stopped at --max-iter %d, which may be short of convergence.", model.max_iter)
    return Fitted(model, monitor.history)


class _Monitor:
    """A fit's callback. Only the first start is saved as it goes: a later one may be worse."""

    def __init__(
        self,
        request: FitRequest,
        most: int,
        checkpoint: Callable[[Any], Any],
        measure: Callable[[Any], float],
    ) -> None:
        self.history: list[float] = []
        self._request, self._most = request, most
        self._checkpoint, self._measure = checkpoint, measure
        self._state: Any = None
        self._last = time.monotonic()
        self._due, self._pace = self._last + CHECKPOINT_SECONDS, 0.0

    def __call__(self, state: Any) -> None:
        now, starts = time.monotonic(), self._request.starts
        took, self._last = now - self._last, now
        self._pace = took if state.iteration <= 2 else 0.7 * self._pace + 0.3 * took
        title = f"Start {state.restart + 1}, iteration" if starts > 1 else "Iteration"
        done = state.restart * self._most + state.iteration
        if state.iteration > 1:  # The first one's time includes choosing the start.
            title = f"{title} {state.iteration}"
            self._request.reporter.advance(title, done, starts * self._most, self._pace)
        if state.restart == 0:
            self._state = state
            self.history.append(self._measure(state))
        if now >= self._due and self.save():
            spent = time.monotonic() - now
            self._due = now + max(CHECKPOINT_SECONDS, spent / _CHECKPOINT_SHARE)

    def save(self) -> bool:
        if (path := self._request.options.save) is None or self._state is None:
            return False
        if not is_replaceable(path):  # A pipe can take only one model, which is the last.
            return False
        save_model(self._checkpoint(self._state), self._request.data.recipe, path)
        return True
