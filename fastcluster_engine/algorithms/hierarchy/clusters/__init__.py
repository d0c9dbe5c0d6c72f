"""The forms in which clusters are held, and the compiled operations that algorithms use on them.

centroids       `Centroids`, and `PackedCentroids` for scanning them all: O(nd) memory
members         `MemberLists`: small clusters, measured row against row
stored_matrix   `StoredMatrix`: every distance, updated by the Lance-Williams formula

A cluster has the number of one of its rows, and is *active* until it is merged into another.
Ward's, centroid and median distances are squared.
"""

from fastcluster_engine.algorithms.hierarchy.clusters import centroids, members, stored_matrix
from fastcluster_engine.algorithms.hierarchy.clusters.centroids import Centroids, PackedCentroids
from fastcluster_engine.algorithms.hierarchy.clusters.members import MemberLists
from fastcluster_engine.algorithms.hierarchy.clusters.stored_matrix import StoredMatrix
from fastcluster_engine.kernels.runtime.jit import by_type

Scannable = PackedCentroids | StoredMatrix
"""Forms that can find a cluster's nearest among all, as `nn_chain` and `generic` need."""
nearest = by_type({PackedCentroids: centroids.nearest, StoredMatrix: stored_matrix.nearest})
"""`nearest(clusters, a, done)` is a's nearest cluster and its distance, after `done` merges."""
merge = by_type({PackedCentroids: centroids.merge, StoredMatrix: stored_matrix.merge})
"""`merge(clusters, a, b, height, done)` makes a the union of both, and b inactive."""

Measurable = Centroids | MemberLists
"""Forms that can measure a cluster against a few others, as `reciprocal` needs."""
measure = by_type({Centroids: centroids.measure, MemberLists: members.measure})
"""`measure(clusters, a, others, count, out)` sets a's distances, padded as for `distances_to`."""
join = by_type({Centroids: centroids.join, MemberLists: members.join})
"""`join(clusters, a, b)` makes a the union of both, or returns False if that would be too large."""
