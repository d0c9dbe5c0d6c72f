"""A model's centres in the forms that kernels search, kept from one call to the next.

`cluster_centers_` is a plain array, which users may write to through any view. So each call first
compares it with the copy that these forms were made from. They are kept beside the model rather
than in it, and so are never pickled, saved or cloned.
"""

import weakref
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fastcluster_engine.blocks.comparison import identical
from fastcluster_engine.kernels.protocol.distance import Centres
from fastcluster_engine.memory import fits_easily

_KEPT_BYTES = 24
"""Bytes for each value of the centres: a copy, one in float64, and two searches' packed forms."""


@dataclass(frozen=True)
class KeptCentres:
    """Nothing here is overwritten, so a running call or a lazy result may go on using it."""

    shown: np.ndarray
    """A copy of `cluster_centers_`."""
    unit: bool
    values: np.ndarray
    """The float64 centres that it stands for."""
    _prepared: dict[Hashable, Centres] = field(default_factory=dict)

    def prepared(self, search: Hashable) -> Centres:
        """The centres on the host for one kind of search, since each packs them in its own way."""
        return self._prepared.setdefault(search, Centres(self.values, lasting=True))


_kept: dict[int, KeptCentres | None] = {}
"""By the model's `id`, for as long as it lives."""


def kept_centres(
    model: Any,
    shown: np.ndarray,
    unit: bool,
    threads: int | None,
    checked: Callable[[np.ndarray, bool], np.ndarray],
) -> KeptCentres:
    """What is kept for a model whose centres are `shown`. `checked(copy, unit)` makes `values`."""
    shown = shown if shown.dtype.kind == "f" else shown.astype(np.float64)
    kept = _kept.get(id(model))
    if kept is not None and kept.unit == unit and identical(shown, kept.shown, threads):
        return kept
    del kept
    forget_centres(model)
    kept = KeptCentres(shown := shown.copy(), unit, checked(shown, unit))
    if fits_easily(_KEPT_BYTES * shown.size):
        if id(model) not in _kept:
            weakref.finalize(model, _kept.pop, id(model), None)
        _kept[id(model)] = kept
    return kept


def forget_centres(model: Any) -> None:
    """Free what is kept for a model."""
    if id(model) in _kept:
        _kept[id(model)] = None
