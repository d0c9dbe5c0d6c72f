"""The `cpu` backend, assembled from its families of kernels."""

from fastcluster_engine.kernels.cpu.halving import CpuHalving
from fastcluster_engine.kernels.cpu.kmeans import CpuKMeans
from fastcluster_engine.kernels.cpu.minibatch import CpuBatches
from fastcluster_engine.kernels.cpu.moments import CpuMoments
from fastcluster_engine.kernels.cpu.pairs import CpuPairs
from fastcluster_engine.kernels.cpu.sparse import CpuSparse


class CpuKernels(CpuSparse, CpuKMeans, CpuHalving, CpuBatches, CpuMoments, CpuPairs):
    """The `cpu` backend."""
