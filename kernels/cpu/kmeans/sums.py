"""Moving rows between fixed-point centroid sums.

Where the sums are small beside the rows, each worker adds to a copy of its own, padded to whole
vectors, and the copies are then gathered. Otherwise a worker owns some of the clusters.
"""

from typing import Any, NamedTuple

import numpy as np

from fastcluster_engine.kernels.cpu.distance.argmin_scratch import QUEUED
from fastcluster_engine.kernels.cpu.rows.prepared import DenseRows, read_cost
from fastcluster_engine.kernels.cpu.rows.row_reader import (
    IN_PLACE,
    factor_of,
    plain_address,
    prefetch_row,
    read_rows,
)
from fastcluster_engine.kernels.protocol.kmeans import Sums
from fastcluster_engine.kernels.runtime import pool
from fastcluster_engine.kernels.runtime.arena import (
    arena_array,
    arena_per_worker,
    round_up,
    worker_arena,
)
from fastcluster_engine.kernels.runtime.jit import device_function, inlined, jitable
from fastcluster_engine.kernels.runtime.loads import address_of, load_plain
from fastcluster_engine.kernels.runtime.parallel import parallel_for
from fastcluster_engine.kernels.runtime.simd import (
    accumulate,
    accumulate_first,
    bits,
    iota,
    item,
    load,
    put,
    reinterpret,
    where,
)
from fastcluster_engine.kernels.runtime.spin_scheduler import load_args, worker_count
from fastcluster_engine.kernels.runtime.target import DOUBLES, LANES

ROUNDER = 1.5 * 2.0**52
"""Adding it rounds to an integer, which then stands in the low bits."""
ROUNDER_BITS = int(np.float64(ROUNDER).view(np.int64))
BATCH = LANES
"""Moves that wait before they are carried out."""
_CAPACITY = BATCH + 2 * LANES + QUEUED + DOUBLES
_MOST_COPIED, _ROWS_A_COPY = 2**21, 8
"""Sums are copied up to so many bytes, if each worker has so many rows for each cluster."""
_NO_WEIGHTS = np.empty(0)


class SharedSums(NamedTuple):
    """The sums of one pass, and what its workers need to change them."""

    words: np.ndarray
    factors: np.ndarray
    base: float
    weights: np.ndarray
    """Empty for ones."""
    copies: int
    """The clusters in a worker's copy: all or none."""
    memory: np.ndarray
    """Each worker's bytes."""
    begun: np.ndarray
    """Whether each worker has cleared its copy."""


class WorkerSums(NamedTuple):
    """Where a worker adds rows, and its list of those that are waiting to move."""

    words: np.ndarray
    factors: np.ndarray
    base: float
    weights: np.ndarray
    moves: np.ndarray
    """(3, _CAPACITY) int64: row numbers, their old labels and their new ones. -1 is none."""
    batch: np.ndarray
    """(DOUBLES, d) float64, for rows that cannot be read where they are."""


def share_sums(sums: Sums, weights: np.ndarray | None, n: int, workers: int) -> SharedSums:
    words, scale = sums.words, sums.scale
    k, depth, columns = words.shape
    copies = k if words.nbytes <= _MOST_COPIED and n >= _ROWS_A_COPY * workers * k else 0
    memory = arena_per_worker(workers, _lay_out, copies, depth, columns)
    weights = _NO_WEIGHTS if weights is None else weights
    begun = np.zeros(workers, np.uint8)
    return SharedSums(words, scale.factors, 2.0**scale.bits, weights, copies, memory, begun)


def gather_sums(shared: SharedSums) -> None:
    """Add the workers' copies to the sums."""
    workers, size = shared.memory.shape
    if k := shared.copies:
        cost = workers * size / (8 * k)
        parallel_for(gather_copies, range(k), cost, worker_count(k, cost, workers), args=shared)


@jitable
def _lay_out(at: int, copies: int, depth: int, columns: int) -> tuple[Any, Any, Any, int]:
    copy, at = arena_array(at, (copies, depth, round_up(columns, DOUBLES)), np.int64)
    moves, at = arena_array(at, (3, _CAPACITY), np.int64)
    batch, at = arena_array(at, (DOUBLES, columns - 1), np.float64)
    return copy, moves, batch, at


@inlined
def _share(shared: SharedSums, worker: int) -> tuple[Any, Any, Any, int]:
    at = worker_arena(shared.memory, worker)
    return _lay_out(at, shared.copies, shared.words.shape[1], shared.words.shape[2])


@inlined
def open_worker_sums(shared: SharedSums, worker: int) -> WorkerSums:
    words, moves, batch, _ = _share(shared, worker)
    if not shared.copies:
        words = shared.words
    elif not item(shared.begun, worker):
        put(shared.begun, worker, 1)
        for at in range(words.size):
            put(words, at, 0)
    return WorkerSums(words, shared.factors, shared.base, shared.weights, moves, batch)


