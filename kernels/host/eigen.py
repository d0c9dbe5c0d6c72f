"""The largest eigenpairs of a symmetric matrix, with the same bits on any number of threads.

The steps are LAPACK's: reflect the matrix to a tridiagonal one, solve that, and reflect the vectors
back. Taking them singly lets the two slowest be vector kernels, and the last run on threads.
"""

from typing import Any

import numpy as np
from scipy.linalg import lapack

from fastcluster_engine.kernels.cpu import crew, pool
from fastcluster_engine.kernels.cpu.scratch import aligned, round_up
from fastcluster_engine.kernels.cpu.simd import (
    convert,
    fma,
    iota,
    item,
    load,
    put,
    splat,
    store,
    total,
    where,
)
from fastcluster_engine.kernels.cpu.target import DOUBLES
from fastcluster_engine.kernels.host.blas import serial_blas
from fastcluster_engine.kernels.jit import inlined, kernel

SIZES = range(48, 2561)
"""Below these LAPACK's own driver is as fast. Above, a step would keep Ctrl-C waiting."""
_FEW = 4
"""Up to one in this many eigenvectors are found sooner one by one than all together."""
_APART = 2.0**-32
"""The share of the norm between eigenvalues from which inverse iteration tells them apart."""
_NEGLIGIBLE = 1e-200
"""The square of what is taken as zero, in a matrix whose largest entry is one."""
_ABREAST, _HALVINGS = 4 * DOUBLES, 60
"""Eigenvalues bisected at once, to hide the latency of division, and how often."""
_SHARED_FROM = 560
"""The rows from which a second thread gains more than it takes to hand it the vectors."""
_STEP_VALUES = 2**27
"""Entries that are gone over between chances for Ctrl-C."""
_SLAB, _LAPACK_BLOCK = 256, 64
"""The most vectors that a task reflects back, and the most reflectors that LAPACK joins."""


