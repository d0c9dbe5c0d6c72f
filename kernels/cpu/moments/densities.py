"""The log densities of tiles of rows under Gaussians: squared Mahalanobis distances."""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from fastcluster_engine.kernels.cpu.distance.microkernels import dot_floats, store_panel
from fastcluster_engine.kernels.cpu.moments.registers import (
    Memory,
    fused,
    load_lanes,
    per_register,
    register_lanes,
)
from fastcluster_engine.kernels.cpu.moments.tiles import fetch_share
from fastcluster_engine.kernels.protocol.moments import Gaussians
from fastcluster_engine.kernels.runtime.arena import round_up
from fastcluster_engine.kernels.runtime.emit import I64, Index, Vector, broadcast, instruction
from fastcluster_engine.kernels.runtime.jit import inlined
from fastcluster_engine.kernels.runtime.simd import item, store
from fastcluster_engine.kernels.runtime.target import NEON, PANEL

UNROLL = 4
"""Diagonal components measured at once: enough running sums to hide the latency of each."""
_PER_LOOP = 2 if NEON else UNROLL
"""Those of them that share a loop over the columns. With four, NEON spills."""
_CHUNK_BYTES = 40 * 1024
"""A chunk's rows and responsibilities: about the first-level cache."""
_NARROW, _NARROW_RESP_BYTES = 24, 256 * 1024
"""Under so many columns, summing across lanes after each chunk costs more than reading the
responsibilities from the second-level cache, of which they may then take this much."""
_MIN_CHUNK_TILES, _MAX_CHUNK_ROWS = 4, 512
_ROOT_HALF = 0.5**0.5


