"""The fused EM step: each chunk's moments are gathered while it is in cache.

A component that many of a chunk's rows count for takes them all at once, a row to a lane. Any other
queues the few that do, and takes its queue when that is full. Screened diagonal ones take their
own rows from a copy of the chunk.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.core import cgutils

from fastcluster_engine.kernels.cpu.moments.densities import Model
from fastcluster_engine.kernels.cpu.moments.products import add_scatter
from fastcluster_engine.kernels.cpu.moments.registers import (
    Memory,
    doubled,
    fill_group,
    fused,
    load_group,
    load_like,
    per_register,
    register_lanes,
)
from fastcluster_engine.kernels.cpu.moments.rowwise import WORD, add_rows, copy_rows
from fastcluster_engine.kernels.cpu.moments.shares import expect
from fastcluster_engine.kernels.cpu.moments.staging import (
    Staging,
    centre_rows,
    padded_centres,
    padded_width,
)
from fastcluster_engine.kernels.cpu.rows import DenseRows
from fastcluster_engine.kernels.cpu.scratch import aligned, round_up
from fastcluster_engine.kernels.cpu.simd import (
    I64,
    Vector,
    bit_count,
    bits,
    instruction,
    item,
    lowest_bit,
    put,
    shuffle,
    store,
    total,
    where,
)
from fastcluster_engine.kernels.cpu.source import WIDTH
from fastcluster_engine.kernels.cpu.target import DOUBLES, PANEL
from fastcluster_engine.kernels.jit import inlined, kernel, part
from fastcluster_engine.kernels.protocol.moments import Moments, Tally

HEAD = 3
"""The rows of a component's totals that `centre_rows` adds to. Its scatter follows them."""
_QUEUE = 128
"""Rows that a queue holds: enough to hide the cost of adding their scatter to float64 totals."""


