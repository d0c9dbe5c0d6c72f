"""Telling rounding from a wrong value, in distances that a user computed."""

import numpy as np

_ROUNDING_SHARE = 1e-5
"""The share of a typical distance by which float32 arithmetic may miss zero."""
_ULPS = 128
"""The units in the last place by which a cosine or correlation may miss one."""
_EPSILONS = 2.0**-24, 2.0**-53
"""The steps of float32 and float64 just below one."""


def is_rounding(value: float, line: np.ndarray, greatest: float) -> bool:
    """Whether a distance is zero but for rounding. `line` has some of the others.

    The `greatest` does not set the scale alone, since it may be a huge mark for "never join".
    """
    size, usual = abs(float(value)), np.abs(line[line < greatest])
    # One minus a cosine shows its rounding even where all other distances are as small.
    if any(size <= 2 * _ULPS * step and size % step == 0 for step in _EPSILONS):
        return True
    typical = float(np.median(usual)) if len(usual) else 0.0
    return size <= _ROUNDING_SHARE * max(min(greatest, 1.0), typical)
