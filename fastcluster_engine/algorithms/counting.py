"""Numbering distinct rows, by a hash table with linear probing, and counting pairs of labels."""

import numpy as np

from fastcluster_engine.kernels.runtime.jit import kernel, read_only
from fastcluster_engine.kernels.runtime.simd import item

_FIBONACCI_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
"""2^64 over the golden ratio, which spreads a word's bits upwards."""
_ZERO = np.uint64(0)


@kernel
def _number(
    values: np.ndarray, words: np.ndarray, table: np.ndarray, codes: np.ndarray, firsts: np.ndarray
) -> int:
    """`table` is zeros, and its length is a power of two above n. It gets codes plus one."""
    count, width = 0, values.shape[1]
    for i in range(len(values)):
        digest = _ZERO
        for j in range(i * width, (i + 1) * width):
            word = np.uint64(item(words, j)) if item(values, j) else _ZERO  # -0.0 equals 0.0.
            digest = (digest ^ word) * _FIBONACCI_MULTIPLIER
            digest ^= digest >> np.uint64(32)
        at = np.intp(digest * _FIBONACCI_MULTIPLIER >> np.uint64(32)) & (len(table) - 1)
        while item(table, at):
            first, equal = item(firsts, item(table, at) - 1), True
            for j in range(width):
                equal &= item(values, i * width + j) == item(values, first * width + j)
            if equal:
                break
            at = (at + 1) & (len(table) - 1)
        if not item(table, at):
            table[at], firsts[count], count = count + 1, i, count + 1
        codes[i] = item(table, at) - 1
    return count


def number_rows(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An int32 code for each row of a matrix in C order, and the first row that has each code.

    Equal rows share a code, and codes count up as they first appear.
    """
    n, values = len(values), read_only(values)
    words = values.view(f"u{values.itemsize}")
    codes, firsts = np.empty(n, np.int32), np.empty(n, np.intp)
    count = _number(values, words, np.zeros(2 << n.bit_length(), np.int32), codes, firsts)
    return codes, firsts[:count]


@kernel
def count_pairs(
    first: np.ndarray, second: np.ndarray, lows: tuple[int, int], table: np.ndarray
) -> None:
    """Add one to `table[first[i] - lows[0], second[i] - lows[1]]` for each i, unchecked."""
    for i in range(len(first)):
        table[np.uintp(first[i] - lows[0]), np.uintp(second[i] - lows[1])] += 1
