"""When the centres have stopped moving."""

from dataclasses import dataclass

_MAX_VARIANCE_RATIO, CAPPED_VARIANCE_RATIO = 1e4, 1e2
"""A variance over 10,000 times that within the clusters counts as 100 times that.

These change results.
"""


@dataclass(frozen=True)
class Tolerance:
    """The centres' squared shift that ends a run: `tol` times the columns' mean variance."""

    tol: float
    variance: float = 1.0

    @property
    def shift(self) -> float:
        return self.tol * self.variance

    def given(self, within: float) -> "Tolerance":
        """The tolerance for clusters of this mean variance in each column.

        A fill value such as -99999 inflates the variance until any first iteration is within it.
        """
        inflated = self.variance > _MAX_VARIANCE_RATIO * within
        return Tolerance(self.tol, CAPPED_VARIANCE_RATIO * within) if inflated else self
