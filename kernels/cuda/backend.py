"""The `cuda` backend, assembled from its families of kernels."""

from fastcluster_engine.kernels.cuda.kmeans import CudaKMeans
from fastcluster_engine.kernels.cuda.minibatch import CudaBatches
from fastcluster_engine.kernels.cuda.moments import CudaMoments
from fastcluster_engine.kernels.cuda.pairs import CudaPairs
from fastcluster_engine.kernels.generic.groups import ComposedGroups
from fastcluster_engine.kernels.generic.join import ComposedJoin


class CudaKernels(CudaKMeans, ComposedGroups, ComposedJoin, CudaBatches, CudaMoments, CudaPairs):
    """The `cuda` backend."""
