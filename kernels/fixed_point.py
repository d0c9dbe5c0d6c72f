"""Fixed-point numbers, in which adding and removing a row is exact and free of order."""

from dataclasses import dataclass

import numpy as np

MOST_WORDS = 8
"""Enough for all of float32's range. Float64 values further below a column's largest round."""
_MOST_BITS = 50
"""Keeps a digit in the range where adding 1.5 * 2**52 rounds it to an integer."""
_LOWEST_EXPONENT = -900
"""Keeps every factor finite."""


@dataclass(frozen=True)
class FixedPoint:
    """How a column's values become `words` signed digits of `bits` bits each.

    A term is float64(weight * value), or the weight itself in the last column. With v = term *
    factor, each digit in turn is rint(v), after which v becomes (v - digit) * 2**bits. All of these
    steps are exact. To decode, start from zero and take the words from last to first, with
    v = v * 2**-bits + float64(word); then divide by the factor.
    """

    factors: np.ndarray
    """(d + 1,) powers of two."""
    words: int
    """At least two."""
    bits: int

    @classmethod
    def spanning(
        cls,
        largest: np.ndarray,
        smallest: np.ndarray,
        precision: int,
        count: int,
        most_words: int = MOST_WORDS,
    ) -> "FixedPoint":
        """A scale that sums `count` terms of these magnitudes, keeping `precision` bits of each."""
        bits = min(_MOST_BITS, 62 - count.bit_length())
        top = np.maximum(np.frexp(largest)[1], _LOWEST_EXPONENT)
        span = int((top - np.frexp(np.minimum(smallest, largest))[1]).max()) + precision
        return cls(np.ldexp(1.0, bits - top), min(max(-(-span // bits), 2), most_words), bits)

    def encode(self, terms: np.ndarray) -> np.ndarray:
        """(n, d + 1) float64 as (n, words, d + 1) int64."""
        digits = np.empty((len(terms), self.words, terms.shape[1]), np.int64)
        rest = terms * self.factors
        for word in range(self.words):
            digits[:, word] = digit = np.rint(rest)
            rest = (rest - digit) * 2.0**self.bits
        return digits

    def decode(self, digits: np.ndarray) -> np.ndarray:
        """(k, words, m) int64 as (k, m) float64, for the last m of the d + 1 columns."""
        total = np.zeros(digits[:, 0].shape)
        for word in reversed(range(self.words)):
            total = total * 2.0**-self.bits + digits[:, word]
        return total / self.factors[-digits.shape[2] :]
