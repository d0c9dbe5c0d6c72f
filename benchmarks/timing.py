"""Timing a job beside its peers, and printing the result."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

_SETTLE = 0.25
"""Seconds for the last contestant's threads to stop spinning."""
_ENOUGH = 1.0
"""Seconds of repeats for each contestant."""


@dataclass(frozen=True)
class Timed:
    """A contestant's best time, and what it returned."""

    seconds: float
    result: Any


def timed(job: Callable[[], Any]) -> Timed:
    """The best of as many runs as fit in a second, after one warm-up."""
    time.sleep(_SETTLE)
    times: list[float] = []
    while len(times) < 2 or sum(times[1:]) < _ENOUGH:
        start = time.perf_counter()
        result = job()
        times.append(time.perf_counter() - start)
    return Timed(min(times), result)


@dataclass(frozen=True)
class Row:
    """One line of a race's table."""

    job: str
    ours: float
    peers: Mapping[str, float]
    target: float
    """The least ratio wanted."""
    check: str
    """How the results compared. A race raises if ours is wrong."""

    @property
    def ratio(self) -> float:
        return min(self.peers.values()) / self.ours

    def __str__(self) -> str:
        ranked = sorted(self.peers.items(), key=lambda peer: peer[1])
        peers = ", ".join(f"{name} {seconds:.3g}" for name, seconds in ranked)
        ratio = f"{self.ratio:.1f}x" + " (miss)" * (self.ratio < self.target)
        return f"| {self.job} | {self.ours:.3g} | {peers} | {ratio} | {self.target:g}x | {self.check} |"


HEADER = "| job | ours, s | peers, s | ratio | target | result |\n" + "| --- " * 6 + "|"
