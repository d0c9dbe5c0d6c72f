"""The principal component analysis estimator."""

from dataclasses import replace
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from fastcluster_engine.algorithms.linalg.bases import orient
from fastcluster_engine.algorithms.mixture.model import log_likelihood
from fastcluster_engine.algorithms.pca.choice import SOLVERS, solve
from fastcluster_engine.algorithms.pca.counting import likeliest_rank
from fastcluster_engine.algorithms.pca.direct import from_moments
from fastcluster_engine.algorithms.pca.matrices import require_axes, require_room
from fastcluster_engine.algorithms.pca.passes import checked_moments
from fastcluster_engine.algorithms.pca.probabilistic import Gaussian
from fastcluster_engine.algorithms.pca.problem import Request, Solution
from fastcluster_engine.algorithms.pca.projection import Projection
from fastcluster_engine.backends import dispatching
from fastcluster_engine.blocks.inputs import as_input
from fastcluster_engine.blocks.protocol import Blocks, PerRow
from fastcluster_engine.estimators.base import (
    BACKEND_CONSTRAINTS,
    Estimator,
    all_or_nothing,
    fitting,
    generator,
)
from fastcluster_engine.estimators.checks import (
    column_names,
    require_columns,
    require_finite,
    require_result_memory,
)
from fastcluster_engine.estimators.sklearn_private import (
    NON_NEGATIVE,
    NON_NEGATIVE_INTEGER,
    POSITIVE_INTEGER,
    Interval,
    RealNotInt,
    StrOptions,
)
from fastcluster_engine.gpu import cost
from fastcluster_engine.kernels.protocol.moments import Moments
from fastcluster_engine.kernels.runtime.blas import uses_blas


