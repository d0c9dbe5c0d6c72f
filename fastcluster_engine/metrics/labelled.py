"""Opening a user's rows and labels together."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from fastcluster_engine.backends import limit_blas
from fastcluster_engine.blocks.inputs import as_input
from fastcluster_engine.blocks.protocol import Blocks
from fastcluster_engine.gpu import cost
from fastcluster_engine.metrics.labels import as_labels


@dataclass(frozen=True)
class Labelled:
    """Rows, of which row i has the label `names[codes[i]]`. Every name is in use."""

    blocks: Blocks
    codes: np.ndarray
    """int32, on the host."""
    names: np.ndarray

    def comparable(self) -> "Labelled":
        """Itself, if it has clusters to set against each other."""
        require_clusters(len(self.names), len(self.codes))
        return self


def require_clusters(k: int, n: int) -> None:
    """Refuse one cluster, and a cluster for each row."""
    if not 1 < k < n:
        raise ValueError(
            f"Number of labels is {k}. Valid values are 2 to n_samples - 1 (inclusive)"
        )


def labelled(
    X: Any,
    labels: Any,
    backend: str,
    n_threads: int | None,
    *,
    sample_weight: Any = None,
    job: Callable[[int, int], cost.Workload] = lambda n, k: cost.ON_HOST,
) -> Labelled:
    """Open both on the backend that suits `job(rows, clusters)`."""
    if n_threads is not None and not (isinstance(n_threads, Integral) and n_threads >= 1):
        raise ValueError(f"n_threads must be None or an integer of at least 1, not {n_threads!r}.")
    limit_blas(n_threads)
    data, encoded = as_input(X, allow_sparse=True), as_labels(labels, "labels").compact()
    data.require_same_order(labels, "labels")
    n = data.shape[0]
    if len(encoded.codes) != n:
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: X has {n} rows, and "
            f"there are {len(encoded.codes)} labels."
        )
    blocks = data.open(backend, n_threads, job(n, len(encoded.names)), sample_weight)
    return Labelled(blocks, encoded.codes, encoded.names)