@serial_blas()
def largest(matrix: np.ndarray, count: int, threads: int) -> tuple[np.ndarray, np.ndarray]:
    """Implements `MomentKernels.eigenpairs` for the `SIZES`."""
    size, scale = len(matrix), max(matrix.max(), -matrix.min()) or 1.0
    # Reversed, so that what is left of a row always starts on a cache line.
    work = aligned((round_up(size, DOUBLES), (-(-size // DOUBLES) | 1) * DOUBLES), np.float64)
    np.divide(matrix[::-1, ::-1], scale, out=work[:size, :size])
    scratch, found = aligned((5, work.shape[1]), np.float64), np.zeros((3, size))
    rows = _STEP_VALUES // size**2
    for stop in range(size, 0, -rows):
        seats = min(threads, 2) if stop > _SHARED_FROM else 1
        team = crew.team_for(_sweep, (work, scratch, 0), 2, _SHARED_FROM**3, seats)
        _tridiagonalise(team, work, max(stop - rows, 0), stop, scratch, found)
    diagonal, beside, factors = found[:, ::-1].copy()
    values, vectors = _tridiagonal_pairs(diagonal, beside[:-1], count)
    # LAPACK writes the leading ones into these for a moment, which is harmless as they are there.
    reflectors = np.asfortranarray(work[size - 1 : 0 : -1, size - 2 :: -1].T)

    def reflect(_: Any, start: int, stop: int) -> None:
        slab, room = vectors[start:stop, 1:].T, _LAPACK_BLOCK * (_SLAB + _LAPACK_BLOCK + 1)
        slab[:] = lapack.dormqr("L", "N", reflectors, factors[:-1], slab, room)[0]

    # A power of two of equal slabs, since each joins the reflectors anew.
    shared = count * size * size / DOUBLES > pool.WORTH_SHARING
    step = -(-count // 2 ** max(count // _SLAB, shared).bit_length())
    pool.run(reflect, [(start, start + step) for start in range(0, count, step)], threads)
    return values * scale, vectors


def _tridiagonal_pairs(
    diagonal: np.ndarray, beside: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    size, norm = len(diagonal), abs(diagonal).max() + 2 * abs(beside).max()
    if _FEW * count <= size:
        values = np.empty(round_up(count + 1, _ABREAST))
        _bisect(diagonal, np.append(0, beside**2) + _NEGLIGIBLE, norm, values)
        if (values[:count] - values[1 : count + 1]).min() > _APART * norm:
            block, end = np.ones(size, np.int32), np.full(size, size, np.int32)
            vectors, failed = lapack.dstein(diagonal, beside, values[:count][::-1], block, end)
            if not failed:
                return values[:count], vectors.T[::-1].copy()
    values, vectors, failed = lapack.dstevd(diagonal, beside)
    if failed:
        raise np.linalg.LinAlgError("Eigenvalues did not converge")
    return values[::-1][:count], vectors.T[::-1][:count].copy()


@kernel
def _bisect(diagonal: np.ndarray, squares: np.ndarray, norm: float, values: np.ndarray) -> None:
    """Fill `values` with the falling eigenvalues, by Sturm's count of those above each guess.

    `squares[i]` is that of the entry before `diagonal[i]`, and is never zero.
    """
    for first in range(0, len(values), _ABREAST):
        ranks = convert(iota(_ABREAST), np.float64) + first
        guesses, step = splat(0.0, _ABREAST), norm
        for _ in range(_HALVINGS):
            pivots, above = splat(1.0, _ABREAST), splat(0.0, _ABREAST)
            for i in range(len(diagonal)):
                pivots = item(diagonal, i) - guesses - item(squares, i) / pivots
                above = where(pivots >= 0, above + 1, above)
            step /= 2
            guesses = where(above > ranks, guesses + step, guesses - step)
        store(values, first, guesses)


@inlined
def _updated(work: np.ndarray, at: int, v: Any, w: Any, own_v: float, own_w: float) -> Any:
    entries = fma(w, own_v, fma(v, own_w, load(work, at, DOUBLES)))
    store(work, at, entries)
    return entries


@kernel
def _tridiagonalise(
    team: crew.Team, work: np.ndarray, start: int, stop: int, scratch: np.ndarray, found: np.ndarray
) -> None:
    """Replace the rows `start:stop`, from the last up, by the reflectors that clear them.

    Row m's is I - factor u u^T, where u has m entries and ends with one. `found[:, m]` gets the
    diagonal entry, the one before it, and the factor. Only the lower triangle, and whole squares
    of DOUBLES on the diagonal, are used.

    One sweep both adds the last reflection, v w^T + w v^T, and starts the next, with y = work @ u.
    `scratch` holds v, w, u and two parts of y from call to call, and starts as zeros.
    """
    pitch, size = work.shape[1], found.shape[1]
    v, w, u, y = 0, pitch, 2 * pitch, 3 * pitch
    zero, lanes = splat(0.0, DOUBLES), iota(DOUBLES)
    for m in range(stop - 1, start - 1, -1):
        row, own_v, own_w, squares = m * pitch, item(scratch, v + m), item(scratch, w + m), zero
        for j in range(0, m + 1, DOUBLES):
            vs, ws = load(scratch, v + j, DOUBLES), load(scratch, w + j, DOUBLES)
            x = where(lanes < m - j, _updated(work, row + j, vs, ws, own_v, own_w), 0)
            squares = fma(x, x, squares)
            store(scratch, u + j, x)
        put(found, m, item(work, row + m))
        if m == 0:
            return
        last, square = item(scratch, u + m - 1), total(squares)
        length = np.copysign(np.sqrt(square), last)
        inverse, factor = (
            (1 / (last + length), 1 + last / length) if square > _NEGLIGIBLE else (0.0, 0.0)
        )
        put(found, size + m, -length)
        put(found, 2 * size + m, factor)
        for j in range(0, m, DOUBLES):
            x = where(lanes == m - 1 - j, 1, load(scratch, u + j, DOUBLES) * inverse)
            store(scratch, u + j, x)
            store(work, row + j, x)
        put(scratch, v + m, 0)
        put(scratch, w + m, 0)

        crew.post(team if m >= _SHARED_FROM else (*team[:3], 1), (work, scratch, m), 0, 2)
        products = zero
        for j in range(0, m, DOUBLES):
            ys = load(scratch, y + j, DOUBLES) + load(scratch, y + pitch + j, DOUBLES)
            store(scratch, y + j, ys)
            products = fma(load(scratch, u + j, DOUBLES), ys, products)
        along = total(products) * factor / 2
        for j in range(0, m, DOUBLES):
            us, ys = load(scratch, u + j, DOUBLES), load(scratch, y + j, DOUBLES)
            store(scratch, v + j, us)
            store(scratch, w + j, where(lanes < m - j, (us * along - ys) * factor, 0))


def _sweep(job: Any, seat: int, start: int, stop: int) -> None:
    """Update halves of the first m rows, and set each half's own y to its share of work @ u."""
    work, scratch, m = crew.opened(job)
    pitch, zero = work.shape[1], splat(0.0, DOUBLES)
    v, w, u, middle = 0, pitch, 2 * pitch, int(m / 4 * 0.5**0.5)
    for half in range(start, stop):
        y, (begin, end) = (3 + half) * pitch, (middle, (m + 3) // 4) if half else (0, middle)
        for j in range(0, m, DOUBLES):
            store(scratch, y + j, zero)
        for turn in range(begin, end):  # There and back, so that each sweep starts in the cache.
            i = 4 * (turn if m & 1 else begin + end - 1 - turn)
            v0, v1, v2, v3 = _four(scratch, v + i)
            w0, w1, w2, w3 = _four(scratch, w + i)
            u0, u1, u2, u3 = _four(scratch, u + i)
            y0 = y1 = y2 = y3 = zero
            corner = i & -DOUBLES
            for j in range(0, corner + 1, DOUBLES):
                at, us = i * pitch + j, load(scratch, u + j, DOUBLES)
                vs, ws = load(scratch, v + j, DOUBLES), load(scratch, w + j, DOUBLES)
                a0 = _updated(work, at, vs, ws, v0, w0)
                a1 = _updated(work, at + pitch, vs, ws, v1, w1)
                a2 = _updated(work, at + 2 * pitch, vs, ws, v2, w2)
                a3 = _updated(work, at + 3 * pitch, vs, ws, v3, w3)
                y0, y1, y2, y3 = fma(a0, us, y0), fma(a1, us, y1), fma(a2, us, y2), fma(a3, us, y3)
                if j < corner:
                    ys = fma(a1, u1, fma(a0, u0, load(scratch, y + j, DOUBLES)))
                    store(scratch, y + j, fma(a3, u3, fma(a2, u2, ys)))
            put(scratch, y + i, item(scratch, y + i) + total(y0))
            put(scratch, y + i + 1, item(scratch, y + i + 1) + total(y1))
            put(scratch, y + i + 2, item(scratch, y + i + 2) + total(y2))
            put(scratch, y + i + 3, item(scratch, y + i + 3) + total(y3))


@inlined
def _four(values: np.ndarray, at: int) -> tuple[float, float, float, float]:
    return item(values, at), item(values, at + 1), item(values, at + 2), item(values, at + 3)
