"""Scores for a clustering: internal ones from `(X, labels)`, external ones from two labellings."""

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
