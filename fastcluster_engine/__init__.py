"""Fast, exact clustering on CPU and GPU, with scikit-learn's interface.

Each name is imported on first use, so that a program pays only for what it runs.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

if os.path.isfile(os.path.join(__path__[0], "kernels")):  # Git has written the link as text.
    __path__.append(os.path.dirname(__path__[0]))

# These prepare for a fork, a shutdown or an upgrade, which may come before the first use.
from fastcluster_engine.kernels.runtime import forking, sources, workers  # noqa: F401

if TYPE_CHECKING:
    from fastcluster_engine import metrics as metrics
    from fastcluster_engine.backends import available_backends as available_backends
    from fastcluster_engine.blocks.files.scan import scan as scan
    from fastcluster_engine.estimators.agglomerative import (
        AgglomerativeClustering as AgglomerativeClustering,
    )
    from fastcluster_engine.estimators.batch import kmeans_batch as kmeans_batch
    from fastcluster_engine.estimators.bisecting import BisectingKMeans as BisectingKMeans
    from fastcluster_engine.estimators.dbscan import DBSCAN as DBSCAN
    from fastcluster_engine.estimators.dendrogram import plot_dendrogram as plot_dendrogram
    from fastcluster_engine.estimators.divisive import DivisiveClustering as DivisiveClustering
    from fastcluster_engine.estimators.hdbscan import HDBSCAN as HDBSCAN
    from fastcluster_engine.estimators.kmeans import KMeans as KMeans
    from fastcluster_engine.estimators.kmeans import k_means as k_means
    from fastcluster_engine.estimators.linkage import linkage as linkage
    from fastcluster_engine.estimators.minibatch import MiniBatchKMeans as MiniBatchKMeans
    from fastcluster_engine.estimators.mixture import GaussianMixture as GaussianMixture
    from fastcluster_engine.estimators.neighbours import (
        KNeighborsTransformer as KNeighborsTransformer,
    )
    from fastcluster_engine.estimators.neighbours import NearestNeighbors as NearestNeighbors
    from fastcluster_engine.estimators.neighbours import kneighbors_graph as kneighbors_graph
    from fastcluster_engine.estimators.pca import PCA as PCA
    from fastcluster_engine.estimators.spectral import SpectralClustering as SpectralClustering
    from fastcluster_engine.estimators.starts import hierarchical_centers as hierarchical_centers
    from fastcluster_engine.estimators.starts import kmeans_plusplus as kmeans_plusplus
    from fastcluster_engine.gpu.call import FallbackWarning as FallbackWarning
    from fastcluster_engine.model_selection.choosing import choose_k as choose_k
    from fastcluster_engine.persistence.saving import load as load
    from fastcluster_engine.persistence.saving import save as save

_HOMES = {
    "AgglomerativeClustering": "estimators.agglomerative",
    "DivisiveClustering": "estimators.divisive",
    "BisectingKMeans": "estimators.bisecting",
    "DBSCAN": "estimators.dbscan",
    "HDBSCAN": "estimators.hdbscan",
    "KMeans": "estimators.kmeans",
    "KNeighborsTransformer": "estimators.neighbours",
    "NearestNeighbors": "estimators.neighbours",
    "MiniBatchKMeans": "estimators.minibatch",
    "FallbackWarning": "gpu.call",
    "GaussianMixture": "estimators.mixture",
    "PCA": "estimators.pca",
    "SpectralClustering": "estimators.spectral",
    "available_backends": "backends",
    "choose_k": "model_selection.choosing",
    "k_means": "estimators.kmeans",
    "hierarchical_centers": "estimators.starts",
    "kmeans_batch": "estimators.batch",
    "kmeans_plusplus": "estimators.starts",
    "kneighbors_graph": "estimators.neighbours",
    "linkage": "estimators.linkage",
    "load": "persistence.saving",
    "plot_dendrogram": "estimators.dendrogram",
    "save": "persistence.saving",
    "scan": "blocks.files.scan",
}
__all__ = [*_HOMES, "metrics"]


def __getattr__(name: str) -> Any:
    if name == "metrics":
        return import_module(f"{__name__}.metrics")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = found = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    return found


def __dir__() -> list[str]:
    return __all__
