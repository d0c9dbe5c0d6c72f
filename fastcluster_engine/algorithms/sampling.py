"""Priority sampling (Duffield, Lund and Thorup, 2007): weighted rows that stand for all rows.

A row's priority is its score over a uniform number, and a sample is the rows of highest priority.
The next priority is the threshold. A row's chance was its score over that, or one if larger.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from fastcluster_engine.blocks.protocol import Block, Blocks
from fastcluster_engine.kernels.protocol.kmeans import Draw
from fastcluster_engine.kernels.protocol.rows import Array

Emphasis = Callable[[Block], Array]
"""Gives a new float64 array of factors above zero, which multiply the rows' weights in a draw."""


@dataclass(frozen=True)
class Sample:
    """Rows in memory, each with the weight that it stands for, which is above zero."""

    blocks: Blocks
    weights: np.ndarray

    @classmethod
    def of(
        cls, blocks: Blocks, size: int, rng: np.random.Generator, emphasis: Emphasis | None = None
    ) -> "Sample":
        """At most `size` different rows, drawn by weight."""
        numbers, threshold = threshold_of(draw_by_weight(blocks, new_key(rng), size + 1, emphasis))
        drawn = blocks.subset(np.sort(numbers))
        weights = host_weights(drawn)
        if not threshold:
            return cls(drawn, np.ones(len(numbers)) if weights is None else weights)
        factors = np.ones(size) if emphasis is None else drawn.map(emphasis)
        weights = np.maximum(1.0 if weights is None else weights, threshold / factors)
        return cls(drawn.subset(np.arange(size), weights), weights)


def new_key(rng: np.random.Generator) -> int:
    """What fixes each row's uniform number in a draw."""
    return int(rng.integers(2**63))


def draw_by_weight(blocks: Blocks, key: int, size: int, emphasis: Emphasis | None = None) -> Draw:
    """The `size` rows of highest priority."""
    return blocks.fold(partial(_draw, key=key, size=size, emphasis=emphasis), Draw.merge)


def threshold_of(draw: Draw) -> tuple[np.ndarray, float]:
    """A draw of one row too many as a sample's rows and threshold; zero if none was left out."""
    if len(draw.rows) < draw.size:
        return draw.rows, 0.0
    return draw.rows[:-1], draw.priorities[-1]


def by_share(running: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
    """For each uniform number a place, drawn by the scores whose cumulative sum is `running`."""
    return running.searchsorted(np.maximum((1 - uniforms) * running[-1], 5e-324))


def require_resident(subset: Blocks) -> Block:
    """The block of what `Blocks.subset` gave. Only a device that is full has no such block."""
    if (block := subset.resident()) is None:
        n, d = subset.shape
        raise MemoryError(
            f"A sample of {n:,} x {d:,} values does not fit on {subset.kernels.name}. "
            "Use backend='cpu'."
        )
    return block


def host_weights(blocks: Blocks) -> np.ndarray | None:
    """Every row's weight, or None for ones."""
    parts = blocks.fold(_weights, operator.add)
    return np.concatenate(parts) if parts else None


def _weights(block: Block) -> list[np.ndarray]:
    return [] if block.weights is None else [block.kernels.to_host(block.weights)]


def _draw(block: Block, key: int, size: int, emphasis: Emphasis | None) -> Draw:
    scores = emphasis(block) if emphasis else block.kernels.xp.ones(block.rows.shape[0])
    if block.weights is not None:
        scores *= block.weights
    return block.kernels.draw(scores, block.first, key, size)
