"""Each algorithm once, above Kernels and Blocks.

kmeans, mixture, pca, hierarchy  the methods
density                          DBSCAN and HDBSCAN
spectral                         clustering by the normalised cut
neighbours, distances, linalg    what several of them stand on
survey, sampling, counting       validating rows, drawing some, and numbering distinct ones
interrupts                       how often compiled steps return for Ctrl-C
"""
