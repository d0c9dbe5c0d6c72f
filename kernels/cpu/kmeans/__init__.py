"""k-means on the CPU."""

from fastcluster_engine.kernels.cpu.rows import CpuRows


class CpuKMeans(CpuRows):
    """Implements `KMeansKernels`."""
