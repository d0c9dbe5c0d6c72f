"""2-means in many groups at once, visiting only the rows that may have changed sides.

A row whose distances from its two centres differ by m keeps its side until they have moved by m in
all (Hamerly). Rows are listed by group, so a group whose centres stay put costs nothing.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastcluster_engine.kernels.cpu import pool
from fastcluster_engine.kernels.cpu.kmeans.sums import (
    BATCH,
    Ledger,
    ledger_scratch,
    note_move,
    settle,
)
from fastcluster_engine.kernels.cpu.rows import CpuRows, DenseRows, read_cost
from fastcluster_engine.kernels.cpu.simd import (
    bits,
    fma,
    item,
    load,
    lowest_bit,
    put,
    splat,
    total,
)
from fastcluster_engine.kernels.cpu.source import prefetch_row, read_rows
from fastcluster_engine.kernels.cpu.target import DOUBLES
from fastcluster_engine.kernels.jit import inlined, kernel, part
from fastcluster_engine.kernels.protocol.kmeans import Centres, LloydState, Sums
from fastcluster_engine.kernels.reference.halving import ComposedHalving

_QUEUE = 256
"""Doubtful rows that are listed before they are read, so that they can be prefetched."""
_AHEAD = 16
_SLACK = 1e-9
"""Far above the relative rounding of a float64 distance, for any width that fits in memory."""
_UNDERFLOW = 1e-150
"""Above the root of all that a sum of squares can lose to underflow."""
_DOUBTFUL = 0.25
"""Roughly the share of a moving group's rows that are read again."""
_NONE = np.empty(0)


class Halves(NamedTuple):
    """Implements `LloydState`."""

    labels: np.ndarray
    order: np.ndarray
    """The numbers of the rows of group g are at `starts[g]:starts[g + 1]`, ascending."""
    starts: np.ndarray
    limits: np.ndarray
    """Beside `order`, and padded: a row keeps its side while `travelled` is below this."""
    travelled: np.ndarray
    """At least the distance that each group's two centres have moved, over all steps."""


@kernel
def _list_by_group(groups: np.ndarray, starts: np.ndarray, order: np.ndarray) -> None:
    """A counting sort. `starts` holds zeros, and has two entries more than there are groups."""
    for row in range(len(groups)):
        starts[np.uintp(groups[row] + 2)] += groups[row] >= 0
    for g in range(2, len(starts)):
        starts[g] += starts[g - 1]
    for row in range(len(groups)):
        at = np.uintp(groups[row] + 1)
        if at > 0:
            order[np.uintp(starts[at])] = row
            starts[at] += 1


@inlined
def _margin(batch: np.ndarray, i: int, points: np.ndarray, g: int) -> tuple[bool, float]:
    """Whether the second centre is the nearer, and a lower bound on by how much."""
    width = points.shape[1]
    row, first, whole = i * batch.shape[1], 2 * g * width, width & -DOUBLES
    firsts = seconds = splat(0.0, DOUBLES)
    for j in range(0, whole, DOUBLES):
        x = load(batch, row + j, DOUBLES)
        u, v = x - load(points, first + j, DOUBLES), x - load(points, first + width + j, DOUBLES)
        firsts, seconds = fma(u, u, firsts), fma(v, v, seconds)
    a, b, start = total(firsts), total(seconds), whole
    while True:
        for j in range(start, width):
            p = item(batch, row + j) - item(points, first + j)
            q = item(batch, row + j) - item(points, first + width + j)
            a, b = a + p * p, b + q * q
        near, far = math.sqrt(min(a, b)), math.sqrt(max(a, b))
        margin = far - near - (_SLACK * far + _UNDERFLOW)
        if margin > 0 or start == 0:
            return b < a, margin
        a, b, start = 0.0, 0.0, 0  # Too close to call, so sum the deciding distances.


@part
def _recheck(
    source: np.ndarray,
    points: np.ndarray,
    halves: Halves,
    ledger: Ledger,
    queue: np.ndarray,
    count: int,
    g: int,
    slot: int,
) -> None:
    """Label the rows at the places `queue[0, :count]`. The ledger has group g's sums at `slot`."""
    waiting, shift = 0, 2 * (slot - g)
    for i in range(count + DOUBLES):
        queue[1, i] = item(halves.order, item(queue, min(i, count - 1)))
    numbers = queue[1]
    for i in range(min(_AHEAD, count)):
        prefetch_row(source, item(numbers, i))
    for first in range(0, count, DOUBLES):
        present = min(DOUBLES, count - first)
        read_rows(source, numbers, first, present, ledger.batch)
        for i in range(present):
            if first + i + _AHEAD < count:
                prefetch_row(source, item(numbers, first + i + _AHEAD))
            second, margin = _margin(ledger.batch, i, points, g)
            row, new = item(numbers, first + i), 2 * g + second
            old = item(halves.labels, row)
            put(
                halves.limits, item(queue, first + i), (halves.travelled[g] + margin) * (1 - _SLACK)
            )
            if old != new:
                put(halves.labels, row, new)
                waiting = note_move(
                    ledger, waiting, row, old + shift if old >= 0 else -1, new + shift
                )
        if waiting >= BATCH or first + present == count:
            settle(source, ledger, waiting if len(ledger.words) else 0)
            waiting = 0


