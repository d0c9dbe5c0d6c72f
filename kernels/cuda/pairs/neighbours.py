"""Each query's nearest or farthest points on a GPU, exactly.

A float32 screen lists the points of least *lower bound*. If the exact distances of enough of them
are below the last bound listed, nothing unlisted can matter; other queries are measured directly.

The bound: rounding x and y to float32 and summing d products errs in 2 x.y by at most
(d + 2) u (|x|^2 + |y|^2) to first order, for u = 2^-24. The few operations after it add less than
14 u of the same norms and of the variances, and `_REL_ERROR` covers the rest, which is
relative to the distance.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from fastcluster_engine.kernels.cuda.pairs.tiles import (
    LAUNCH_WORK,
    PANEL,
    THREADS,
    WARPS,
    Packed,
    kernel,
    packing_view,
    tile_of,
)
from fastcluster_engine.kernels.cuda.program import blocks_for, record
from fastcluster_engine.kernels.cuda.rows import CudaRows, DeviceRows
from fastcluster_engine.kernels.generic.pair_packing import PairPacking, scattered
from fastcluster_engine.kernels.protocol.distance import Centres, Points
from fastcluster_engine.kernels.protocol.rows import Array
from fastcluster_engine.kernels.runtime.arena import round_up

_SPARE_POINTS = 2
"""Extra points that the screen lists, so that a near tie seldom leaves a query in doubt."""
_REL_ERROR = 2.0**-20
_MAX_NORM = 2.0**80
"""Well short of overflow in float32, even after division by the half inverse sizes."""
_MIN_SCREENED_PRODUCTS = 2**21
"""Multiply-adds that repay its setting up."""
_SAMPLED_POINTS = 64
_MIN_SLICE_POINTS = 8 * PANEL
"""Points that are worth a list of their own."""
_MAX_QUERIES = 2**18
"""In one launch, which bounds the memory of their lists."""


def _offset_of(packing: PairPacking, sign: float, norm: Array, variance: Array) -> Array:
    """A row's own part of sign * (distance + variances); if expanded, less its own error."""
    if not packing.expanded:
        return sign * variance
    error = (len(packing.origin) + 16) * 2.0**-24
    size = norm + variance * packing.scale**2
    return sign * size - error * (1 + 2 * error) * size - packing.floor


class _Table(NamedTuple):
    """Some `Points` on the device, gathered: each array has an entry for each of the `numbers`."""

    values: Array
    labels: Array
    half_inverse_size: Array
    variances: Array
    floors: Array
    numbers: Array

    @classmethod
    def of_points(cls, cuda: CudaRows, points: Points, numbers: np.ndarray) -> "_Table":
        terms = (*(part[numbers] for part in points.table[1:]), numbers.astype(np.int32))
        return cls(_values_of(cuda, points, numbers), *map(cuda.to_device, terms))

    @classmethod
    def of_rows(cls, cuda: CudaRows, rows: DeviceRows, numbers: np.ndarray, label: int) -> "_Table":
        """Plain rows, all with one label."""
        xp, n, chosen = cuda.xp, len(numbers), cuda.to_device(numbers)
        values = xp.ascontiguousarray(rows.values[chosen].astype(np.float64))
        if rows.factors is not None:
            values *= rows.factors[chosen][:, None]
        terms = xp.full(n, label, np.int32), xp.full(n, 0.5), xp.zeros(n), xp.full(n, -np.inf)
        return cls(values, *terms, chosen.astype(np.int32))


def _values_of(cuda: CudaRows, points: Points, numbers: np.ndarray) -> Array:
    """These rows on the device. Lasting points send only those that it lacks."""
    if (copy := points.copy) is None:
        return cuda.to_device(points.values[numbers])
    if copy.values is None:
        copy.values = cuda.xp.empty(points.values.shape)
    if len(stale := numbers[copy.stale[numbers]]):
        copy.values[cuda.to_device(stale)] = cuda.to_device(points.values[stale])
        copy.stale[stale] = False
    return copy.values[cuda.to_device(numbers)]


_Gather = Callable[[np.ndarray], _Table]


@dataclass(frozen=True)
class _Side:
    """Queries or points on the device."""

    packed: Packed
    arrays: tuple[Array, ...]
    """In the order of the kernels' `Side`."""
    usable: bool
    """Whether the packing's type can hold them."""

    @classmethod
    def of(cls, cuda: CudaRows, table: _Table, packing: PairPacking, sign: float) -> "_Side":
        values, labels, half_inverse_size, variances, floors, numbers = table
        packed, real = Packed.of(cuda.xp, DeviceRows(values), packing), packing.zeros.dtype
        offsets = _offset_of(packing, sign, packed.norms[: len(numbers)], variances)
        usable = not packing.expanded or float(abs(offsets).max()) < _MAX_NORM
        rounded = (offsets.astype(real), half_inverse_size.astype(real)) if usable else ()
        return cls(
            packed,
            (values, half_inverse_size, variances, floors, *rounded, labels, numbers),
            usable,
        )

    @property
    def view(self) -> np.ndarray:
        return record(*self.arrays)


