"""The settings that every run of Lloyd's algorithm in one fit shares."""

from dataclasses import dataclass

import numpy as np

from fastcluster_engine.algorithms.kmeans.constrained.lloyd import ConstrainedLloyd, Sizes
from fastcluster_engine.algorithms.kmeans.lloyd import Lloyd
from fastcluster_engine.algorithms.kmeans.tolerance import Tolerance
from fastcluster_engine.algorithms.kmeans.trimmed import TrimmedLloyd
from fastcluster_engine.algorithms.survey import survey
from fastcluster_engine.blocks.protocol import Blocks
from fastcluster_engine.kernels.fixed_point import FixedPoint

CLEARLY_BETTER = 1 - 1e-10
"""A rival must win by more than summation order can explain, so that all backends agree."""


@dataclass(slots=True)
class Solver:
    """Surveyed rows, and when to stop iterating on them."""

    blocks: Blocks
    scale: FixedPoint
    tolerance: Tolerance
    max_iter: int
    trim: float
    sizes: Sizes | None = None

    @classmethod
    def of(cls, blocks: Blocks, tol: float, max_iter: int, trim: float = 0.0) -> "Solver":
        """Validate the rows. `tol` is relative to their variance, or to a squared trim radius."""
        stats = survey(blocks)
        tolerance = Tolerance(tol, stats.variance)
        return cls(blocks, stats.fixed_point(blocks), tolerance, max_iter, trim)

    def start(self, centres: np.ndarray) -> Lloyd:
        if self.sizes:
            return ConstrainedLloyd(self.blocks, centres, self.scale, self.tolerance, self.sizes)
        if self.trim:
            return TrimmedLloyd(self.blocks, centres, self.scale, self.tolerance, self.trim)
        return Lloyd(self.blocks, centres, self.scale, self.tolerance)

    def converge(self, centres: np.ndarray) -> Lloyd:
        run = self.start(centres)
        run.converge(self.max_iter)
        return run
