"""Fast, exact clustering on CPU and GPU, with scikit-learn's interface."""

from fastcluster_engine.backends import available_backends
from fastcluster_engine.blocks.files.scan import scan
from fastcluster_engine.estimators.kmeans import KMeans
from fastcluster_engine.estimators.plusplus import kmeans_plusplus
from fastcluster_engine.estimators.saving import load, save

__all__ = [
    "KMeans",
    "available_backends",
    "kmeans_plusplus",
    "load",
    "save",
    "scan",
]
