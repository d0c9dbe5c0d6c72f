"""Keeping dense rows on the side of the nearer centre, visiting only those that may change it.

A row whose distances from its two centres differ by m keeps its side until they have moved by m in
all (Hamerly). Rows are listed by group, so a group whose centres stay put costs nothing.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastcluster_engine.kernels.cpu.halving.centre_update import Walk, advance
from fastcluster_engine.kernels.cpu.halving.groups import list_by_group
from fastcluster_engine.kernels.cpu.halving.moves import (
    Books,
    Flips,
    add_flips,
    carve_flips,
    hand_over,
)
from fastcluster_engine.kernels.cpu.halving.plane import (
    AHEAD,
    SLACK,
    TINY,
    Plane,
    aim,
    carve_plane,
    find_margins,
)
from fastcluster_engine.kernels.cpu.rows.row_reader import exact_sqdist, prefetch_row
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
"""Doubtful rows that are listed before they are read, so that they can be prefetched."""
_LISTED = _QUEUE + 2 * FLOATS + AHEAD
_ROUNDING = 2.0**-21
"""Above the relative rounding of a limit, in float32."""
_LARGEST_SCALE = 2.0**480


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
        order, starts = list_by_group(groups, count := len(points) // 2)
        limits = np.zeros(starts[-1] + FLOATS, np.float32)
        _start(points, halves := cls(order, starts, limits, np.empty(count), np.empty(count)))
        return halves

    @property
    def labels(self) -> np.ndarray:
        labels = np.full(len(self.order), -1, np.int32)
        _fill_labels(self, labels)
        return labels


@kernel
def _start(points: np.ndarray, halves: Halves) -> None:
    for g in range(len(halves.scales)):
        gap = 0.0
        for j in range(points.shape[1]):
            gap = max(gap, abs(points[2 * g, j] - points[2 * g + 1, j]))
        halves.scales[g] = 2.0 ** -math.frexp(gap + 1 / _LARGEST_SCALE)[1] if gap else 1.0
        halves.travelled[g] = TINY


@kernel
def _fill_labels(halves: Halves, labels: np.ndarray) -> None:
    for g in range(len(halves.scales)):
        for at in range(halves.starts[g], halves.starts[g + 1]):
            put(labels, item(halves.order, at), 2 * g + (item(halves.limits, at) < 0))


class Job(NamedTuple):
    """Renew the sides of the rows of `groups`, which are counted as if laid end to end.

    If the walk has a limit, each group's centres also move until they stop.
    """

    source: np.ndarray
    values: np.ndarray
    """As in `Plane`."""
    walk: Walk
    halves: Halves
    groups: np.ndarray
    books: Books
    memory: np.ndarray
    """Each worker's bytes, which start as zeros."""
    read: np.ndarray
    """Counts the rows that were read."""
    labels: np.ndarray
    squares: np.ndarray
    """Unless they are empty, these two then get the rows' labels and rounded squared distances."""


class Scratch(NamedTuple):
    """A thread's own."""

    places: np.ndarray
    """Those in `order` of the doubtful rows."""
    numbers: np.ndarray
    plane: Plane
    flips: Flips


@jitable
def carve_scratch(at: int, width: int, values: Any, books: Books) -> tuple[Scratch, int]:
    places, at = arena_array(at, (_LISTED,), np.int64)
    numbers, at = arena_array(at, (_LISTED,), np.int64)
    plane, at = carve_plane(at, width, values)
    flips, at = carve_flips(at, books)
    return Scratch(places, numbers, plane, flips), at


@device_function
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
        while flipped and len(flips.books.words):
            i, flipped = lowest_bit(flipped), flipped & (flipped - 1)
            put(flips.rows, waiting, item(numbers, first + i))
            put(flips.signs, waiting, 1 - 2 * (were >> i & 1))
            waiting += 1
        if waiting >= FLOATS or (waiting and first + present == count):
            add_flips(source, flips, waiting)
            waiting = 0


@kernel
def travel(halves: Halves, g: int, distance: float) -> None:
    """Record that a group's two centres have moved by `distance` in all, to rounding."""
    halves.travelled[g] += (distance * halves.scales[g] + 4 * TINY) * (1 + SLACK)


@inlined
def _renew(job: Job, own: Scratch, g: int, first: int, end: int) -> int:
    """Renew the sides at these places, which are of group g. Returns how many rows were read."""
    halves, points, count, read = job.halves, job.walk.centres, 0, 0
    travelled = halves.travelled[g] * (1 + _ROUNDING)
    for at in range(first, end, FLOATS):
        doubtful = bits(fabs(load(halves.limits, at, FLOATS)) <= travelled)
        doubtful &= (1 << min(FLOATS, end - at)) - 1
        while doubtful:
            put(own.places, count, at + lowest_bit(doubtful))
            doubtful, count = doubtful & (doubtful - 1), count + 1
        if count >= _QUEUE or (count > 0 and at + FLOATS >= end):
            if not read:
                aim(points, g, halves.scales[g], own.plane)
            _recheck(job.source, points, halves, own, count, g)
            count, read = 0, read + count
    if read and len(job.books.words):
        hand_over(own.flips, g)
    return read


@inlined
def _report(job: Job, own: Scratch, g: int, first: int, end: int) -> None:
    halves, (numbers, labels, squares) = job.halves, own.plane.pairs
    for at in range(first, end, AHEAD):
        count = min(AHEAD, end - at)
        for i in range(count):
            put(numbers, i, item(halves.order, at + i))
            put(labels, i, 2 * g + (item(halves.limits, at + i) < 0))
            prefetch_row(job.source, item(halves.order, min(at + AHEAD + i, end - 1)))
        exact_sqdist(job.source, numbers, count, job.walk.centres, labels, squares, True)
        for i in range(count):
            put(job.labels, item(numbers, i), item(labels, i))
            put(job.squares, item(numbers, i), item(squares, i))


def sweep(posted: Any, worker: int, start: int, stop: int) -> None:
    """A crew's task for a `Job`. A group whose centres move goes to the task of its first row."""
    job = load_args(posted)
    at, offset, read = worker_arena(job.memory, worker), 0, 0
    own = carve_scratch(at, job.walk.centres.shape[1], job.values, job.books)[0]
    for slot in range(len(job.groups)):
        g, iteration, going = item(job.groups, slot), 0, job.walk.limit > 0
        first, end = item(job.halves.starts, g), item(job.halves.starts, g + 1)
        low, high, offset = start - offset, stop - offset, offset + end - first
        if not going:
            first, end = first + max(0, low), min(end, first + high)
        if first >= end or (going and not low <= 0 < high):
            continue
        while True:
            read += _renew(job, own, g, first, end)
            if not going:
                break
            iteration += 1
            distance, going = advance(job.walk, g, iteration)
            travel(job.halves, g, distance)
        if len(job.squares):
            _report(job, own, g, first, end)
    add_to(job.read, 0, read)
