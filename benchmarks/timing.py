"""Timing a job beside its peers, and printing the result."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

_WATCH, _LONGEST_WAIT = 0.01, 0.5
"""Seconds for which the process must be idle before a contestant starts, and to wait for that."""


@dataclass(frozen=True)
class Timed:
    """A contestant's best time, and what it returned."""

    seconds: float
    result: Any


def _settle() -> None:
    """Wait for the last contestant's threads to stop spinning."""
    for _ in range(int(_LONGEST_WAIT / _WATCH)):
        used = time.process_time()
        time.sleep(_WATCH)
        if time.process_time() - used < _WATCH / 10:
            return


def timed(
    job: Callable[[], Any], enough: float = 1.0, warm_up: Callable[[], Any] | None = None
) -> Timed:
    """The best of as many runs as take `enough` seconds, after a warm-up run or `warm_up`."""
    _settle()
    (warm_up or job)()
    times: list[float] = []
    while not times or sum(times) < enough:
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
    quality: str = ""
    """A short figure, where the results differ so that speed alone would mislead."""

    @property
    def fastest(self) -> str:
        return min(self.peers, key=self.peers.__getitem__)

    @property
    def ratio(self) -> float:
        return self.peers[self.fastest] / self.ours

    def __str__(self) -> str:
        ranked = sorted(self.peers.items(), key=lambda peer: peer[1])
        peers = ", ".join(f"{name} {seconds:.3g}" for name, seconds in ranked)
        ratio = f"{self.ratio:.1f}x" + " (miss)" * (self.ratio < self.target)
        cells = self.job, f"{self.ours:.3g}", peers, ratio, f"{self.target:g}x", self.check
        return f"| {' | '.join(cells)} |"


HEADER = "| job | ours, s | peers, s | ratio | target | result |\n" + "| --- " * 6 + "|"
