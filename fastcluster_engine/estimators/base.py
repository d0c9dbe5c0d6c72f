"""What every front end shares: opening the input on a backend, and seeds."""

from collections.abc import Callable
from copy import copy
from functools import cache, lru_cache, wraps
from inspect import isfunction, signature
from numbers import Integral
from types import NoneType
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import Interval, validate_parameter_constraints
from sklearn.utils.validation import (
    _check_n_features,
    _get_feature_names,
    check_is_fitted,
    validate_data,
)

from fastcluster_engine.backends import dispatching, plain, usable_here
from fastcluster_engine.blocks.inputs import Input, as_input, is_sparse
from fastcluster_engine.blocks.outputs import on_host
from fastcluster_engine.blocks.protocol import Blocks
from fastcluster_engine.gpu.call import rewindable
from fastcluster_engine.gpu.cost import Workload

BACKEND_CONSTRAINTS: dict[str, Any] = {
    "backend": [str],
    "n_threads": [Interval(Integral, 1, None, closed="left"), None],
}
PROGRESS_CONSTRAINTS: dict[str, Any] = {"callback": [callable, None], "verbose": ["verbose"]}
_NAMES_SHOWN = 10
_PACKAGE = "fastcluster_engine."
_SCALARS = {int, float, str, bool, NoneType}


def generator(random_state: Any) -> np.random.Generator:
    """A generator seeded as scikit-learn's `random_state` says."""
    if isinstance(random_state, Integral):
        return np.random.default_rng(int(random_state))
    if isinstance(random_state, np.random.Generator):
        return rewindable(random_state)
    # Drawing an array would let a fork in while NumPy's global state is locked.
    state = rewindable(check_random_state(random_state))
    return np.random.default_rng([state.randint(2**31) for _ in range(4)])


def _fitting(fit: Callable[..., Any]) -> Callable[..., Any]:
    """Make a fit all or nothing: half of one would hold new columns beside old centres."""
    # A user's subclass may fit other rows than it is given.
    rechecks = fit.__name__ in ("fit", "partial_fit") and fit.__module__.startswith(_PACKAGE)

    @wraps(fit)
    def call(self: Any, *arguments: Any, **options: Any) -> Any:
        before = vars(self).copy()
        for name in self._get_param_names():
            if isinstance(before[name], np.generic):
                setattr(self, name, plain(before[name]))
        try:
            result = fit(self, *arguments, **options)
            if rechecks and getattr(self, "backend_", "").startswith("cuda"):
                from fastcluster_engine.estimators.recheck import recheck_labels

                recheck_labels(self, arguments[0] if arguments else options["X"])
            return result
        except BaseException:
            self.__dict__ = before
            raise

    return call


def _require_valid(kind: Any, name: str, value: Any) -> None:
    validate_parameter_constraints(kind._parameter_constraints, {name: value}, kind.__name__)


_require_valid_once = lru_cache(256, typed=True)(_require_valid)


class Estimator(BaseEstimator):
    """An estimator that computes on a backend."""

    _parameter_constraints: ClassVar[dict[str, Any]]
    backend: str
    n_threads: int | None

    def __init_subclass__(cls, **options: Any) -> None:
        for name, method in list(vars(cls).items()):
            if isfunction(method) and name[0] != "_" and "X" in signature(method).parameters:
                setattr(cls, name, dispatching(_fitting(method) if "fit" in name else method))
        super().__init_subclass__(**options)

    @classmethod
    @cache
    def _get_param_names(cls) -> list[str]:
        return super()._get_param_names()  # Inspecting the signature costs much of a small fit.

    def _validate_params(self) -> None:
        for name in self._get_param_names():
            value = getattr(self, name)
            check: Any = _require_valid_once if type(value) in _SCALARS else _require_valid
            check(type(self), name, value)

    def __getstate__(self) -> dict[str, Any]:
        return {name: on_host(value) for name, value in super().__getstate__().items()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "n_features_in_" in state:  # An unfitted estimator keeps the backend that it names.
            self.backend = usable_here(self.backend)

    def _input(self, X: Any, *, reset: bool) -> Input:
        """Check the shape of `X`, and record its columns or hold it to the recorded ones."""
        width = None if reset else getattr(self, "n_features_in_", None)
        if not reset and width is None:
            check_is_fitted(self)
        if type(X) is np.ndarray and not hasattr(self, "feature_names_in_"):
            # Looking for names costs more than a small predict.
            if (data := as_input(X)).shape[1] != width:
                _check_n_features(self, X, reset)
            return data
        data = as_input(X, is_sparse(X) and self.__sklearn_tags__().input_tags.sparse)
        described = data.described(X)
        if not reset:
            self._require_order(described)
        validate_data(self, described, reset=reset, skip_check_array=True)
        return data

    def _require_order(self, X: Any) -> None:
        """scikit-learn refuses reordered columns too, but without naming them."""
        if hasattr(self, "feature_names_in_") and (names := _get_feature_names(X)) is not None:
            fitted, given = self.feature_names_in_.tolist(), names.tolist()
            if fitted != given and sorted(fitted) == sorted(given):
                moved = [pair for pair in zip(fitted, given, strict=True) if pair[0] != pair[1]]
                expected, found = map(list, zip(*moved[:_NAMES_SHOWN], strict=True))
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
