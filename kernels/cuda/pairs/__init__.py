"""All pairs of rows on the GPU.

- `neighbours`: each query's nearest or farthest points, behind a float32 screen.
- `tiles` (tiles.cuh): packing rows, and measuring a tile against a panel.
- pairs.cu: the reductions over pairs.
"""

import numpy as np

from fastcluster_engine.kernels.cuda.pairs.neighbours import find_knn, find_neighbours
from fastcluster_engine.kernels.cuda.pairs.tiles import (
    LAUNCH_WORK,
    PANEL,
    THREADS,
    WARPS,
    Packed,
    kernel,
    packing_for,
    packing_view,
    tile_of,
)
from fastcluster_engine.kernels.cuda.program import blocks_for, record
from fastcluster_engine.kernels.cuda.rows import CudaRows, DeviceRows
from fastcluster_engine.kernels.generic.pair_packing import PairPacking
from fastcluster_engine.kernels.protocol.distance import Centres, Metric, Points
from fastcluster_engine.kernels.protocol.rows import Array
from fastcluster_engine.kernels.runtime.arena import round_up

_PIECE = 2**24
"""Values packed, or distances held, at a time."""
_MIN_SLICE_POINTS = 4 * PANEL
"""A block of the silhouette meets a multiple of this many points."""


class CudaPairs(CudaRows):
    """Implements `PairKernels`, and `DistanceKernels.knn`."""

    def distance_matrix(
        self, rows: DeviceRows, points: Array, dtype: np.dtype, root: bool
    ) -> Array:
        (n, d), metric = rows.shape, Metric.EUCLIDEAN if root else Metric.SQUARED
        packing = packing_for(points.get(), metric, dtype).if_undoable()
        packed, out = (
            Packed.of(self.xp, DeviceRows(points), packing),
            self.xp.empty((n, len(points)), dtype),
        )
        for start in range(0, n, step := max(PANEL, _PIECE // d)):
            span = slice(start, start + step)
            self._store(packing, rows.part(start, span.stop), points, packed, out[span])
        return out

    def knn(self, rows: DeviceRows, points: Centres, k: int, metric: Metric) -> tuple[Array, Array]:
        return find_knn(self, rows, points, k, metric)

    def neighbours(
        self, queries: Points, points: Points, metric: Metric, count: int, farthest: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        return find_neighbours(self, queries, points, metric, count, farthest)

    def mean_distances(
        self, values: np.ndarray, labels: np.ndarray, metric: Metric, dtype: np.dtype
    ) -> tuple[np.ndarray, np.ndarray]:
        n, order, sizes = len(values), np.argsort(labels, kind="stable"), np.bincount(labels)
        packing = packing_for(values, metric, dtype).if_within(values.max() - values.min())
        rows = DeviceRows(self.to_device(values[order]))
        packed = Packed.of(self.xp, rows, packing)
        by_row = self.to_device(np.repeat([sizes, sizes.cumsum() - 1], sizes, 1).astype(np.int32))
        clusters = record(*by_row)
        own, other, each = self.xp.empty(n), self.xp.empty(n), WARPS * tile_of(packing)
        step = each * max(1, LAUNCH_WORK // (each * values.size))
        for start in range(0, n, step):
            # The rows of one launch would leave most of the card idle, so blocks share the points.
            across = blocks_for(count := min(step, n - start), each)
            span = round_up(blocks_for(n, blocks_for(self.full_grid, across)), _MIN_SLICE_POINTS)
            parts, given = self.xp.empty((blocks_for(n, span), count, 3)), (start, count, span)
            kernel("sum_by_label", packing)(
                (across, len(parts)),
                THREADS,
                *(packing_view(packing), rows.view, packed.view, clusters, *given, parts, own),
            )
            join = kernel("join_slices", packing)
            join(blocks_for(count, THREADS), THREADS, clusters, n, *given, parts, own, other)
            self.xp.cuda.get_current_stream().synchronize()
        results = np.empty((2, n))
        results[:, order] = own.get(), other.get()
        return results[0] / np.maximum(sizes - 1, 1)[labels], results[1]

    def group_distances(
        self, values: np.ndarray, starts: np.ndarray, shares: np.ndarray | None, metric: Metric
    ) -> np.ndarray:
        (n, d), m = values.shape, len(starts) - 1
        packing, points, out = (
            PairPacking.direct(metric, d),
            self.to_device(values),
            np.empty((m, m)),
        )
        packed = Packed.of(self.xp, DeviceRows(points), packing)
        groups = self.to_device(starts), None if shares is None else self.to_device(shares)
        for top in range(0, m, step := max(1, _PIECE // (n * int(np.diff(starts).max())))):
            count = min(step, m - top)
            members = DeviceRows(points[starts[top] : starts[top + count]])
            distances, strip = self.xp.empty((members.shape[0], n)), self.xp.empty((count, m))
            self._store(packing, members, points, packed, distances)
            grid = blocks_for(strip.size, THREADS)
            kernel("fold_groups", packing)(grid, THREADS, distances, *groups, top, count, m, strip)
            out[top : top + count] = strip.get()
        return out

    def _store(
        self, packing: PairPacking, rows: DeviceRows, points: Array, packed: Packed, out: Array
    ) -> None:
        mine = Packed.of(self.xp, rows, packing)
        warps = blocks_for(mine.count, PANEL) * blocks_for(packed.count, tile_of(packing))
        arguments = packing_view(packing), rows.view, mine.view, points, packed.view
        narrow = int(out.dtype == np.float32)
        kernel("store", packing)(blocks_for(warps, WARPS), THREADS, *arguments, narrow, out)
