"""One step of EM (Dempster, Laird and Rubin, 1977), fused so that the rows are read once.

After its E-step, while a chunk is in cache, each component adds its moments in one of three ways:

- If it is responsible for many of the rows, it takes them all, a row to a lane: see `lanewise`.
- If for few, it queues those, and takes the scatter of its queue when that is full.
- If it is diagonal and screened, it takes its own rows from a copy of the chunk: see `rowwise`.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastcluster_engine.kernels.cpu.moments.densities import PackedGaussians
from fastcluster_engine.kernels.cpu.moments.elementary import log
from fastcluster_engine.kernels.cpu.moments.lanewise import SIDE, add_chunk
from fastcluster_engine.kernels.cpu.moments.products import add_scatter
from fastcluster_engine.kernels.cpu.moments.registers import (
    as_float64,
    fill_lanes,
    load_lanes,
    per_register,
    register_lanes,
    rolled,
)
from fastcluster_engine.kernels.cpu.moments.responsibilities import (
    ChunkShape,
    EStep,
    e_step,
    lay_out_chunk,
    log_densities_at,
    open_chunk,
)
from fastcluster_engine.kernels.cpu.moments.rowwise import MASK_BITS, add_rows, copy_rows
from fastcluster_engine.kernels.cpu.moments.staging import (
    Staging,
    centre_rows,
    padded_centres,
    padded_width,
)
from fastcluster_engine.kernels.cpu.moments.totals import HEAD_ROWS, as_moments, totals_shape
from fastcluster_engine.kernels.cpu.rows.row_reader import WIDTH
from fastcluster_engine.kernels.protocol.moments import Expectation, MStepOptions
from fastcluster_engine.kernels.runtime.arena import (
    aligned,
    arena_array,
    arena_per_worker,
    round_up,
    worker_arena,
)
from fastcluster_engine.kernels.runtime.jit import device_function, inlined, jitable
from fastcluster_engine.kernels.runtime.parallel import parallel_for
from fastcluster_engine.kernels.runtime.pool import LONGEST_TASK
from fastcluster_engine.kernels.runtime.simd import bits, item, lowest_bit, put, store, total, where
from fastcluster_engine.kernels.runtime.spin_scheduler import args_address, load_args, worker_count
from fastcluster_engine.kernels.runtime.target import DOUBLES

_QUEUE_ROWS = 128
"""Rows that a queue holds: enough to hide the cost of adding their scatter to float64 totals."""
_CYCLES_PER_TOTAL = 40
"""A worker's least work for each value of all the totals, which one thread clears and merges."""
_MAX_TOTALS_EACH, _TOTALS_BYTES = 8, 2**22
"""A worker's most pieces at once, which even out their ends; and their most bytes, if over two."""


class MStepPlan(NamedTuple):
    """`MStepOptions`, as the kernel takes them."""

    centres: np.ndarray
    """Float64, but rounded to the type of the sums, so that every way of adding agrees on them."""
    floors: np.ndarray
    diagonal: bool
    hard: bool
    min_lanewise_rows: int
    """A component responsible for at least this many of a chunk's rows takes the whole chunk."""
    like: np.ndarray
    """Empty, and of the type of the sums."""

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
            min_lanewise_rows=int(
                lanewise_cost / _queued_cost(d, options.diagonal, options.arithmetic)
            )
            + 1,
            like=np.empty(0, options.arithmetic),
        )


def _queued_cost(d: int, diagonal: bool, summed: np.dtype) -> float:
    """Roughly the cycles that a component takes for each row in its queue."""
    products = 0 if diagonal else d * (d + 24) / 4 / per_register(summed)
    return 14 + d / 2 + products


class Queues(NamedTuple):
    """A thread's scratch for the M-step."""

    weights: np.ndarray
    """Those of the chunk's rows."""
    own: np.ndarray
    """The same, times one component's responsibilities."""
    weighted: np.ndarray
    """Those, times the rows' deviations in SIDE columns."""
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


