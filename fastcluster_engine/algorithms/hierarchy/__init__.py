"""Hierarchical clustering, bottom-up and top-down. A backend measures, and the host merges.

agglomerative    start here: which algorithm runs, on which form of the clusters
  mst            single linkage, by Borůvka's algorithm or Prim's
  genie          which takes the same edges in another order
  reciprocal     rounds of reciprocal nearest neighbours, which begin the reducible methods
  nn_chain       the nearest-neighbour chain, which finishes them
  generic        Müllner's generic algorithm, for centroid and median linkage
  clusters/      the forms that the last three merge: centroids, members, or a stored matrix
  lance_williams the seven methods, and their formula for a union's distances
constrained      bottom-up along the edges of a graph, with `adjacency` lists and a `priority_queue`
  connectivity   the graph's edges and their lengths, and joining its components
  constrained_ward  Ward's method there
divisive         top-down: the diameter method, and DIANA
tree             merges, SciPy's linkage matrix Z, and cutting it
leaf_ordering    the optimal order of a tree's leaves, by the products of `min_plus`
matrices         checking a given matrix of distances, and making one that fits in memory

A method is *reducible* if a union is never closer to a third cluster than the nearer of its parts
was. All but centroid and median linkage are.

Unless a constant here is called a speed knob, it chooses the order of equal merges or of sums, so a
change to it can change a tree where distances tie, and the last bits of its heights.
"""
