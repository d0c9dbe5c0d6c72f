"""The rows as the supplies of a transportation problem, in which equal rows move as one."""

import operator
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastcluster_engine.blocks.protocol import Block, Blocks
from fastcluster_engine.cached import cached_property
from fastcluster_engine.kernels.draws import uniforms
from fastcluster_engine.kernels.runtime.jit import inlined, kernel

_PIECE_VALUES = 2**21
"""Speed knob: at most this many values (16 MB) of a block are float64 on the host at a time."""
_SAMPLE_RATIO = 4
"""Each sample has a quarter of the rows of the one before. This can change which of a tie wins."""

_KEY_MULTIPLIER = np.uint64(0xD1B54A32D192ED03)
_uniform = inlined(uniforms)


class Limits(NamedTuple):
    """The least and the most rows in a cluster."""

    least: int
    most: int

    def tightened(self, supplies: "Supplies") -> "Limits":
        """Without the sizes that the other clusters' limits rule out."""
        (least, most), n, others = self, supplies.total, supplies.k - 1
        return Limits(max(least, n - others * most), min(most, n - others * least))

    def scaled(self, supplies: "Supplies", sampled: int) -> "Limits":
        """For a sample of this many rows: the nearest that can be met."""
        least, most = (round(size * sampled / supplies.total) for size in self)
        return Limits(min(least, sampled // supplies.k), max(most, -(-sampled // supplies.k)))


@dataclass(frozen=True)
class Supplies:
    """Different rows, and how many copies each has. A copy has the same weight too."""

    numbers: np.ndarray
    """Ascending."""
    counts: np.ndarray
    k: int
    draws: int
    """The `total`, unless this is a sample of under k rows, which stand for k."""

    @classmethod
    def of(cls, blocks: Blocks, k: int) -> tuple["Supplies", np.ndarray]:
        """One pass. Also returns the numbers of all rows that have weight, sorted by supply."""
        parts = blocks.fold(_fingerprints, operator.add)
        numbers, prints = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(prints[:, 0], kind="stable")
        numbers, prints = numbers[order], prints[order]
        starts = np.flatnonzero(np.append(True, (prints[1:] != prints[:-1]).any(axis=1)))
        firsts, counts = numbers[starts], np.diff(starts, append=len(numbers))
        members = numbers[np.argsort(firsts.repeat(counts), kind="stable")]
        order = np.argsort(firsts)
        return cls(firsts[order], counts[order], k, len(members)), members

    @cached_property
    def total(self) -> int:
        return int(self.counts.sum())

    @cached_property
    def sample(self) -> "Supplies":
        """Some of the copies, with a total that equal clusters can share."""
        k, draws = self.k, max(1, self.draws // _SAMPLE_RATIO)
        total = k * max(draws // k, 1)
        draws = min(draws, total)
        drawn = np.random.default_rng(0).choice(self.total, draws, replace=False, shuffle=False)
        places = self.counts.cumsum().searchsorted(np.sort(drawn), "right")
        counts = np.bincount(places[np.arange(total) * draws // total])
        places = np.flatnonzero(counts)
        return Supplies(self.numbers[places], counts[places], k, draws)


def host_pieces(
    block: Block, numbers: np.ndarray, extra: int = 0
) -> Iterator[tuple[slice, np.ndarray, np.ndarray | None]]:
    """Runs of these numbers of a block's own rows, each with its values and weights on the host.

    `extra` is the number of values that the caller will hold for each row.
    """
    step = max(1, _PIECE_VALUES // (block.rows.shape[1] + extra))
    weights = None if block.weights is None else block.kernels.to_host(block.weights)
    for start in range(0, len(numbers), step):
        run = numbers[span := slice(start, start + step)]
        yield span, block.kernels.take(block.rows, run), None if weights is None else weights[run]


def _fingerprints(block: Block) -> list[tuple[np.ndarray, np.ndarray]]:
    """The numbers of the rows that have weight, and a hash of 106 bits of each."""
    numbers = np.arange(block.rows.shape[0])
    if block.weights is not None:
        numbers = np.flatnonzero(block.kernels.to_host(block.weights))
    prints = np.zeros((len(numbers), 2), np.uint64)
    for span, values, weights in host_pieces(block, numbers):
        _hash(np.add(values, 0.0, order="C").view(np.uint64), 1, prints[span])  # -0.0 becomes 0.0.
        if weights is not None:
            _hash(weights.reshape(-1, 1).view(np.uint64), 0, prints[span])
    return [(numbers + block.first, prints)]


@kernel
def _hash(words: np.ndarray, first_column: int, prints: np.ndarray) -> None:
    """Add a random integer of 53 bits for each word and its column, from each of two streams."""
    for row in range(len(words)):
        for stream in range(2):
            total = np.uint64(0)
            for column in range(words.shape[1]):
                key = np.uint64(2 * (first_column + column) + stream) * _KEY_MULTIPLIER
                total += np.uint64(_uniform(key, words[row, column]) * 2.0**53)
            prints[row, stream] += total
