"""A set of row numbers that gives them back in ascending order: a 64-ary tree of bitmaps.

Node i is bit i % 64 of word i // 64, and word i holds its children. Word 0 is the root. The leaves
begin at a power of two, so that no two levels share a word.
"""

from typing import NamedTuple

import numpy as np

from fastcluster_engine.kernels.runtime.jit import inlined
from fastcluster_engine.kernels.runtime.simd import item, lowest_bit, put


class Bitset(NamedTuple):
    first_leaf: int
    words: np.ndarray

    @classmethod
    def empty(cls, n: int) -> "Bitset":
        """For numbers below `n`."""
        first_leaf = 1 << (n - 1).bit_length()
        return cls(first_leaf, np.zeros((first_leaf + n) // 64 + 1, np.int64))


@inlined
def is_empty(numbers: Bitset) -> bool:
    return item(numbers.words, 0) == 0


@inlined
def add(numbers: Bitset, number: int) -> None:
    node = numbers.first_leaf + number
    while node:
        put(numbers.words, node >> 6, item(numbers.words, node >> 6) | 1 << (node & 63))
        node >>= 6


@inlined
def pop_least(numbers: Bitset) -> int:
    """Remove the least number from a set that is not empty, and return it."""
    leaf = 0
    while leaf < numbers.first_leaf:
        leaf = 64 * leaf + lowest_bit(item(numbers.words, leaf))
    node = leaf
    while node:
        siblings = item(numbers.words, node >> 6) & ~(1 << (node & 63))
        put(numbers.words, node >> 6, siblings)
        node = 0 if siblings else node >> 6
    return leaf - numbers.first_leaf
