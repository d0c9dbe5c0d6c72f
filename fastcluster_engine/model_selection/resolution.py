"""The width that each value of a column stands for.

Counts, ratings and rounded measurements pile up on a few values, and every criterion would reward
a cluster for each pile. So a value counts as spread evenly over its column's width.
"""

import numpy as np

# These change results.
_STEP_TOLERANCE = 0.001
"""Gaps that differ by less than this share are equal: scaling and float32 move them a little."""
_PILE_SHARE, _PILE_ROWS = 0.1, 5
"""A value is a pile if it has a tenth of the rows, and at least 5."""
_WIDEST_PILE = 1.5
"""A pile's greatest width over its column's spread: about the gap in a column of two values."""


def grid_steps(rows: np.ndarray) -> np.ndarray:
    """For each column, the step that most of its neighbouring values are apart, or else 0.

    Two values make a grid only if they are 1 apart, as yes and no are.
    """
    steps = np.zeros(rows.shape[1])
    for column, values in enumerate(rows.T):
        gaps = np.sort(np.diff(np.unique(values)))
        step = gaps[len(gaps) // 4] if len(gaps) > 1 else 1.0
        equal = np.count_nonzero(abs(gaps - step) <= _STEP_TOLERANCE * step)
        if equal >= max(len(gaps) / 2, 2 if len(gaps) > 1 else 1):
            steps[column] = step
    return steps


def pile_shares(rows: np.ndarray) -> np.ndarray:
    """For each column that varies, the share of its commonest value if that is a pile, or 0."""
    counts = np.array([np.unique(values, return_counts=True)[1].max() for values in rows.T])
    piled = (counts >= max(_PILE_ROWS, _PILE_SHARE * len(rows))) & (counts < len(rows))
    return piled * counts / len(rows)


def pile_widths(shares: np.ndarray, spreads: np.ndarray) -> np.ndarray:
    """The width at which a pile is as dense as the peak of a Gaussian of the other rows."""
    return np.minimum(np.sqrt(2 * np.pi) * shares / (1 - shares), _WIDEST_PILE) * spreads
