"""Nearest neighbours, and the structures that graph methods share.

index               k nearest and radius search, on a k-d tree or by the backend's screens
given               the same by brute force, for other metrics and precomputed distances
graph               the result of a radius search
kdtree              a k-d tree whose leaves are one vector of rows, and the steps of a walk over it
kdtree_knn          on that tree: the k nearest,
kdtree_kth          the distance of the k-th alone,
kdtree_radius       the rows within a limit,
kdtree_components   and each row's nearest in another component
union_find          disjoint sets
bitset              a set of row numbers that gives them back in order

Nothing here knows of hierarchies, which are built on it.
"""
