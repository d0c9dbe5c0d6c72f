"""Clusters as regions of high density.

dbscan          the method, on one slab of rows or on every two
dbscan_edges    its two passes over a stream of the pairs within eps
dbscan_kdtree   the same on a k-d tree, which looks at few of those pairs
strips          cutting a file of few columns so that each part meets only its neighbours
reachability    HDBSCAN's spanning tree, from rows or from given distances
condensed       the clusters of that tree, and their stabilities
hdbscan         choosing among them, and scoring rows
"""
