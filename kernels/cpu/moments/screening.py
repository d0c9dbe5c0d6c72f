"""Densities of only the components that can matter to a group of rows.

A share below its component's cutoff is zero, whether or not its density was computed. So screening
changes nothing of a row's result: it only finds out sooner, for a whole group, by two bounds.

- A full component's sum of squares only grows, and is given up once it is too large.
- A diagonal one's is at least its least precision times the squared distance between the row's and
  the mean's *places*: how far each is along one axis, and how far from that axis.

Either needs the rows of a group to be alike, so a window of rows is first sorted by place.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from fastcluster_engine.kernels.cpu.moments.densities import (
    TOGETHER,
    Model,
    scaled_squares,
    squares_that_matter,
)
from fastcluster_engine.kernels.cpu.moments.elementary import least_exponent
from fastcluster_engine.kernels.cpu.moments.registers import fill_group, load_group, register_lanes
from fastcluster_engine.kernels.cpu.rows.row_reader import read_tile
from fastcluster_engine.kernels.runtime.arena import aligned, round_up
from fastcluster_engine.kernels.runtime.jit import device_function, inlined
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

_WINDOW = 4096
"""Rows sorted together. Twice as many leave a twentieth less to compute on image patches."""
_FEWEST_ROWS, _LEAST_WORK = 1024, 40_000_000
"""The rows, and their cycles in all, from which planning a screen costs little."""
_NARROWEST, _FEWEST_FULL, _FEWEST_DIAGONAL, _LEAST_COST = 24, 8, 32, 700
"""The columns, components and cycles for a row from which sorting costs little."""
_MOST_KEPT = 0.55
"""The share of diagonal components within the bound of a typical row, up to which it pays."""
_TYPICAL_ROWS, _POWER_STEPS = 32, 4
_BOUNDED = 32
"""Components bounded at a stretch, with no branch, before those kept are measured."""
_GIVE = 2.0**-6
"""The share of the diagonal bound that is given up to cover rounding."""
_LARGEST = 1e38
_BINS, _MOST_BANDS, _GROUPS_PER_SQUARED_BAND = 512, 8, 3


class Screen(NamedTuple):
    """What decides which of a model's shares are zero. It is *on* if it has an axis."""

    cutoffs: np.ndarray
    """(k,): the log of the share, of a row's greatest density, under which each is zero."""
    axis: np.ndarray
    """(2, d up to a multiple of 4): a point, and a unit vector."""
    bounds: np.ndarray
    """(k, 3): the place of each diagonal component's mean, and half its least precision."""
    slack: float
    """Rounding adds at most this share of a row's squared place to a squared distance."""

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, model: Model, count: int, floors: np.ndarray) -> "Screen":
        """For `count` rows, where a responsibility under its component's floor may be zero."""
        k, d, dtype = model.k, model.means.shape[1], model.means.dtype
        cutoffs = np.fmax(np.log(floors), least_exponent(dtype)).astype(dtype)
        off = cls(cutoffs, np.empty((0, 0), dtype), np.empty((0, 3), dtype), 0.0)
        if not _is_large(model, count):
            return off
        axis, means = np.zeros((2, round_up(d, 4)), dtype), model.means[:k].astype(np.float64)
        axis[0, :d] = means.mean(axis=0)
        means -= axis[0, :d]
        axis[1, :d] = unit = _main_direction(means)
        if not model.diagonal:
            return off._replace(axis=axis)

        precisions = model.factors[:k, 0].astype(np.float64) ** 2
        means -= model.offsets[:k] / model.factors[:k, 0]
        along = np.einsum("kj,j", means, unit)
        across = np.linalg.norm(means - along[:, None] * unit, axis=1)
        # A place errs by at most `error` times its length, and a mean's is no longer than a row's
        # plus their distance. Then (a + b)^2 <= (1 + _GIVE) a^2 + (1 + 1 / _GIVE) b^2.
        error = 2 * (d + 8) * float(np.finfo(dtype).eps)
        least = precisions.min(axis=1) / ((1 + _GIVE) * (1 + error) ** 3)
        bounds = np.stack([along, across, least], axis=1).astype(dtype)
        if not (np.isfinite(bounds).all() and _kept(model, bounds, cutoffs) < _MOST_KEPT):
            return off
        return cls(cutoffs, axis, bounds, (1 + 1 / _GIVE) * (2 * error) ** 2)

    def window(self, model: Model) -> int:
        """How many rows are put in order at once: a whole number of chunks."""
        return round_up(_WINDOW if len(self.axis) else 1, model.chunk_rows)

    def cost(self, model: Model) -> float:
        """Roughly the cycles that a row takes."""
        return model.cost * (_MOST_KEPT if len(self.bounds) else 1)


