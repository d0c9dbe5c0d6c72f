"""What every estimator shares: opening its input on a backend, seeds, and method decorators.

Each public method that takes `X` has one decorator: `fitting` on `fit` and `partial_fit`,
`all_or_nothing` on those that call a fit, and `backends.dispatching` on the rest.
"""

from collections import Counter
from collections.abc import Callable
from copy import copy
from functools import wraps
from numbers import Integral
from typing import Any, ClassVar, TypeVar, cast

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from fastcluster_engine.backends import as_python, dispatching, usable_here
from fastcluster_engine.blocks.inputs import Input, as_input, is_sparse
from fastcluster_engine.blocks.outputs import on_host
from fastcluster_engine.blocks.protocol import Blocks
from fastcluster_engine.estimators.checks import column_labels, differences
from fastcluster_engine.estimators.sklearn_private import POSITIVE_INTEGER
from fastcluster_engine.gpu.call import rewindable
from fastcluster_engine.gpu.cost import Workload

Method = TypeVar("Method", bound=Callable[..., Any])

BACKEND_CONSTRAINTS: dict[str, Any] = {
    "backend": [str],
    "n_threads": [POSITIVE_INTEGER, None],
}
PROGRESS_CONSTRAINTS: dict[str, Any] = {"callback": [callable, None], "verbose": ["verbose"]}


def generator(random_state: Any) -> np.random.Generator:
    """A generator seeded as scikit-learn's `random_state` says."""
    if isinstance(random_state, Integral):
        return np.random.default_rng(int(random_state))
    if isinstance(random_state, np.random.Generator):
        return rewindable(random_state)
    # Drawing an array would let a fork in while NumPy's global state is locked.
    state = rewindable(check_random_state(random_state))
    return np.random.default_rng([state.randint(2**31) for _ in range(4)])


def all_or_nothing(method: Method) -> Method:
    """`dispatching`, for a method that changes the model. If it fails, the model is as it was.

    Half of a fit would hold new columns beside old centres.
    """

    @wraps(method)
    def call(self: Any, *arguments: Any, **options: Any) -> Any:
        before = vars(self).copy()
        for name, value in self.get_params(deep=False).items():
            if isinstance(value, np.generic):
                setattr(self, name, as_python(value))
        try:
            return method(self, *arguments, **options)
        except BaseException:
            self.__dict__ = before
            raise

    return cast(Method, dispatching(call))


def fitting(fit: Method) -> Method:
    """`all_or_nothing`, and after a fit on a GPU a recheck of some labels on the host."""

    @wraps(fit)
    def call(self: Any, X: Any, *arguments: Any, **options: Any) -> Any:
        result = fit(self, X, *arguments, **options)
        if getattr(self, "backend_", "").startswith("cuda"):
            from fastcluster_engine.estimators.recheck import recheck_labels

            recheck_labels(self, X)
        return result

    return cast(Method, all_or_nothing(call))


class Estimator(BaseEstimator):
    """An estimator that computes on a backend."""

    _parameter_constraints: ClassVar[dict[str, Any]]
    backend: str
    n_threads: int | None

    def __getstate__(self) -> dict[str, Any]:
        return {name: on_host(value) for name, value in super().__getstate__().items()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "n_features_in_" in state:  # An unfitted estimator keeps the backend that it names.
            self.backend = usable_here(self.backend)

    @property
    def _fitted_columns(self) -> list[Any] | None:
        """The `column_labels` of the frame that was fitted on. None if it was no frame."""
        if hasattr(self, "feature_names_in_"):
            return list(self.feature_names_in_)
        return getattr(self, "_column_labels", None)

    def _input(self, X: Any, *, reset: bool) -> Input:
        """Check the shape of `X`, and record its columns or hold it to the recorded ones."""
        width = None if reset else getattr(self, "n_features_in_", None)
        if not reset and width is None:
            check_is_fitted(self)
        unnamed = type(X) is np.ndarray and not hasattr(self, "feature_names_in_")
        if unnamed and X.shape[1:] == (width,):
            return as_input(X)  # scikit-learn's checks cost more than predicting one row.
        data = as_input(X, is_sparse(X) and self.__sklearn_tags__().input_tags.sparse)
        described = data.described(X)
        labels = column_labels(described)
        if not reset:
            self._require_order(labels)
        validate_data(self, described, reset=reset, skip_check_array=True)
        if reset:
            self.__dict__.pop("_column_labels", None)
            if labels is not None and not hasattr(self, "feature_names_in_"):
                self._column_labels = labels  # scikit-learn records only strings.
        return data if reset else data.for_one_pass()

    def _require_order(self, given: list[Any] | None) -> None:
        """Refuse the fit's columns in another order, naming those that moved."""
        if given is None or (fitted := self._fitted_columns) is None:
            return
        if fitted != given and Counter(fitted) == Counter(given):
            expected, found = differences(fitted, given)
            raise ValueError(
                "The feature names should match those that were passed during fit.\n"
                "Feature names must be in the same order as they were in fit.\n"
                f"Where the fit had {expected}, X has {found}."
            )

    def _blocks(
        self, data: Input, job: Workload, sample_weight: Any = None, unit: bool = False
    ) -> Blocks:
        """The rows on the backend that suits the job."""
        return data.open(self.backend, self.n_threads, job, sample_weight, unit)

    def _as_sklearn(self, kind: type) -> Any:
        """An estimator of scikit-learn's `kind`, with copies of our parameters and attributes."""
        check_is_fitted(self)
        model = kind()
        model.set_params(**{name: copy(getattr(self, name)) for name in model.get_params()})
        for name, value in vars(self).items():
            if name.endswith("_") and name != "backend_":
                setattr(model, name, copy(on_host(value)))
        return model
