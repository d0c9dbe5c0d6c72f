"""The sequential steps of greedy k-means++ (Arthur and Vassilvitskii, 2007)."""

import numpy as np

from fastcluster_engine.kernels.runtime.jit import kernel


@kernel
def choose_greedily(
    trials: np.ndarray,
    thresholds: np.ndarray,
    pairs: tuple[np.ndarray, np.ndarray, np.ndarray],
    weights: tuple[np.ndarray, np.ndarray],
    per_step: int,
    nearest: np.ndarray,
    chosen: np.ndarray,
) -> int:
    """Fill as much of `chosen` as the trials allow, lower `nearest` to match, and return how much.

    `trials` were drawn by weight times `nearest`, and `pairs` lists the rows that each was then
    closer to. A trial counts only while its own `nearest` is above its threshold, a uniform share
    of what that was at the draw: this rejection makes it a draw from the current distances. Of
    every `per_step` that count, the one that lowers the cost most is chosen.

    `nearest` is each row's squared distance from the centres so far. `weights` holds the weight
    that each row stands for, and its own. A trial gains only its own from itself, since the rows
    that it stands for do not lie exactly on it.
    """
    starts, rows, distances = pairs
    importance, own = weights
    count, seen, best, best_gain = 0, 0, -1, -1.0
    for t in range(len(trials)):
        trial = trials[t]
        if nearest[trial] > thresholds[t]:
            gain = (own[trial] - importance[trial]) * nearest[trial]
            for at in range(np.uintp(starts[t]), np.uintp(starts[t + 1])):
                row = np.uintp(rows[at])
                gain += importance[row] * max(nearest[row] - distances[at], 0.0)
            seen += 1
            if best < 0 or gain > best_gain:
                best, best_gain = t, gain
        # A short last round is dropped, unless nothing else would be chosen.
        if seen == per_step or (t == len(trials) - 1 and count == 0 and seen > 0):
            for at in range(np.uintp(starts[best]), np.uintp(starts[best + 1])):
                row = np.uintp(rows[at])
                nearest[row] = min(nearest[row], distances[at])
            chosen[count] = trials[best]
            count, seen, best = count + 1, 0, -1
            if count == len(chosen):
                break
    return count
