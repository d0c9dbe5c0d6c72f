"""Matrix products with centred rows: scatters, projections and combinations.

Rows are centred in float64 and rounded once, so errors are relative to their deviations. Float32
sums run over one chunk of rows, and are then added to float64 totals.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.core import cgutils

from fastcluster_engine.kernels.cpu.moments.registers import (
    Memory,
    fused,
    per_register,
    register_lanes,
    store_as,
)
from fastcluster_engine.kernels.cpu.scratch import aligned, round_up
from fastcluster_engine.kernels.cpu.simd import (
    I64,
    Vector,
    accumulate,
    fma,
    instruction,
    item,
    load,
    put,
    splat,
)
from fastcluster_engine.kernels.cpu.source import WIDTH, read_rows
from fastcluster_engine.kernels.cpu.target import DOUBLES, FLOATS, PANEL
from fastcluster_engine.kernels.jit import inlined, kernel, part

_BATCH_VALUES = 1024
"""Float64 values read at a time: few enough to leave most of the first-level cache alone."""
_DEPTH = 256
"""Columns projected at a time, so that the matrix's strip stays in the first-level cache."""


def padded_width(d: int) -> int:
    """The row length of centres and totals: whole registers, and an odd number of float64 ones."""
    return round_up(d, FLOATS) + DOUBLES


