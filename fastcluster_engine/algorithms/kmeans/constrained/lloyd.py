"""Lloyd's algorithm, in which each assignment is the cheapest within limits on the sizes."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from fastcluster_engine.algorithms.kmeans.clusters import sum_rows
from fastcluster_engine.algorithms.kmeans.constrained.assignment import assign
from fastcluster_engine.algorithms.kmeans.constrained.candidates import Costs
from fastcluster_engine.algorithms.kmeans.constrained.supplies import Limits, Supplies
from fastcluster_engine.algorithms.kmeans.lloyd import Clustering, Lloyd, Step
from fastcluster_engine.algorithms.kmeans.tolerance import Tolerance
from fastcluster_engine.blocks.protocol import Block, Blocks
from fastcluster_engine.kernels.fixed_point import FixedPoint
from fastcluster_engine.kernels.protocol.distance import Centres
from fastcluster_engine.kernels.protocol.kmeans import Means, Sums
from fastcluster_engine.kernels.protocol.rows import Array
from fastcluster_engine.memory import require_memory

_BYTES_PER_ROW = 400
"""About what an assignment holds on the host."""


@dataclass(frozen=True)
class Sizes:
    """Limits on the clusters' sizes, and the rows that count towards them: those with weight."""

    limits: Limits
    supplies: Supplies
    members: np.ndarray
    """The number of each copy of each supply."""

    @classmethod
    def of(cls, blocks: Blocks, k: int, least: int | None, most: int | None) -> "Sizes":
        """One pass. Raises ValueError for limits that cannot be met."""
        n = blocks.shape[0]
        instead = "Limit the sizes within a few coarse clusters, one at a time."
        require_memory(_BYTES_PER_ROW * n, f"Limiting the sizes of clusters of {n:,} rows", instead)
        supplies, members = Supplies.of(blocks, k)
        rows = "rows" if len(members) == n else "rows of weight above zero"
        require_feasible(least, most, len(members), k, rows=rows)
        return cls(Limits(least or 0, min(most or n, n)), supplies, members)

    def for_sample(self, sample: Blocks) -> "Sizes":
        """The same shares of a sample of the rows."""
        supplies, members = Supplies.of(sample, self.supplies.k)
        return Sizes(self.limits.scaled(self.supplies, supplies.total), supplies, members)


def require_feasible(
    least: int | None,
    most: int | None,
    n: int,
    k: int,
    names: tuple[str, str] = ("size_min=", "size_max="),
    rows: str = "rows",
) -> None:
    """Refuse limits within which `k` clusters cannot hold `n` rows."""
    if least is not None and least * k > n:
        raise ValueError(
            f"{k:,} clusters of {names[0]}{least} need {least * k:,} {rows}, and there are {n:,}: "
            f"it can be {n // k} at most."
        )
    if most is not None and most * k < n:
        raise ValueError(
            f"{k:,} clusters of {names[1]}{most} hold {most * k:,} {rows}, and there are {n:,}: "
            f"it must be {-(-n // k)} at least."
        )


class ConstrainedLloyd(Lloyd):
    """`Lloyd` within `sizes`. A row that has no weight is labelled with its nearest centre."""

    def __init__(
        self,
        blocks: Blocks,
        start: np.ndarray,
        scale: FixedPoint,
        tolerance: Tolerance,
        sizes: Sizes,
    ) -> None:
        super().__init__(blocks, start, scale, tolerance)
        self._sizes, self._prices = sizes, np.zeros(len(start))
        one_each = min(1, sizes.supplies.total // len(start))
        self._limits = sizes.limits._replace(least=max(sizes.limits.least, one_each))

    def finish(self) -> Clustering:
        self._limits = self._sizes.limits
        return super().finish()

    def _assign(self, centres: Array) -> Sums:
        blocks, sizes = self._blocks, self._sizes
        costs = Costs(blocks, blocks.kernels.to_host(centres))
        found, self._prices = assign(costs, sizes.supplies, self._limits, self._prices)
        labels = np.full(blocks.shape[0], -1, np.int32)
        labels[sizes.members] = found
        self._states = blocks.beside(labels)
        self._step = _Assigned(Centres(centres), self._scale, 0, 0)
        return self._states.summarise(
            partial(sum_rows, k=len(centres), scale=self._scale), Sums.merge
        )

    def _run_resident(self, limit: int) -> None:
        """`lloyd_groups` knows no limits."""

    def _refill(self, sums: Sums, means: Means) -> None:
        """Until `finish` every cluster must have a row, so none is empty while there are enough."""


@dataclass(frozen=True)
class _Assigned(Step):
    """A step whose state is the labels, with -1 for rows that have no weight."""

    def labels(self, block: Block, kept: Any) -> Array:
        if kept.min() >= 0:
            return kept
        return block.kernels.xp.where(kept < 0, super().labels(block, None), kept)
