"""2-means in many groups at once, visiting only the rows that may have changed sides.

A row whose distances a and b from its two centres differ by m keeps its side until they have moved
by m in all (Hamerly). Rows are listed by group, so a group whose centres stay put costs nothing.

With the row at y and the centres at p and q, measured from near their midpoint, the score
s = y.(q - p) + (|p|^2 - |q|^2) / 2 is (a^2 - b^2) / 2. So m is at least |s| / R, for any R^2 above
(a^2 + b^2) / 2 = |y|^2 - y.(p + q) + H, where H = (|p|^2 + |q|^2) / 2. Float32 moves |s| / R by at
most (d + 16) 2^-23 sqrt(H). A row that has no margin left after that gets the deciding distances.
"""

import math
from typing import NamedTuple

import numpy as np

from fastcluster_engine.kernels.cpu import pool
from fastcluster_engine.kernels.cpu.kmeans.flips import Flips, add_flips, hand_over, make_flips
from fastcluster_engine.kernels.cpu.rows import CpuRows, DenseRows, read_cost
from fastcluster_engine.kernels.cpu.scratch import aligned, round_up
from fastcluster_engine.kernels.cpu.simd import (
    bits,
    fabs,
    fma,
    gather,
    item,
    load,
    lowest_bit,
    put,
    splat,
    sqrt,
    store,
    where,
)
from fastcluster_engine.kernels.cpu.source import decide, read_tile
from fastcluster_engine.kernels.cpu.target import DOUBLES, FLOATS
from fastcluster_engine.kernels.jit import inlined, kernel, part
from fastcluster_engine.kernels.protocol.kmeans import Centres, LloydState, Sums

_QUEUE = 1024
"""Doubtful rows that are listed before they are read, so that they can be prefetched."""
_SLACK = 1e-7
"""Above the relative rounding of a float64 distance, for any width that fits in memory."""
_ROUNDING = 2.0**-21
"""Above that of a limit, in float32."""
_LARGEST_SCALE, _TINY = 2.0**480, 2.0**-40
"""In a group's scale, _TINY is above the root of all that a sum of squares loses to underflow."""
_OFF_CENTRE = 1 / 64
"""The e in y.(p + q) <= e |y|^2 + |p + q|^2 / 4e; also how far the origin may be rounded."""
_DOUBTFUL = 1 / 8
"""Roughly the share of a moving group's rows that are read again."""
_BIAS, _GROWTH, _REACH, _ERROR = range(4)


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
        return cls(order, starts[:-1], limits, np.full(len(gaps), _TINY), scales)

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
    origin: np.ndarray
    normal: np.ndarray
    """q - p, padded like `tile` with zeros to an even width."""
    facts: np.ndarray
    tile: np.ndarray
    found: np.ndarray
    """The tile's new limits."""
    pair: tuple[np.ndarray, np.ndarray, np.ndarray]
    """The numbers, labels and distances of one row against both centres."""


@part
def _aim(points: np.ndarray, g: int, scale: float, own: Scratch) -> None:
    """Set the origin, normal and facts of group g."""
    width = points.shape[1]
    firsts = seconds = off = 0.0
    near = _OFF_CENTRE / (scale * math.sqrt(width))
    for j in range(width):
        a, b = item(points, 2 * g * width + j), item(points, (2 * g + 1) * width + j)
        middle = (a + b) / 2
        single = np.float64(np.float32(middle))  # Such an origin lets tiles be read in float32.
        origin = single if abs(single - middle) <= near else middle
        p, q = (a - origin) * scale, (b - origin) * scale
        firsts, seconds, off = firsts + p * p, seconds + q * q, off + (p + q) * (p + q)
        put(own.origin, j, origin)
        put(own.normal, j, q - p)
    share, mean = (width + 16) * 2.0**-23, (firsts + seconds) / 2
    put(own.facts, _BIAS, (firsts - seconds) / 2)
    put(own.facts, _GROWTH, (1 + _OFF_CENTRE) * (1 + share))
    put(own.facts, _REACH, (mean + off / (4 * _OFF_CENTRE)) * (1 + share) + _TINY * _TINY)
    put(own.facts, _ERROR, share * (1 + share) * math.sqrt(mean) + _TINY)


