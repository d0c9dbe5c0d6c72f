"""The running means of mini-batch k-means."""

import numpy as np

from fastcluster_engine.kernels.jit import kernel


@kernel
def blend(
    words: np.ndarray,
    factors: np.ndarray,
    base: float,
    before: np.ndarray,
    counts: np.ndarray,
    out: np.ndarray,
) -> None:
    """Set `out` to the centres `before`, moved to the mean of all the rows that they were given.

    `words` are a batch's fixed-point sums, whose weights `counts` already includes.
    """
    (k, width), top, step = before.shape, words.shape[1] - 1, 1 / base
    for c in range(k):
        weight, old, new = 0.0, before[c], out[c]
        for word in range(top, -1, -1):
            weight = weight * step + words[c, word, width]
        weight /= factors[width]
        if weight == 0:
            for j in range(width):
                new[j] = old[j]
            continue
        for word in range(top, 0, -1):
            digits = words[c, word]
            for j in range(width):
                new[j] = (new[j] * step if word < top else 0.0) + digits[j]
        digits, share = words[c, 0], weight / counts[c]
        for j in range(width):
            mean = (new[j] * step + digits[j]) / factors[j] / weight
            new[j] = (mean - old[j]) * share + old[j]
