"""After a fit on a GPU, a few dozen of its labels are worked out again on the host.

The self-check tries kernels on small rows of its own. This sees the user's rows at their full size,
so it also covers their way to the card, and a card that fails only under load.
"""

from typing import Any

import numpy as np

from fastcluster_engine.backends import card_named
from fastcluster_engine.blocks.inputs import as_input
from fastcluster_engine.blocks.outputs import is_lazy, on_host
from fastcluster_engine.gpu.checked import condemn
from fastcluster_engine.kernels.protocol.rows import unit_rows

_ROWS = 48
_DENSITY_ROUNDING = 1e-3
"""More than a log density in float32 loses, as a share of its size."""
_ROUNDING = 1e-9
"""More than a float64 product of two vectors loses, as a share of their squared lengths."""


def recheck_labels(model: Any, X: Any) -> None:
    """Raise WrongResultError unless `labels_` is what the host predicts, for evenly spaced rows.

    Lazy labels have not been computed yet, and those of a tree or within size limits are not
    predictions.
    """
    fitted, labels = vars(model), getattr(model, "labels_", None)
    if labels is None or is_lazy(labels) or not fitted.keys() & {"cluster_centers_", "means_"}:
        return
    if getattr(model, "_limits_sizes", False):
        return
    numbers = np.unique(np.linspace(0, len(labels) - 1, _ROWS).astype(np.int64))
    rows, twin = as_input(X, allow_sparse=True).sample(numbers), _on_reference(model)
    if getattr(model, "metric", None) == "cosine":  # A row of zeros has no nearest centre.
        numbers, rows = numbers[rows.any(axis=1)], rows[rows.any(axis=1)]
    if not len(numbers):
        return
    found = on_host(labels[numbers.tolist()])
    if "means_" in fitted:
        right = _is_likeliest(twin, rows, found)
    elif "bisecting_strategy" in fitted:
        right = found == twin.predict(rows)
    else:
        right = found == _nearest(twin, rows)
    if not right.all():
        fault = f"gave row {numbers[right.argmin()]:,} another label than the CPU does"
        raise condemn(card_named(model.backend_), fault)


def _on_reference(model: Any) -> Any:
    """The same model on the NumPy backend, without what a user's subclass does to its rows."""
    ours = (k for k in type(model).__mro__ if k.__module__.startswith("fastcluster_engine."))
    twin: Any = object.__new__(next(ours))
    vars(twin).update(vars(model), backend="reference")
    vars(twin).pop("feature_names_in_", None)
    return twin


def _is_likeliest(twin: Any, rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Whether each label's responsibility is at least half of the greatest, after rounding."""
    shares, errors = twin.predict_proba(rows), _DENSITY_ROUNDING * np.abs(twin.score_samples(rows))
    chosen = labels[:, None] == np.arange(shares.shape[1])
    return (shares * chosen).sum(axis=1) >= shares.max(axis=1) / 2 * np.exp(-errors)


def _nearest(twin: Any, rows: np.ndarray) -> np.ndarray:
    """`predict`, among the centres that one matrix product cannot rule out.

    With thousands of centres, the reference alone would take as long as the fit.
    """
    x = unit_rows(rows) if twin.metric == "cosine" else rows
    origin = np.median(x, axis=0)
    x, centres = x - origin, twin.cluster_centers_ - origin
    lengths = np.einsum("ij,ij->i", centres, centres)
    scores = lengths - 2 * x @ centres.T
    errors = _ROUNDING * (lengths + np.einsum("ij,ij->i", x, x)[:, None])
    ruled_out = scores - errors > (scores + errors).min(axis=1, keepdims=True)
    kept = np.flatnonzero(~ruled_out.all(axis=0))
    twin.cluster_centers_ = twin.cluster_centers_[kept]
    return np.append(kept, -1)[twin.predict(rows)]
