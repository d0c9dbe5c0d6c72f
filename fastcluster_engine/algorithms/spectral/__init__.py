"""Spectral clustering by the normalised cut.

Shi and Malik, "Normalized cuts and image segmentation" (2000); von Luxburg, "A tutorial on spectral
clustering" (2007).

affinities.py   from rows to affinities
graphs.py       from affinities to a graph; its components; renumbering and contracting it
multigrid.py    its normalised Laplacian, and a preconditioner for that
embedding.py    each row's place in the eigenvectors of the least eigenvalues
rounding.py     from those places to labels, other than by k-means
"""
