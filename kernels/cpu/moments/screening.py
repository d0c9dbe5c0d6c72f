"""Densities of only the components that can matter to a tile of rows.

A responsibility below its component's cutoff is zero, whether or not its density was computed. So
screening changes nothing of a row's result: it finds out sooner, for a whole tile, by two bounds.

- A full component's sum of squares only grows, and is given up once it is too large: partial
  distance search (Bei and Gray, 1985).
- A diagonal one's is at least its least precision times the squared distance between the row's and
  the mean's cylindrical *coordinates*: how far each is along one axis, and how far from that axis.

Either needs the rows of a tile to be alike, so a window of rows is first sorted by coordinates.
"""

from typing import Any, NamedTuple

import numpy as np

from fastcluster_engine.kernels.cpu.moments.densities import (
    UNROLL,
    PackedGaussians,
    diagonal_squares,
    full_squares,
)
from fastcluster_engine.kernels.cpu.moments.elementary import least_exponent
from fastcluster_engine.kernels.cpu.moments.registers import fill_lanes, load_lanes, register_lanes
from fastcluster_engine.kernels.cpu.rows.row_reader import read_tile
from fastcluster_engine.kernels.runtime.arena import arena_array, round_up
from fastcluster_engine.kernels.runtime.jit import device_function, inlined, jitable
from fastcluster_engine.kernels.runtime.simd import (
    bit_count,
    bits,
    convert,
    fabs,
    fma,
    item,
    maximum,
    minimum,
    put,
    sqrt,
    store,
    total,
)

_BOUND_SLACK = 2.0**-6
"""Part of the proof: the fraction of the diagonal bound that is given up to cover rounding."""
_MAX_SQDIST = 1e38
"""Part of the proof: the bound's squared distances are clipped here, so that none is infinite."""

# Speed only.
_WINDOW_ROWS = 4096
"""Rows sorted together. Twice as many leave a twentieth less to compute on image patches."""
_MIN_ROWS, _MIN_CYCLES = 1024, 40_000_000
"""The smallest job that repays planning a screen."""
_MIN_WIDTH, _MIN_FULL_COMPONENTS, _MIN_DIAGONAL_COMPONENTS, _MIN_ROW_CYCLES = 24, 8, 32, 700
"""The smallest mixture that repays sorting the rows."""
_MAX_KEPT_FRACTION = 0.55
"""The diagonal bound is used only if it keeps less of the components than this for typical rows."""
_TYPICAL_ROWS = 32
"""Rows from which that fraction is estimated."""
_POWER_STEPS = 4
_BOUND_BATCH = 32
"""Components bounded at a stretch, with no branch, before those kept are measured."""
_BINS, _MAX_BANDS, _TILES_PER_SQUARED_BAND = 512, 8, 3
"""The counting sort has up to 8 bands of 512 bins, and about sqrt(tiles / 3) bands."""


class DensityScreen(NamedTuple):
    """What decides which responsibilities are zero. It is *on* if it has an axis."""

    cutoffs: np.ndarray
    """(k,): each is zero if log(its density / the row's greatest) is below this."""
    axis: np.ndarray
    """(2, d up to a multiple of 4): a point, and a unit vector."""
    bounds: np.ndarray
    """(k, 3): the coordinates of each diagonal component's mean, and half its least precision."""
    slack: float
    """Rounding adds at most this fraction of a row's squared coordinates to a squared distance."""

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, model: PackedGaussians, count: int, floors: np.ndarray) -> "DensityScreen":
        """For `count` rows, where a responsibility under its component's floor may be zero."""
        k, d, dtype = model.k, model.means.shape[1], model.means.dtype
        cutoffs = np.fmax(np.log(floors), least_exponent(dtype)).astype(dtype)
        off = cls(
            cutoffs=cutoffs, axis=np.empty((0, 0), dtype), bounds=np.empty((0, 3), dtype), slack=0.0
        )
        if not _is_large(model, count):
            return off
        axis, means = np.zeros((2, round_up(d, 4)), dtype), model.means[:k].astype(np.float64)
        axis[0, :d] = means.mean(axis=0)
        means -= axis[0, :d]
        axis[1, :d] = unit = _main_direction(means)
        if not model.diagonal:
            return off._replace(axis=axis)

        precisions = model.precision_cholesky[:k, 0].astype(np.float64) ** 2
        means -= model.offsets[:k] / model.precision_cholesky[:k, 0]
        along = np.einsum("kj,j", means, unit)
        across = np.linalg.norm(means - along[:, None] * unit, axis=1)
        # Coordinates err by at most `error` times their length, and a mean's is at most a row's
        # plus their distance. Then (a + b)^2 <= (1 + t) a^2 + (1 + 1 / t) b^2 for the slack t.
        error = 2 * (d + 8) * float(np.finfo(dtype).eps)
        least = precisions.min(axis=1) / ((1 + _BOUND_SLACK) * (1 + error) ** 3)
        bounds = np.stack([along, across, least], axis=1).astype(dtype)
        finite = np.isfinite(bounds).all()
        if not (finite and _kept_fraction(model, bounds, cutoffs) < _MAX_KEPT_FRACTION):
            return off
        slack = (1 + 1 / _BOUND_SLACK) * (2 * error) ** 2
        return off._replace(axis=axis, bounds=bounds, slack=slack)

    def window(self, model: PackedGaussians) -> int:
        """How many rows are put in order at once: a whole number of chunks."""
        return round_up(_WINDOW_ROWS if len(self.axis) else 1, model.chunk_rows)

    def cost(self, model: PackedGaussians) -> float:
        """Roughly the cycles that a row takes."""
        return model.cost * (_MAX_KEPT_FRACTION if len(self.bounds) else 1)