@uses_blas
class PCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """Principal component analysis: a drop-in for `sklearn.decomposition.PCA`.

    Parameters
    ----------
    n_components : int, float in (0, 1), "mle" or None
        A count, a share of the variance to pass, Minka's estimate, or by default all of them. "mle"
        gives the rank of rows that have null components, and does not depend on the scale of X.
    copy, power_iteration_normalizer
        Accepted and without effect: X is never changed, and every iterate is orthonormalised.
    whiten : bool, default=False
        Scale the scores to unit variance. Those of a component that is only rounding are zero.
    svd_solver : {"auto", "covariance_eigh", "gram", "randomized", "arpack", "full"}
        The default, "auto", takes the cheapest, and an iterative one only where scikit-learn would.
        "randomized" and "arpack" give way to an exact solver where they would save nothing. Each
        makes further passes for components that are too small beside the first for it to resolve at
        once.
    tol : float, default=0.0
        For "arpack": the residual wanted, as a share of each eigenvalue. Zero means very small.
    iterated_power : int or "auto"
        For "randomized": be at least as accurate as this many power iterations.
    n_oversamples : int, default=10
        For "randomized": the fewest vectors to iterate beyond `n_components`.
    random_state : int, RandomState, Generator or None
        Seeds the iterative solvers. None gives the same result on every run.
    standardize : bool, default=False
        Scale each column to unit variance first, as `StandardScaler` does. `inverse_transform` and
        `score` stay in the units of X.
    backend : {"auto", "cpu", "cuda", "cuda:N", "reference"}, default="auto"
        Where to compute. "auto" takes a GPU if the rows are on one, or if it should be faster.
    n_threads : int, optional
        The most CPU threads to use. By default, every core that this process may use.

    Attributes
    ----------
    components_ : float64 ndarray of shape (n_components, n_features)
        Orthonormal rows, in each of which the entry of largest magnitude is positive.
    explained_variance_, explained_variance_ratio_ : ndarray of shape (n_components,)
        The variance along each component, and its share of the total.
    singular_values_ : ndarray of shape (n_components,)
        Those of the centred rows.
    mean_ : ndarray of shape (n_features,)
        Each column's mean.
    n_components_, n_samples_ : int
        The number of components that were kept, and of rows that were fitted.
    n_features_in_, feature_names_in_
        The number of columns in the fit, and their names if a frame gave them as strings.
    noise_variance_ : float
        The mean variance of the n_features - n_components directions that are left out.
    scale_ : ndarray of shape (n_features,)
        What each column is divided by: ones without `standardize`.
    resolution_ : ndarray of shape (n_components,)
        The variance of each component that rounding the rows could explain. A component within it
        counts as null.
    scatter_ : ndarray of shape (n_features, n_features) or None
        The sums of products of deviations from `mean_`, if the solver formed them.
    svd_solver_, backend_ : str
        The solver and the backend that the fit ran on.

    Notes
    -----
    Components are orthonormal to 1e-12. A variance that float64 cannot tell from zero is zero, and
    so may be one that is within `resolution_` and below 6e-8 of every column's. One row, or equal
    rows, give zero variances. Among equal variances the choice of components is arbitrary. The
    variance of a small difference between large columns has a relative error of about 1e-15 times
    their spread over that of the difference.

    `score`, `score_samples`, `get_covariance` and `get_precision` describe the Gaussian of Tipping
    and Bishop's probabilistic PCA, and need dense rows. It has `explained_variance_` along the
    components, and `noise_variance_` in every other direction. If X has no variance outside its
    non-null components, the model is singular, and follows `scipy.stats.multivariate_normal` with
    `allow_singular=True`. To score any row, fit fewer components than the rank.

    `whiten` does not change that Gaussian. It does in scikit-learn, so set `whiten=False` on the
    result of `to_sklearn` to get these scores. A whitened model saved by release 0.1 scores as it
    did then, until `set_params(whiten=False)` or a new fit.

    Ctrl-C cannot stop LAPACK. A factorisation of more than about 1,300 columns then ends on a
    thread of its own, and the process waits for it before it exits.

    Examples
    --------
    >>> from fastcluster_engine import PCA
    >>> PCA(1).fit([[0, 0], [3, 4], [6, 8]]).components_.round(3).tolist()
    [[0.6, 0.8]]
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "n_components": [
            NON_NEGATIVE_INTEGER,
            Interval(RealNotInt, 0, 1, closed="neither"),
            StrOptions({"mle"}),
            None,
        ],
        "copy": ["boolean"],
        "whiten": ["boolean"],
        "svd_solver": [StrOptions({"auto", *SOLVERS})],
        "tol": [NON_NEGATIVE],
        "iterated_power": [StrOptions({"auto"}), NON_NEGATIVE_INTEGER],
        "n_oversamples": [POSITIVE_INTEGER],
        "power_iteration_normalizer": [StrOptions({"auto", "QR", "LU", "none"})],
        "random_state": ["random_state", np.random.Generator],
        "standardize": ["boolean"],
        **BACKEND_CONSTRAINTS,
    }

    scatter_: np.ndarray | None
    mean_: np.ndarray
    n_samples_: int
    _whitening_scales_density: bool

    def __init__(
        self,
        n_components: int | float | str | None = None,
        *,
        copy: bool = True,
        whiten: bool = False,
        svd_solver: str = "auto",
        tol: float = 0.0,
        iterated_power: int | str = "auto",
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
        random_state: Any = None,
        standardize: bool = False,
        backend: str = "auto",
        n_threads: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.copy = copy
        self.whiten = whiten
        self.svd_solver = svd_solver
        self.tol = tol
        self.iterated_power = iterated_power
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer
        self.random_state = random_state
        self.standardize = standardize
        self.backend = backend
        self.n_threads = n_threads

    @fitting
    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the components of the rows of `X`, of shape (n_samples, n_features)."""
        self._fit(X)
        return self

    @all_or_nothing
    def fit_transform(self, X: Any, y: Any = None) -> PerRow:
        """Fit, and return the rows' scores."""
        blocks = self._fit(X)
        require_result_memory(X, blocks, self._n_features_out)
        return self._projection.scores(blocks)

    @fitting
    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Add rows. The result is that of `fit` on all rows so far, by "covariance_eigh".

        Until there are as many rows as `n_components`, there are only as many components as rows.
        """
        self._validate_params()
        first = not hasattr(self, "scatter_")
        data = self._input(X, reset=first)
        n, d = data.shape[0] + (0 if first else self.n_samples_), data.shape[1]
        request = self._request((max(n, d), d), "covariance_eigh")
        lacks_scatter = not first and self.scatter_ is None
        if self.svd_solver not in ("auto", "covariance_eigh") or lacks_scatter:
            raise ValueError(
                "partial_fit adds to the scatter that only svd_solver='covariance_eigh' forms. "
                "Start with partial_fit and the default solver, or fit with that one."
            )
        blocks = self._blocks(data, cost.products(d / 2))
        require_room("covariance_eigh", d, d)
        moments = checked_moments(blocks)
        if not first and self.scatter_ is not None:
            require_finite(mean_=self.mean_, scatter_=self.scatter_)
            count = np.array([float(self.n_samples_)])
            moments = Moments(count, self.mean_[None], self.scatter_[None]).merge(moments)
        if isinstance(request.n_components, int):
            request = replace(request, n_components=min(request.n_components, n))
        return self._store(from_moments(blocks.kernels, moments, request), blocks)

    @dispatching
    def transform(self, X: Any) -> PerRow:
        """The rows' scores, of shape (n_samples, n_components); float32 for float32 rows."""
        blocks = self._blocks(self._input(X, reset=False), cost.transform(self._n_features_out))
        self._require_finite()
        require_result_memory(X, blocks, self._n_features_out)
        return self._projection.scores(blocks)

    @dispatching
    def inverse_transform(self, X: Any) -> PerRow:
        """The rows, in the span of the components, whose scores are `X`."""
        check_is_fitted(self)
        data, (k, d) = as_input(X), self.components_.shape
        if data.shape[1] != k:
            raise ValueError(f"X has {data.shape[1]} columns, but PCA has {k} components.")
        self._require_finite()
        if (given := column_names(X)) and set(given) == set(ours := self.get_feature_names_out()):
            require_columns(X, ours, "X")
        require_result_memory(X, blocks := self._blocks(data, cost.transform(d)), d)
        return self._projection.restored(blocks)

    @dispatching
    def score_samples(self, X: Any) -> PerRow:
        """Each row's float64 log density under probabilistic PCA (Tipping and Bishop).

        A singular model has a density within the span of its components, and gives -inf outside it.
        """
        blocks = self._dense_blocks(X)
        return blocks.map(self._gaussian.log_density(blocks))

    @dispatching
    def score(self, X: Any, y: Any = None) -> float:
        """The mean of `score_samples`."""
        blocks = self._dense_blocks(X)
        total, count = log_likelihood(blocks, self._gaussian.log_density(blocks))
        return total / count

    def get_covariance(self) -> np.ndarray:
        """The model's covariance, in the units of X. It does not depend on `whiten`."""
        check_is_fitted(self)
        return self._gaussian.covariance()

    def get_precision(self) -> np.ndarray:
        """The inverse of `get_covariance`, or its pseudo-inverse if that is singular."""
        check_is_fitted(self)
        return self._gaussian.precision()

    def to_sklearn(self) -> Any:
        """The same fitted model as a `sklearn.decomposition.PCA`."""
        from sklearn import decomposition

        if self.standardize:
            raise ValueError("scikit-learn's PCA has no standardize=True.")
        model = self._as_sklearn(decomposition.PCA)
        for name in ("scale_", "resolution_", "scatter_", "svd_solver_"):
            delattr(model, name)
        return model.set_params(svd_solver=self.svd_solver.replace("gram", "full"))

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    @property
    def _projection(self) -> Projection:
        return Projection(
            mean=self.mean_,
            scale=self.scale_,
            components=self.components_,
            variances=self.explained_variance_,
            resolution=self.resolution_,
            whiten=self.whiten,
        )

    @property
    def _gaussian(self) -> Gaussian:
        variances, noise = self.explained_variance_, self.noise_variance_
        real = variances > (noise or self.resolution_)
        if self.whiten and self._whitening_scales_density:
            variances = (variances - noise) * variances + noise
        return Gaussian(
            mean=self.mean_,
            scale=self.scale_,
            axes=self.components_[real],
            variances=variances[real],
            noise=noise,
            resolution=self.resolution_[real],
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "components_" in state:
            # The first release saved no such flag. Its whitened models must score as they did.
            self.__dict__.setdefault("_whitening_scales_density", self.whiten)

    def _fit(self, X: Any) -> Blocks:
        self._validate_params()
        data = self._input(X, reset=True)
        stored = data.data.nnz if sparse.issparse(data.data) else None
        solver = "arpack" if self.svd_solver == "auto" and stored is not None else self.svd_solver
        request = self._request(data.shape, solver)
        if isinstance(request.n_components, int):
            require_axes(request.n_components, data.shape[1], copies=1 if stored is None else 2)
        blocks = self._blocks(data, cost.products(min(data.shape) / 2))
        self._store(solve(blocks, request, stored), blocks)
        return blocks

    def _request(self, shape: tuple[int, int], solver: str) -> Request:
        wanted: Any = self.n_components
        rank, least = min(shape), int(solver in ("arpack", "randomized"))
        if wanted is None:
            wanted = max(rank - (solver == "arpack"), 1)
        if isinstance(wanted, Integral):
            wanted = int(wanted)
            if not least <= wanted <= rank:
                raise ValueError(
                    f"n_components={wanted} must be between {least} and min(n_samples, n_features)"
                    f"={rank} with svd_solver={solver!r}"
                )
        elif wanted == "mle" and shape[0] < shape[1]:
            raise ValueError("n_components='mle' is only supported if n_samples >= n_features")
        return Request(
            n_components=wanted,
            svd_solver=self.svd_solver,
            standardize=self.standardize,
            tol=self.tol,
            iterated_power=self.iterated_power,
            n_oversamples=self.n_oversamples,
            make_rng=lambda: generator(0 if self.random_state is None else self.random_state),
        )

    def _store(self, solution: Solution, blocks: Blocks) -> Self:
        spectrum, columns = solution.spectrum, solution.spectrum.columns
        if self.n_components == "mle":
            spectrum = spectrum.leading(likeliest_rank(spectrum, blocks.dtype))
        axes, kept, freedom = spectrum.axes, spectrum.values, max(columns.count - 1, 1)
        orient(axes)
        self.components_, self.n_components_ = axes, len(axes)
        self.mean_, self.scale_, self.n_samples_ = columns.mean, columns.scale, columns.count
        self.explained_variance_ = kept / freedom
        self.explained_variance_ratio_ = kept / (columns.total or 1)
        self.singular_values_ = np.sqrt(kept)
        self.noise_variance_ = spectrum.noise(blocks.dtype) / freedom
        self.resolution_ = spectrum.along_axes(columns.input_rounding(blocks.dtype)) / freedom
        self._whitening_scales_density = False
        self.scatter_ = None if solution.moments is None else solution.moments.scatter[0]
        self.svd_solver_, self.backend_ = solution.solver, blocks.kernels.name
        return self

    def _dense_blocks(self, X: Any) -> Blocks:
        data = self._input(X, reset=False)
        if sparse.issparse(data.data):
            raise TypeError("PCA cannot score sparse rows. Convert them with X.toarray().")
        self._require_finite()
        return self._blocks(data, cost.products(data.shape[1] / 2))

    def _require_finite(self) -> None:
        names = "mean_", "scale_", "components_", "explained_variance_", "noise_variance_"
        require_finite(**{name: getattr(self, name) for name in (*names, "resolution_")})

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        tags.input_tags.sparse = True
        return tags