class Staging(NamedTuple):
    """A thread's scratch for a chunk of rows, each held across the lanes."""

    batch: np.ndarray
    """A few float64 rows as read, with zeros after column d."""
    centred: np.ndarray
    """The chunk. Rows are an odd number of registers long, to spread over the cache's sets."""

    @classmethod
    def make(cls, rows: int, d: int, dtype: Any) -> "Staging":
        lanes = per_register(dtype)
        batch = min(max(_BATCH_VALUES // d // DOUBLES, 1) * DOUBLES, 64)
        return cls(
            aligned((batch, round_up(d, DOUBLES)), np.float64),
            aligned((rows + PANEL, (-(-d // lanes) | 1) * lanes), dtype),
        )


def _micro_kernel(registers: int) -> Any:
    def typer(left: Any, right: Any, count: Any, out: Any) -> Any:
        """Add to out[p, q] the sum over t < count of left[p, t] * right[t, q].

        p covers PANEL values and q the registers, all of whose sums stay in registers. `left` is
        (array, start, step in p, step in t), `right` (array, start, step in t), and `out`
        (array, start, step in p).
        """
        strip = Vector(right[0].dtype, registers * per_register(right[0].dtype))

        def emit(context: Any, b: Any, left_: Any, right_: Any, count: Any, out_: Any) -> None:
            def unpack(kind: Any, packed: Any) -> tuple[Any, ...]:
                array, *steps = cgutils.unpack_tuple(b, packed)
                return Memory(context, b, kind[0], array), *steps

            scalars, start, across, along = unpack(left, left_)
            vectors, first, down = unpack(right, right_)
            totals, to, pitch = unpack(out, out_)
            vector = context.get_value_type(strip)
            sums = [cgutils.alloca_once_value(b, vector(None)) for _ in range(PANEL)]
            with cgutils.for_range(b, count) as loop:
                row = vectors.load(vector, b.add(first, b.mul(loop.index, down)))
                at = b.add(start, b.mul(loop.index, along))
                for p, total in enumerate(sums):
                    value = scalars.spread(vector, b.add(at, b.mul(across, I64(p))))
                    b.store(fused(b, row, value, b.load(total)), total)
            for p, total in enumerate(sums):
                totals.add(b.load(total), b.add(to, b.mul(pitch, I64(p))))

        return types.void, emit

    return instruction(typer)


_one_register, _two_registers = _micro_kernel(1), _micro_kernel(2)


@inlined
def _multiply(left: Any, right: Any, count: int, out: Any, columns: int) -> None:
    """The micro-kernel on a strip of two registers, or of one if that covers `columns`."""
    if columns > register_lanes(right[0]):
        _two_registers(left, right, count, out)
    else:
        _one_register(left, right, count, out)


@part
def centre_rows(
    source: np.ndarray,
    listed: tuple[np.ndarray, np.ndarray, int, int],
    centre: np.ndarray,
    staging: Any,
    head: np.ndarray,
) -> None:
    """Set `staging.centred[i]` to roots[at + i] * (row numbers[at + i] - centre), for i < count.

    `listed` is (numbers, roots, at, count), with DOUBLES of room after the last. To the three rows
    of `head` are added the rows' weight (spread over its first register), and their weighted sums
    of deviations and of their squares. A row's weight is its root squared.
    """
    numbers, roots, at, count = listed
    batch, centred = staging
    width, pitch = batch.shape[1], head.shape[1]
    for i in range(at + count, at + count + DOUBLES):
        put(numbers, i, item(numbers, at))
        put(roots, i, 0.0)
    for first in range(0, count, len(batch)):
        present = min(len(batch), count - first)
        read_rows(source, numbers, at + first, present, batch)
        for j in range(0, width, DOUBLES):
            origin = load(centre, j, DOUBLES)
            sums = squares = splat(0.0, DOUBLES)
            for i in range(present):
                root = item(roots, at + first + i)
                value = (load(batch, i * width + j, DOUBLES) - origin) * root
                store_as(centred, (first + i) * centred.shape[1] + j, value)
                sums, squares = fma(value, root, sums), fma(value, value, squares)
            accumulate(head, pitch + j, sums)
            accumulate(head, 2 * pitch + j, squares)
    for i in range(at, at + count, DOUBLES):
        accumulate(head, 0, load(roots, i, DOUBLES) * load(roots, i, DOUBLES))


@part
def add_scatter(centred: np.ndarray, count: int, begin: int, end: int, out: np.ndarray) -> None:
    """Add the columns `begin:end` of the upper triangle of centred[:count].T @ centred[:count].

    `begin` is a multiple of two registers, as `end` is unless it is d. `out` has PANEL spare rows;
    those, and what is below its diagonal, are left meaningless.
    """
    lanes, step, pitch = register_lanes(centred), centred.shape[1], out.shape[1]
    for strip in range(begin, end, 2 * lanes):
        stop = min(end, strip + 2 * lanes)
        for i in range(0, stop, PANEL):
            j = strip + lanes if i >= strip + lanes else strip
            to = out, i * pitch + j, pitch
            _multiply((centred, i, 1, step), (centred, j, step), count, to, stop - j)


class Run(NamedTuple):
    """A thread's scratch for centring consecutive rows."""

    numbers: np.ndarray
    roots: np.ndarray
    staging: Staging
    head: np.ndarray

    @classmethod
    def make(cls, rows: int, d: int, dtype: Any) -> "Run":
        room = rows + DOUBLES
        staging, head = Staging.make(rows, d, dtype), aligned((3, padded_width(d)), np.float64)
        return cls(np.empty(room, np.int64), np.empty(room), staging, head)


@inlined
def _centre_run(
    source: np.ndarray, first: int, stop: int, weights: Any, centre: np.ndarray, run: Any
) -> int:
    """`centre_rows` on a chunk from `first`, with no `weights` if it is empty. Returns its size."""
    count = min(len(run.numbers) - DOUBLES, stop - first)
    for i in range(count):
        put(run.numbers, i, first + i)
        put(run.roots, i, np.sqrt(item(weights, first + i)) if len(weights) else 1.0)
    centre_rows(source, (run.numbers, run.roots, 0 * count, count), centre, run.staging, run.head)
    return count


@kernel
def scatter(
    source: np.ndarray,
    span: tuple[int, int, int, int],
    weights: np.ndarray,
    centre: np.ndarray,
    run: Any,
    out: np.ndarray,
) -> None:
    """For `span` = (start, stop, begin, end), add those rows to `run.head`, and to those columns."""
    first, stop, begin, end = span
    while first < stop:
        count = _centre_run(source, first, stop, weights, centre, run)
        add_scatter(run.staging.centred, count, begin, end, out)
        first += count


@kernel
def project(
    source: np.ndarray,
    span: tuple[int, int],
    centre: np.ndarray,
    strips: np.ndarray,
    run: Any,
    sums: np.ndarray,
    out: np.ndarray,
) -> None:
    """Set the rows `span` of `out` to (rows - centre) @ matrix.

    `strips` is (strips, d, one or two registers): the matrix's columns. `sums` is scratch with the
    rows of `run.staging.centred` and the columns of all the strips.
    """
    (first, stop), centred, m = span, run.staging.centred, out.shape[1]
    (_, d, wide), step, pitch = strips.shape, centred.shape[1], sums.shape[1]
    while first < stop:
        count = _centre_run(source, first, stop, centre[:0], centre, run)
        for at in range(0, sums.size, DOUBLES):
            store_as(sums, at, splat(0.0, DOUBLES))
        for t in range(0, d, _DEPTH):
            for s in range(len(strips)):
                for i in range(0, count, PANEL):
                    left, right = (
                        (centred, i * step + t, step, 1),
                        (strips, (s * d + t) * wide, wide),
                    )
                    to = sums, i * pitch + s * wide, pitch
                    _multiply(left, right, min(_DEPTH, d - t), to, m - s * wide)
        for i in range(count):
            row = (first + i) * m
            if row + m + DOUBLES <= stop * m:  # What spills into later rows is overwritten.
                for j in range(0, m, DOUBLES):
                    store_as(out, row + j, load(sums, i * pitch + j, DOUBLES))
            else:
                for j in range(m):
                    put(out, row + j, item(sums, i * pitch + j))
        first += count


@kernel
def combine(
    source: np.ndarray,
    start: int,
    centre: np.ndarray,
    strips: np.ndarray,
    run: Any,
    out: np.ndarray,
) -> None:
    """Add (rows - centre).T @ coefficients to `out`, which has PANEL spare rows.

    `strips` is (strips, rows from `start`, one or two registers): the coefficients' columns.
    """
    (_, n, wide), centred, pitch = strips.shape, run.staging.centred, out.shape[1]
    first = 0
    while first < n:
        count = _centre_run(source, start + first, start + n, centre[:0], centre, run)
        for s in range(len(strips)):
            right = strips, (s * n + first) * wide, wide
            for i in range(0, item(source, WIDTH), PANEL):
                to = out, i * pitch + s * wide, pitch
                _multiply((centred, i, 1, centred.shape[1]), right, count, to, wide)
        first += count


def in_strips(matrix: np.ndarray) -> np.ndarray:
    """A matrix's columns as the kernels take them, padded with zeros."""
    (height, m), lanes = matrix.shape, per_register(matrix.dtype)
    wide = lanes if m <= lanes else 2 * lanes
    strips = aligned((-(-m // wide), height, wide), matrix.dtype)
    for strip, first in zip(strips, range(0, m, wide), strict=True):
        strip[:, : m - first] = matrix[:, first : first + wide]
    return strips


def padded_centres(centres: np.ndarray) -> np.ndarray:
    """Float64 centres, along the last axis, as the kernels take them."""
    padded = aligned((*centres.shape[:-1], padded_width(centres.shape[-1])), np.float64)
    padded[..., : centres.shape[-1]] = centres
    return padded
