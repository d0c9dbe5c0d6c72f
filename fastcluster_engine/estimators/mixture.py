"""The Gaussian mixture estimator."""

import math
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cache, partial
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, DensityMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from fastcluster_engine.algorithms.mixture import model as measure
from fastcluster_engine.algorithms.mixture.em import EM, Family, Run, defined
from fastcluster_engine.algorithms.mixture.floor import Scales
from fastcluster_engine.algorithms.mixture.model import Mixture
from fastcluster_engine.algorithms.mixture.starts import STARTS
from fastcluster_engine.algorithms.survey import survey
from fastcluster_engine.backends import dispatching
from fastcluster_engine.blocks.protocol import Blocks, PerRow
from fastcluster_engine.estimators.base import (
    BACKEND_CONSTRAINTS,
    PROGRESS_CONSTRAINTS,
    Estimator,
    all_or_nothing,
    fitting,
    generator,
)
from fastcluster_engine.estimators.checks import (
    column_names,
    require_columns,
    require_result_memory,
    require_starts,
)
from fastcluster_engine.estimators.mixture_parameters import Layout, precisions_of
from fastcluster_engine.estimators.progress import follow
from fastcluster_engine.estimators.sklearn_private import (
    NON_NEGATIVE,
    NON_NEGATIVE_INTEGER,
    POSITIVE_INTEGER,
    StrOptions,
)
from fastcluster_engine.gpu import cost
from fastcluster_engine.kernels.protocol import Kernels
from fastcluster_engine.kernels.protocol.moments import Gaussians
from fastcluster_engine.kernels.runtime.blas import uses_blas
from fastcluster_engine.memory import require_memory
from fastcluster_engine.warning import warn

_CLEARLY_BETTER = 1e-12
"""A restart must gain more log-likelihood a row than summation order can explain."""


@dataclass(frozen=True)
class MixtureState:
    """What a callback is given after each iteration.

    `GaussianMixture.from_parameters` turns the arrays into a model to save, or to resume from.
    """

    restart: int
    """Counted from 0."""
    iteration: int
    """Counted from 1."""
    lower_bound: float
    """The mean log-likelihood of the parameters that this iteration started from."""
    change: float
    """Its gain over the iteration before."""
    weights: np.ndarray
    """A copy of the current weights."""
    means: np.ndarray
    """A copy of the current means."""
    covariances: np.ndarray
    """A copy of the current covariances, in the shape of `covariances_`."""


