"""Time the cases, and rank them."""

import argparse
import statistics
import sys
import tempfile
import warnings
from contextlib import chdir, suppress
from dataclasses import dataclass

from benchmarks import sweep
from benchmarks.sweep import shapes
from benchmarks.sweep.case import Case
from benchmarks.timing import timed

_ENOUGH = 0.05
"""Seconds of repeats."""
_SHORT, _LONG = 0.01, 0.1
"""A job shorter than the first is not judged. From the second on, we want half the peer's time."""


@dataclass(frozen=True)
class Result:
    case: Case
    ours: float
    peer: str
    theirs: float

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours

    @property
    def lost(self) -> float:
        """Seconds over the time wanted."""
        return self.ours - self.theirs / (2 if self.theirs >= _LONG else 1)

    def __str__(self) -> str:
        times = f"{self.ours:.3g} | {self.peer} {self.theirs:.3g}"
        return f"| {self.case} | {times} | {self.ratio:.2f}x | {max(self.lost, 0):.3f} |"


def race(case: Case) -> Result | None:
    jobs, seconds = shapes.CALLS[case.call].jobs(case.rows(), case.k), {}
    ours = timed(jobs.pop("ours"), _ENOUGH).seconds
    for who, job in jobs.items():
        with suppress(Exception):  # Peers fail on some forms, each in its own way.
            seconds[who] = timed(job, _ENOUGH).seconds
    if not seconds:
        return None
    peer = min(seconds, key=seconds.__getitem__)
    return Result(case, ours, peer, seconds[peer])


def report(results: list[Result]) -> None:
    judged = [result for result in results if max(result.ours, result.theirs) >= _SHORT]
    print("| case | ours, s | best peer, s | ratio | lost, s |\n" + "| --- " * 5 + "|")
    print(*sorted(judged, key=lambda result: (-max(result.lost, 0), result.ratio)), sep="\n")
    print(f"\n{len(judged)} of {len(results)} cases take {_SHORT} s or more.")
    if judged:
        long = [result.ratio for result in judged if result.theirs >= _LONG]
        print(
            f"Geometric mean {statistics.geometric_mean(result.ratio for result in judged):.1f}x.",
            f"Slower than the peer: {sum(result.ratio < 1 for result in judged)}.",
            f"Under 2x: {sum(ratio < 2 for ratio in long)} of the {len(long)} over {_LONG} s.",
        )


def main(words: list[str], seed: int | None) -> None:
    warnings.simplefilter("ignore")
    results = []
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for case in shapes.fixed() if seed is None else shapes.drawn(seed):
            if not words or any(word in str(case) for word in words):
                result = race(case)
                print(result or f"No peer can run {case}.", file=sys.stderr, flush=True)
                results += [result] if result else []
    report(results)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=sweep.__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--seed", type=int)
    main(**vars(parser.parse_args()))
