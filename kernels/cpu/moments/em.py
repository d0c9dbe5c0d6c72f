"""One step of EM (Dempster, Laird and Rubin, 1977), fused so that the rows are read once.

After its E-step, while a chunk is in cache, each component adds its moments in one of three ways:

- If it is responsible for many of the rows, it takes them all, a row to a lane: see `lanewise`.
- If for few, it queues those, and takes the scatter of its queue when that is full.
- If it is diagonal and screened, it takes its own rows from a copy of the chunk: see `rowwise`.
"""

from typing import Any, NamedTuple

import numpy as np

from fastcluster_engine.kernels.cpu.moments.densities import PackedGaussians
from fastcluster_engine.kernels.cpu.moments.lanewise import add_chunk
from fastcluster_engine.kernels.cpu.moments.products import add_scatter
from fastcluster_engine.kernels.cpu.moments.registers import (
    as_float64,
    fill_lanes,
    load_lanes,
    load_like,
    per_register,
    register_lanes,
)
from fastcluster_engine.kernels.cpu.moments.responsibilities import e_step
from fastcluster_engine.kernels.cpu.moments.rowwise import MASK_BITS, add_rows, copy_rows
from fastcluster_engine.kernels.cpu.moments.staging import (
    Staging,
    centre_rows,
    padded_centres,
    padded_width,
)
from fastcluster_engine.kernels.cpu.moments.totals import HEAD_ROWS
from fastcluster_engine.kernels.cpu.rows.row_reader import WIDTH
from fastcluster_engine.kernels.protocol.moments import MStepOptions
from fastcluster_engine.kernels.runtime.arena import aligned
from fastcluster_engine.kernels.runtime.jit import device_function, kernel
from fastcluster_engine.kernels.runtime.simd import (
    bit_count,
    bits,
    item,
    lowest_bit,
    put,
    store,
    total,
    where,
)
from fastcluster_engine.kernels.runtime.target import DOUBLES

_QUEUE_ROWS = 128
"""Rows that a queue holds: enough to hide the cost of adding their scatter to float64 totals."""


