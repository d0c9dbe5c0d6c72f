"""Choosing the number of clusters.

choosing        `choose_k`; `choice` is its result
rule            how it scores k-means fits by default
kmeans_fits     a k-means fit for each k, and their criteria
mixture_fits    likewise for Gaussian mixtures, by `mixture_likelihood`
gap             the cloud with no clusters that k-means is compared with
resolution      how coarse each column's values are
stability       whether clusters come back from resamples
separation      whether they have space between them
"""
