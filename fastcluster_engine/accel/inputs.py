"""What the engine takes from a call that was meant for scikit-learn or SciPy."""

from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

_DIAGONAL_SHARE = 1e-4
"""Looser than either library's test of whether a square matrix has a diagonal of zeros."""


class Unsupported(ValueError):
    """The engine would not do what the original does. The message says why."""


def require(condition: Any, otherwise: str) -> None:
    if not condition:
        raise Unsupported(otherwise)


def shape_of(X: Any) -> tuple[int, float]:
    """The rows of a value in memory, and the values stored in each: 0 if it is flat."""
    if isinstance(X, list | tuple):
        return len(X), len(X[0]) if X and isinstance(X[0], list | tuple | np.ndarray) else 0
    known = isinstance(X, np.ndarray) or sparse.issparse(X) or hasattr(X, "to_numpy")
    shape: Any = getattr(X, "shape", ()) if known else ()
    require(shape and isinstance(shape[0], Integral), f"the input is a {type(X).__name__}")
    if sparse.issparse(X):
        return shape[0], X.nnz / max(shape[0], 1)
    return shape[0], shape[1] if len(shape) > 1 else 0


def rows(X: Any, model: Any = None, **options: Any) -> Any:
    """`X` as scikit-learn converts it, for `model` if there is one.

    NaN and infinity are left for the engine to find, which saves a pass.
    """
    options = {"dtype": [np.float64, np.float32], "ensure_all_finite": False, **options}
    try:
        return check_array(X, **options) if model is None else validate_data(model, X, **options)
    except TypeError as error:
        raise Unsupported(str(error)) from None


def labels_of(given: Any) -> np.ndarray:
    """Labels that both libraries read alike, and that neither warns of."""
    values = np.asarray(given)
    text = values.dtype == object and set(map(type, values.flat)) == {str}
    plain = values.ndim == 1 and values.size and (text or values.dtype.kind in "biuU")
    require(plain and not np.ma.isMaskedArray(given), "the labels are not integers or strings")
    return values


def require_observations(X: np.ndarray) -> None:
    """Leave the original to warn of rows that may be a matrix of distances."""
    if X.ndim == 2 and X.shape[0] == X.shape[1]:
        slack = _DIAGONAL_SHARE * max(float(X.max()), _DIAGONAL_SHARE)
        require(X.diagonal().max() > slack or X.min() < -slack, "the rows look like distances")
