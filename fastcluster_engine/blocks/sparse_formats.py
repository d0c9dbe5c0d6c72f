"""Refusing malformed sparse matrices. SciPy's conversions would write out of bounds."""

from typing import Any, NoReturn

import numpy as np

_FARTHEST_OFFSET = 2**30
"""A diagonal may lie outside its matrix, but SciPy narrows the offsets to int32 unchecked."""


def require_convertible(X: Any) -> None:
    """Raise ValueError unless SciPy can safely make CSR of `X`. That CSR is yet to be checked."""
    n, d = X.shape
    if X.format == "csr":  # It is shared, not converted.
        _require_integers(X, indptr=X.indptr, indices=X.indices)
    elif X.format == "csc":
        require_compressed(X, d, n)
    elif X.format == "bsr":
        if X.data.ndim != 3 or 0 in X.data.shape[1:] or n % X.blocksize[0] or d % X.blocksize[1]:
            _refuse(X, f"blocks of shape {X.data.shape[1:]} do not tile it")
        require_compressed(X, n // X.blocksize[0], d // X.blocksize[1])
    elif X.format == "coo":
        _require_integers(X, row=X.row, col=X.col)
        if not X.row.shape == X.col.shape == X.data.shape:
            _refuse(X, "row, col and data differ in length")
        _require_below(X, "row indices", X.row, n)
        _require_below(X, "column indices", X.col, d)
    elif X.format == "dia":
        _require_integers(X, offsets=X.offsets)
        if X.data.ndim != 2 or not len(X.data) == len(X.offsets) == len(np.unique(X.offsets)):
            _refuse(X, "each row of data must have an offset of its own")
        if abs(X.offsets.astype(float)).max(initial=0) > max(n, d, _FARTHEST_OFFSET):
            _refuse(X, "an offset lies far outside it")
    elif X.format == "lil":
        if len(X.rows) != n or list(map(len, X.rows)) != list(map(len, X.data)):
            _refuse(X, "rows and data must have lists of equal length for each row")
        ends = [end(columns) for columns in X.rows if columns for end in (min, max)]
        _require_below(X, "column indices", np.array(ends), d)


def require_compressed(X: Any, lines: int, width: int) -> None:
    """Raise ValueError unless `X.indptr` cuts `X.indices` into `lines` runs, all below `width`."""
    _require_integers(X, indptr=X.indptr, indices=X.indices)
    starts, axes = X.indptr, 3 if X.format == "bsr" else 1
    if X.data.ndim != axes or len(X.data) != len(X.indices):
        _refuse(X, "indices and data differ in length")
    if len(starts) != lines + 1 or starts[0] != 0 or starts[-1] > len(X.indices):
        _refuse(X, f"indptr must have {lines + 1} entries, from 0 to at most {len(X.indices)}")
    if (starts[1:] < starts[:-1]).any():
        _refuse(X, "indptr must be a non-decreasing sequence")
    _require_below(X, "indices", X.indices[: starts[-1]], width)


def _require_integers(X: Any, **arrays: Any) -> None:
    for name, array in arrays.items():
        if not (isinstance(array, np.ndarray) and array.ndim == 1 and array.dtype.kind in "iu"):
            _refuse(X, f"{name} must be a one-dimensional array of integers")


def _require_below(X: Any, name: str, indices: np.ndarray, limit: int) -> None:
    if len(indices) and not 0 <= indices.min() <= indices.max() < limit:
        found = f"{indices.min()} to {indices.max()}"
        _refuse(X, f"{name} must be < {limit} and >= 0, but run from {found}")


def _refuse(X: Any, reason: str) -> NoReturn:
    raise ValueError(f"The {X.format.upper()} matrix of shape {X.shape} is malformed: {reason}.")