@uses_blas
class GaussianMixture(ClassNamePrefixFeaturesOutMixin, TransformerMixin, DensityMixin, Estimator):
    """A mixture of Gaussians fitted by EM: a drop-in for `sklearn.mixture.GaussianMixture`.

    Parameters
    ----------
    n_components : int, default=1
        The number of Gaussians.
    covariance_type : {"full", "tied", "diag", "spherical"}, default="full"
        Whether each component has its own matrix, all share one, each has a variance for each
        column, or each has one variance.
    tol : float, default=1e-3
        Stop when the mean log-likelihood changes by less than this.
    reg_covar : float, array of shape (n_features,) or "auto", default="auto"
        Added to each variance. "auto" is a small amount for each column that follows its scale, so
        that the fit does not depend on the columns' units. An array gives your own amounts, which
        must be above 0; "spherical" takes the least. With 0, a collapsed component is a ValueError.
    max_iter : int, default=100
        The most iterations of EM for each start.
    n_init : int, default=1
        Restarts, of which the likeliest is kept. With `reg_covar="auto"`, a component gains nothing
        in that comparison by collapsing onto one value of a discrete column.
    init_params : {"kmeans", "k-means++", "random", "random_from_data"}, default="kmeans"
        The start. "kmeans" clusters a weighted sample under several scalings of the columns, which
        include slanted ones up to 64 columns, and keeps the best. "k-means++" and
        "random_from_data" choose rows as the means, with equal weights and the covariance
        `reg_covar`. "random" draws responsibilities.
    weights_init, means_init, precisions_init : arrays, optional
        Starting values, in the shapes of the attributes. Each replaces what `init_params` gives.
    random_state : int, RandomState, Generator or None
        Seeds every random choice.
    warm_start : bool, default=False
        Continue from the last fit, if there was one.
    verbose : int, default=0
        Show a progress bar on standard error.
    verbose_interval : int, default=10
        Accepted and without effect.
    callback : callable, optional
        Called with a `MixtureState` after each iteration. A true result ends the fit.
    backend : {"auto", "cpu", "cuda", "cuda:N", "reference"}, default="auto"
        Where to compute. "auto" takes a GPU if the rows are on one, or if it should be faster.
    n_threads : int, optional
        The most CPU threads to use. By default, every core that this process may use.

    Attributes
    ----------
    weights_ : float64 ndarray of shape (n_components,)
        Each component's share of the weight.
    means_ : float64 ndarray of shape (n_components, n_features)
        Each component's mean.
    covariances_, precisions_, precisions_cholesky_ : float64 ndarrays
        For k components and d features: (k, d, d) if "full", (d, d) if "tied", (k, d) if "diag",
        and (k,) if "spherical".
    reg_covar_ : float64 ndarray of shape (n_features,)
        What `fit` added to each column's variance.
    labels_ : int64 array of shape (n_samples,)
        Each fitted row's likeliest component.
    converged_, n_iter_
        Whether the best start reached `tol`, and its number of iterations.
    lower_bound_, lower_bounds_
        Its mean log-likelihood at the last iteration, and at each.
    n_features_in_, feature_names_in_
        The number of columns in the fit, and their names if a frame gave them as strings.
    backend_ : str
        The backend that the fit ran on.

    Notes
    -----
    `reg_covar="auto"` is 1e-6 times the square of each column's scale, which is read from up to
    2,048 rows that do not depend on the seed:

    - With up to 17 distinct values, the scale is the step between them.
    - With more, it is about 1/16 of the spread of the distinct values. Wide gaps are closed first,
      so fill values and far clusters do not raise it.
    - On a fine grid, such as pixels, it may reach the standard deviation, as long as the floor is
      at most the variance of rounding, step² / 12.
    - In a constant column it is 1.

    "auto" also raises each matrix's diagonal by n_features x 2e-13 of itself, so that columns which
    are sums or copies of others always give a fit. A component that loses all of its rows stays
    where it is.

    Integer weights act as repeated rows. `predict_proba` may give zero for a probability below
    1e-31 in float32, or 1e-295 in float64. "tied" costs as much as "full" once the means are about
    1,000 standard deviations apart.

    Examples
    --------
    >>> from fastcluster_engine import GaussianMixture
    >>> X = [[0.0], [1.0], [10.0], [14.0]]
    >>> model = GaussianMixture(2, means_init=[[0], [9]], random_state=0).fit(X)
    >>> model.means_.round(3).tolist()
    [[0.5], [12.0]]
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "n_components": [POSITIVE_INTEGER],
        "covariance_type": [StrOptions({"full", "tied", "diag", "spherical"})],
        "tol": [NON_NEGATIVE],
        "reg_covar": [NON_NEGATIVE, StrOptions({"auto"}), "array-like"],
        "max_iter": [NON_NEGATIVE_INTEGER],
        "n_init": [POSITIVE_INTEGER],
        "init_params": [StrOptions(set(STARTS))],
        "weights_init": ["array-like", None],
        "means_init": ["array-like", None],
        "precisions_init": ["array-like", None],
        "random_state": ["random_state", np.random.Generator],
        "warm_start": ["boolean"],
        "verbose_interval": [POSITIVE_INTEGER],
        **BACKEND_CONSTRAINTS,
        **PROGRESS_CONSTRAINTS,
    }

    _starts: ClassVar[dict[str, Callable[..., Mixture]]] = STARTS

    lower_bound_: float

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        tol: float = 1e-3,
        reg_covar: Any = "auto",
        max_iter: int = 100,
        n_init: int = 1,
        init_params: str = "kmeans",
        weights_init: Any = None,
        means_init: Any = None,
        precisions_init: Any = None,
        random_state: Any = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
        callback: Callable[[MixtureState], Any] | None = None,
        backend: str = "auto",
        n_threads: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.tol = tol
        self.reg_covar = reg_covar
        self.max_iter = max_iter
        self.n_init = n_init
        self.init_params = init_params
        self.weights_init = weights_init
        self.means_init = means_init
        self.precisions_init = precisions_init
        self.random_state = random_state
        self.warm_start = warm_start
        self.verbose = verbose
        self.verbose_interval = verbose_interval
        self.callback = callback
        self.backend = backend
        self.n_threads = n_threads

    @fitting
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit to the rows of `X`, each with its `sample_weight`, and return the model."""
        self._validate_params()
        resumed = self.warm_start and hasattr(self, "converged_")
        data = self._input(X, reset=not resumed)
        if data.shape[0] < max(2, self.n_components):
            raise ValueError(
                "Expected n_samples >= n_components, and at least 2, but got n_components = "
                f"{self.n_components}, n_samples = {data.shape[0]}"
            )
        require_starts(self.n_init, self.callback)
        names = getattr(self, "feature_names_in_", column_names(X))
        for name in "means_init", "precisions_init":
            require_columns(getattr(self, name), names, name)
        layout = Layout(self.covariance_type, self.n_components, data.shape[1])
        if len(layout.inner) == 3:
            what = f"Fitting {layout.k:,} matrices of {layout.d:,} x {layout.d:,}"
            instead = "Use covariance_type='diag', or reduce the columns with PCA."
            measure.require_matrices(layout.k * layout.d**2, what, instead)
        blocks = self._blocks(data, cost.em(layout.work, self.max_iter), sample_weight)
        inits = self.weights_init, self.means_init, self.precisions_init
        given = layout.start(*inits, blocks.kernels)
        stats, automatic = survey(blocks), not isinstance(self.reg_covar, Real)
        scales = cache(partial(Scales.of, blocks, correlated=len(layout.inner) == 3))
        if automatic:
            by_column = not isinstance(self.reg_covar, str)
            floor = layout.floors(self.reg_covar) if by_column else scales().floor
            floor = scales().least(floor) if self.covariance_type == "spherical" else floor
        else:
            floor = np.full(layout.d, float(self.reg_covar))
        family = Family(self.covariance_type, blocks.kernels.to_device(floor), automatic)
        em = EM(blocks, stats, family)
        rng, best, best_score = generator(self.random_state), None, -math.inf
        for restart in range(1 if resumed or len(given) == 4 else self.n_init):
            if resumed:
                run = Run(layout.mixture(self).moved(blocks.kernels.to_device), self.lower_bound_)
            else:
                run = Run(self._start(em, scales, given, rng))
            stopped = self._follow(run, em, layout, restart)
            score = run.lower_bound
            if automatic and self.n_init > 1 and not family.spherical:
                # A component on one value of a discrete column is not to win by its floor.
                blur = blocks.kernels.to_device(scales().blur * scales().discrete)
                score -= run.mixture.loss_from_blur(blur, blocks.kernels.xp)
            if best is None or score > best_score + _CLEARLY_BETTER:
                best, best_score = run, score
            if stopped:
                break
        assert best is not None
        if self.max_iter and not (best.converged or stopped):
            warn(
                "Best performing initialization did not converge. Try different init parameters, "
                "or increase max_iter, tol, or check for degenerate data.",
                ConvergenceWarning,
            )
        gaussians = best.mixture.gaussians(blocks.kernels.xp, blocks.arithmetic)
        self.labels_ = blocks.map(partial(measure.labels, gaussians=gaussians))
        self._store(best.mixture.moved(blocks.kernels.to_host), layout, blocks.kernels)
        self.converged_, self.n_iter_ = best.converged, len(best.lower_bounds)
        self.lower_bound_, self.lower_bounds_ = best.lower_bound, best.lower_bounds
        self.reg_covar_, self.backend_ = floor, blocks.kernels.name
        return self

    @all_or_nothing
    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> PerRow:
        """Fit, and return `labels_`."""
        return self.fit(X, sample_weight=sample_weight).labels_

    @dispatching
    def predict(self, X: Any) -> PerRow:
        """The index of each row's likeliest component."""
        blocks, gaussians = self._open_fitted(X)
        return blocks.map(partial(measure.labels, gaussians=gaussians))

    @dispatching
    def predict_proba(self, X: Any) -> PerRow:
        """The responsibilities, of shape (n_samples, n_components); float32 for float32 rows."""
        blocks, gaussians = self._open_fitted(X)
        require_result_memory(X, blocks, self._n_features_out)
        return blocks.map(
            partial(measure.responsibilities, gaussians=gaussians, dtype=blocks.dtype)
        )

    @dispatching
    def transform(self, X: Any) -> PerRow:
        """`predict_proba`, as features for the next step of a pipeline."""
        return self.predict_proba(X)

    @dispatching
    def score_samples(self, X: Any) -> PerRow:
        """The float64 log of the density at each row."""
        blocks, gaussians = self._open_fitted(X)
        return blocks.map(partial(measure.log_densities, gaussians=gaussians))

    @dispatching
    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean log-likelihood of the rows."""
        total, weight = self._log_likelihood(X, sample_weight)
        return total / weight

    @dispatching
    def bic(self, X: Any, sample_weight: Any = None) -> float:
        """The Bayesian information criterion, where lower is better. Weights count as repeats."""
        total, weight = self._log_likelihood(X, sample_weight)
        return -2 * total + self._n_parameters() * math.log(weight)

    @dispatching
    def aic(self, X: Any, sample_weight: Any = None) -> float:
        """Akaike's information criterion, where lower is better. Weights count as repeats."""
        total, _ = self._log_likelihood(X, sample_weight)
        return -2 * total + 2 * self._n_parameters()

    def sample(self, n_samples: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Rows drawn from the mixture, in order of component, and the component of each."""
        check_is_fitted(self)
        if n_samples < 1:
            raise ValueError(
                f"Invalid value for 'n_samples': {n_samples}. At least one sample is required."
            )
        mixture = self._layout.mixture(self)
        size = 8 * n_samples * (mixture.means.shape[1] + 1)
        require_memory(size, f"Drawing {n_samples:,} rows", "Draw fewer at a time.")
        return mixture.sample(n_samples, generator(self.random_state), self.n_threads)

    @classmethod
    def from_parameters(cls, weights: Any, means: Any, covariances: Any, **parameters: Any) -> Self:
        """A model that predicts with these parameters, and that `fit` would start from them.

        `covariances` has the shape of `covariances_` for the `covariance_type` in `parameters`.
        """
        if np.ndim(means) != 2:
            raise ValueError(f"means must be a matrix, but has the shape {np.shape(means)}.")
        model = cls(len(means), **parameters)
        model._validate_params()
        layout = Layout(model.covariance_type, *np.shape(means))
        require_columns(covariances, column_names(means), "covariances")
        if (frame := None if column_names(means) is None else deepcopy(means)) is not None:
            model._input(frame, reset=True)
        weights, means = layout.weights(weights), layout.means(means)
        covariances, factors = layout.covariances(covariances)
        model._store(Mixture(weights, means, covariances, factors), layout)
        model.n_features_in_ = layout.d
        return model.set_params(
            weights_init=weights.copy(),
            means_init=means.copy() if frame is None else frame,
            precisions_init=model.precisions_.copy(),
        )

    def to_sklearn(self) -> Any:
        """The same fitted model as a `sklearn.mixture.GaussianMixture`.

        Its `reg_covar`, which only another fit would use, is a number: the least of `reg_covar_`.
        """
        from sklearn import mixture

        model = self._as_sklearn(mixture.GaussianMixture)
        vars(model).pop("labels_", None)
        floor = vars(model).pop("reg_covar_", mixture.GaussianMixture().reg_covar)
        if not isinstance(self.reg_covar, Real):
            model.reg_covar = float(np.min(floor))
        return model

    @property
    def _layout(self) -> Layout:
        return Layout(self.covariance_type, *np.shape(self.means_))

    @property
    def _n_features_out(self) -> int:
        return len(self.means_)

    def _n_parameters(self) -> int:
        return self._layout.free_parameters

    def _start(
        self,
        em: EM,
        scales: Callable[[], Scales],
        given: dict[str, np.ndarray],
        rng: np.random.Generator,
    ) -> Mixture:
        placed = {name: em.blocks.kernels.to_device(values) for name, values in given.items()}
        if len(placed) == 4:
            return Mixture(**placed)
        start = self._starts[self.init_params](em, scales(), self.n_components, rng)
        return defined(replace(start, **placed))

    def _follow(self, run: Run, em: EM, layout: Layout, restart: int) -> bool:
        def state(change: float) -> MixtureState:
            now = run.mixture
            arrays = now.weights, now.means, now.covariances.reshape(layout.public)
            copies = (em.blocks.kernels.to_host(array).copy() for array in arrays)
            return MixtureState(restart, len(run.lower_bounds), run.lower_bound, change, *copies)

        title = f"Gaussian mixture, start {restart + 1}" if self.verbose else None
        return follow(run.iterate(em, self.tol), self.max_iter, state, self.callback, title)

    def _store(self, mixture: Mixture, layout: Layout, kernels: Kernels | None = None) -> None:
        self.weights_, self.means_ = mixture.weights, mixture.means
        self.covariances_ = mixture.covariances.reshape(layout.public)
        self.precisions_cholesky_ = mixture.factors.reshape(layout.public)
        self.precisions_ = precisions_of(mixture.factors, kernels).reshape(layout.public)

    def _open_fitted(self, X: Any, sample_weight: Any = None) -> tuple[Blocks, Gaussians]:
        data = self._input(X, reset=False)
        layout = Layout(self.covariance_type, len(self.means_), data.shape[1])
        blocks = self._blocks(data, cost.products(layout.work, layout.k), sample_weight)
        require_columns(self.means_, self._fitted_columns, "means_")
        mixture = layout.mixture(self).moved(blocks.kernels.to_device)
        return blocks, mixture.gaussians(blocks.kernels.xp, blocks.arithmetic)

    def _log_likelihood(self, X: Any, sample_weight: Any) -> tuple[float, float]:
        blocks, gaussians = self._open_fitted(X, sample_weight)
        return measure.log_likelihood(blocks, partial(measure.log_densities, gaussians=gaussians))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
