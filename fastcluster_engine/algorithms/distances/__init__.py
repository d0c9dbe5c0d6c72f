"""Distances under any metric, from rows or as users give them.

metric_space    rows, mapped so that one of the kernels' metrics gives the distances asked for
scipy_metrics   every other metric, through SciPy
triangle        given distances, square or condensed, read in place
precomputed     telling rounding from a wrong value in those
strips          a matrix a few rows at a time, and its sums by cluster
listed          the distances of given pairs of rows
diameter        the farthest pair of rows
reductions      vectorised argmin and extremes

A *reduced* distance orders pairs as the true one does and is cheaper: for Euclidean, its square.
"""
