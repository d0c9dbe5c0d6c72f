"""The specification: every kernel in plain NumPy and float64, in files named as `protocol`'s are.

Groups, joins and mini-batches are composed from these by `generic`.
"""

from fastcluster_engine.kernels.generic.groups import ComposedGroups
from fastcluster_engine.kernels.generic.join import ComposedJoin
from fastcluster_engine.kernels.generic.minibatch import ComposedBatches
from fastcluster_engine.kernels.reference.distance import ReferencePairs
from fastcluster_engine.kernels.reference.kmeans import ReferenceKMeans
from fastcluster_engine.kernels.reference.moments import ReferenceMoments


class ReferenceKernels(
    ReferenceKMeans, ComposedGroups, ComposedJoin, ComposedBatches, ReferenceMoments, ReferencePairs
):
    """The `reference` backend."""
