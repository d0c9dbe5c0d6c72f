"""The public estimators and functions: each validates, calls an algorithm, and stores its result.

    kmeans, minibatch, bisecting             the k-means family, which shares `centroids`
    starts, batch                            starting centres, and many k-means problems at once
    kept_centres                             a model's packed centres, cached between calls
    agglomerative, divisive                  hierarchies, which share `hierarchy`
    linkage, dendrogram                      SciPy's interface to them
    connectivity                             the graph that constrains a hierarchy
    neighbours, dbscan, hdbscan, spectral    searches and what stands on them, which share `search`
    mixture, pca                             Gaussian mixtures and principal components
    mixture_parameters                       a mixture's parameters in scikit-learn's shapes
    prepared                                 a model with the command line's preprocessing

All stand on `base`, with `checks` on arguments, `progress` for callbacks, `recheck` after a fit on
a GPU, and `sklearn_private` for scikit-learn's private names.
"""