def _is_large(model: PackedGaussians, count: int) -> bool:
    return (
        count >= _MIN_ROWS
        and count * model.cost >= _MIN_CYCLES
        and model.cost >= _MIN_ROW_CYCLES
        and not len(model.whitening)
        and model.means.shape[1] >= _MIN_WIDTH
        and model.k >= (_MIN_DIAGONAL_COMPONENTS if model.diagonal else _MIN_FULL_COMPONENTS)
    )


def _main_direction(points: np.ndarray) -> np.ndarray:
    """A unit vector near the points' first principal axis. Any other would only screen less."""
    vector = points[np.abs(points).sum(axis=1).argmax()]
    for _ in range(_POWER_STEPS):
        vector = np.einsum("k,kj", np.einsum("kj,j", points, vector), points)
        vector /= np.abs(vector).max()
    vector = np.nan_to_num(vector, nan=1.0)
    return vector / np.sqrt((vector**2).sum())


def _kept_fraction(model: PackedGaussians, bounds: np.ndarray, cutoffs: np.ndarray) -> float:
    """The fraction of the components that the bound keeps, for a typical row of each of a few."""
    k, d = model.k, model.means.shape[1]
    (along, across, least), some = bounds.T, slice(0, k, -(-k // _TYPICAL_ROWS))
    variances = 0.5 / model.precision_cholesky[some, 0] ** 2
    typical = np.sqrt(across[some] ** 2 + variances.sum(axis=1))
    squares = (along[some, None] - along) ** 2 + (typical[:, None] - across) ** 2
    log_ratios = model.log_scales[:k] - squares * least - (model.log_scales[some, None] - d / 2)
    return 1 - float((log_ratios < cutoffs).mean())


class ScreenScratch(NamedTuple):
    """A thread's scratch for screening."""

    coordinates: np.ndarray
    """(2, rows in a window)."""
    keys: np.ndarray
    """The bins of those coordinates."""
    bands: np.ndarray
    """The band of each bin of distance from the axis."""
    counts: np.ndarray
    """The counting sort's rows in each bin of each band."""
    order: np.ndarray
    """The components: first those that mattered to the last tile."""
    front: np.ndarray
    """(1,): how many did."""
    measured: np.ndarray
    """The positions in that order of those that the bound kept."""
    tile_masks: np.ndarray
    """For each component, a bit for each of the chunk's tiles that it matters to."""


@jitable
def lay_out_screen(at: int, window: int, k: int, dtype: Any) -> tuple[ScreenScratch, int]:
    """The scratch, in zeros from the address `at`, and its end. The caller sets `order`."""
    coordinates, at = arena_array(at, (2, window), dtype)
    keys, at = arena_array(at, (2 * window,), np.int32)
    bands, at = arena_array(at, (_BINS,), np.int32)
    counts, at = arena_array(at, (_BINS * _MAX_BANDS,), np.int32)
    order, at = arena_array(at, (k,), np.int64)
    front, at = arena_array(at, (1,), np.int64)
    measured, at = arena_array(at, (k,), np.int64)
    tile_masks, at = arena_array(at, (k,), np.int64)
    return ScreenScratch(coordinates, keys, bands, counts, order, front, measured, tile_masks), at


@inlined
def _centred(tiles: np.ndarray, at: int, axis: np.ndarray, j: int) -> Any:
    return load_lanes(tiles, at + j * 2 * register_lanes(tiles), tiles) - item(axis, j)


@device_function
def _set_coordinates(
    tiles: np.ndarray, at: int, axis: np.ndarray, coordinates: np.ndarray, to: int
) -> None:
    """Set `coordinates[:, to:]` to those of the tile at `tiles[at]`."""
    width = axis.shape[1]
    even = odd = fill_lanes(0, tiles)
    for j in range(0, width, 2):
        even = fma(_centred(tiles, at, axis, j), item(axis, width + j), even)
        odd = fma(_centred(tiles, at, axis, j + 1), item(axis, width + j + 1), odd)
    along = even + odd
    back = 0 - along
    even = odd = fill_lanes(0, tiles)
    for j in range(0, width, 2):
        one = fma(back, item(axis, width + j), _centred(tiles, at, axis, j))
        other = fma(back, item(axis, width + j + 1), _centred(tiles, at, axis, j + 1))
        even, odd = fma(one, one, even), fma(other, other, odd)
    store(coordinates, to, along)
    store(coordinates, coordinates.shape[1] + to, sqrt(even + odd))


@inlined
def _bins(values: Any, scale: float) -> Any:
    """Numbers under _BINS that rise with the values, and fastest within `scale` of zero."""
    squashed = maximum(values / (fabs(values) + scale), -1)  # NaN too becomes -1.
    return convert(minimum((squashed + 1) * (_BINS // 2), _BINS - 1), np.int32)


@device_function
def sort_rows(source: np.ndarray, count: int, axis: np.ndarray, chunk: Any) -> None:
    """Reorder `count` consecutive `chunk.numbers`, so that neighbours have near coordinates.

    Rows go into equal bands by their distance from the axis, and along each band, there and back.
    """
    numbers, tiles, lanes = chunk.numbers, chunk.tiles, 2 * register_lanes(chunk.tiles)
    coordinates, keys = chunk.scratch.coordinates, chunk.scratch.keys
    bands, counts = chunk.scratch.bands, chunk.scratch.counts
    first, second = item(numbers, 0), coordinates.shape[1]
    for at in range(0, count, lanes):
        read_tile(source, numbers, at, chunk.origin, 1.0, tiles[0], True)
        _set_coordinates(tiles, 0, axis, coordinates, at)
    for half in (0, second):
        sizes = fill_lanes(0, tiles)
        for at in range(half, half + count, lanes):
            sizes += fabs(load_lanes(coordinates, at, tiles))
        for at in range(half, half + count, lanes):
            store(keys, at, _bins(load_lanes(coordinates, at, tiles), total(sizes) / count))

    for key in range(_BINS):
        put(bands, key, 0)
    for i in range(count):
        key = item(keys, second + i)
        put(bands, key, item(bands, key) + 1)
    band_count = min(int(np.sqrt(count / lanes / _TILES_PER_SQUARED_BAND)) + 1, _MAX_BANDS)
    before = 0
    for key in range(_BINS):
        size = item(bands, key)
        put(bands, key, int((before + size / 2) * band_count / (count + 1)))
        before += size

    for key in range(band_count * _BINS):
        put(counts, key, 0)
    for i in range(count):
        band = item(bands, item(keys, second + i))
        key = band * _BINS + (item(keys, i) ^ (band & 1) * (_BINS - 1))
        put(keys, i, key)
        put(counts, key, item(counts, key) + 1)
    before = 0
    for key in range(band_count * _BINS):
        size = item(counts, key)
        put(counts, key, before)
        before += size
    for i in range(count):
        to = item(counts, item(keys, i))
        put(numbers, to, first + i)
        put(counts, item(keys, i), to + 1)


@inlined
def _matters(value: Any, top: Any, cutoff: float, tiles: np.ndarray) -> int:
    """One if a tile's log densities may give a responsibility, as NaN may; otherwise zero."""
    return 1 - bit_count(bits(value - top < cutoff)) // (2 * register_lanes(tiles))


@inlined
def _diagonal(model: Any, screen: Any, chunk: Any, at: int, to: int) -> tuple[int, Any]:
    """Measure the components that the bound keeps; return how many, and the greatest values."""
    log_scales, means, offsets = model.log_scales, model.means, model.offsets
    factors, k = model.precision_cholesky, model.k
    tiles, scratch, bounds = chunk.tiles, chunk.scratch, screen.bounds
    order, measured, d, lanes = scratch.order, scratch.measured, means.shape[1], tiles.shape[2]
    _set_coordinates(tiles, at, screen.axis, scratch.coordinates, 0)
    along = load_lanes(scratch.coordinates, 0, tiles)
    across = load_lanes(scratch.coordinates, scratch.coordinates.shape[1], tiles)
    slack = fma(along, along, across * across) * -screen.slack
    top, largest = fill_lanes(-np.inf, tiles), fill_lanes(_MAX_SQDIST, tiles)
    count = done = begin = 0
    end = (item(scratch.front, 0) // UNROLL + 1) * UNROLL
    while begin < k:
        for position in range(begin, min(end, k)):
            c = item(order, position)
            x, y = along - item(bounds, 3 * c), across - item(bounds, 3 * c + 1)
            least = minimum(largest, fma(x, x, fma(y, y, slack))) * item(bounds, 3 * c + 2)
            put(measured, count, position)
            count += _matters(item(log_scales, c) - least, top, item(screen.cutoffs, c), tiles)
        begin, end = end, end + _BOUND_BATCH
        while count - done >= (UNROLL if begin < k else 1):
            four = (
                item(order, item(measured, done)),
                item(order, item(measured, min(done + 1, count - 1))),
                item(order, item(measured, min(done + 2, count - 1))),
                item(order, item(measured, min(done + 3, count - 1))),
            )
            each = diagonal_squares(tiles, at, means, offsets, factors, four, d)
            for i in range(UNROLL):
                value = item(log_scales, four[i]) - each[i]
                store(chunk.resp, to + four[i] * lanes, value)
                top = maximum(value, top)
            done += UNROLL
    return count, top


@inlined
def _full(model: Any, screen: Any, chunk: Any, at: int, to: int) -> tuple[int, Any]:
    """As `_diagonal`, but measuring every component until it is seen not to matter."""
    log_scales, means, offsets = model.log_scales, model.means, model.offsets
    factors, k = model.precision_cholesky, model.k
    tiles, d, top = chunk.tiles, means.shape[1], fill_lanes(-np.inf, chunk.tiles)
    factor_step = d * d if len(factors) > 1 else 0
    for position in range(k):
        c = item(chunk.scratch.order, position)
        early_exit = item(log_scales, c), top, item(screen.cutoffs, c)
        value = item(log_scales, c) - full_squares(
            tiles, at, means, offsets, c * d, factors, c * factor_step, d, early_exit
        )
        store(chunk.resp, to + c * tiles.shape[2], value)
        put(chunk.scratch.measured, position, position)
        top = maximum(value, top)
    return k, top


@device_function
def screened_log_densities(model: Any, screen: Any, tile_count: int, chunk: Any) -> int:
    """List in `chunk.live` the components that matter to any row, and return how many there are.

    Their `chunk.resp` become log densities, or values too low to give a responsibility.
    """
    tiles, resp, scratch, lanes = chunk.tiles, chunk.resp, chunk.scratch, chunk.tiles.shape[2]
    for g in range(tile_count):
        at, to, front = g * tiles.shape[1] * lanes, g * resp.shape[1] * lanes, 0
        if len(screen.bounds):
            count, top = _diagonal(model, screen, chunk, at, to)
        else:
            count, top = _full(model, screen, chunk, at, to)
        for i in range(count):
            position = item(scratch.measured, i)
            c = item(scratch.order, position)
            value = load_lanes(resp, to + c * lanes, resp)
            matters = _matters(value, top, item(screen.cutoffs, c), tiles)
            other = position + (front - position) * matters  # A branch would often be mispredicted.
            put(scratch.tile_masks, c, item(scratch.tile_masks, c) | matters << g)
            put(scratch.order, position, item(scratch.order, other))
            put(scratch.order, other, c)
            front += matters
        put(scratch.front, 0, front)
    live = 0
    for c in range(model.k):
        mask = item(scratch.tile_masks, c)
        if mask:
            for g in range(tile_count):
                if not mask >> g & 1:
                    store(resp, (g * resp.shape[1] + c) * lanes, fill_lanes(-np.inf, resp))
            put(scratch.tile_masks, c, 0)
            put(chunk.live, live, c)
            live += 1
    return live
