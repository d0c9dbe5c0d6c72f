"""Keeping dense rows on the side of the nearer centre, visiting only those that may change it.

A row whose distances from its two centres differ by m keeps its side until they have moved by m in
all (Hamerly, "Making k-means even faster", 2010). Rows are listed by group, so a group whose
centres stay put costs nothing.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastcluster_engine.kernels.cpu.rows.row_reader import exact_sqdist, prefetch_row
from fastcluster_engine.kernels.cpu.two_means.centre_update import CentrePairs, update_pair
from fastcluster_engine.kernels.cpu.two_means.moves import (
    Moves,
    PairSums,
    add_moves,
    hand_over,
    moves_in_arena,
)
from fastcluster_engine.kernels.cpu.two_means.plane import (
    PREFETCH_ROWS,
    REL_ERROR,
    UNDERFLOW_ERROR,
    Plane,
    find_margins,
    plane_in_arena,
    set_plane,
)
from fastcluster_engine.kernels.cpu.two_means.schedule import list_by_group
from fastcluster_engine.kernels.runtime.arena import arena_array, worker_arena
from fastcluster_engine.kernels.runtime.atomics import add_to
from fastcluster_engine.kernels.runtime.jit import device_function, inlined, jitable, kernel
from fastcluster_engine.kernels.runtime.simd import (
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
from fastcluster_engine.kernels.runtime.spin_scheduler import load_args
from fastcluster_engine.kernels.runtime.target import FLOATS

_QUEUE = 1024
"""Speed knob: doubtful rows that are listed before they are read, so as to be prefetched."""
_LISTED = _QUEUE + 2 * FLOATS + PREFETCH_ROWS
_LIMIT_REL_ERROR = 2.0**-21
"""Above the relative rounding of a limit, in float32."""
_LARGEST_SCALE = 2.0**480
"""The bound on a scale that the proof in `plane` assumes."""


class Sides(NamedTuple):
    """Implements `LloydState`."""

    order: np.ndarray
    """The numbers of the rows of group g are at `starts[g]:starts[g + 1]`, ascending."""
    starts: np.ndarray
    limits: np.ndarray
    """Float32 beside `order`, padded, and negative for a row on the second side. A row keeps its
    side while `drift` is below the magnitude."""
    drift: np.ndarray
    """At least the distance that each group's two centres have moved, over all steps."""
    scales: np.ndarray
    """Each group's power of two, by which its lengths are multiplied to suit float32."""

    @classmethod
    def of(cls, groups: np.ndarray, points: np.ndarray) -> "Sides":
        order, starts = list_by_group(groups, count := len(points) // 2)
        limits = np.zeros(starts[-1] + FLOATS, np.float32)
        _start(points, sides := cls(order, starts, limits, np.empty(count), np.empty(count)))
        return sides

    @property
    def labels(self) -> np.ndarray:
        labels = np.full(len(self.order), -1, np.int32)
        _fill_labels(self, labels)
        return labels


@kernel
def _start(points: np.ndarray, sides: Sides) -> None:
    for g in range(len(sides.scales)):
        widest = 0.0
        for j in range(points.shape[1]):
            widest = max(widest, abs(points[2 * g, j] - points[2 * g + 1, j]))
        sides.scales[g] = 2.0 ** -math.frexp(widest + 1 / _LARGEST_SCALE)[1] if widest else 1.0
        sides.drift[g] = UNDERFLOW_ERROR


@kernel
def _fill_labels(sides: Sides, labels: np.ndarray) -> None:
    for g in range(len(sides.scales)):
        for at in range(sides.starts[g], sides.starts[g + 1]):
            put(labels, item(sides.order, at), 2 * g + (item(sides.limits, at) < 0))


class SidesArgs(NamedTuple):
    """Renew the sides of the rows of `groups`, which are counted as if laid end to end.

    If `pairs.max_iter` is above zero, each group's centres also move until they stop.
    """

    source: np.ndarray
    values: np.ndarray
    """As in `Plane`."""
    pairs: CentrePairs
    sides: Sides
    groups: np.ndarray
    sums: PairSums
    memory: np.ndarray
    """Each worker's bytes, which start as zeros."""
    read: np.ndarray
    """Counts the rows that were read."""
    labels: np.ndarray
    squares: np.ndarray
    """Unless empty, these two then get the rows' labels and squared distances, to rounding."""


class SidesScratch(NamedTuple):
    """A thread's own."""

    places: np.ndarray
    """Where the doubtful rows are in `Sides.order`."""
    numbers: np.ndarray
    plane: Plane
    moves: Moves


@jitable
def scratch_in_arena(at: int, width: int, values: Any, sums: PairSums) -> tuple[SidesScratch, int]:
    places, at = arena_array(at, (_LISTED,), np.int64)
    numbers, at = arena_array(at, (_LISTED,), np.int64)
    plane, at = plane_in_arena(at, width, values)
    moves, at = moves_in_arena(at, sums)
    return SidesScratch(places, numbers, plane, moves), at


@device_function
def _recheck(
    source: np.ndarray, points: np.ndarray, sides: Sides, own: SidesScratch, count: int, g: int
) -> None:
    """Renew the sides and limits of the first `count` doubtful rows, which are of group g."""
    places, numbers, plane, moves, waiting = own.places, own.numbers, own.plane, own.moves, 0
    for i in range(count, count + FLOATS + PREFETCH_ROWS):
        put(places, i, item(places, count - 1))
    for i in range(count + FLOATS + PREFETCH_ROWS):
        put(numbers, i, item(sides.order, item(places, i)))
    for i in range(min(count, PREFETCH_ROWS)):
        prefetch_row(source, item(numbers, i))
    for first in range(0, count, FLOATS):
        present, found = min(FLOATS, count - first), plane.found
        were = bits(gather(sides.limits, load(places, first, FLOATS)) < 0)
        margins = find_margins(source, points, g, plane, numbers, first, present)
        limits = (fabs(margins) + item(sides.drift, g)) * (1 - _LIMIT_REL_ERROR)
        store(found, 0, where(margins < 0, 0 - limits, limits))
        for i in range(present):
            put(sides.limits, item(places, first + i), item(found, i))
        flipped = (were ^ bits(margins < 0)) & ((1 << present) - 1)
        while flipped and len(moves.sums.words):
            i, flipped = lowest_bit(flipped), flipped & (flipped - 1)
            put(moves.rows, waiting, item(numbers, first + i))
            put(moves.signs, waiting, 1 - 2 * (were >> i & 1))
            waiting += 1
        if waiting >= FLOATS or (waiting and first + present == count):
            add_moves(source, moves, waiting)
            waiting = 0


@kernel
def add_drift(sides: Sides, g: int, distance: float) -> None:
    """Record that a group's two centres have moved by `distance` in all, to rounding."""
    sides.drift[g] += (distance * sides.scales[g] + 4 * UNDERFLOW_ERROR) * (1 + REL_ERROR)


@inlined
def _renew(args: SidesArgs, own: SidesScratch, g: int, first: int, end: int) -> int:
    """Renew the sides at these places, which are of group g. Returns how many rows were read."""
    sides, points, count, read = args.sides, args.pairs.centres, 0, 0
    drift = sides.drift[g] * (1 + _LIMIT_REL_ERROR)
    for at in range(first, end, FLOATS):
        doubtful = bits(fabs(load(sides.limits, at, FLOATS)) <= drift)
        doubtful &= (1 << min(FLOATS, end - at)) - 1
        while doubtful:
            put(own.places, count, at + lowest_bit(doubtful))
            doubtful, count = doubtful & (doubtful - 1), count + 1
        if count >= _QUEUE or (count > 0 and at + FLOATS >= end):
            if not read:
                set_plane(points, g, sides.scales[g], own.plane)
            _recheck(args.source, points, sides, own, count, g)
            count, read = 0, read + count
    if read and len(args.sums.words):
        hand_over(own.moves, g)
    return read


@inlined
def _report(args: SidesArgs, own: SidesScratch, g: int, first: int, end: int) -> None:
    sides, (numbers, labels, squares) = args.sides, own.plane.rechecks
    for at in range(first, end, PREFETCH_ROWS):
        count = min(PREFETCH_ROWS, end - at)
        for i in range(count):
            put(numbers, i, item(sides.order, at + i))
            put(labels, i, 2 * g + (item(sides.limits, at + i) < 0))
            prefetch_row(args.source, item(sides.order, min(at + PREFETCH_ROWS + i, end - 1)))
        exact_sqdist(args.source, numbers, count, args.pairs.centres, labels, squares, True)
        for i in range(count):
            put(args.labels, item(numbers, i), item(labels, i))
            put(args.squares, item(numbers, i), item(squares, i))


def renew_sides(posted: Any, worker: int, start: int, stop: int) -> None:
    """The task for `SidesArgs`. A group whose centres move goes whole to the task of its first row.

    The inner loop is `generic.groups.alternate`, compiled so that small groups need no GIL.
    """
    args = load_args(posted)
    at, offset, read = worker_arena(args.memory, worker), 0, 0
    own = scratch_in_arena(at, args.pairs.centres.shape[1], args.values, args.sums)[0]
    for slot in range(len(args.groups)):
        g, iteration, going = item(args.groups, slot), 0, args.pairs.max_iter > 0
        first, end = item(args.sides.starts, g), item(args.sides.starts, g + 1)
        low, high, offset = start - offset, stop - offset, offset + end - first
        if not going:
            first, end = first + max(0, low), min(end, first + high)
        if first >= end or (going and not low <= 0 < high):
            continue
        while True:
            read += _renew(args, own, g, first, end)
            if not going:
                break
            iteration += 1
            distance, going = update_pair(args.pairs, g, iteration)
            add_drift(args.sides, g, distance)
        if len(args.squares):
            _report(args, own, g, first, end)
    add_to(args.read, 0, read)
