"""2-means in many groups at once, visiting only the rows that may have changed sides.

A row whose distances from its two centres differ by m keeps its side until they have moved by m in
all (Hamerly). Rows are listed by group, so a group whose centres stay put costs nothing.
"""

import math
from typing import NamedTuple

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
from fastcluster_engine.kernels.cpu.scratch import aligned, round_up
from fastcluster_engine.kernels.cpu.simd import (
    bits,
    fabs,
    fma,
    item,
    load,
    lowest_bit,
    put,
    splat,
    sqrt,
    store,
    total,
)
from fastcluster_engine.kernels.cpu.source import prefetch_row, read_rows
from fastcluster_engine.kernels.cpu.target import DOUBLES
from fastcluster_engine.kernels.jit import inlined, kernel, part
from fastcluster_engine.kernels.protocol.kmeans import Centres, LloydState, Sums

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


class Scratch(NamedTuple):
    """A thread's own."""

    ledger: Ledger
    places: np.ndarray
    """Those in `order` of the doubtful rows."""
    numbers: np.ndarray
    batch: np.ndarray
    """DOUBLES rows and then the group's two centres, padded with zeros to whole vectors."""
    found: np.ndarray
    """(3, DOUBLES): the squared distances of the batch from each centre, and its limits."""


@inlined
def _screen(batch: np.ndarray, found: np.ndarray) -> None:
    """Fill in the squared distances, to rounding. Two rows share each load of the centres."""
    width = batch.shape[1]
    for i in range(0, DOUBLES, 2):
        a = b = c = d = splat(0.0, DOUBLES)
        for j in range(0, width, DOUBLES):
            x, y = load(batch, i * width + j, DOUBLES), load(batch, (i + 1) * width + j, DOUBLES)
            p = load(batch, DOUBLES * width + j, DOUBLES)
            q = load(batch, (DOUBLES + 1) * width + j, DOUBLES)
            a, b = fma(x - p, x - p, a), fma(x - q, x - q, b)
            c, d = fma(y - p, y - p, c), fma(y - q, y - q, d)
        put(found, i, total(a))
        put(found, i + 1, total(c))
        put(found, DOUBLES + i, total(b))
        put(found, DOUBLES + i + 1, total(d))


@part
def _second_is_nearer(batch: np.ndarray, i: int) -> bool:
    """By the deciding distances, to which the padding adds nothing."""
    a = b = 0.0
    for j in range(batch.shape[1]):
        p, q = batch[i, j] - batch[DOUBLES, j], batch[i, j] - batch[DOUBLES + 1, j]
        a, b = a + p * p, b + q * q
    return b < a


@part
def _recheck(
    source: np.ndarray, halves: Halves, own: Scratch, count: int, g: int, slot: int
) -> None:
    """Label the first `count` doubtful rows. The ledger has the sum of group g at `slot`."""
    ledger, places, numbers, batch, found = own
    waiting, travelled = 0, item(halves.travelled, g)
    for i in range(count + _AHEAD + DOUBLES):
        put(numbers, i, item(halves.order, item(places, min(i, count - 1))))
    for i in range(min(_AHEAD, count)):
        prefetch_row(source, item(numbers, i))
    for first in range(0, count, DOUBLES):
        present = min(DOUBLES, count - first)
        for i in range(first + _AHEAD, first + _AHEAD + DOUBLES):
            prefetch_row(source, item(numbers, i))
        read_rows(source, numbers, first, present, batch)
        _screen(batch, found)
        a, b = sqrt(load(found, 0, DOUBLES)), sqrt(load(found, DOUBLES, DOUBLES))
        margins = fabs(a - b) - ((a + b) * _SLACK + _UNDERFLOW)
        store(found, 2 * DOUBLES, (margins + travelled) * (1 - _SLACK))
        seconds, sure = bits(b < a), bits(margins > 0)
        for i in range(present):
            second = seconds >> i & 1 if sure >> i & 1 else int(_second_is_nearer(batch, i))
            row = item(numbers, first + i)
            was = int(item(halves.labels, row) == 2 * g + 1)
            put(halves.labels, row, 2 * g + second)
            put(halves.limits, item(places, first + i), item(found, 2 * DOUBLES + i))
            waiting = note_move(ledger, waiting, row, was * (slot + 1) - 1, second * (slot + 1) - 1)
        if waiting >= BATCH or first + present == count:
            settle(source, ledger, waiting if len(ledger.words) else 0)
            waiting = 0


@kernel
def _halve(
    source: np.ndarray,
    points: np.ndarray,
    halves: Halves,
    moving: np.ndarray,
    own: Scratch,
    start: int,
    stop: int,
) -> None:
    """Handle the rows `start:stop` of the `moving` groups laid end to end."""
    offset = 0
    for slot in range(len(moving)):
        g = moving[slot]
        first, size = halves.starts[g], halves.starts[g + 1] - halves.starts[g]
        end, count = first + min(size, stop - offset), 0
        first += max(0, start - offset)
        for side in range(2 if first < end else 0):
            for j in range(points.shape[1]):
                own.batch[DOUBLES + side, j] = points[2 * g + side, j]
        for at in range(first, end, DOUBLES):
            doubtful = bits(load(halves.limits, at, DOUBLES) <= halves.travelled[g])
            doubtful &= (1 << min(DOUBLES, end - at)) - 1
            while doubtful:
                put(own.places, count, at + lowest_bit(doubtful))
                doubtful, count = doubtful & (doubtful - 1), count + 1
            if count >= _QUEUE or (count > 0 and at + DOUBLES >= end):
                _recheck(source, halves, own, count, g, slot)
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


class CpuHalving(CpuRows):
    """Implements `HalvingKernels`."""

    def halve(
        self,
        rows: DenseRows,
        weights: np.ndarray | None,
        groups: np.ndarray,
        centres: Centres,
        sums: Sums | None,
        state: LloydState | None,
    ) -> LloydState:
        points, source, width = centres.values, rows.source, rows.shape[1]
        moving, cost = np.arange(len(points) // 2), 2 * read_cost(width)
        if isinstance(state, Halves):
            moving = moving[: _travel(centres.previous, points, state.travelled, moving)]
            halves, cost = state, cost * _DOUBTFUL
        else:
            halves = _new_halves(groups, len(moving))
        ledgers: list[Ledger] = []

        def scratch() -> Scratch:
            if sums is None:
                head = np.empty((0, 0, 0), np.int64), _NONE, 0.0
            else:
                words = np.zeros((len(moving), *sums.words.shape[1:]), np.int64)
                head = words, sums.scale.factors, 2.0**sums.scale.bits
            ledger = Ledger(*head, _NONE if weights is None else weights, *ledger_scratch(width))
            ledgers.append(ledger)
            places, numbers = np.empty((2, _QUEUE + _AHEAD + 2 * DOUBLES), np.int64)
            batch = aligned((DOUBLES + 2, round_up(width, DOUBLES)), np.float64)
            return Scratch(ledger, places, numbers, batch, np.empty((3, DOUBLES)))

        count = int((halves.starts[moving + 1] - halves.starts[moving]).sum())
        pool.run(
            lambda own, start, stop: _halve(source, points, halves, moving, own, start, stop),
            pool.spans(count, cost, self.threads) or [(0, 0)],
            self.threads,
            scratch,
        )
        if sums is not None:
            sums.words[moving] += sum((ledger.words for ledger in ledgers[1:]), ledgers[0].words)
        return halves
