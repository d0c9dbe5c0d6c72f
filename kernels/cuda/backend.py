"""The `cuda` backend, assembled from its families of kernels."""

from fastcluster_engine.kernels.cuda.rows import CudaRows


class CudaKernels(CudaRows):
    """The `cuda` backend."""
