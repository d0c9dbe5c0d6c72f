"""Nearest neighbours, and the structures that graph methods share.

index           the nearest training row to each new row, for `predict`
kdtree          a k-d tree whose leaves are one vector of rows
kdtree_search   each row's nearest in another component, on that tree
union_find      disjoint sets

Nothing here knows of hierarchies, which are built on it.
"""