@kernel
def _halve(
    source: np.ndarray,
    points: np.ndarray,
    halves: Halves,
    moving: np.ndarray,
    own: tuple[Ledger, np.ndarray],
    start: int,
    stop: int,
) -> None:
    """Handle the rows `start:stop` of the `moving` groups laid end to end."""
    (ledger, queue), offset = own, 0
    for slot in range(len(moving)):
        g = moving[slot]
        first, size = halves.starts[g], halves.starts[g + 1] - halves.starts[g]
        end, count = first + min(size, stop - offset), 0
        for at in range(first + max(0, start - offset), end, DOUBLES):
            doubtful = bits(load(halves.limits, at, DOUBLES) <= halves.travelled[g])
            doubtful &= (1 << min(DOUBLES, end - at)) - 1
            while doubtful:
                put(queue, count, at + lowest_bit(doubtful))
                doubtful, count = doubtful & (doubtful - 1), count + 1
            if count >= _QUEUE or (count > 0 and at + DOUBLES >= end):
                _recheck(source, points, halves, ledger, queue, count, g, slot)
                count = 0
        offset += size


@kernel
def _travel(
    before: np.ndarray, after: np.ndarray, travelled: np.ndarray, moving: np.ndarray
) -> int:
    """Add each group's moves to `travelled`. List those that moved at all, and return how many."""
    count = 0
    for g in range(len(travelled)):
        moved = False
        for c in range(2 * g, 2 * g + 2):
            square = 0.0
            for j in range(after.shape[1]):
                step = after[c, j] - before[c, j]
                square, moved = square + step * step, moved | (step != 0)
            travelled[g] += (math.sqrt(square) + _UNDERFLOW) * (1 + _SLACK) if moved else 0.0
        moving[count] = g
        count += moved
    return count


def _new_halves(groups: np.ndarray, count: int) -> Halves:
    starts, order = np.zeros(count + 2, np.int64), np.empty(len(groups), np.int64)
    _list_by_group(groups, starts, order)
    labels = np.full(len(groups), -1, np.int32)
    return Halves(labels, order, starts[:-1], np.zeros(starts[-1] + DOUBLES), np.zeros(count))


class CpuHalving(ComposedHalving, CpuRows):
    """Implements `HalvingKernels`."""

    def halve(
        self,
        rows: Any,
        weights: np.ndarray | None,
        groups: np.ndarray,
        centres: Centres,
        sums: Sums | None,
        state: LloydState | None,
    ) -> LloydState:
        if not isinstance(rows, DenseRows):
            return super().halve(rows, weights, groups, centres, sums, state)
        points, source, width = centres.values, rows.source, rows.shape[1]
        moving, cost = np.arange(len(points) // 2), 2 * read_cost(width)
        if isinstance(state, Halves):
            moving = moving[: _travel(centres.previous, points, state.travelled, moving)]
            halves, cost = state, cost * _DOUBTFUL
        else:
            halves = _new_halves(groups, len(moving))
        ledgers: list[Ledger] = []

        def scratch() -> tuple[Ledger, np.ndarray]:
            if sums is None:
                head = np.empty((0, 0, 0), np.int64), _NONE, 0.0
            else:
                words = np.zeros((2 * len(moving), *sums.words.shape[1:]), np.int64)
                head = words, sums.scale.factors, 2.0**sums.scale.bits
            ledger = Ledger(*head, _NONE if weights is None else weights, *ledger_scratch(width))
            ledgers.append(ledger)
            return ledger, np.empty((2, _QUEUE + 2 * DOUBLES), np.int64)

        count = int((halves.starts[moving + 1] - halves.starts[moving]).sum())
        pool.run(
            lambda own, start, stop: _halve(source, points, halves, moving, own, start, stop),
            pool.spans(count, cost, self.threads) or [(0, 0)],
            self.threads,
            scratch,
        )
        if sums is not None:
            words = sum((ledger.words for ledger in ledgers[1:]), ledgers[0].words)
            sums.words[(2 * moving[:, None] + (0, 1)).ravel()] += words
        return halves
