"""Moving rows between fixed-point centroid sums.

Where the sums are small beside the rows, each worker adds to a copy of its own, padded to whole
vectors, and the copies are then gathered. Otherwise a worker owns some of the clusters.
"""

from typing import Any, NamedTuple

import numpy as np

from fastcluster_engine.kernels.cpu.distance.argmin_scratch import QUEUED
from fastcluster_engine.kernels.cpu.fixed_point import split_digit
from fastcluster_engine.kernels.cpu.rows.prepared import DenseRows, read_cost
from fastcluster_engine.kernels.cpu.rows.row_reader import (
    IN_PLACE,
    factor_of,
    plain_address,
    prefetch_row,
    read_rows,
)
from fastcluster_engine.kernels.protocol.kmeans import Sums
from fastcluster_engine.kernels.protocol.rows import ONES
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
    where,
)
from fastcluster_engine.kernels.runtime.spin_scheduler import load_args, worker_count
from fastcluster_engine.kernels.runtime.target import DOUBLES, LANES

BATCH = LANES
"""Moves that wait before they are carried out."""
_CAPACITY = BATCH + 2 * LANES + QUEUED + DOUBLES
# Speed knobs: workers copy sums of up to 2 MB, if each has at least 8 rows for each cluster.
_MAX_COPY_BYTES, _MIN_ROWS_PER_COPIED_SUM = 2**21, 8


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
    copied = words.nbytes <= _MAX_COPY_BYTES and n >= _MIN_ROWS_PER_COPIED_SUM * workers * k
    copies = k if copied else 0
    memory = arena_per_worker(workers, _lay_out, copies, depth, columns)
    weights = ONES if weights is None else weights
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
        if not item(shared.begun, worker):
            continue
        copy = _share(shared, worker)[0]
        for row in range(start * depth, stop * depth):
            for j in range(0, columns, DOUBLES):
                digits = load(copy, row * copy.shape[2] + j, DOUBLES)
                _add(shared.words, row * columns + j, digits, columns - j)


@inlined
def _add(words: np.ndarray, at: int, digits: Any, lanes_left: int) -> None:
    if lanes_left >= DOUBLES:
        accumulate(words, at, digits)
    else:
        accumulate_first(words, at, digits, lanes_left)


@inlined
def _add_digits(
    own: WorkerSums, terms: Any, factors: Any, old: int, new: int, j: int, lanes_left: int
) -> None:
    """Move a vector of terms from the words at `old + j` to those at `new + j`."""
    _, depth, stride = own.words.shape
    digits, rest = split_digit(terms, factors)
    _move_digits(own, digits, old, new, j, lanes_left)
    if not bits(rest != 0):  # One word holds most float32 values.
        return
    digits, rest = split_digit(rest, own.base)  # There are at least two, and seldom more.
    _move_digits(own, digits, old, new, j + stride, lanes_left)
    word = 2
    while word < depth and bits(rest != 0):
        digits, rest = split_digit(rest, own.base)
        _move_digits(own, digits, old, new, j + word * stride, lanes_left)
        word += 1


@inlined
def _move_digits(own: WorkerSums, digits: Any, old: int, new: int, j: int, lanes_left: int) -> None:
    if old >= 0:
        _add(own.words, old + j, 0 - digits, lanes_left)
    if new >= 0:
        _add(own.words, new + j, digits, lanes_left)


@device_function
def apply_moves(source: np.ndarray, own: WorkerSums, count: int) -> None:
    """Carry out the first `count` moves."""
    batch, factors, moves, size = own.batch, own.factors, own.moves, item(source, IN_PLACE)
    (_, depth, stride), width, single = own.words.shape, batch.shape[1], size == 4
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
        weight = item(own.weights, row) if len(own.weights) else 1.0
        old = item(moves, _CAPACITY + i) * depth * stride
        new = item(moves, 2 * _CAPACITY + i) * depth * stride
        for j in range(0, last, DOUBLES):
            terms = load_plain(single, address, j, DOUBLES) * factor * weight
            _add_digits(own, terms, load(factors, j, DOUBLES), old, new, j, DOUBLES)
        values = load_plain(single, address, last, width - last) * factor
        terms = where(iota(DOUBLES) == width - last, 1.0, values) * weight
        _add_digits(own, terms, last_factors, old, new, last, stride - last)


@inlined
def note_move(own: WorkerSums, waiting: int, row: int, before: int, after: int) -> int:
    """List a row's move, if it is one, and return how many are now waiting."""
    put(own.moves, waiting, row)
    put(own.moves, _CAPACITY + waiting, before)
    put(own.moves, 2 * _CAPACITY + waiting, after)
    return waiting + (before != after)


class _MoveArgs(NamedTuple):
    """The arguments of `move_rows`, for the rows `first:end`."""

    source: np.ndarray
    before: np.ndarray
    after: np.ndarray
    shared: SharedSums
    first: int
    end: int


def _move(job: Any, worker: int, start: int, stop: int) -> None:
    """The items are rows if the sums are copied, and otherwise each worker's share of clusters."""
    args = load_args(job)
    source, shared, first, end = args.source, args.shared, args.first, args.end
    own, waiting, low, high = open_worker_sums(shared, worker), 0, 0, len(shared.words)
    if shared.copies:
        first, end = first + start, first + stop
    else:
        low, high = high * start // len(shared.begun), high * stop // len(shared.begun)
    for row in range(first, end):
        old, new = item(args.before, row) if len(args.before) else -1, item(args.after, row)
        if old != new:
            old, new = old if low <= old < high else -1, new if low <= new < high else -1
            if old != new:
                prefetch_row(source, row)
                waiting = note_move(own, waiting, row, old, new)
        if waiting == BATCH or row == end - 1:
            apply_moves(source, own, waiting)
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
        job = _MoveArgs(
            rows.source, before=before, after=after, shared=shared, first=first, end=end
        )
        parallel_for(_move, range(count), cost * (end - first) / count, workers, args=job)
    gather_sums(shared)
