"""Whether two arrays hold the same bytes, at the speed of memory on all threads."""

from typing import Any

import numpy as np

from fastcluster_engine.kernels.runtime.jit import read_only
from fastcluster_engine.kernels.runtime.parallel import parallel_for
from fastcluster_engine.kernels.runtime.pool import default_threads
from fastcluster_engine.kernels.runtime.simd import item, put
from fastcluster_engine.kernels.runtime.spin_scheduler import load_args, worker_count

_BYTE_CYCLES = 0.1


def _compare(job: Any, _: int, start: int, stop: int) -> None:
    a, b, differ = load_args(job)
    if not item(differ, 0):
        changed = np.uint8(0)
        for i in range(start, stop):
            changed = np.uint8(changed | (item(a, i) ^ item(b, i)))
        if changed:
            put(differ, 0, 1)


def identical(a: np.ndarray, b: np.ndarray, threads: int | None) -> bool:
    """Whether two arrays of numbers have one shape and type, and the same bits in each place."""
    if a.shape != b.shape or a.dtype != b.dtype:
        return False
    both = (read_only(np.ravel(array).view(np.uint8)) for array in (a, b))
    workers = worker_count(a.nbytes, _BYTE_CYCLES, threads or default_threads())
    differ = np.zeros(1, np.int64)
    parallel_for(_compare, range(a.nbytes), _BYTE_CYCLES, workers, args=(*both, differ))
    return not differ[0]
