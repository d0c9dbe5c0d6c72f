"""2-means in many groups at once, visiting only the rows that may have changed sides.

A row whose distances from its two centres differ by m keeps its side until they have moved by m in
all (Hamerly). Rows are listed by group, so a group whose centres stay put costs nothing.
"""

import math
from typing import NamedTuple

import numpy as np

from fastcluster_engine.kernels.cpu import pool
from fastcluster_engine.kernels.cpu.kmeans.flips import Flips, add_flips, hand_over, make_flips
from fastcluster_engine.kernels.cpu.kmeans.plane import (
    AHEAD,
    SLACK,
    TINY,
    Plane,
    aim,
    find_margins,
    make_plane,
)
from fastcluster_engine.kernels.cpu.rows import CpuRows, DenseRows, read_cost
from fastcluster_engine.kernels.cpu.simd import (
    bits,
    fabs,
    gather,
    item,
    load,
    lowest_bit,
    put,
    store,
    where,
)
from fastcluster_engine.kernels.cpu.source import prefetch_row
from fastcluster_engine.kernels.cpu.target import FLOATS
from fastcluster_engine.kernels.jit import kernel, part
from fastcluster_engine.kernels.protocol.kmeans import Centres, LloydState, Sums

_QUEUE = 1024
"""Doubtful rows that are listed before they are read, so that they can be prefetched."""
_LISTED = _QUEUE + 2 * FLOATS + AHEAD
_ROUNDING = 2.0**-21
"""Above the relative rounding of a limit, in float32."""
_LARGEST_SCALE = 2.0**480
_DOUBTFUL = 1 / 4
"""Roughly the share of a moving group's rows that are read again."""


