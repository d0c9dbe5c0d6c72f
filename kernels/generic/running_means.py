"""The running means of mini-batch k-means."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastcluster_engine.kernels.runtime.jit import kernel


@dataclass(slots=True)
class RunningMeans:
    """Centres that began at `start` with the weights `prior`, and have been given rows since.

    The sums only grow, so a sparse row changes no more of them than it has values.
    """

    start: np.ndarray
    """(k, d) float64, which is never written to."""
    prior: np.ndarray
    origin: np.ndarray
    """(d,). Zero, but in columns that no row has a zero in. So a large mean costs no digits."""
    unit: bool
    sums: np.ndarray
    """(k, d): each centre's weighted rows, measured from the origin."""
    gained: np.ndarray
    """The weights of those rows."""
    known: np.ndarray | None
    """The centres, unless the sums have changed since they were worked out."""
    packed: Any = None
    """A backend's own form of them."""

    @classmethod
    def at(
        cls, start: np.ndarray, prior: np.ndarray, origin: np.ndarray, unit: bool
    ) -> "RunningMeans":
        return cls(start, prior, origin, unit, np.zeros(start.shape), np.zeros(len(start)), start)

    @property
    def counts(self) -> np.ndarray:
        return self.prior + self.gained

    @property
    def centres(self) -> np.ndarray:
        """Each change makes a new array. With `unit` they are scaled as `prepare` scales a row."""
        if self.known is None:
            self.known = self._blended(self.unit)
        return self.known

    def unscaled(self) -> np.ndarray:
        """The centres, without the scaling of `unit`."""
        return self._blended(False) if self.unit else self.centres

    def _blended(self, unit: bool) -> np.ndarray:
        out = np.empty(self.start.shape)
        _blend(self.start, self.prior, self.origin, self.sums, self.gained, unit, out)
        return out


@kernel
def _blend(
    start: np.ndarray,
    prior: np.ndarray,
    origin: np.ndarray,
    sums: np.ndarray,
    gained: np.ndarray,
    unit: bool,
    out: np.ndarray,
) -> None:
    """A centre with no rows, or with `unit` and rows that cancel out, stays at its start."""
    for c in range(len(start)):
        old, added, new, weight, square = start[c], sums[c], out[c], gained[c], 1.0
        total = prior[c] + weight
        if weight and prior[c]:
            for j in range(len(new)):
                new[j] = old[j] + (added[j] + weight * (origin[j] - old[j])) / total
        elif weight:
            for j in range(len(new)):
                new[j] = origin[j] + added[j] / total
        if weight and unit:
            square = 0.0
            for j in range(len(new)):
                square += new[j] * new[j]
            factor = 1 / math.sqrt(square)
            for j in range(len(new)):
                new[j] *= factor
        if not (weight and square):
            for j in range(len(new)):
                new[j] = old[j]
