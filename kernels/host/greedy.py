"""The sequential heart of greedy k-means++.

`weights` holds what each row stands for, and its own weight, which is all that a trial gains from
itself. `nearest` is each row's squared distance from the centres so far.
"""

import numpy as np

from fastcluster_engine.kernels.cpu.scratch import aligned
from fastcluster_engine.kernels.cpu.simd import (
    accumulate,
    item,
    load,
    minimum,
    put,
    splat,
    store,
    total,
)
from fastcluster_engine.kernels.jit import kernel, part

_TILE = 32
"""Rows measured at once. It is the same on every processor, and so is the order of each sum."""

Table = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
"""The rows, the same as (tiles, d, _TILE), and their weights. The padding stands for nothing."""


@part
def _try(table: Table, trials: np.ndarray, nearest: np.ndarray, tried: np.ndarray) -> None:
    """Set `tried[t]` to what `nearest` would be with trial t as a centre, then its cost by lane."""
    rows, tiles, standing, _ = table
    width, n, stride = rows.shape[1], len(nearest), tried.shape[1]
    for t in range(len(trials)):
        store(tried, t * stride + n, splat(0.0, _TILE))
    for first in range(0, n, _TILE):
        for t in range(len(trials)):
            squares, centre = splat(0.0, _TILE), item(trials, t) * width
            for j in range(width):
                difference = load(tiles, first * width + j * _TILE, _TILE) - item(rows, centre + j)
                squares += difference * difference
            squares = minimum(squares, load(nearest, first, _TILE))
            store(tried, t * stride + first, squares)
            accumulate(tried, t * stride + n, squares * load(standing, first, _TILE))


@part
def _by_share(standing: np.ndarray, nearest: np.ndarray, running: np.ndarray, share: float) -> int:
    """The row at this share of the cost, given the `running` cost after each tile."""
    target, first = share * item(running, len(running) - 1), 0
    while item(running, first // _TILE) < target or item(running, first // _TILE) == 0:
        first += _TILE
    reached, found = item(running, first // _TILE - 1) if first else 0.0, -1
    for row in range(first, first + _TILE):
        cost = item(standing, row) * item(nearest, row)
        if cost > 0 and (found < 0 or reached < target):
            found, reached = row, reached + cost
    return found


@kernel
def _choose(
    table: Table,
    uniforms: np.ndarray,
    scratch: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    chosen: np.ndarray,
) -> int:
    (_, _, standing, own), (trials, nearest, tried, running) = table, scratch
    n, stride = len(nearest), tried.shape[1]
    for count in range(len(chosen)):
        for t in range(len(trials)):
            share = 1 - uniforms[count, t]
            put(trials, t, _by_share(standing, nearest, running, share) if count else chosen[0])
        _try(table, trials[: len(trials) if count else 1], nearest, tried)
        best, least, cost = 0, np.inf, 0.0
        for t in range(len(trials) if count else 0):
            unearned = (standing[trials[t]] - own[trials[t]]) * nearest[trials[t]]
            after = total(load(tried, t * stride + n, _TILE)) + unearned
            if after < least:
                best, least = t, after
        put(chosen, count, trials[best])
        for first in range(0, n, _TILE):
            squares = load(tried, best * stride + first, _TILE)
            store(nearest, first, squares)
            cost += total(squares * load(standing, first, _TILE))
            put(running, first // _TILE, cost)
        if cost == 0:
            break
    return count + 1


def choose_directly(
    rows: np.ndarray,
    weights: tuple[np.ndarray, np.ndarray],
    uniforms: np.ndarray,
    chosen: np.ndarray,
) -> int:
    """Fill `chosen` after its first row while any row costs anything, and return how far that is.

    `rows` is float64. Each centre is the best of the trials that a row of `uniforms` draws.
    """
    (n, d), (whole, rest), trials = rows.shape, divmod(len(rows), _TILE), uniforms.shape[1]
    size = (whole + 1) * _TILE
    tiles, standing = aligned((whole + 1, d, _TILE), np.float64), np.zeros(size)
    tiles[:whole] = rows[: n - rest].reshape(whole, _TILE, d).swapaxes(1, 2)
    tiles[whole], standing[:n] = rows[0, :, None], weights[0]  # Zeros might be too far away.
    tiles[whole, :, :rest] = rows[n - rest :].T
    lists = np.empty(trials, np.int64), np.full(size, np.inf)
    scratch = *lists, np.empty((trials, size + _TILE)), np.empty(whole + 1)
    return _choose(
        (np.ascontiguousarray(rows), tiles, standing, weights[1]), uniforms, scratch, chosen
    )


@kernel
def choose_greedily(
    trials: np.ndarray,
    thresholds: np.ndarray,
    pairs: tuple[np.ndarray, np.ndarray, np.ndarray],
    weights: tuple[np.ndarray, np.ndarray],
    per_step: int,
    nearest: np.ndarray,
    chosen: np.ndarray,
) -> int:
    """Fill as much of `chosen` as the trials allow, lower `nearest` to match, and return how much.

    `trials` were drawn by weight times `nearest`, and `pairs` lists the rows that each was then
    closer to. A trial counts only while its own `nearest` is above its threshold, a uniform share
    of what that was at the draw: this rejection makes it a draw from the current distances. Of
    every `per_step` that count, the one that lowers the cost most is chosen.
    """
    starts, rows, distances = pairs
    standing, own = weights
    count, seen, best, best_gain = 0, 0, -1, -1.0
    for t in range(len(trials)):
        trial = trials[t]
        if nearest[trial] > thresholds[t]:
            gain = (own[trial] - standing[trial]) * nearest[trial]
            for at in range(np.uintp(starts[t]), np.uintp(starts[t + 1])):
                row = np.uintp(rows[at])
                gain += standing[row] * max(nearest[row] - distances[at], 0.0)
            seen += 1
            if best < 0 or gain > best_gain:
                best, best_gain = t, gain
        # A short last round is dropped, unless nothing else would be chosen.
        if seen == per_step or (t == len(trials) - 1 and count == 0 and seen > 0):
            for at in range(np.uintp(starts[best]), np.uintp(starts[best + 1])):
                row = np.uintp(rows[at])
                nearest[row] = min(nearest[row], distances[at])
            chosen[count] = trials[best]
            count, seen, best = count + 1, 0, -1
            if count == len(chosen):
                break
    return count