def _is_large(model: Model, count: int) -> bool:
    return (
        count >= _FEWEST_ROWS
        and count * model.cost >= _LEAST_WORK
        and model.cost >= _LEAST_COST
        and not len(model.whitener)
        and model.means.shape[1] >= _NARROWEST
        and model.k >= (_FEWEST_DIAGONAL if model.diagonal else _FEWEST_FULL)
    )


def _main_direction(points: np.ndarray) -> np.ndarray:
    """A unit vector near the points' first principal axis. Any other would only screen less."""
    vector = points[np.abs(points).sum(axis=1).argmax()]
    for _ in range(_POWER_STEPS):
        vector = np.einsum("k,kj", np.einsum("kj,j", points, vector), points)
        vector /= np.abs(vector).max()
    vector = np.nan_to_num(vector, nan=1.0)
    return vector / np.sqrt((vector**2).sum())


def _kept(model: Model, bounds: np.ndarray, cutoffs: np.ndarray) -> float:
    """The share of the components that the bound keeps for typical rows of some of them."""
    k, d = model.k, model.means.shape[1]
    (along, across, least), some = bounds.T, slice(0, k, -(-k // _TYPICAL_ROWS))
    typical = np.sqrt(across[some] ** 2 + (0.5 / model.factors[some, 0] ** 2).sum(axis=1))
    squares = (along[some, None] - along) ** 2 + (typical[:, None] - across) ** 2
    gaps = model.log_scales[:k] - squares * least - (model.log_scales[some, None] - d / 2)
    return 1 - float((gaps < cutoffs).mean())


class Sieve(NamedTuple):
    """A thread's scratch for screening."""

    places: np.ndarray
    """(2, rows in a window)."""
    keys: np.ndarray
    bands: np.ndarray
    counts: np.ndarray
    order: np.ndarray
    """The components: first those that mattered to the last group."""
    front: np.ndarray
    """(1,): how many did."""
    measured: np.ndarray
    """The positions in that order of those that the bound kept."""
    groups: np.ndarray
    """For each component, a bit for each of the chunk's groups that it matters to."""

    @classmethod
    def make(cls, model: Model, screen: Screen) -> "Sieve":
        dtype = model.means.dtype
        return _sieve(screen.window(model), model.k, dtype) if len(screen.axis) else _idle(dtype)


def _sieve(window: int, k: int, dtype: np.dtype) -> Sieve:
    sizes = 2 * window, _BINS, _BINS * _MOST_BANDS
    keys, bands, counts = (np.empty(size, np.int32) for size in sizes)
    front, measured, groups = (np.zeros(size, np.int64) for size in (1, k, k))
    places = aligned((2, window), dtype)
    return Sieve(places, keys, bands, counts, np.arange(k), front, measured, groups)


@cache
def _idle(dtype: np.dtype) -> Sieve:
    return _sieve(0, 0, dtype)


@inlined
def _moved(tiles: np.ndarray, at: int, axis: np.ndarray, j: int) -> Any:
    return load_group(tiles, at + j * 2 * register_lanes(tiles), tiles) - item(axis, j)


@device_function
def _place(tiles: np.ndarray, at: int, axis: np.ndarray, places: np.ndarray, to: int) -> None:
    """Set `places[:, to:]` to those of the group at `tiles[at]`."""
    width = axis.shape[1]
    even = odd = fill_group(0, tiles)
    for j in range(0, width, 2):
        even = fma(_moved(tiles, at, axis, j), item(axis, width + j), even)
        odd = fma(_moved(tiles, at, axis, j + 1), item(axis, width + j + 1), odd)
    along = even + odd
    back = 0 - along
    even = odd = fill_group(0, tiles)
    for j in range(0, width, 2):
        one = fma(back, item(axis, width + j), _moved(tiles, at, axis, j))
        other = fma(back, item(axis, width + j + 1), _moved(tiles, at, axis, j + 1))
        even, odd = fma(one, one, even), fma(other, other, odd)
    store(places, to, along)
    store(places, places.shape[1] + to, sqrt(even + odd))


@inlined
def _bins(values: Any, scale: float) -> Any:
    """Numbers under _BINS that rise with the values, and fastest within `scale` of zero."""
    squashed = maximum(values / (fabs(values) + scale), -1)  # NaN too becomes -1.
    return convert(minimum((squashed + 1) * (_BINS // 2), _BINS - 1), np.int32)


@device_function
def sort_rows(source: np.ndarray, count: int, axis: np.ndarray, chunk: Any) -> None:
    """Reorder `count` consecutive `chunk.numbers`, so that neighbours have near places.

    Rows go into equal bands by their distance from the axis, and along each band, there and back.
    """
    numbers, tiles, lanes = chunk.numbers, chunk.tiles, 2 * register_lanes(chunk.tiles)
    places, keys, bands, counts = chunk.sieve[:4]
    first, second = item(numbers, 0), places.shape[1]
    for at in range(0, count, lanes):
        read_tile(source, numbers, at, chunk.origin, 1.0, tiles[0], True)
        _place(tiles, 0, axis, places, at)
    for half in (0, second):
        sizes = fill_group(0, tiles)
        for at in range(half, half + count, lanes):
            sizes += fabs(load_group(places, at, tiles))
        for at in range(half, half + count, lanes):
            store(keys, at, _bins(load_group(places, at, tiles), total(sizes) / count))

    for key in range(_BINS):
        put(bands, key, 0)
    for i in range(count):
        key = item(keys, second + i)
        put(bands, key, item(bands, key) + 1)
    many, before = min(int(np.sqrt(count / lanes / _GROUPS_PER_SQUARED_BAND)) + 1, _MOST_BANDS), 0
    for key in range(_BINS):
        size = item(bands, key)
        put(bands, key, int((before + size / 2) * many / (count + 1)))
        before += size

    for key in range(many * _BINS):
        put(counts, key, 0)
    for i in range(count):
        band = item(bands, item(keys, second + i))
        key = band * _BINS + (item(keys, i) ^ (band & 1) * (_BINS - 1))
        put(keys, i, key)
        put(counts, key, item(counts, key) + 1)
    before = 0
    for key in range(many * _BINS):
        size = item(counts, key)
        put(counts, key, before)
        before += size
    for i in range(count):
        to = item(counts, item(keys, i))
        put(numbers, to, first + i)
        put(counts, item(keys, i), to + 1)


@inlined
def _matters(value: Any, top: Any, cutoff: float, tiles: np.ndarray) -> int:
    """One if a group's log densities may give any share, as NaN may; otherwise zero."""
    return 1 - bit_count(bits(value - top < cutoff)) // (2 * register_lanes(tiles))


@inlined
def _diagonal(model: Any, screen: Any, chunk: Any, at: int, to: int) -> tuple[int, Any]:
    """Measure the components that the bound keeps; return how many, and the greatest values."""
    log_scales, means, offsets, factors, k = model[:5]
    tiles, sieve, bounds = chunk.tiles, chunk.sieve, screen.bounds
    order, measured, d, lanes = sieve.order, sieve.measured, means.shape[1], chunk.tiles.shape[2]
    _place(tiles, at, screen.axis, sieve.places, 0)
    along = load_group(sieve.places, 0, tiles)
    across = load_group(sieve.places, sieve.places.shape[1], tiles)
    slack = fma(along, along, across * across) * -screen.slack
    top, largest = fill_group(-np.inf, tiles), fill_group(_LARGEST, tiles)
    count = done = begin = 0
    end = (item(sieve.front, 0) // TOGETHER + 1) * TOGETHER
    while begin < k:
        for position in range(begin, min(end, k)):
            c = item(order, position)
            x, y = along - item(bounds, 3 * c), across - item(bounds, 3 * c + 1)
            least = minimum(largest, fma(x, x, fma(y, y, slack))) * item(bounds, 3 * c + 2)
            put(measured, count, position)
            count += _matters(item(log_scales, c) - least, top, item(screen.cutoffs, c), tiles)
        begin, end = end, end + _BOUNDED
        while count - done >= (TOGETHER if begin < k else 1):
            four = (
                item(order, item(measured, done)),
                item(order, item(measured, min(done + 1, count - 1))),
                item(order, item(measured, min(done + 2, count - 1))),
                item(order, item(measured, min(done + 3, count - 1))),
            )
            each = scaled_squares(tiles, at, means, offsets, factors, four, d)
            for i in range(TOGETHER):
                value = item(log_scales, four[i]) - each[i]
                store(chunk.shares, to + four[i] * lanes, value)
                top = maximum(value, top)
            done += TOGETHER
    return count, top


@inlined
def _full(model: Any, screen: Any, chunk: Any, at: int, to: int) -> tuple[int, Any]:
    """The same, for every component, but each only until it is seen not to matter."""
    log_scales, means, offsets, factors, k = model[:5]
    tiles, d, top = chunk.tiles, means.shape[1], fill_group(-np.inf, chunk.tiles)
    factor_step = d * d if len(factors) > 1 else 0
    for position in range(k):
        c = item(chunk.sieve.order, position)
        bar = item(log_scales, c), top, item(screen.cutoffs, c)
        value = item(log_scales, c) - squares_that_matter(
            tiles, at, means, offsets, c * d, factors, c * factor_step, d, bar
        )
        store(chunk.shares, to + c * tiles.shape[2], value)
        put(chunk.sieve.measured, position, position)
        top = maximum(value, top)
    return k, top


@device_function
def screened_log_densities(model: Any, screen: Any, groups: int, chunk: Any) -> int:
    """List in `chunk.live` the components that matter to any row, and return how many there are.

    Their `chunk.shares` become log densities, or values too low to give a share.
    """
    tiles, shares, sieve, lanes = chunk.tiles, chunk.shares, chunk.sieve, chunk.tiles.shape[2]
    for g in range(groups):
        at, to, front = g * tiles.shape[1] * lanes, g * shares.shape[1] * lanes, 0
        if len(screen.bounds):
            count, top = _diagonal(model, screen, chunk, at, to)
        else:
            count, top = _full(model, screen, chunk, at, to)
        for i in range(count):
            position = item(sieve.measured, i)
            c = item(sieve.order, position)
            value = load_group(shares, to + c * lanes, shares)
            matters = _matters(value, top, item(screen.cutoffs, c), tiles)
            other = position + (front - position) * matters  # A branch would often be mispredicted.
            put(sieve.groups, c, item(sieve.groups, c) | matters << g)
            put(sieve.order, position, item(sieve.order, other))
            put(sieve.order, other, c)
            front += matters
        put(sieve.front, 0, front)
    live = 0
    for c in range(model.k):
        mask = item(sieve.groups, c)
        if mask:
            for g in range(groups):
                if not mask >> g & 1:
                    store(shares, (g * shares.shape[1] + c) * lanes, fill_group(-np.inf, shares))
            put(sieve.groups, c, 0)
            put(chunk.live, live, c)
            live += 1
    return live
