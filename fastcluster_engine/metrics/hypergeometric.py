"""The mutual information that chance alone gives."""

import math

import numpy as np

from fastcluster_engine.kernels.runtime.jit import kernel

_NEGLIGIBLE = 1e-20
"""A chance this far below the mode's ends a tail, whose terms fall faster than geometrically."""


@kernel
def expected_information(a: int, sizes: np.ndarray, repeats: np.ndarray, n: int) -> float:
    """The expected sum of (m / n) log(n m / (a b)) over clusters, for a class of `a` of `n` rows.

    `repeats[j]` clusters have b = `sizes[j]` rows, and m, their overlap, is hypergeometric. Chances
    are taken outwards from the mode by their ratios, so no factorial is needed.
    """
    expected = 0.0
    for j in range(len(sizes)):
        b = sizes[j]
        mean, rest = float(a) * b / n, float(n - a - b)
        mode = float(min(max(int((a + 1.0) * (b + 1.0) / (n + 2.0)), a + b - n), a, b))
        mass, total = 1.0, mode * math.log(max(mode, 1.0) / mean)
        for step in (1.0, -1.0):
            m, chance = mode, 1.0
            while chance > _NEGLIGIBLE:  # A ratio is zero at each end of the range.
                if step > 0:
                    chance *= (a - m) * (b - m) / ((m + 1) * (rest + m + 1))
                else:
                    chance *= m * (rest + m) / ((a - m + 1) * (b - m + 1))
                m += step
                mass += chance
                total += chance * m * math.log(max(m, 1.0) / mean)
        expected += repeats[j] * total / mass
    return expected / n