def gather_copies(job: Any, _: int, start: int, stop: int) -> None:
    """The task of `gather_sums`, whose items are clusters."""
    shared = load_args(job)
    depth, columns = shared.words.shape[1], shared.words.shape[2]
    for worker in range(len(shared.begun)):
        copy = _share(shared, worker)[0]
        for row in range(start * depth, stop * depth if item(shared.begun, worker) else 0):
            for j in range(0, columns, DOUBLES):
                digits = load(copy, row * copy.shape[2] + j, DOUBLES)
                _add(shared.words, row * columns + j, digits, columns - j)


@inlined
def _add(words: np.ndarray, at: int, digits: Any, room: int) -> None:
    if room >= DOUBLES:
        accumulate(words, at, digits)
    else:
        accumulate_first(words, at, digits, room)


@inlined
def _add_digits(own_sums: WorkerSums, rest: Any, old: int, new: int, j: int, room: int) -> None:
    _, depth, stride = own_sums.words.shape
    for _ in range(depth):
        rounded = rest + ROUNDER
        digits = reinterpret(rounded, np.int64) - ROUNDER_BITS
        if old >= 0:
            _add(own_sums.words, old + j, 0 - digits, room)
        if new >= 0:
            _add(own_sums.words, new + j, digits, room)
        rest = rest - (rounded - ROUNDER)
        if not bits(rest != 0):  # One word holds most float32 values.
            break
        rest, j = rest * own_sums.base, j + stride


@device_function
def apply_moves(source: np.ndarray, own_sums: WorkerSums, count: int) -> None:
    """Carry out the first `count` moves."""
    batch, factors, moves, size = (
        own_sums.batch,
        own_sums.factors,
        own_sums.moves,
        item(source, IN_PLACE),
    )
    (_, depth, stride), width, single = own_sums.words.shape, batch.shape[1], size == 4
    last = width & -DOUBLES  # Its vector ends with a one, which sums the weights.
    last_factors = load_plain(False, address_of(factors, 0), last, width + 1 - last)
    for i in range(count, (count + DOUBLES - 1) & -DOUBLES):
        put(moves, i, item(moves, 0))
    for i in range(count):
        row, staged = item(moves, i), i & (DOUBLES - 1)
        if not size and staged == 0:
            read_rows(source, moves, i, min(DOUBLES, count - i), batch)
        address = plain_address(source, row) if size else address_of(batch, staged * width)
        factor = factor_of(source, row) if size else 1.0
        weight = item(own_sums.weights, row) if len(own_sums.weights) else 1.0
        old = item(moves, _CAPACITY + i) * depth * stride
        new = item(moves, 2 * _CAPACITY + i) * depth * stride
        for j in range(0, last, DOUBLES):
            terms = load_plain(single, address, j, DOUBLES) * factor * weight
            _add_digits(own_sums, terms * load(factors, j, DOUBLES), old, new, j, DOUBLES)
        values = load_plain(single, address, last, width - last) * factor
        terms = where(iota(DOUBLES) == width - last, 1.0, values) * weight
        _add_digits(own_sums, terms * last_factors, old, new, last, stride - last)


@inlined
def note_move(own_sums: WorkerSums, waiting: int, row: int, before: int, after: int) -> int:
    """List a row's move, if it is one, and return how many are now waiting."""
    put(own_sums.moves, waiting, row)
    put(own_sums.moves, _CAPACITY + waiting, before)
    put(own_sums.moves, 2 * _CAPACITY + waiting, after)
    return waiting + (before != after)


def _move(job: Any, worker: int, start: int, stop: int) -> None:
    """The items are rows if the sums are copied, and otherwise each worker's share of clusters."""
    source, before, after, shared, first, end = load_args(job)
    own_sums, waiting, low, high = open_worker_sums(shared, worker), 0, 0, len(shared.words)
    if shared.copies:
        first, end = first + start, first + stop
    else:
        low, high = high * start // len(shared.begun), high * stop // len(shared.begun)
    for row in range(first, end):
        old, new = item(before, row) if len(before) else -1, item(after, row)
        if old != new:
            old, new = old if low <= old < high else -1, new if low <= new < high else -1
            if old != new:
                prefetch_row(source, row)
                waiting = note_move(own_sums, waiting, row, old, new)
        if waiting == BATCH or row == end - 1:
            apply_moves(source, own_sums, waiting)
            waiting = 0


def move_rows(
    rows: DenseRows,
    weights: np.ndarray | None,
    before: np.ndarray,
    after: np.ndarray,
    sums: Sums,
    threads: int,
) -> None:
    """Move rows between sums; from none if `before` is empty."""
    n, cost = rows.shape[0], 2 * read_cost(rows.shape[1])
    workers = worker_count(n, cost, threads)
    shared = share_sums(sums, weights, n, workers)
    for first, end in pool.spans(n, cost / workers, 1):
        count = end - first if shared.copies else workers
        job = rows.source, before, after, shared, first, end
        parallel_for(_move, range(count), cost * (end - first) / count, workers, args=job)
    gather_sums(shared)
