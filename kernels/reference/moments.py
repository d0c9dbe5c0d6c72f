"""Mixtures and PCA from their definitions."""

from fastcluster_engine.kernels.reference.rows import ReferenceRows


class ReferenceMoments(ReferenceRows):
    """Implements `MomentKernels`."""