class PackedGaussians(NamedTuple):
    """Gaussians in one type, as the kernels take them. The log density of component c is

        log_scales[c] - |(x - means[c]) @ precision_cholesky[c] + offsets[c]|^2.

    The offsets make up for rounding the means, so that the subtraction needs no wider type. All
    but full matrices are padded to a multiple of UNROLL components. Tied Gaussians that have a
    `centre` become diagonal ones, of x = whitening @ (row - origin).
    """

    log_scales: np.ndarray
    means: np.ndarray
    offsets: np.ndarray
    precision_cholesky: np.ndarray
    """Times sqrt(1 / 2). (k, d, d); or (1, d, d) if tied; or (k, 1, d) if diagonal."""
    k: int
    whitening: np.ndarray
    """(d up to a multiple of PANEL, d), a lower triangle; or empty, where x is the row itself."""
    origin: np.ndarray
    """Its d values, and then PANEL zeros."""

    @classmethod
    @np.errstate(over="ignore", invalid="ignore")
    def of(cls, gaussians: Gaussians) -> "PackedGaussians":
        exact, dtype, factors = gaussians.means, gaussians.arithmetic, gaussians.precision_cholesky
        k, d = exact.shape
        whitening, origin = np.empty((0, d), dtype), np.zeros(d + PANEL, dtype)
        if gaussians.centre is not None:
            whitening, origin[:d] = np.zeros((round_up(d, PANEL), d), dtype), gaussians.centre
            whitening[:d] = factors[0].T
            exact, factors = np.einsum("kj,ji->ki", exact - origin[:d], factors[0]), np.ones((k, d))
        log_scales = np.zeros(round_up(k, UNROLL), dtype)
        means, offsets, halved = np.zeros((3, len(log_scales), d), dtype)
        log_scales[:k], means[:k] = gaussians.log_scales, exact
        if factors.ndim == 2 or d == 1:
            halved[:k] = factors.reshape(k, d) * _ROOT_HALF
            offsets[:k], halved = (means[:k] - exact) * halved[:k], halved.reshape(-1, 1, d)
        else:
            distinct = factors[: k if factors.strides[0] else 1]
            halved = np.multiply(distinct, _ROOT_HALF, out=np.empty(distinct.shape, dtype))
            if dtype != exact.dtype:
                offsets[:k] = np.einsum("kj,kji->ki", (means[:k] - exact).astype(dtype), halved)
        return cls(
            log_scales=log_scales,
            means=means,
            offsets=offsets,
            precision_cholesky=halved,
            k=k,
            whitening=whitening,
            origin=origin,
        )

    @property
    def diagonal(self) -> bool:
        return self.precision_cholesky.shape[1] == 1

    @property
    def cost(self) -> float:
        """Roughly the cycles that a row takes."""
        height, d = self.precision_cholesky.shape[1:]
        products = self.k * (16 + d * (height + 5) / 4) + self.whitening.size / 4
        return 4 + d / 2 + products / per_register(self.means.dtype)

    @property
    def chunk_rows(self) -> int:
        tile_vector = 2 * per_register(self.means.dtype)
        (k, d), size = self.means.shape, self.means.itemsize
        fitting = _CHUNK_BYTES // ((k + d) * size)
        if d < _NARROW:
            fitting = min(_CHUNK_BYTES // ((d + 6) * size), _NARROW_RESP_BYTES // (k * size))
        return max(min(fitting, _MAX_CHUNK_ROWS) // tile_vector, _MIN_CHUNK_TILES) * tile_vector


@instruction
def full_squares(
    tiles: Any,
    at: Index,
    means: Any,
    offsets: Any,
    row: Any,
    factors: Any,
    first: Any,
    d: Any,
    early_exit: Any,
) -> Any:
    """|(x - mean) @ factor + offset|^2 for the tile at `tiles[at]`, touching only the triangle.

    The mean and offset start at `row`, and the factor at `first`. The first one to PANEL outputs
    are made singly; the rest in panels, each a loop over earlier columns and an unrolled triangle.
    `early_exit` is None, or (log scale, tops, cutoff): the sum then stops short at the first panel
    before which log scale - sum - top < cutoff in every lane.
    """
    tile_vector = Vector(tiles.dtype, 2 * per_register(tiles.dtype))

    def emit(context: Any, b: Any, *values: Any) -> Any:
        tiles_, at, means_, offsets_, row, factors_, first, d, early_exit_ = values
        vector = context.get_value_type(tile_vector)
        arrays = (tiles, tiles_), (means, means_), (offsets, offsets_), (factors, factors_)
        x, mean, offset, factor = (Memory(context, b, *array) for array in arrays)

        def deviation(j: Any) -> Any:
            column = x.load(vector, b.add(at, b.mul(j, I64(tile_vector.lanes))))
            return b.fsub(column, mean.broadcast(vector, b.add(row, j)))

        def entry(j: Any, column: Any, plus: int) -> Any:
            return factor.broadcast(vector, b.add(b.add(first, b.mul(j, d)), column), plus)

        squares = cgutils.alloca_once_value(b, vector(None))
        head = b.add(b.urem(b.sub(d, I64(1)), I64(PANEL)), I64(1))
        deviations, after_head = [], b.append_basic_block()
        for i in range(PANEL):
            deviations.append(deviation(I64(i)))
            y = offset.broadcast(vector, row, i)
            for j, earlier in enumerate(deviations):
                y = fused(b, earlier, entry(I64(j), I64(0), i), y)
            b.store(fused(b, y, y, b.load(squares)), squares)
            b.cbranch(
                b.icmp_signed("==", head, I64(i + 1)), after_head, more := b.append_basic_block()
            )
            b.position_at_end(more)
        b.branch(after_head)
        b.position_at_end(after_head)

        end = b.append_basic_block()
        with cgutils.for_range_slice(b, head, d, I64(PANEL)) as (start, _):
            if early_exit != types.none:
                log_scale, top, cutoff = cgutils.unpack_tuple(b, early_exit_)
                bound = b.fsub(broadcast(b, log_scale, tile_vector.lanes), b.load(squares))
                under = b.fcmp_ordered(
                    "<", b.fsub(bound, top), broadcast(b, cutoff, tile_vector.lanes)
                )
                mask = b.bitcast(under, ir.IntType(tile_vector.lanes))
                b.cbranch(
                    b.icmp_signed("==", mask, mask.type(-1)), end, on := b.append_basic_block()
                )
                b.position_at_end(on)
            sums = [
                cgutils.alloca_once_value(b, offset.broadcast(vector, b.add(row, start), i))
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
        b.branch(end)
        b.position_at_end(end)
        return b.load(squares)

    return tile_vector, emit


@instruction
def diagonal_squares(
    tiles: Any, at: Index, means: Any, offsets: Any, factors: Any, which: Any, d: Any
) -> Any:
    """|(x - mean) * factor + offset|^2 under each of the UNROLL diagonal components `which`."""
    tile_vector = Vector(tiles.dtype, 2 * per_register(tiles.dtype))
    result = types.UniTuple(tile_vector, UNROLL)

    def emit(context: Any, b: Any, *values: Any) -> Any:
        tiles_, at, means_, offsets_, factors_, which_, d = values
        vector = context.get_value_type(tile_vector)
        arrays = (tiles, tiles_), (means, means_), (offsets, offsets_), (factors, factors_)
        x, *parameters = (Memory(context, b, *array) for array in arrays)
        sums = [cgutils.alloca_once_value(b, vector(None)) for _ in range(UNROLL)]
        components = list(zip(cgutils.unpack_tuple(b, which_), sums, strict=True))
        for first in range(0, UNROLL, _PER_LOOP):
            with cgutils.for_range(b, d) as loop:
                column = x.load(vector, b.add(at, b.mul(loop.index, I64(tile_vector.lanes))))
                for c, squares in components[first : first + _PER_LOOP]:
                    place = b.add(b.mul(c, d), loop.index)
                    mean, offset, factor = (array.broadcast(vector, place) for array in parameters)
                    y = fused(b, b.fsub(column, mean), factor, offset)
                    b.store(fused(b, y, y, b.load(squares)), squares)
        return context.make_tuple(b, result, [b.load(squares) for squares in sums])

    return result, emit


@inlined
def whiten(model: Any, tiles: np.ndarray, tile_count: int, out: np.ndarray) -> None:
    """Set each tile of `out`, which is as high as `whitening`, to whitening @ (row - origin)."""
    whitening, origin, lanes = model.whitening, model.origin, 2 * register_lanes(tiles)
    height, d = whitening.shape
    for g in range(tile_count):
        tile, at = out[g], g * tiles.shape[1] * lanes
        for j in range(d):
            store(tile, j * lanes, load_lanes(tiles, at + j * lanes, tiles) - item(origin, j))
        for i in range(height - PANEL, -1, -PANEL):  # Each overwrites what no later one reads.
            totals = dot_floats(tile, whitening, i, 0, min(d, i + PANEL), origin, d)
            store_panel(tile, i * lanes, totals)


@inlined
def _full_log_densities(
    model: Any, tiles: np.ndarray, tile_count: int, resp: np.ndarray, ahead: Any, d: int
) -> None:
    means, offsets, factors = model.means, model.offsets, model.precision_cholesky
    lanes, factor_step = 2 * register_lanes(tiles), d * d if len(factors) > 1 else 0
    tile_step, resp_step = tiles.shape[1] * lanes, resp.shape[1] * lanes
    for c in range(model.k):
        log_scale = item(model.log_scales, c)
        for g in range(tile_count):
            fetch_share(ahead, g, c, model.k)
            squares = full_squares(
                tiles, g * tile_step, means, offsets, c * d, factors, c * factor_step, d, None
            )
            store(resp, g * resp_step + c * lanes, log_scale - squares)


@inlined
def all_log_densities(
    model: Any, tiles: np.ndarray, tile_count: int, resp: np.ndarray, ahead: tuple[int, int]
) -> None:
    """Set `resp` to the log density of each tile under every component.

    Meanwhile the rows `ahead`, which `following` gives, are fetched.
    """
    log_scales, means, offsets = model.log_scales, model.means, model.offsets
    factors, k = model.precision_cholesky, model.k
    d, lanes = means.shape[1], 2 * register_lanes(tiles)
    tile_step, resp_step = tiles.shape[1] * lanes, resp.shape[1] * lanes
    if factors.shape[1] == 1:
        for c in range(0, k, UNROLL):
            four = c, c + 1, c + 2, c + 3
            for g in range(tile_count):
                fetch_share(ahead, g, c // UNROLL, len(means) // UNROLL)
                each = diagonal_squares(tiles, g * tile_step, means, offsets, factors, four, d)
                for i in range(UNROLL):
                    store(resp, g * resp_step + (c + i) * lanes, item(log_scales, c + i) - each[i])
    elif d == 2:  # A constant d leaves no branches, which are much of so short a sum.
        _full_log_densities(model, tiles, tile_count, resp, ahead, 2)
    elif d == 3:
        _full_log_densities(model, tiles, tile_count, resp, ahead, 3)
    else:
        _full_log_densities(model, tiles, tile_count, resp, ahead, d)
