"""The E-step on a chunk of rows: log densities, and their softmax."""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.core import cgutils

from fastcluster_engine.kernels.cpu.moments.elementary import exp, log
from fastcluster_engine.kernels.cpu.moments.registers import (
    Memory,
    doubled,
    fill_group,
    fused,
    load_group,
    per_register,
    register_lanes,
)
from fastcluster_engine.kernels.cpu.scratch import aligned, round_up
from fastcluster_engine.kernels.cpu.simd import (
    I64,
    Vector,
    instruction,
    item,
    maximum,
    put,
    store,
    where,
)
from fastcluster_engine.kernels.cpu.source import read_tile
from fastcluster_engine.kernels.cpu.target import PANEL
from fastcluster_engine.kernels.jit import inlined, kernel, part
from fastcluster_engine.kernels.protocol.moments import Gaussians

_TOGETHER = 4
"""Diagonal components measured at once: enough running sums to hide the latency of each."""
_CHUNK_BYTES = 40 * 1024
"""A chunk's rows and shares: about the first-level cache."""
_FEWEST_GROUPS, _MOST_ROWS = 4, 512


class Model(NamedTuple):
    """Gaussians in one type: log_scales[c] - |(x - means[c]) @ factors[c] + offsets[c]|^2.

    The offsets make up for rounding the means, so that the subtraction needs no wider type. All
    but full factors are padded to a multiple of _TOGETHER components.
    """

    log_scales: np.ndarray
    means: np.ndarray
    offsets: np.ndarray
    factors: np.ndarray
    """(k, d, d); or (1, d, d) if shared; or (k, 1, d) if diagonal."""
    k: int

    @classmethod
    @np.errstate(over="ignore", invalid="ignore")
    def of(cls, gaussians: Gaussians) -> "Model":
        (k, d), dtype, factors = gaussians.means.shape, gaussians.arithmetic, gaussians.factors

        def padded(values: np.ndarray) -> np.ndarray:
            result = np.zeros((round_up(k, _TOGETHER), *values.shape[1:]), dtype)
            result[:k] = values
            return result

        means = padded(gaussians.means)
        lost = (means[:k] - gaussians.means) * 0.5**0.5
        if factors.ndim == 2 or d == 1:
            offsets = lost * factors.reshape(k, d)
            halved = padded(factors.reshape(k, 1, d) * 0.5**0.5)
        else:
            offsets = np.einsum("kj,kji->ki", lost, factors) if lost.any() else lost
            distinct = factors[: k if factors.strides[0] else 1]
            halved = np.multiply(distinct, 0.5**0.5, out=np.empty(distinct.shape, dtype))
        return cls(padded(gaussians.log_scales), means, padded(offsets), halved, k)

    @property
    def cost(self) -> float:
        """Roughly the cycles that a row takes."""
        height, d = self.factors.shape[1:]
        return 4 + d / 2 + self.k * (16 + d * (height + 5) / 4) / per_register(self.means.dtype)

    @property
    def chunk_rows(self) -> int:
        group = 2 * per_register(self.means.dtype)
        fitting = _CHUNK_BYTES // (sum(self.means.shape) * self.means.itemsize)
        return max(min(fitting, _MOST_ROWS) // group, _FEWEST_GROUPS) * group


class Chunk(NamedTuple):
    """A thread's scratch for the rows that it has in cache."""

    numbers: np.ndarray
    origin: np.ndarray
    tiles: np.ndarray
    """(groups, d up to a multiple of 4, rows in a group)."""
    shares: np.ndarray
    """(groups, over k, rows in a group): each component's density over the row's greatest."""
    inverses: np.ndarray
    """One over the sum of each row's shares."""
    labels: np.ndarray
    log_densities: np.ndarray
    """float64."""

    @classmethod
    def for_model(cls, model: Model) -> "Chunk":
        (k, d), dtype, rows = model.means.shape, model.means.dtype, model.chunk_rows
        group = 2 * per_register(dtype)
        return cls(
            np.empty(rows, np.int64),
            np.zeros(d),
            aligned((rows // group, round_up(d, 4), group), dtype),
            aligned((rows // group, k + 1, group), dtype),  # Odd, to spread over the cache's sets.
            aligned((rows,), dtype),
            aligned((rows,), dtype),
            aligned((rows,), np.float64),
        )


@instruction
def _whitened_squares(
    tiles: Any, at: Any, means: Any, offsets: Any, row: Any, factors: Any, first: Any, d: Any
) -> Any:
    """|(x - mean) @ factor + offset|^2 for the group at `tiles[at]`, touching only the triangle.

    The mean and offset start at `row`, and the factor at `first`. The first one to PANEL outputs
    are made singly; the rest in panels, each a loop over earlier columns and an unrolled triangle.
    """
    group = Vector(tiles.dtype, 2 * per_register(tiles.dtype))

    def emit(context: Any, b: Any, *values: Any) -> Any:
        tiles_, at, means_, offsets_, row, factors_, first, d = values
        vector = context.get_value_type(group)
        arrays = (tiles, tiles_), (means, means_), (offsets, offsets_), (factors, factors_)
        x, mean, offset, factor = (Memory(context, b, *array) for array in arrays)

        def deviation(j: Any) -> Any:
            column = x.load(vector, b.add(at, b.mul(j, I64(group.lanes))))
            return b.fsub(column, mean.spread(vector, b.add(row, j)))

        def entry(j: Any, column: Any, plus: int) -> Any:
            return factor.spread(vector, b.add(b.add(first, b.mul(j, d)), column), plus)

        squares = cgutils.alloca_once_value(b, vector(None))
        head = b.add(b.urem(b.sub(d, I64(1)), I64(PANEL)), I64(1))
        deviations, after_head = [], b.append_basic_block()
        for i in range(PANEL):
            deviations.append(deviation(I64(i)))
            y = offset.spread(vector, row, i)
            for j, earlier in enumerate(deviations):
                y = fused(b, earlier, entry(I64(j), I64(0), i), y)
            b.store(fused(b, y, y, b.load(squares)), squares)
            b.cbranch(
                b.icmp_signed("==", head, I64(i + 1)), after_head, more := b.append_basic_block()
            )
            b.position_at_end(more)
        b.branch(after_head)
        b.position_at_end(after_head)

        with cgutils.for_range_slice(b, head, d, I64(PANEL)) as (start, _):
            sums = [
                cgutils.alloca_once_value(b, offset.spread(vector, b.add(row, start), i))
                for i in range(PANEL)
            ]

            def add_column(j: Any, outputs: range) -> None:
                column = deviation(j)
                for i in outputs:
                    b.store(fused(b, column, entry(j, start, i), b.load(sums[i])), sums[i])

            with cgutils.for_range(b, start) as loop:
                add_column(loop.index, range(PANEL))
            for i, finished in enumerate(sums):
                add_column(b.add(start, I64(i)), range(i, PANEL))
                b.store(fused(b, b.load(finished), b.load(finished), b.load(squares)), squares)
        return b.load(squares)

    return group, emit


@instruction
def _scaled_squares(
    tiles: Any, at: Any, means: Any, offsets: Any, factors: Any, row: Any, d: Any
) -> Any:
    """The same for the _TOGETHER diagonal components whose parameters start at `row`."""
    group = Vector(tiles.dtype, 2 * per_register(tiles.dtype))
    result = types.UniTuple(group, _TOGETHER)

    def emit(context: Any, b: Any, *values: Any) -> Any:
        tiles_, at, means_, offsets_, factors_, row, d = values
        vector = context.get_value_type(group)
        arrays = (tiles, tiles_), (means, means_), (offsets, offsets_), (factors, factors_)
        x, *parameters = (Memory(context, b, *array) for array in arrays)
        sums = [cgutils.alloca_once_value(b, vector(None)) for _ in range(_TOGETHER)]
        with cgutils.for_range(b, d) as loop:
            column = x.load(vector, b.add(at, b.mul(loop.index, I64(group.lanes))))
            for c, squares in enumerate(sums):
                place = b.add(b.add(row, b.mul(d, I64(c))), loop.index)
                mean, offset, factor = (array.spread(vector, place) for array in parameters)
                y = fused(b, b.fsub(column, mean), factor, offset)
                b.store(fused(b, y, y, b.load(squares)), squares)
        return context.make_tuple(b, result, [b.load(squares) for squares in sums])

    return result, emit


@inlined
def _log_densities(model: Any, tiles: np.ndarray, groups: int, shares: np.ndarray) -> None:
    log_scales, means, offsets, factors, k = model
    d, lanes = means.shape[1], 2 * register_lanes(tiles)
    tile_step, share_step = tiles.shape[1] * lanes, shares.shape[1] * lanes
    if factors.shape[1] == 1:
        for c in range(0, k, _TOGETHER):
            for g in range(groups):
                each = _scaled_squares(tiles, g * tile_step, means, offsets, factors, c * d, d)
                for i in range(_TOGETHER):
                    store(
                        shares, g * share_step + (c + i) * lanes, item(log_scales, c + i) - each[i]
                    )
        return
    factor_step = d * d if len(factors) > 1 else 0
    for c in range(k):
        for g in range(groups):
            squares = _whitened_squares(
                tiles, g * tile_step, means, offsets, c * d, factors, c * factor_step, d
            )
            store(shares, g * share_step + c * lanes, item(log_scales, c) - squares)


@part
def expect(source: np.ndarray, first: int, count: int, model: Any, label: bool, chunk: Any) -> int:
    """Fill `chunk` for `count` rows from `first`, with labels if asked; return its groups in use.

    The last row is repeated to fill its group.
    """
    numbers, origin, tiles, shares, inverses, labels, log_densities = chunk
    lanes = 2 * register_lanes(tiles)
    groups = (count + lanes - 1) // lanes
    for i in range(groups * lanes):
        put(numbers, i, first + min(i, count - 1))
    for g in range(groups):
        read_tile(source, numbers, g * lanes, origin, 1.0, tiles[g])
    _log_densities(model, tiles, groups, shares)
    for g in range(groups):
        begin = g * shares.shape[1] * lanes
        top, total = load_group(shares, begin, shares), fill_group(0, shares)
        if label:
            best = total
            for c in range(1, model.k):
                value = load_group(shares, begin + c * lanes, shares)
                best, top = where(value > top, c, best), maximum(value, top)
            store(labels, g * lanes, best)
        else:
            for c in range(1, model.k):
                top = maximum(load_group(shares, begin + c * lanes, shares), top)
        for c in range(model.k):
            share = exp(load_group(shares, begin + c * lanes, shares) - top)
            store(shares, begin + c * lanes, share)
            total += share
        store(inverses, g * lanes, 1 / total)
        store(log_densities, g * lanes, doubled(top) + doubled(log(total)))
    return groups


@kernel
def describe(
    source: np.ndarray, start: int, stop: int, model: Any, chunk: Any, out: tuple[Any, Any, Any]
) -> None:
    """Fill `start:stop` of the labels, log densities and, unless empty, responsibilities."""
    labels, log_densities, responsibilities = out
    k, lanes = model.k, 2 * register_lanes(chunk.tiles)
    for first in range(start, stop, len(chunk.numbers)):
        count = min(len(chunk.numbers), stop - first)
        expect(source, first, count, model, count > 0, chunk)
        for i in range(count):
            put(labels, first + i, item(chunk.labels, i))
            put(log_densities, first + i, item(chunk.log_densities, i))
        for i in range(count if len(responsibilities) else 0):
            begin = i // lanes * chunk.shares.shape[1] * lanes + i % lanes
            inverse = item(chunk.inverses, i)
            for c in range(k):
                share = item(chunk.shares, begin + c * lanes)
                put(responsibilities, (first + i) * k + c, share * inverse)
