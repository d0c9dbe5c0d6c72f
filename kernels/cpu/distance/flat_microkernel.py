"""The micro-kernel of flat search: a row or two against DOUBLES points, with columns in lanes."""

from typing import Any

from numba import types
from numba.core import cgutils

from fastcluster_engine.kernels.runtime.emit import (
    I64,
    Constant,
    Index,
    Vector,
    call,
    instruction,
    join,
    load_first,
    opaque,
    pointer,
    shuffle,
    suffix,
)
from fastcluster_engine.kernels.runtime.target import DOUBLES, FLOATS


def _totals(builder: Any, vectors: list[Any]) -> Any:
    """Emit a vector that has the sum of each one's lanes, for a power-of-two number of them."""
    count, lanes = len(vectors), vectors[0].type.count
    run = lanes  # How many adjacent lanes are still to be added to one sum.
    while run := run // 2:
        low = [i for i in range(min(2 * lanes, 2 * run * count)) if not i & run]
        high = [i + run for i in low]
        vectors = [
            builder.fadd(shuffle(builder, a, b, low), shuffle(builder, a, b, high))
            for a, b in zip(vectors[::2], vectors[1::2] or vectors, strict=True)
        ]
    return join(builder, vectors)


@instruction
def squared_distances(
    rows: Any, row: Index, count: Constant, points: Any, at: Index, stride: Index
) -> Any:
    """A vector for each of `count` rows from `row`: its sums of squared differences from points.

    The points start at the offset `at`, `stride` apart. The arithmetic is that of `rows`, which is
    no narrower than theirs.
    """
    lanes = 32 * FLOATS // rows.dtype.bitwidth
    result = types.UniTuple(Vector(rows.dtype, DOUBLES), count)

    def emit(context: Any, builder: Any, *values: Any) -> Any:
        rows_, row_, _, points_, at_, stride_ = values
        wide, stored = (context.get_value_type(Vector(a.dtype, lanes)) for a in (rows, points))
        width = builder.extract_value(context.make_array(rows)(context, builder, rows_).shape, 1)

        def starts(kind: Any, array: Any, first: Any, step: Any, number: int) -> list[Any]:
            """Opaque, or LLVM would keep a counter for each of them, in memory."""
            where = opaque(builder, pointer(context, builder, kind, array, first), pinned=True)
            step = opaque(builder, step, pinned=True)
            return [builder.gep(where, [builder.mul(step, I64(i))]) for i in range(number)]

        xs = starts(rows, rows_, builder.mul(row_, width), width, count)
        cs = starts(points, points_, at_, stride_, DOUBLES)
        sums = [cgutils.alloca_once_value(builder, wide(None)) for _ in range(count * DOUBLES)]

        def add_columns(j: Any, left: Any = None) -> None:
            def read(start: Any, kind: Any) -> Any:
                where = builder.bitcast(builder.gep(start, [j]), kind.as_pointer())
                if left is None:
                    return builder.load(where, align=1)
                return load_first(builder, where, kind, left)

            columns = [read(x, wide) for x in xs]
            for p, start in enumerate(cs):
                c = read(start, stored)
                c = c if stored == wide else builder.fpext(c, wide)
                for x, total in zip(columns, sums[p::DOUBLES], strict=True):
                    step = builder.fsub(x, c)
                    terms = step, step, builder.load(total)
                    builder.store(
                        call(builder, f"llvm.fmuladd.{suffix(wide)}", wide, *terms), total
                    )

        whole = builder.and_(width, I64(-lanes))
        with cgutils.for_range_slice(builder, I64(0), whole, I64(lanes)) as (j, _):
            add_columns(opaque(builder, j))
        with builder.if_then(builder.icmp_signed("<", whole, width)):
            add_columns(whole, builder.sub(width, whole))
        totals = _totals(builder, [builder.load(total) for total in sums])
        spans = (range(i * DOUBLES, (i + 1) * DOUBLES) for i in range(count))
        return context.make_tuple(
            builder, result, [shuffle(builder, totals, totals, span) for span in spans]
        )

    return result, emit