class MStepPlan(NamedTuple):
    """`MStepOptions`, as the kernel takes them."""

    centres: np.ndarray
    """Float64, but rounded to the type of the sums, so that every way of adding agrees on them."""
    floors: np.ndarray
    diagonal: bool
    hard: bool
    min_lanewise_rows: int
    """A component responsible for at least this many of a chunk's rows takes the whole chunk."""

    @classmethod
    @np.errstate(over="ignore")
    def of(cls, options: MStepOptions, model: PackedGaussians) -> "MStepPlan":
        d, lanes = options.centres.shape[1], per_register(options.arithmetic)
        fours = -(-d // 4)
        blocks = fours / 2 if options.diagonal else fours * (fours + 1) / 2
        lanewise_cost = blocks * (9 * model.chunk_rows / lanes + 30)
        return cls(
            centres=padded_centres(options.centres.astype(options.arithmetic)),
            floors=np.array(options.floors),
            diagonal=options.diagonal,
            hard=options.hard,
            min_lanewise_rows=int(lanewise_cost / queued_cost(options)) + 1,
        )


def queued_cost(options: MStepOptions) -> float:
    """Roughly the cycles that a component takes for each row in its queue."""
    d = options.centres.shape[1]
    products = 0 if options.diagonal else d * (d + 24) / 4 / per_register(options.arithmetic)
    return 14 + d / 2 + products


class Queues(NamedTuple):
    """A thread's scratch for the M-step."""

    weights: np.ndarray
    """Those of the chunk's rows."""
    own: np.ndarray
    """The same, times one component's responsibilities."""
    numbers: np.ndarray
    """(k, _QUEUE_ROWS + DOUBLES): the rows in each component's queue."""
    roots: np.ndarray
    """The same shape: the square roots of those rows' weighted responsibilities."""
    lengths: np.ndarray
    staging: Staging
    spare: np.ndarray
    """A centre at zero, and a head that is never read, for copying a chunk."""
    masks: np.ndarray
    """A bit for each of the copy's rows that counts for a component."""

    @classmethod
    def make(cls, source: np.ndarray, model: PackedGaussians, options: MStepOptions) -> "Queues":
        shape = model.k, _QUEUE_ROWS + DOUBLES
        weights, own = aligned((2, model.chunk_rows), model.means.dtype)
        return cls(
            weights=weights,
            own=own,
            numbers=np.empty(shape, np.int64),
            roots=np.empty(shape, options.arithmetic),
            lengths=np.zeros(model.k, np.int64),
            staging=Staging.make(source, _QUEUE_ROWS, options.arithmetic),
            spare=np.zeros((1 + HEAD_ROWS, padded_width(model.means.shape[1]))),
            masks=np.empty(_QUEUE_ROWS // MASK_BITS, np.int64),
        )


@device_function
def _add_queue(source: np.ndarray, c: int, plan: Any, queues: Any, totals: np.ndarray) -> None:
    count, staging = item(queues.lengths, c), queues.staging
    centre_rows(
        source,
        queues.numbers[c],
        queues.roots[c],
        count,
        plan.centres[c],
        staging,
        totals[c],
        False,
    )
    if not plan.diagonal:
        none = np.int64(0)  # Not a literal, which would be another compilation.
        add_scatter(
            source, staging.centred, count, (none, item(source, WIDTH)), none, totals[c][HEAD_ROWS:]
        )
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
    resp, own, lanes = chunk.resp, queues.own, 2 * register_lanes(chunk.tiles)
    likelihood = as_float64(fill_lanes(0, own))
    by_rows = plan.diagonal and len(screen.axis) > 0 and len(own) <= _QUEUE_ROWS
    for first in range(span[0], span[1], len(own)):
        count = min(len(own), span[1] - first)
        begin, tile_count, alive = e_step(source, span, first, model, screen, plan.hard, chunk)
        for i in range(tile_count * lanes):
            weight = item(weights, item(chunk.numbers, begin + i)) if len(weights) else 1.0
            put(queues.weights, i, weight if i < count else 0.0)
        for at in range(0, tile_count * lanes, lanes):
            weighed = as_float64(load_lanes(queues.weights, at, own))
            likelihood += weighed * load_like(chunk.log_densities, at, weighed)
        if by_rows:
            copy_rows(source, chunk.numbers, begin, count, queues)
        for turn in range(alive):
            c = item(chunk.live, turn)
            floor, counted, mass = item(plan.floors, c), 0, fill_lanes(0, own)
            for g in range(tile_count):
                if plan.hard:
                    r = where(load_lanes(chunk.labels, g * lanes, own) == c, fill_lanes(1, own), 0)
                else:
                    r = load_lanes(resp, (g * resp.shape[1] + c) * lanes, own)
                    r *= load_lanes(chunk.inverses, g * lanes, own)
                r = where(r > floor, r, 0) * load_lanes(queues.weights, g * lanes, own)
                store(own, g * lanes, r)
                counted, mass = counted + bit_count(bits(r > 0)), mass + r
            if by_rows or counted >= plan.min_lanewise_rows:
                totals[c, 0, 0] += total(as_float64(mass))
                if by_rows:
                    add_rows(queues, tile_count, item(source, WIDTH), c, plan.centres, totals)
                else:
                    add_chunk(chunk.tiles, tile_count, c, plan, queues, totals)
                continue
            if not counted:
                continue
            for at in range(0, tile_count * lanes, lanes):
                mask = bits(load_lanes(own, at, own) > 0)
                while mask:
                    i, length = at + lowest_bit(mask), item(queues.lengths, c)
                    mask &= mask - 1
                    place = c * (_QUEUE_ROWS + DOUBLES) + length
                    put(queues.numbers, place, item(chunk.numbers, begin + i))
                    put(queues.roots, place, np.sqrt(np.float64(item(own, i))))
                    put(queues.lengths, c, length + 1)
                    if length + 1 == _QUEUE_ROWS:
                        _add_queue(source, c, plan, queues, totals)
    for c in range(model.k):
        if item(queues.lengths, c):
            _add_queue(source, c, plan, queues, totals)
    return total(likelihood)
