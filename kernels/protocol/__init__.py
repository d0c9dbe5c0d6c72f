"""What a backend must do. Each family of kernels has its contract in a file of this package."""

from typing import Protocol

from fastcluster_engine.kernels.protocol.distance import PairKernels
from fastcluster_engine.kernels.protocol.groups import GroupKernels
from fastcluster_engine.kernels.protocol.kmeans import KMeansKernels
from fastcluster_engine.kernels.protocol.minibatch import BatchKernels
from fastcluster_engine.kernels.protocol.moments import MomentKernels


class Kernels(KMeansKernels, GroupKernels, BatchKernels, MomentKernels, PairKernels, Protocol):
    """A backend."""
