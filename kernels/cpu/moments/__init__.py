"""Mixtures and PCA on the CPU."""

from fastcluster_engine.kernels.cpu.rows import CpuRows


class CpuMoments(CpuRows):
    """Implements `MomentKernels`."""