def _search(
    cuda: CudaRows,
    packing: PairPacking,
    gather: _Gather,
    queries: np.ndarray,
    points: _Table,
    count: int,
    sign: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Each query's keys and points. The last key is NaN where the screen leaves a doubt."""
    xp, m, length = cuda.xp, len(points.numbers), count + _SPARE_POINTS * packing.expanded
    keys = np.full((len(queries), count), np.nan)
    found, head = np.empty(keys.shape, np.int32), (packing_view(packing), sign, _REL_ERROR)
    point_side = _Side.of(cuda, points, packing, sign)
    step = min(_MAX_QUERIES, round_up(LAUNCH_WORK // point_side.packed.columns.size + 1, THREADS))
    for start in range(0, len(keys) if point_side.usable else 0, step):
        span = slice(start, start + step)
        query_side = _Side.of(cuda, gather(queries[span]), packing, sign)
        if not query_side.usable:
            continue
        # Few queries would leave the card idle, so their warps share out the points.
        q, tiles = query_side.packed.count, blocks_for(query_side.packed.count, tile_of(packing))
        down = min(blocks_for(cuda.full_grid // 2, tiles), blocks_for(m, WARPS * _MIN_SLICE_POINTS))
        slices, own = down * WARPS, (query_side.packed.view, query_side.view)
        lists = (
            length,
            xp.full((slices, q, length), np.inf),
            xp.empty((slices, q, length), np.int32),
        )
        among = point_side.packed.view, point_side.view, round_up(blocks_for(m, slices), PANEL)
        kernel("search", packing)((tiles, down), THREADS, *head, *own, *among, *lists)
        best, chosen = xp.full((q, count), np.inf), xp.full((q, count), -1, np.int32)
        arguments = *head, *own, point_side.view, slices, *lists, count, best, chosen
        kernel("settle", packing)(blocks_for(q, THREADS), THREADS, *arguments)
        keys[span], found[span] = best.get(), chosen.get()
    return keys, found


def find_neighbours(
    cuda: CudaRows,
    queries: Points,
    points: Points,
    metric: int,
    count: int,
    farthest: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """`PairKernels.neighbours`."""
    if queries is points:
        queries = points = points.lasting()
    sign = -1.0 if farthest else 1.0
    table = _Table.of_points(cuda, points, scattered(points.numbers))
    packing = PairPacking.around(points.values, points.numbers, metric, np.float32)
    gather = partial(_Table.of_points, cuda, queries)
    keys, found = _screen_then_decide(cuda, packing, gather, queries.numbers, table, count, sign)
    return found, np.negative(keys, out=keys) if farthest else keys


class _KnnPoints(NamedTuple):
    """What `find_knn` keeps in `Centres.packed`."""

    table: _Table
    sample: np.ndarray
    """A few of the points, on the host."""


def find_knn(
    cuda: CudaRows, rows: DeviceRows, points: Centres, k: int, metric: int
) -> tuple[Array, Array]:
    """`DistanceKernels.knn`."""
    if not isinstance(points.packed, _KnnPoints):
        order = scattered(np.arange(len(points.values)))
        table = _Table.of_rows(cuda, DeviceRows(points.values), order, label=0)
        points.packed = _KnnPoints(table, table.values[:_SAMPLED_POINTS].get())
    table, sample = points.packed
    packing = PairPacking.around(sample, np.arange(len(sample)), metric, np.float32)
    gather = partial(_Table.of_rows, cuda, rows, label=-1)
    keys, found = _screen_then_decide(
        cuda, packing, gather, np.arange(rows.shape[0]), table, k, 1.0
    )
    return cuda.to_device(found), cuda.to_device(keys)


def _screen_then_decide(
    cuda: CudaRows,
    packing: PairPacking,
    gather: _Gather,
    queries: np.ndarray,
    points: _Table,
    count: int,
    sign: float,
) -> tuple[np.ndarray, np.ndarray]:
    """`_search` in this packing if the job repays it, and directly for queries left in doubt."""
    direct = PairPacking.direct(packing.metric, len(packing.origin))
    first = packing if len(queries) * points.values.size >= _MIN_SCREENED_PRODUCTS else direct
    keys, found = _search(cuda, first, gather, queries, points, count, sign)
    if len(doubtful := np.flatnonzero(np.isnan(keys[:, -1]))):
        keys[doubtful], found[doubtful] = _search(
            cuda, direct, gather, queries[doubtful], points, count, sign
        )
    return keys, found
