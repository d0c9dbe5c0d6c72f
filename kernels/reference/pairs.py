"""All pairs of rows, by brute force."""

import numpy as np

from fastcluster_engine.kernels.reference.rows import PlainRows, ReferenceRows, deciding_distances


class ReferencePairs(ReferenceRows):
    """Implements `PairKernels`."""

    def distance_matrix(
        self, rows: PlainRows, points: np.ndarray, dtype: np.dtype, root: bool
    ) -> np.ndarray:
        matrix = np.empty((rows.shape[0], len(points)), dtype)
        for span, x in rows.pieces(len(points)):
            distances = deciding_distances(x[:, None], points)
            matrix[span] = np.sqrt(distances) if root else distances
        return matrix
