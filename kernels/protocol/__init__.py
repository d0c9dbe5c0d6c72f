"""What a backend must do. Each family of kernels has its contract in a file of this package.

rows       getting rows in and out, and surveying them
distance   nearest, k nearest and radius; distances of all pairs, and their sums
kmeans     one iteration of Lloyd's algorithm, and draws for seeding
groups     Lloyd's algorithm in many groups of rows
labels     sums, samples and quantiles of a value for each row
minibatch  one mini-batch
moments    mixtures and PCA
"""

from typing import Protocol

from fastcluster_engine.kernels.protocol.distance import PairKernels
from fastcluster_engine.kernels.protocol.groups import GroupKernels
from fastcluster_engine.kernels.protocol.kmeans import KMeansKernels
from fastcluster_engine.kernels.protocol.labels import LabelKernels
from fastcluster_engine.kernels.protocol.minibatch import BatchKernels
from fastcluster_engine.kernels.protocol.moments import MomentKernels


class Kernels(
    KMeansKernels, GroupKernels, LabelKernels, BatchKernels, MomentKernels, PairKernels, Protocol
):
    """A backend."""
