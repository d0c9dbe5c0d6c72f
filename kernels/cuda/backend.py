"""The `cuda` backend, assembled from its families of kernels."""

from fastcluster_engine.kernels.cuda.kmeans.groups import CudaGroups
from fastcluster_engine.kernels.cuda.labels import CudaLabels
from fastcluster_engine.kernels.cuda.minibatch import CudaBatches
from fastcluster_engine.kernels.cuda.moments import CudaMoments
from fastcluster_engine.kernels.cuda.pairs import CudaPairs
from fastcluster_engine.kernels.generic.join import ComposedJoin


class CudaKernels(CudaGroups, CudaLabels, CudaBatches, CudaMoments, CudaPairs, ComposedJoin):
    """The `cuda` backend."""
