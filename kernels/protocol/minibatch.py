"""The kernel of mini-batch k-means."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from fastcluster_engine.kernels.protocol.rows import Array, RowKernels, Rows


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
    sums: Array
    """(k, d): each centre's weighted rows, measured from the origin. A GPU keeps them itself."""
    gained: np.ndarray
    """The weights of those rows."""
    known: np.ndarray | None
    """The centres, unless the sums have changed since `centres_of` worked them out."""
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


class BatchKernels(RowKernels, Protocol):
    """Running means, fed with a backend's rows."""

    def minibatch_update(
        self,
        rows: Rows,
        weights: Array | None,
        numbers: np.ndarray | None,
        batch_weight: float,
        means: RunningMeans,
    ) -> float:
        """Give each of these finite rows to its nearest centre, and return their inertia.

        `numbers` is int64 and may repeat rows, or is None for all. The nearest centre is by the
        deciding distance from the centres that `means` implies. Rows are added one after another,
        as (row - origin) * (weight * batch_weight) with no FMA, so every backend gives the same
        sums. The inertia is right to rounding.
        """
