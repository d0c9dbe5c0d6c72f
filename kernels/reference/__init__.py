"""The specification: every kernel in plain NumPy and float64, in files named as `protocol`'s are.

Groups and joins are composed from these by `generic`.
"""

from fastcluster_engine.kernels.generic.groups import ComposedGroups
from fastcluster_engine.kernels.generic.join import ComposedJoin
from fastcluster_engine.kernels.reference.kmeans import ReferenceKMeans
from fastcluster_engine.kernels.reference.labels import ReferenceLabels
from fastcluster_engine.kernels.reference.minibatch import ReferenceBatches
from fastcluster_engine.kernels.reference.moments import ReferenceMoments


class ReferenceKernels(
    ReferenceKMeans,
    ComposedGroups,
    ComposedJoin,
    ReferenceLabels,
    ReferenceBatches,
    ReferenceMoments,
):
    """The `reference` backend."""
