"""Random numbers that depend on a key and a row's number alone, never on blocks or threads."""

from typing import Any

import numpy as np


def uniforms(key: Any, numbers: Any) -> Any:
    """A float64 in (0, 1] for each uint64 number: SplitMix64's output at that place in its stream.

    Written so that it runs on NumPy arrays, on CuPy arrays and, compiled, on scalars.
    """
    z = np.uint64(key) + numbers * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return (((z ^ (z >> np.uint64(31))) >> np.uint64(11)) + np.uint64(1)) * 2.0**-53
