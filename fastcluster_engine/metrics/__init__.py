"""Scores for a clustering: internal ones from `(X, labels)`, external ones from two labellings.

internal    centroid      inertia, Calinski-Harabasz and Davies-Bouldin, in linear time
            silhouette    from the mean distances of `distances` and `sparse_pairs`
            description   each cluster's size, radius and diameter
external    external      all from one `contingency` table; `hypergeometric` has AMI's expectation
input       labels        labels of any type as integers; `labelled` opens them with the rows
"""

from fastcluster_engine.metrics.centroid import (
    calinski_harabasz_score,
    davies_bouldin_score,
    evaluate,
    inertia,
    signal_to_variance_ratio,
)
from fastcluster_engine.metrics.description import describe_clusters
from fastcluster_engine.metrics.external import (
    adjusted_mutual_info_score,
    adjusted_rand_score,
    clustering_accuracy,
    compare,
    contingency_matrix,
    normalized_mutual_info_score,
    pair_precision_recall_f,
    purity_score,
    rand_score,
)
from fastcluster_engine.metrics.silhouette import silhouette_samples, silhouette_score

__all__ = [
    "adjusted_mutual_info_score",
    "adjusted_rand_score",
    "calinski_harabasz_score",
    "clustering_accuracy",
    "compare",
    "contingency_matrix",
    "davies_bouldin_score",
    "describe_clusters",
    "evaluate",
    "inertia",
    "normalized_mutual_info_score",
    "pair_precision_recall_f",
    "purity_score",
    "rand_score",
    "signal_to_variance_ratio",
    "silhouette_samples",
    "silhouette_score",
]
