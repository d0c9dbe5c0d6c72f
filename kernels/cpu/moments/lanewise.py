"""The moments of all of a chunk's rows, a row to a lane, four columns by four."""

from typing import Any

from numba import types
from numba.core import cgutils

from fastcluster_engine.kernels.cpu.moments.registers import Memory, fused, per_register
from fastcluster_engine.kernels.cpu.moments.totals import HEAD_ROWS
from fastcluster_engine.kernels.runtime.emit import I64, Vector, instruction, join, opaque, shuffle
from fastcluster_engine.kernels.runtime.jit import inlined
from fastcluster_engine.kernels.runtime.target import NATIVE_BITS, NEON

_BLOCK_HEIGHT = 2 if NEON else 4
"""The rows of a block off the diagonal that are summed at once. Four take 33 registers."""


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


def _block_kernel(pairs: list[tuple[int, int]], crossing: bool) -> Any:
    """An instruction for these `pairs` of a 4 x 4 block: off the diagonal if `crossing`."""

    def typer(tiles: Any, own: Any, centres: Any, totals: Any, like: Any, indices: Any) -> Any:
        """Add weighted products of columns i:i + 4 and j:j + 4 to a component's totals.

        `indices` is (tiles, the tiles' step, the centre's start, the totals' start and step,
        i, j). Sums are in the type of the array `like`. Where i is j, deviations are summed too.
        """
        register = Vector(like.dtype, NATIVE_BITS // like.dtype.bitwidth)
        tile_rows = 2 * per_register(tiles.dtype)

        def emit(context: Any, b: Any, *values: Any) -> None:
            arrays = zip((tiles, own, centres, totals), values, strict=False)
            x, weights, centre, out = (Memory(context, b, *array) for array in arrays)
            tile_count, step, origin, start, pitch, i, j = cgutils.unpack_tuple(b, values[-1])
            vector = context.get_value_type(register)
            slots: list[Any] = [*pairs, *([] if crossing else range(4))]
            sums = {slot: cgutils.alloca_once_value(b, vector(None)) for slot in slots}

            def deviations(tile: Any, first: Any, lane: Any) -> list[Any]:
                at = b.add(b.add(tile, lane), b.mul(first, I64(tile_rows)))
                return [
                    b.fsub(
                        x.load(vector, at, a * tile_rows),
                        centre.broadcast(vector, b.add(origin, first), a),
                    )
                    for a in range(4)
                ]

            # Hidden on NEON, where LLVM 15 would unroll the loop, load far ahead and spill.
            end = opaque(b, I64(tile_rows)) if NEON else I64(tile_rows)
            with (
                cgutils.for_range(b, tile_count) as loop,
                cgutils.for_range_slice(b, I64(0), end, I64(register.lanes)) as (lane, _),
            ):
                tile = b.mul(loop.index, step)
                weight = weights.load(vector, b.add(b.mul(loop.index, I64(tile_rows)), lane))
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
            else:
                for a in range(pairs[-1][0] + 1):
                    add(b.add(i, I64(HEAD_ROWS + a)), [(a, other) for other in range(4)])

        return types.void, emit

    return instruction(typer)


_add_squares = _block_kernel([(a, a) for a in range(4)], crossing=False)
_add_triangle = _block_kernel([(a, b) for a in range(4) for b in range(a, 4)], crossing=False)
_add_block = _block_kernel([(a, b) for a in range(_BLOCK_HEIGHT) for b in range(4)], crossing=True)


@inlined
def add_chunk(tiles: Any, tile_count: int, c: int, plan: Any, queues: Any, totals: Any) -> None:
    """Add the tiles' rows, weighted by `queues.own`, to `totals[c]`."""
    own, like, pitch = queues.own, queues.staging.centred, totals.shape[2]
    indices = (
        tile_count,
        tiles.shape[1] * tiles.shape[2],
        c * pitch,
        c * totals.shape[1] * pitch,
        pitch,
    )
    for j in range(0, tiles.shape[1], 4):
        if plan.diagonal:
            _add_squares(tiles, own, plan.centres, totals, like, indices + (j, j))  # noqa: RUF005
            continue
        _add_triangle(tiles, own, plan.centres, totals, like, indices + (j, j))  # noqa: RUF005
        for i in range(0, j, _BLOCK_HEIGHT):
            _add_block(tiles, own, plan.centres, totals, like, indices + (i, j))  # noqa: RUF005
