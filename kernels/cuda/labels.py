"""Passes over labels and values on the card: CuPy calls, the exact sums, and quantile.cu."""

import math

import numpy as np

from fastcluster_engine.kernels.cuda.kmeans import CudaKMeans
from fastcluster_engine.kernels.cuda.kmeans.seeding import list_above
from fastcluster_engine.kernels.cuda.program import Program, blocks_for
from fastcluster_engine.kernels.cuda.rows import DeviceRows
from fastcluster_engine.kernels.fixed_point import FixedPoint
from fastcluster_engine.kernels.generic.means import no_sums
from fastcluster_engine.kernels.protocol.rows import Array

_PROGRAM = Program("quantile.cu")
_THREADS, _DIGIT_BITS = 256, 11
"""As in quantile.cu."""
_SELECTION_WORDS = 2 + 2 * 2**_DIGIT_BITS
_MIN_BLOCK_ROWS = 2**12
"""Each block of a histogram clears and reads this many bins, so it should have as many rows."""
_MOST_WORDS = 64
"""No limit in effect, so that a huge value under one label costs the others no digits."""


class CudaLabels(CudaKMeans):
    """Implements `LabelKernels`."""

    def relabel(self, table: np.ndarray, labels: Array, others: Array | None = None) -> Array:
        entries = self.to_device(table)[labels]
        return entries if others is None else self.xp.where(labels < 0, others, entries)

    def sum_by_label(
        self, labels: Array, values: Array | None, weights: Array | None, k: int
    ) -> np.ndarray:
        """In fixed point, since CuPy's `bincount` adds floats in no fixed order."""
        terms = self.xp.ones(len(labels)) if values is None else values
        column = DeviceRows((terms if weights is None else terms * weights)[:, None])
        found = self.survey(column)
        ends = np.append(found.largest, 1), np.append(found.smallest, 1)
        sums = no_sums(self, k, FixedPoint.spanning(*ends, 53, len(labels), _MOST_WORDS))
        self.add_rows(column, None, labels, sums)
        return sums.scale.decode(sums.words.get())

    def sample_by_label(
        self,
        labels: Array,
        values: Array,
        weights: Array | None,
        rates: np.ndarray,
        key: int,
        first: int,
        size: int,
    ) -> np.ndarray:
        bases, slopes = self.to_device(rates.T)
        chances = slopes[labels]
        chances *= values
        chances += bases[labels]
        if weights is not None:
            chances *= weights
        # A rounded quotient is under one only if the exact one is.
        numbers = list_above(self, chances, first, key, math.nextafter(1, 0), size)[0]
        return np.sort(numbers) - first

    def upper_quantile(self, values: Array, weights: Array | None, share: float) -> float:
        n, selection = len(values), self.xp.zeros(_SELECTION_WORDS)
        weights = None if weights is None else self.in_order(weights)
        given = self.in_order(values), weights, None if weights is None else weights.max(), n
        grid, bits = min(blocks_for(n, _MIN_BLOCK_ROWS), self.full_grid), 62 - n.bit_length()
        for turn, shift in enumerate(reversed(range(0, 63, _DIGIT_BITS))):
            _PROGRAM.kernel("histogram")(grid, _THREADS, *given, bits, shift, selection)
            _PROGRAM.kernel("choose")(1, _THREADS, bits, shift, int(not turn), share, selection)
        return float(selection[0])