class Plan(NamedTuple):
    """A `Tally`, as the kernel takes it."""

    centres: np.ndarray
    """Float64, but rounded to the tally's type, so that both ways of gathering agree on them."""
    floors: np.ndarray
    diagonal: bool
    hard: bool
    crowd: int
    """The number of a chunk's rows from which taking all of them costs less than queueing those."""

    @classmethod
    @np.errstate(over="ignore")
    def of(cls, tally: Tally, model: Model) -> "Plan":
        d, lanes = tally.centres.shape[1], per_register(tally.arithmetic)
        fours = -(-d // 4)
        blocks = fours / 2 if tally.diagonal else fours * (fours + 1) / 2
        together = blocks * (9 * model.chunk_rows / lanes + 30)
        centres = padded_centres(tally.centres.astype(tally.arithmetic))
        crowd = int(together / queued_cost(tally)) + 1
        return cls(centres, np.array(tally.floors), tally.diagonal, tally.hard, crowd)


def queued_cost(tally: Tally) -> float:
    """Roughly the cycles that a component takes for each row in its queue."""
    d = tally.centres.shape[1]
    products = 0 if tally.diagonal else d * (d + 24) / 4 / per_register(tally.arithmetic)
    return 14 + d / 2 + products


class Queues(NamedTuple):
    """A thread's scratch for the M-step."""

    weights: np.ndarray
    """Those of the chunk's rows."""
    own: np.ndarray
    """The same, times one component's responsibilities."""
    numbers: np.ndarray
    """(k, _QUEUE and some room)."""
    roots: np.ndarray
    lengths: np.ndarray
    staging: Staging
    spare: np.ndarray
    """A centre at zero, and a head that is never read, for copying a chunk."""
    masks: np.ndarray
    """A bit for each of the copy's rows that counts for a component."""

    @classmethod
    def make(cls, rows: DenseRows, model: Model, tally: Tally) -> "Queues":
        chunk, shape = (model.chunk_rows,), (model.k, _QUEUE + DOUBLES)
        return cls(
            aligned(chunk, model.means.dtype),
            aligned(chunk, model.means.dtype),
            np.empty(shape, np.int64),
            np.empty(shape, tally.arithmetic),
            np.zeros(model.k, np.int64),
            Staging.make(rows, _QUEUE, tally.arithmetic),
            np.zeros((1 + HEAD, padded_width(rows.shape[1]))),
            np.empty(_QUEUE // WORD, np.int64),
        )


def totals_shape(k: int, d: int, diagonal: bool) -> tuple[int, int, int]:
    """The shape of the float64 array that the moments of `k` sets of rows are added up in."""
    return k, HEAD + (0 if diagonal else round_up(d, 4) + PANEL), padded_width(d)


def as_moments(totals: np.ndarray, centres: np.ndarray, d: int) -> Moments:
    """The moments that `totals` about padded `centres` stand for."""
    if totals.shape[1] == HEAD:
        products = totals[:, 2, :d]
    else:
        square = totals[:, HEAD : HEAD + d, :d]
        products = np.where(np.tri(d, dtype=bool), square.mT, square)
    weight = totals[:, 0, :DOUBLES].sum(axis=1)
    return Moments.about(centres[:, :d], weight, totals[:, 1, :d], products)


def _four_totals(b: Any, vectors: list[Any]) -> Any:
    """Emit the vector of the sums of the lanes of each of four vectors."""

    def pairwise(one: Any, other: Any, lanes: int) -> Any:
        return b.fadd(*(shuffle(b, one, other, range(odd, 2 * lanes, 2)) for odd in (0, 1)))

    first, second, third, fourth = vectors
    lanes = first.type.count
    both = pairwise(pairwise(first, second, lanes), pairwise(third, fourth, lanes), lanes)
    while (lanes := lanes // 2) >= 4:
        both = pairwise(both, both, lanes)
    return both


def _block_kernel(pairs: list[tuple[int, int]], crossing: bool) -> Any:
    def typer(tiles: Any, own: Any, centres: Any, totals: Any, like: Any, places: Any) -> Any:
        """Add weighted products of columns i:i + 4 and j:j + 4 to a component's totals.

        `places` is (groups, the tiles' step, the centre's start, the totals' start and step, i, j).
        Sums are in the type of the array `like`. Where i is j, the deviations are summed too.
        """
        register, group = (
            Vector(like.dtype, per_register(like.dtype)),
            2 * per_register(tiles.dtype),
        )

        def emit(context: Any, b: Any, *values: Any) -> None:
            arrays = zip((tiles, own, centres, totals), values, strict=False)
            x, weights, centre, out = (Memory(context, b, *array) for array in arrays)
            groups, step, origin, start, pitch, i, j = cgutils.unpack_tuple(b, values[-1])
            vector = context.get_value_type(register)
            slots: list[Any] = [*pairs, *([] if crossing else range(4))]
            sums = {slot: cgutils.alloca_once_value(b, vector(None)) for slot in slots}

            def deviations(tile: Any, first: Any, lane: Any) -> list[Any]:
                at = b.add(b.add(tile, lane), b.mul(first, I64(group)))
                return [
                    b.fsub(
                        x.load(vector, at, a * group),
                        centre.spread(vector, b.add(origin, first), a),
                    )
                    for a in range(4)
                ]

            with (
                cgutils.for_range(b, groups) as loop,
                cgutils.for_range_slice(b, I64(0), I64(group), I64(register.lanes)) as (lane, _),
            ):
                tile = b.mul(loop.index, step)
                weight = weights.load(vector, b.add(b.mul(loop.index, I64(group)), lane))
                down = deviations(tile, i, lane)
                across = deviations(tile, j, lane) if crossing else down
                weighted = [b.fmul(column, weight) for column in down]
                for slot, place in sums.items():
                    if isinstance(slot, tuple):
                        b.store(fused(b, weighted[slot[0]], across[slot[1]], b.load(place)), place)
                    else:
                        b.store(b.fadd(weighted[slot], b.load(place)), place)

            def add(row: Any, four: list[Any]) -> None:
                found = [b.load(sums[slot]) if slot in sums else vector(None) for slot in four]
                out.add(_four_totals(b, found), b.add(b.add(start, b.mul(row, pitch)), j))

            if not crossing:
                add(I64(1), list(range(4)))
            if len(pairs) == 4:
                add(I64(2), pairs)
            for a in range(0 if len(pairs) == 4 else 4):
                add(b.add(i, I64(HEAD + a)), [(a, other) for other in range(4)])

        return types.void, emit

    return instruction(typer)


_add_squares = _block_kernel([(a, a) for a in range(4)], crossing=False)
_add_triangle = _block_kernel([(a, b) for a in range(4) for b in range(a, 4)], crossing=False)
_add_block = _block_kernel([(a, b) for a in range(4) for b in range(4)], crossing=True)


@inlined
def _add_chunk(tiles: Any, groups: int, c: int, plan: Any, queues: Any, totals: Any) -> None:
    own, like, pitch = queues.own, queues.staging.centred, totals.shape[2]
    places = groups, tiles.shape[1] * tiles.shape[2], c * pitch, c * totals.shape[1] * pitch, pitch
    for j in range(0, tiles.shape[1], 4):
        if plan.diagonal:
            _add_squares(tiles, own, plan.centres, totals, like, places + (j, j))  # noqa: RUF005
            continue
        _add_triangle(tiles, own, plan.centres, totals, like, places + (j, j))  # noqa: RUF005
        for i in range(0, j, 4):
            _add_block(tiles, own, plan.centres, totals, like, places + (i, j))  # noqa: RUF005


@part
def _add_queue(source: np.ndarray, c: int, plan: Any, queues: Any, totals: np.ndarray) -> None:
    count, staging = item(queues.lengths, c), queues.staging
    centre_rows(
        source, queues.numbers[c], queues.roots[c], count, plan.centres[c], staging, totals[c]
    )
    if not plan.diagonal:
        none = np.int64(0)  # Not a literal, which would be another compilation.
        add_scatter(staging, count, (none, item(source, WIDTH)), none, totals[c][HEAD:])
    put(queues.lengths, c, 0)


@kernel
def step(
    source: np.ndarray,
    span: tuple[int, int],
    weights: np.ndarray,
    model: Any,
    screen: Any,
    plan: Any,
    chunk: Any,
    queues: Any,
    totals: np.ndarray,
) -> float:
    """Add the rows' moments to `totals`; return their log-likelihood. No `weights` means ones."""
    shares, own, lanes = chunk.shares, queues.own, 2 * register_lanes(chunk.tiles)
    likelihood = doubled(fill_group(0, own))
    by_rows = plan.diagonal and len(screen.axis) > 0 and len(own) <= _QUEUE
    for first in range(span[0], span[1], len(own)):
        count = min(len(own), span[1] - first)
        begin, groups, alive = expect(source, span, first, model, screen, plan.hard, chunk)
        for i in range(groups * lanes):
            weight = item(weights, item(chunk.numbers, begin + i)) if len(weights) else 1.0
            put(queues.weights, i, weight if i < count else 0.0)
        for at in range(0, groups * lanes, lanes):
            weighed = doubled(load_group(queues.weights, at, own))
            likelihood += weighed * load_like(chunk.log_densities, at, weighed)
        if by_rows:
            copy_rows(source, chunk.numbers, begin, count, queues)
        for turn in range(alive):
            c = item(chunk.live, turn)
            floor, counted, mass = item(plan.floors, c), 0, fill_group(0, own)
            for g in range(groups):
                if plan.hard:
                    share = where(
                        load_group(chunk.labels, g * lanes, own) == c, fill_group(1, own), 0
                    )
                else:
                    share = load_group(shares, (g * shares.shape[1] + c) * lanes, own)
                    share *= load_group(chunk.inverses, g * lanes, own)
                share = where(share > floor, share, 0) * load_group(queues.weights, g * lanes, own)
                store(own, g * lanes, share)
                counted, mass = counted + bit_count(bits(share > 0)), mass + share
            if by_rows or counted >= plan.crowd:
                totals[c, 0, 0] += total(doubled(mass))
                if by_rows:
                    add_rows(queues, groups, item(source, WIDTH), c, plan.centres, totals)
                else:
                    _add_chunk(chunk.tiles, groups, c, plan, queues, totals)
                continue
            for at in range(0, groups * lanes if counted else 0, lanes):
                mask = bits(load_group(own, at, own) > 0)
                while mask:
                    i, length = at + lowest_bit(mask), item(queues.lengths, c)
                    mask &= mask - 1
                    put(
                        queues.numbers,
                        c * (_QUEUE + DOUBLES) + length,
                        item(chunk.numbers, begin + i),
                    )
                    put(
                        queues.roots,
                        c * (_QUEUE + DOUBLES) + length,
                        np.sqrt(np.float64(item(own, i))),
                    )
                    put(queues.lengths, c, length + 1)
                    if length + 1 == _QUEUE:
                        _add_queue(source, c, plan, queues, totals)
    for c in range(model.k):
        if item(queues.lengths, c):
            _add_queue(source, c, plan, queues, totals)
    return total(likelihood)
