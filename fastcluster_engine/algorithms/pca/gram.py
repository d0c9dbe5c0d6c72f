"""The solver for wide rows: eigenvectors of the Gram matrix say how to mix rows into axes."""

import numpy as np

from fastcluster_engine.algorithms.linalg.bases import orthonormalise
from fastcluster_engine.algorithms.pca.deflation import Remainder, deflate
from fastcluster_engine.algorithms.pca.matrices import eigenpairs, require_room
from fastcluster_engine.algorithms.pca.passes import Centred
from fastcluster_engine.algorithms.pca.problem import Request, Solution
from fastcluster_engine.algorithms.pca.spectrum import SAME_SCALE
from fastcluster_engine.blocks.protocol import Blocks
from fastcluster_engine.kernels.protocol.rows import Array

_TRANSPOSED_ROWS = 256
"""A speed knob: rows of a tall matrix that are transposed at a time, which stay in cache."""


def by_gram(blocks: Blocks, request: Request) -> Solution:
    """The eigenpairs of the rows' products with each other."""
    require_room("gram", blocks.shape[0], blocks.shape[0])
    rows = Centred.of(blocks, request.standardize)
    return Solution("gram", deflate(rows, request.n_components, _GramLevels()))


def mix_axes(remainder: Remainder, values: np.ndarray, mixes: np.ndarray, out: np.ndarray) -> None:
    """Fill `out` with nearly orthonormal axes, from eigenpairs of the remainder's Gram matrix."""
    rows, kernels = remainder.rows, remainder.kernels
    batch = max(rows.batch, -(-len(out) // 4))
    for start in range(0, len(out), batch):
        part = slice(start, min(len(out), start + batch))
        mix = kernels.to_device(mixes[part].T / np.sqrt(values[part]))
        axes = kernels.to_host(remainder.apart(rows.transposed_times(mix)))
        for at in range(0, len(axes), _TRANSPOSED_ROWS):
            out[part, at : at + _TRANSPOSED_ROWS] = axes[at : at + _TRANSPOSED_ROWS].T


class _GramLevels:
    """Implements `LevelSolver`."""

    def __init__(self) -> None:
        self.found, self.mixes = np.empty(0), np.empty((0, 0))
        self.basis: np.ndarray | None = None
        """Orthonormal mixes that span the remainder, once a level has had all its pairs found."""
        self.whole = False
        """Whether the last level had all its pairs found."""

    def values(self, remainder: Remainder, count: int | None, magnitude: float) -> np.ndarray:
        gram = self._gram(remainder)
        self.whole = count is None or 2 * count > len(gram)
        asked = len(gram) if self.whole or count is None else count
        self.found, self.mixes = eigenpairs(remainder.kernels, gram, asked)
        if self.basis is not None:
            self.mixes = self.mixes @ self.basis
        return self.found

    def write_axes(self, remainder: Remainder, out: np.ndarray, final: bool) -> None:
        mix_axes(remainder, self.found, self.mixes, out)
        # Mixing loses orthogonality in proportion to the largest value over the axis's own.
        exact = self.whole and not len(remainder.values)
        orthonormalise(out, int((self.found > SAME_SCALE * self.found[0]).sum()) if exact else 0)
        if self.whole:
            self.basis = self.mixes[len(out) :]

    def _gram(self, remainder: Remainder) -> Array:
        rows, kernels, n = remainder.rows, remainder.kernels, remainder.columns.count
        if self.basis is None:
            gram = kernels.xp.empty((n, n))
            for span, batch in rows.batches():
                gram[:, span] = rows.times(remainder.apart(kernels.to_device(batch.T)))
            return gram
        basis, gram = kernels.to_device(self.basis), kernels.xp.empty((len(self.basis),) * 2)
        for start in range(0, len(basis), rows.batch):
            span = slice(start, start + rows.batch)
            mixed = remainder.apart(rows.transposed_times(kernels.to_device(self.basis[span].T)))
            gram[:, span] = basis @ rows.times(mixed)
        return gram