@inlined
def _screen(own: Scratch, travelled: float) -> int:
    """Put the tile's limits in `found`, and return the bits of the rows whose side is sure."""
    tile, normal, facts = own.tile, own.normal, own.facts
    evens = odds = even_squares = odd_squares = splat(np.float32(0), FLOATS)
    for j in range(0, len(normal), 2):
        x, y = load(tile, j * FLOATS, FLOATS), load(tile, (j + 1) * FLOATS, FLOATS)
        evens, odds = fma(x, item(normal, j), evens), fma(y, item(normal, j + 1), odds)
        even_squares, odd_squares = fma(x, x, even_squares), fma(y, y, odd_squares)
    scores = evens + odds + item(facts, _BIAS)
    reach = sqrt(fma(even_squares + odd_squares, item(facts, _GROWTH), item(facts, _REACH)))
    margins = fabs(scores) / reach - fma(reach, _SLACK, item(facts, _ERROR))
    limits = (margins + travelled) * (1 - _ROUNDING)
    store(own.found, 0, where(scores > 0, 0 - limits, limits))
    return bits(margins > 0)


@part
def _recheck(
    source: np.ndarray,
    points: np.ndarray,
    halves: Halves,
    own: Scratch,
    flips: Flips,
    count: int,
    g: int,
) -> None:
    """Renew the sides and limits of the first `count` doubtful rows, which are of group g."""
    places, numbers, found, (twice, labels, distances) = own.places, own.numbers, own.found, own.pair
    for i in range(count, count + 2 * FLOATS):
        put(places, i, item(places, count - 1))
    for i in range(count + 2 * FLOATS):
        put(numbers, i, item(halves.order, item(places, i)))
    waiting = 0
    for first in range(0, count, FLOATS):
        present = min(FLOATS, count - first)
        were = bits(gather(halves.limits, load(places, first, FLOATS)) < 0)
        read_tile(source, numbers, first, own.origin, item(halves.scales, g), own.tile, True)
        unsure = ~_screen(own, item(halves.travelled, g)) & ((1 << present) - 1)
        while unsure:
            i, unsure = lowest_bit(unsure), unsure & (unsure - 1)
            for side in range(2):
                put(twice, side, item(numbers, first + i))
                put(labels, side, 2 * g + side)
            decide(source, twice, 2, points, labels, distances)
            put(found, i, -_TINY if item(distances, 1) < item(distances, 0) else _TINY)
        for i in range(present):
            put(halves.limits, item(places, first + i), item(found, i))
        flipped = (were ^ bits(load(found, 0, FLOATS) < 0)) & ((1 << present) - 1)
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
    flips: Flips,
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
                    _aim(points, g, halves.scales[g], own)
                _recheck(source, points, halves, own, flips, count, g)
                count, aimed = 0, True
        if aimed and len(flips.words):
            hand_over(flips, g)
        offset += size


@kernel
def _travel(
    before: np.ndarray, after: np.ndarray, halves: Halves, moving: np.ndarray
) -> tuple[int, int]:
    """Add each group's moves to `travelled`. List those that moved, and count them and their rows."""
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
            halves.travelled[g] += (math.sqrt(first) + math.sqrt(second) + _TINY) * (1 + _SLACK)
            moving[count] = g
            count, rows = count + 1, rows + halves.starts[g + 1] - halves.starts[g]
    return count, rows


def _make_scratch(width: int) -> Scratch:
    even, queue = round_up(width, 2), _QUEUE + 3 * FLOATS
    return Scratch(
        np.empty(queue, np.int64),
        np.empty(queue, np.int64),
        np.empty(width),
        np.zeros(even, np.float32),
        np.empty(4, np.float32),
        aligned((even, FLOATS), np.float32),
        np.empty(FLOATS, np.float32),
        (np.empty(DOUBLES, np.int64), np.empty(DOUBLES, np.int32), np.empty(DOUBLES)),
    )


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
        pool.run(
            lambda own, start, stop: _halve(source, points, halves, moving, *own, start, stop),
            pool.spans(count, cost, self.threads),
            self.threads,
            lambda: (_make_scratch(width), make_flips(width, weights, sums, locks)),
        )
        return halves
