"""Priority sampling: the rows of highest score over a uniform number."""

import numpy as np

from fastcluster_engine.kernels.draws import uniforms
from fastcluster_engine.kernels.protocol.kmeans import Draw
from fastcluster_engine.kernels.runtime.jit import inlined, kernel
from fastcluster_engine.kernels.runtime.simd import item, put

_DRAWN_AT_ONCE = 2**15
"""Priorities that stay in the second-level cache."""
_uniform = inlined(uniforms)


@kernel
def _find_above(
    scores: np.ndarray,
    first: int,
    key: int,
    floor: float,
    numbers: np.ndarray,
    priorities: np.ndarray,
) -> int:
    """List the rows whose priority is above `floor`, and return how many. A key of -1 is none."""
    for i in range(len(scores)):
        chance = 1.0 if key < 0 else _uniform(key, np.uint64(first + i))
        put(priorities, i, item(scores, i) / chance)
    count = 0
    for i in range(len(scores)):
        priority = item(priorities, i)
        put(numbers, count, first + i)
        put(priorities, count, priority)
        count += priority > floor
    return count


def draw_run(scores: np.ndarray, first: int, key: int | None, size: int) -> Draw:
    """`draw`, on one thread."""
    step = max(min(_DRAWN_AT_ONCE, len(scores)), size)
    numbers, priorities = np.empty(2 * step + size, np.int64), np.empty(2 * step + size)
    count, floor = 0, 0.0
    for start in range(0, len(scores), step):
        piece, lists = scores[start : start + step], (numbers[count:], priorities[count:])
        count += _find_above(piece, first + start, -1 if key is None else key, floor, *lists)
        if count >= step:  # A later row must now beat the lowest of the best so far.
            best = Draw.of(numbers[:count], priorities[:count], size)
            numbers[:size], priorities[:size] = best.rows, best.priorities
            count, floor = size, best.priorities[-1]
    return Draw.of(numbers[:count], priorities[:count], size)