@jitable
def _lay_out_queues(
    at: int, shape: ChunkShape, staged: Any, dtype: Any, summed: Any
) -> tuple[Queues, int]:
    rows, width = shape.tiles * shape.tile_rows, padded_width(shape.d)
    weights, at = arena_array(at, (rows,), dtype)
    own, at = arena_array(at, (rows,), dtype)
    weighted, at = arena_array(at, (SIDE * rows,), summed)
    numbers, at = arena_array(at, (shape.k, _QUEUE_ROWS + DOUBLES), np.int64)
    roots, at = arena_array(at, (shape.k, _QUEUE_ROWS + DOUBLES), summed)
    lengths, at = arena_array(at, (shape.k,), np.int64)
    batch, at = arena_array(at, staged[0], np.float64)
    addresses, at = arena_array(at, staged[1], np.int64)
    centred, at = arena_array(at, staged[2], summed)
    spare, at = arena_array(at, (1 + HEAD_ROWS, width), np.float64)
    masks, at = arena_array(at, (_QUEUE_ROWS // MASK_BITS,), np.int64)
    staging = Staging(batch, addresses, centred)
    return Queues(weights, own, weighted, numbers, roots, lengths, staging, spare, masks), at


def _lay_out(at: int, shape: ChunkShape, staged: Any, dtype: Any, summed: Any) -> tuple[Any, int]:
    return _lay_out_queues(lay_out_chunk(at, shape, dtype)[1], shape, staged, dtype, summed)


def expectation(
    e: EStep, n: int, weights: np.ndarray, plan: MStepPlan, threads: int
) -> Expectation:
    """Implements `MomentKernels.em`, for n rows. No `weights` means ones.

    The rows are cut into equal pieces, and each piece of a round adds to totals of its own. So
    the result does not depend on which worker took which.
    """
    model, summed = e.model, plan.like.dtype
    shape = totals_shape(model.k, e.shape.d, plan.diagonal)
    cost = e.screen.cost(model) + _queued_cost(e.shape.d, plan.diagonal, summed)
    workers, count = _shares(n, cost, math.prod(shape), threads)
    rounds = math.ceil(n * cost / count / LONGEST_TASK)
    rows = round_up(-(-n // (rounds * count)), model.chunk_rows)
    pieces, staged = range(-(-n // rows)), Staging.shapes(e.source, _QUEUE_ROWS, summed)
    totals = aligned((min(count, len(pieces)), *shape), np.float64)
    memory = arena_per_worker(
        workers, _lay_out, e.shape, staged, model.means.dtype.type, summed.type
    )
    memory.fill(0)
    args = e, plan, weights, staged, n, rows, memory, totals
    for first in pieces[::count]:
        parallel_for(_task, pieces[first : first + count], rows * cost, workers, args=args)
    with np.errstate(all="ignore"):
        merged = totals.sum(axis=0) if len(totals) > 1 else totals[0]
    return Expectation(float(merged[0, 0, -1]), as_moments(merged, plan.centres, e.shape.d))


def _shares(n: int, cost: float, size: int, threads: int) -> tuple[int, int]:
    """How many workers to use, and how many totals of `size` values they are to fill at once."""
    most = n * cost / (_CYCLES_PER_TOTAL * size)
    workers = worker_count(max(2, int(most)), n * cost / max(2, int(most)), threads)
    if workers == 1:
        return 1, 1
    each = min(most / workers**2, _MAX_TOTALS_EACH, max(2, _TOTALS_BYTES // (8 * size)))
    return workers, workers * max(1, int(each))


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


@inlined
def _weigh(weights: np.ndarray, begin: int, count: int, chunk: Any, out: np.ndarray) -> Any:
    """Set `out` to the weights of the chunk's rows. Return their log-likelihood, over the lanes."""
    lanes, likelihood = 2 * register_lanes(out), as_float64(fill_lanes(0, out))
    if len(weights) or count < len(out):
        for i in range(round_up(count, lanes)):
            weight = item(weights, item(chunk.numbers, begin + i)) if len(weights) else 1.0
            put(out, i, weight if i < count else 0.0)
        for at in range(0, count, lanes):
            likelihood += as_float64(load_lanes(out, at, out)) * log_densities_at(chunk, rolled(at))
        return likelihood
    # One logarithm serves a lane's rows. Each factor is at most k, and a chunk has so few tiles
    # where k is large that the product is under 2^400.
    product = likelihood + 1
    for at in range(0, count, lanes):
        store(out, rolled(at), fill_lanes(1, out))
        likelihood += as_float64(load_lanes(chunk.tops, at, out))
        product *= as_float64(load_lanes(chunk.sums, at, out))
    return likelihood + log(product)


@inlined
def _harden(chunk: Any, tile_count: int, alive: int) -> None:
    """Give each row wholly to the component of its label."""
    resp, lanes, one = chunk.resp, 2 * register_lanes(chunk.resp), fill_lanes(1, chunk.resp)
    for g in range(tile_count):
        labels = load_lanes(chunk.labels, g * lanes, resp)
        store(chunk.inverses, g * lanes, one)
        for turn in range(alive):
            c = item(chunk.live, rolled(turn))
            store(resp, (g * resp.shape[1] + c) * lanes, where(labels == c, one, 0))


@inlined
def _share(chunk: Any, tile_count: int, c: int, floor: float, queues: Queues) -> tuple[int, float]:
    """Set `queues.own` for a component. Return how many rows are above its floor, and the sum."""
    resp, own, lanes = chunk.resp, queues.own, 2 * register_lanes(chunk.resp)
    counts = mass = fill_lanes(0, own)
    for g in range(tile_count):
        r = load_lanes(resp, (g * resp.shape[1] + c) * lanes, own)
        r *= load_lanes(chunk.inverses, g * lanes, own)
        weighted = where(r > floor, r * load_lanes(queues.weights, g * lanes, own), 0)
        store(own, rolled(g) * lanes, weighted)
        counts, mass = where(r > floor, counts + 1, counts), mass + weighted
    return int(total(counts)), total(as_float64(mass))


def _task(args: Any, worker: int, start: int, stop: int) -> None:
    e, plan, weights, staged, n, rows, memory, totals = load_args(args)
    arena = worker_arena(memory, worker)
    chunk, end = open_chunk(e, arena)
    queues, _ = _lay_out_queues(end, e.shape, staged, chunk.tiles.dtype.type, plan.like.dtype.type)
    measure, by_rows = (e.measure, args_address(e), arena), plan.diagonal and len(e.screen.axis) > 0
    for piece in range(start, stop):
        span, own = (piece * rows, min(n, (piece + 1) * rows)), totals[piece % len(totals)]
        found = _step(e.source, span, weights, measure, by_rows, plan, chunk, queues, own)
        # The log-likelihood rides in a spare place, to be merged with the rest.
        put(own, own.shape[2] - 1, item(own, own.shape[2] - 1) + found)


@inlined
def _step(
    source: np.ndarray,
    span: tuple[int, int],
    weights: np.ndarray,
    measure: tuple[int, int, int],
    by_rows: bool,
    plan: MStepPlan,
    chunk: Any,
    queues: Queues,
    totals: np.ndarray,
) -> float:
    """Add the rows' moments to `totals`, and return their log-likelihood."""
    own, lanes = queues.own, 2 * register_lanes(chunk.tiles)
    likelihood = as_float64(fill_lanes(0, own))
    by_rows &= len(own) <= _QUEUE_ROWS
    for first in range(span[0], span[1], len(own)):
        count = min(len(own), span[1] - first)
        begin, tile_count, alive = e_step(measure, span, first, plan.hard, chunk)
        likelihood += _weigh(weights, begin, count, chunk, queues.weights)
        if plan.hard:
            _harden(chunk, tile_count, alive)
        if by_rows:
            copy_rows(source, chunk.numbers, begin, count, queues)
        for turn in range(alive):
            c = item(chunk.live, turn)
            counted, mass = _share(chunk, tile_count, c, item(plan.floors, c), queues)
            if by_rows or counted >= plan.min_lanewise_rows:
                totals[c, 0, 0] += mass
                if by_rows:
                    add_rows(queues, tile_count, item(source, WIDTH), c, plan.centres, totals)
                else:
                    add_chunk(chunk.tiles, tile_count, item(source, WIDTH), c, plan, queues, totals)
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
    for c in range(len(totals)):
        if item(queues.lengths, c):
            _add_queue(source, c, plan, queues, totals)
    return total(likelihood)
