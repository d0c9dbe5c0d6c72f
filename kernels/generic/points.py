"""Preparing points, which is the same on every backend."""

from typing import Any

from fastcluster_engine.kernels.protocol.distance import Centres


class PreparesPoints:
    """Implements `DistanceKernels.prepare_points` in a class that has `RowKernels`."""

    def prepare_points(self: Any, values: Any) -> Centres:
        return Centres(self.to_device(values))
