"""The `cpu` backend: serial Numba kernels on vector registers, shared among threads.

backend      assembles the families, and tells sparse rows from dense ones
rows         reading any type and layout of rows, and the exact recheck
distance     the screened search that k-means, seeding and the hierarchies stand on
kmeans       Lloyd's iteration, with Yinyang's bounds
groups       which calls of `lloyd_groups` have compiled loops; two_means has bisecting's
labels       sums, samples and quantiles of a value for each row
minibatch    running sums of batches
moments      mixtures and PCA
sparse       the same kernels for CSR rows
fixed_point  the digits of exact sums, in compiled code
"""
