"""Choosing the number of clusters.

`choosing` has `choose_k` and its rules for k-means, `choosing_mixtures` fits mixtures for it, and
`choice` is its result. The criteria themselves are in `metrics`.
"""
