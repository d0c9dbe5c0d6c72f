"""The kernels of Gaussian mixtures and PCA."""

from typing import Protocol

from fastcluster_engine.kernels.protocol.rows import RowKernels


class MomentKernels(RowKernels, Protocol):
    """Means, scatters and projections."""
