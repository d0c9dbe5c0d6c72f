"""The moments of all of a chunk's rows, a row to a lane, in blocks of a few columns by a few.

A block on the diagonal weighs its columns' deviations and stores them. The blocks above it read
those, so that they are left with one multiply-add for each product.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from fastcluster_engine.kernels.cpu.moments.registers import Memory, fused, per_register
from fastcluster_engine.kernels.cpu.moments.totals import HEAD_ROWS
from fastcluster_engine.kernels.runtime.emit import (
    I64,
    Constant,
    Vector,
    instruction,
    join,
    opaque,
    shuffle,
)
from fastcluster_engine.kernels.runtime.jit import inlined
from fastcluster_engine.kernels.runtime.target import AVX512, NATIVE_BITS, NEON

SIDE = 4 if AVX512 or NEON else 3
"""The columns in a block's side. Its sums and operands fill 32 registers, or 16."""


def _four_totals(b: Any, vectors: list[Any]) -> Any:
    """Emit the vector of the sums of the lanes of each of four vectors."""

    def pairwise(one: Any, other: Any, lanes: int) -> Any:
        return b.fadd(*(shuffle(b, one, other, range(odd, 2 * lanes, 2)) for odd in (0, 1)))

    first, second, third, fourth = vectors
    lanes = first.type.count
    halves = [pairwise(first, second, lanes), pairwise(third, fourth, lanes)]
    both = join(b, halves) if lanes == 2 else pairwise(halves[0], halves[1], lanes)
    while (lanes := lanes // 2) >= 4:
        both = pairwise(both, both, lanes)
    return both


class _Block:
    """Emits the steps that all blocks share.

    The operands are (tiles, the rows' weights, centres, totals, weighted), and then (the tiles'
    count and step, the centre's start, the totals' start and step). Sums have `weighted`'s type.
    """

    def __init__(self, context: Any, b: Any, kinds: Any, operands: Any) -> None:
        values = cgutils.unpack_tuple(b, operands)
        memories = (Memory(context, b, *array) for array in zip(kinds[:5], values, strict=False))
        self.x, self.weights, self.centres, self.totals, self.weighted = memories
        self.tile_count, self.step, self.origin, self.start, self.pitch = values[5:]
        dtype = kinds[4].dtype
        self.vector = context.get_value_type(Vector(dtype, NATIVE_BITS // dtype.bitwidth))
        self.b, self.tile_rows = b, 2 * per_register(kinds[0].dtype)
        self.sums: dict[tuple[int, int], Any] = {}

    def rows(self, first: Any, width: int) -> Any:
        """Loop over registers of rows. Yields their place, and the deviations of some columns."""
        b, vector, tile_rows = self.b, self.vector, self.tile_rows
        singly = ir.VectorType(vector.element, 1)
        centre = [self.centres.load(singly, b.add(self.origin, first), a) for a in range(width)]
        centre = [shuffle(b, value, value, [0] * vector.count) for value in centre]
        # Hidden on NEON, where LLVM 15 would unroll the loop, load far ahead and spill.
        end = opaque(b, I64(tile_rows)) if NEON else I64(tile_rows)
        with (
            cgutils.for_range(b, self.tile_count) as loop,
            cgutils.for_range_slice(b, I64(0), end, I64(vector.count)) as (lane, _),
        ):
            tile = opaque(b, loop.index)  # Unrolling this loop would only slow compiling.
            at = b.add(b.add(b.mul(tile, self.step), lane), b.mul(first, I64(tile_rows)))
            columns = (self.x.load(vector, at, a * tile_rows) for a in range(width))
            deviations = [b.fsub(*pair) for pair in zip(columns, centre, strict=True)]
            yield b.add(b.mul(loop.index, I64(tile_rows)), lane), deviations

    def zero(self, places: Any) -> None:
        """Start a sum for each (row, column) of the block."""
        self.sums = {at: cgutils.alloca_once_value(self.b, self.vector(None)) for at in places}

    def add(self, place: tuple[int, int], value: Any, factor: Any = None) -> None:
        b, old = self.b, self.b.load(self.sums[place])
        new = b.fadd(value, old) if factor is None else fused(b, value, factor, old)
        b.store(new, self.sums[place])

    def finish(self, row: int, to: Any, j: Any) -> None:
        """Add a row of the block to the totals' row `to`, from column j."""
        b, places = self.b, [(row, column) for column in range(4)]
        found = [b.load(self.sums[at]) if at in self.sums else self.vector(None) for at in places]
        self.totals.add(_four_totals(b, found), b.add(b.add(self.start, b.mul(to, self.pitch)), j))


_DEVIATIONS = -1
"""The row of a block that holds its columns' weighted sums."""


@instruction
def _add_squares(operands: Any, j: Any) -> Any:
    """Add the weighted deviations of columns j:j + 4, and their squares."""

    def emit(context: Any, b: Any, values: Any, j: Any) -> None:
        block = _Block(context, b, operands, values)
        block.zero((row, a) for row in (_DEVIATIONS, 0) for a in range(4))
        for row, deviations in block.rows(j, 4):
            weight = block.weights.load(block.vector, row)
            for a, deviation in enumerate(deviations):
                block.add((_DEVIATIONS, a), weighted := b.fmul(deviation, weight))
                block.add((0, a), weighted, deviation)
        block.finish(_DEVIATIONS, I64(1), j)
        block.finish(0, I64(2), j)

    return types.void, emit


@instruction
def _add_triangle(operands: Any, j: Any, width: Constant) -> Any:
    """Add the weighted deviations of columns j:j + width, and their products with each other.

    If the width is SIDE, the weighted deviations are also stored.
    """

    def emit(context: Any, b: Any, values: Any, j: Any, _: Any) -> None:
        block = _Block(context, b, operands, values)
        block.zero((row, a) for a in range(width) for row in range(_DEVIATIONS, a + 1))
        for row, deviations in block.rows(j, width):
            weight = block.weights.load(block.vector, row)
            for a, deviation in enumerate(deviations):
                block.add((_DEVIATIONS, a), weighted := b.fmul(deviation, weight))
                if width == SIDE:
                    block.weighted.store(weighted, b.mul(row, I64(SIDE)), a * block.vector.count)
                for earlier in range(a + 1):
                    block.add((earlier, a), weighted, deviations[earlier])
        block.finish(_DEVIATIONS, I64(1), j)
        for a in range(width):
            block.finish(a, b.add(j, I64(HEAD_ROWS + a)), j)

    return types.void, emit


@instruction
def _add_rectangle(operands: Any, i: Any, j: Any, height: Constant) -> Any:
    """Add the products of columns i:i + height with the stored ones, which are j:j + SIDE."""

    def emit(context: Any, b: Any, values: Any, i: Any, j: Any, _: Any) -> None:
        block = _Block(context, b, operands, values)
        block.zero((row, a) for row in range(height) for a in range(SIDE))
        for row, deviations in block.rows(i, height):
            for a in range(SIDE):
                at = b.mul(row, I64(SIDE))
                weighted = block.weighted.load(block.vector, at, a * block.vector.count)
                for earlier, deviation in enumerate(deviations):
                    block.add((earlier, a), weighted, deviation)
        for a in range(height):
            block.finish(a, b.add(i, I64(HEAD_ROWS + a)), j)

    return types.void, emit


@inlined
def add_chunk(
    tiles: Any, tile_count: int, d: int, c: int, plan: Any, queues: Any, totals: Any
) -> None:
    """Add the tiles' rows, weighted by `queues.own`, to `totals[c]`."""
    step, pitch = tiles.shape[1] * tiles.shape[2], totals.shape[2]
    arrays = tiles, queues.own, plan.centres, totals, queues.weighted
    operands = arrays + (tile_count, step, c * pitch, c * totals.shape[1] * pitch, pitch)  # noqa: RUF005
    if plan.diagonal:
        for j in range(0, d, 4):
            _add_squares(operands, j)
        return
    odd = d % SIDE  # These columns come first, in smaller blocks.
    if odd == 1:
        _add_triangle(operands, 0, 1)
    elif odd == 2:
        _add_triangle(operands, 0, 2)
    elif odd == 3:
        _add_triangle(operands, 0, 3)
    for j in range(odd, d, SIDE):
        _add_triangle(operands, j, SIDE)
        if odd & 1:
            _add_rectangle(operands, 0, j, 1)
        if odd & 2:
            _add_rectangle(operands, odd & 1, j, 2)
        for i in range(odd, j, SIDE):
            _add_rectangle(operands, i, j, SIDE)
