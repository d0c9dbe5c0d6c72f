"""Drawing many normal values on threads."""

from typing import Any

import numpy as np

from fastcluster_engine.algorithms.sampling import new_key
from fastcluster_engine.kernels.runtime import pool
from fastcluster_engine.kernels.runtime.parallel import parallel_reduce

_RUN = 2**17
"""Values from one generator: a millisecond's worth."""


def standard_normals(
    shape: tuple[int, int], rng: np.random.Generator, threads: int | None
) -> np.ndarray:
    """Standard normal values that depend on `rng` alone, not on the number of threads."""
    values = np.empty(shape[0] * shape[1])
    if len(values) <= _RUN:
        return rng.standard_normal(shape)
    key = new_key(rng)

    def draw(_: Any, start: int, stop: int) -> None:
        own = np.random.Generator(np.random.SFC64((key, start)))
        own.standard_normal(out=values[start:stop])

    cuts = [(start, start + _RUN) for start in range(0, len(values), _RUN)]
    parallel_reduce(draw, cuts, threads or pool.default_threads())
    return values.reshape(shape)