class Halves(NamedTuple):
    """Implements `LloydState`."""

    order: np.ndarray
    """The numbers of the rows of group g are at `starts[g]:starts[g + 1]`, ascending."""
    starts: np.ndarray
    limits: np.ndarray
    """Float32 beside `order`, padded, and negative for a row on the second side. A row keeps its
    side while `travelled` is below the magnitude."""
    travelled: np.ndarray
    """At least the distance that each group's two centres have moved, over all steps."""
    scales: np.ndarray
    """Each group's power of two, by which its lengths are multiplied to suit float32."""

    @classmethod
    def of(cls, groups: np.ndarray, points: np.ndarray) -> "Halves":
        starts = np.zeros(len(points) // 2 + 2, np.int64)
        order = np.empty(len(groups), np.int32 if len(groups) < 2**31 else np.int64)
        _list_by_group(groups, starts, order)
        gaps = np.abs(points[::2] - points[1::2]).max(axis=1)
        scales = np.ldexp(1.0, -np.frexp(np.where(gaps, gaps + 1 / _LARGEST_SCALE, 0))[1])
        limits = np.zeros(starts[-1] + FLOATS, np.float32)
        return cls(order, starts[:-1], limits, np.full(len(gaps), TINY), scales)

    @property
    def labels(self) -> np.ndarray:
        labels = np.full(len(self.order), -1, np.int32)
        _fill_labels(self.order, self.starts, self.limits, labels)
        return labels


@kernel
def _list_by_group(groups: np.ndarray, starts: np.ndarray, order: np.ndarray) -> None:
    """A counting sort. `starts` holds zeros, and has two entries more than there are groups."""
    for row in range(len(groups)):
        starts[np.uintp(groups[row] + 2)] += 1
    starts[1] = 0
    for g in range(2, len(starts)):
        starts[g] += starts[g - 1]
    starts[0] = starts[-1]  # Rows of no group go last, which saves a branch.
    for row in range(len(groups)):
        at = np.uintp(groups[row] + 1)
        order[np.uintp(starts[at])] = row
        starts[at] += 1
    starts[0] = 0


@kernel
def _fill_labels(
    order: np.ndarray, starts: np.ndarray, limits: np.ndarray, labels: np.ndarray
) -> None:
    for g in range(len(starts) - 1):
        for at in range(starts[g], starts[g + 1]):
            put(labels, item(order, at), 2 * g + (item(limits, at) < 0))


class Scratch(NamedTuple):
    """A thread's own."""

    places: np.ndarray
    """Those in `order` of the doubtful rows."""
    numbers: np.ndarray
    plane: Plane
    flips: Flips


@part
def _recheck(
    source: np.ndarray, points: np.ndarray, halves: Halves, own: Scratch, count: int, g: int
) -> None:
    """Renew the sides and limits of the first `count` doubtful rows, which are of group g."""
    (places, numbers, plane, flips), waiting = own, 0
    for i in range(count, count + FLOATS + AHEAD):
        put(places, i, item(places, count - 1))
    for i in range(count + FLOATS + AHEAD):
        put(numbers, i, item(halves.order, item(places, i)))
    for i in range(min(count, AHEAD)):
        prefetch_row(source, item(numbers, i))
    for first in range(0, count, FLOATS):
        present, found = min(FLOATS, count - first), plane.found
        were = bits(gather(halves.limits, load(places, first, FLOATS)) < 0)
        margins = find_margins(source, points, g, plane, numbers, first, present)
        limits = (fabs(margins) + item(halves.travelled, g)) * (1 - _ROUNDING)
        store(found, 0, where(margins < 0, 0 - limits, limits))
        for i in range(present):
            put(halves.limits, item(places, first + i), item(found, i))
        flipped = (were ^ bits(margins < 0)) & ((1 << present) - 1)
        while flipped and len(flips.words):
            i, flipped = lowest_bit(flipped), flipped & (flipped - 1)
            put(flips.rows, waiting, item(numbers, first + i))
            put(flips.signs, waiting, 1 - 2 * (were >> i & 1))
            waiting += 1
        if waiting >= FLOATS or (waiting and first + present == count):
            add_flips(source, flips, waiting)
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
        end, count, aimed = first + min(size, stop - offset), 0, False
        first += max(0, start - offset)
        travelled = halves.travelled[g] * (1 + _ROUNDING)
        for at in range(first, end, FLOATS):
            doubtful = bits(fabs(load(halves.limits, at, FLOATS)) <= travelled)
            doubtful &= (1 << min(FLOATS, end - at)) - 1
            while doubtful:
                put(own.places, count, at + lowest_bit(doubtful))
                doubtful, count = doubtful & (doubtful - 1), count + 1
            if count >= _QUEUE or (count > 0 and at + FLOATS >= end):
                if not aimed:
                    aim(points, g, halves.scales[g], own.plane)
                _recheck(source, points, halves, own, count, g)
                count, aimed = 0, True
        if aimed and len(own.flips.words):
            hand_over(own.flips, g)
        offset += size


@kernel
def _travel(
    before: np.ndarray, after: np.ndarray, halves: Halves, moving: np.ndarray
) -> tuple[int, int]:
    """Add each group's moves to `travelled`. List those that moved; count them and their rows."""
    count, rows, width = 0, 0, after.shape[1]
    for g in range(len(moving)):
        moved, scale = False, halves.scales[g]
        for at in range(2 * g * width, (2 * g + 1) * width):
            moved |= item(after, at) != item(before, at)
            moved |= item(after, at + width) != item(before, at + width)
        if moved:
            first = second = 0.0
            for at in range(2 * g * width, (2 * g + 1) * width):
                a = (item(after, at) - item(before, at)) * scale
                b = (item(after, at + width) - item(before, at + width)) * scale
                first, second = first + a * a, second + b * b
            halves.travelled[g] += (math.sqrt(first) + math.sqrt(second) + 2 * TINY) * (1 + SLACK)
            moving[count] = g
            count, rows = count + 1, rows + halves.starts[g + 1] - halves.starts[g]
    return count, rows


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
        moving, cost = np.arange(len(points) // 2), 1.5 * read_cost(width)
        if isinstance(state, Halves):
            moved, count = _travel(centres.previous, points, state, moving)
            halves, moving, cost = state, moving[:moved], cost * _DOUBTFUL
        else:
            halves = Halves.of(groups, points)
            count = int(halves.starts[-1])
        locks = np.zeros(len(points) // 2, np.int32)

        def scratch() -> Scratch:
            lists = np.empty(_LISTED, np.int64), np.empty(_LISTED, np.int64)
            return Scratch(*lists, make_plane(rows), make_flips(width, weights, sums, locks))

        pool.run(
            lambda own, start, stop: _halve(source, points, halves, moving, own, start, stop),
            pool.spans(count, cost, self.threads),
            self.threads,
            scratch,
        )
        return halves
