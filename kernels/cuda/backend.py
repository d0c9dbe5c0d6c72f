"""The `cuda` backend, assembled from its families of kernels."""

from fastcluster_engine.kernels.cuda.kmeans import CudaKMeans
from fastcluster_engine.kernels.cuda.moments import CudaMoments
from fastcluster_engine.kernels.cuda.pairs import CudaPairs
from fastcluster_engine.kernels.reference.halving import ComposedHalving
from fastcluster_engine.kernels.reference.minibatch import ComposedBatches


class CudaKernels(CudaKMeans, ComposedHalving, ComposedBatches, CudaMoments, CudaPairs):
    """The `cuda` backend."""
