"""Gaussian mixtures.

`model` holds the parameters, `em` improves them, and `floor` reads the columns' scales. `starts`
gives EM its first mixture: k-means (`start_clusters`) on a sample (`start_sample`), in metrics that
have no units (`scalings`). `normals` draws normal values on threads.
"""
