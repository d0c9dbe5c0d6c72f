"""The fused EM step: each chunk's moments are gathered while it is in cache.

A component that many of a chunk's rows count for takes them all at once, a row to a lane. Any other
queues the few that do, and takes its queue when that is full. Screened diagonal ones take their
own rows from a copy of the chunk.
"""

from typing import Any, NamedTuple

import numpy as np

from fastcluster_engine.kernels.cpu.moments.densities import Model
from fastcluster_engine.kernels.cpu.moments.lanewise import add_chunk
from fastcluster_engine.kernels.cpu.moments.products import add_scatter
from fastcluster_engine.kernels.cpu.moments.registers import (
    doubled,
    fill_group,
    load_group,
    load_like,
    per_register,
    register_lanes,
)
from fastcluster_engine.kernels.cpu.moments.responsibilities import expect
from fastcluster_engine.kernels.cpu.moments.rowwise import WORD, add_rows, copy_rows
from fastcluster_engine.kernels.cpu.moments.staging import (
    Staging,
    centre_rows,
    padded_centres,
    padded_width,
)
from fastcluster_engine.kernels.cpu.moments.totals import HEAD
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

_QUEUE = 128
"""Rows that a queue holds: enough to hide the cost of adding their scatter to float64 totals."""


class Plan(NamedTuple):
    """A `MStepOptions`, as the kernel takes it."""

    centres: np.ndarray
    """Float64, but rounded to the tally's type, so that both ways of gathering agree on them."""
    floors: np.ndarray
    diagonal: bool
    hard: bool
    crowd: int
    """The number of a chunk's rows from which taking all of them costs less than queueing those."""

    @classmethod
    @np.errstate(over="ignore")
    def of(cls, tally: MStepOptions, model: Model) -> "Plan":
        d, lanes = tally.centres.shape[1], per_register(tally.arithmetic)
        fours = -(-d // 4)
        blocks = fours / 2 if tally.diagonal else fours * (fours + 1) / 2
        together = blocks * (9 * model.chunk_rows / lanes + 30)
        centres = padded_centres(tally.centres.astype(tally.arithmetic))
        crowd = int(together / queued_cost(tally)) + 1
        return cls(centres, np.array(tally.floors), tally.diagonal, tally.hard, crowd)


def queued_cost(tally: MStepOptions) -> float:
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
    def make(cls, source: np.ndarray, model: Model, tally: MStepOptions) -> "Queues":
        shape = model.k, _QUEUE + DOUBLES
        weights, own = aligned((2, model.chunk_rows), model.means.dtype)
        return cls(
            weights,
            own,
            np.empty(shape, np.int64),
            np.empty(shape, tally.arithmetic),
            np.zeros(model.k, np.int64),
            Staging.make(source, _QUEUE, tally.arithmetic),
            np.zeros((1 + HEAD, padded_width(model.means.shape[1]))),
            np.empty(_QUEUE // WORD, np.int64),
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
            source, staging.centred, count, (none, item(source, WIDTH)), none, totals[c][HEAD:]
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
                    add_chunk(chunk.tiles, groups, c, plan, queues, totals)
                continue
            for at in range(0, groups * lanes if counted else 0, lanes):
                mask = bits(load_group(own, at, own) > 0)
                while mask:
                    i, length = at + lowest_bit(mask), item(queues.lengths, c)
                    mask &= mask - 1
                    place = c * (_QUEUE + DOUBLES) + length
                    put(queues.numbers, place, item(chunk.numbers, begin + i))
                    put(queues.roots, place, np.sqrt(np.float64(item(own, i))))
                    put(queues.lengths, c, length + 1)
                    if length + 1 == _QUEUE:
                        _add_queue(source, c, plan, queues, totals)
    for c in range(model.k):
        if item(queues.lengths, c):
            _add_queue(source, c, plan, queues, totals)
    return total(likelihood)
