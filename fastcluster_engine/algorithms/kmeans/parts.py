"""Independent jobs on parts of the rows, each of which is copied to memory while it runs."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

import numpy as np

from fastcluster_engine.blocks.protocol import Blocks
from fastcluster_engine.kernels.protocol import Kernels
from fastcluster_engine.kernels.runtime.parallel import parallel_map
from fastcluster_engine.memory import available_memory

Result = TypeVar("Result")

_MEMORY_SHARE = 0.25
"""The share of the available memory that rows fetched from files or workers may take."""
_MAX_SERIAL_PRODUCTS = 2**36
"""A longer job has all of the threads, among which it divides well, and answers Ctrl-C."""


def run_jobs(
    kernels: Kernels, job: Callable[[int], Result], products: Sequence[float]
) -> list[Result]:
    """The result of each numbered job, which takes about these multiply-adds.

    On the CPU, short jobs run side by side with one thread each, which keeps their rows cached.
    """
    threads = getattr(kernels, "threads", 1) if kernels.name == "cpu" else 1
    most = min(_MAX_SERIAL_PRODUCTS, sum(products) / (2 * threads))
    order = sorted(range(len(products)), key=lambda number: -products[number])
    results = {number: job(number) for number in order if products[number] > most}
    short = order[len(results) :]
    results.update(zip(short, parallel_map(job, short, threads), strict=True))
    return [results[number] for number in range(len(products))]


def rows_that_fit(blocks: Blocks) -> float:
    """How many rows to fetch at once."""
    if blocks.resident() is not None:
        return np.inf
    return _MEMORY_SHARE * available_memory() / (blocks.shape[1] * blocks.dtype.itemsize)


def map_parts(
    blocks: Blocks,
    weights: np.ndarray | None,
    job: Callable[[int, Blocks], Result],
    parts: Sequence[np.ndarray],
    products: np.ndarray,
) -> list[Result]:
    """`job(number, rows)` for each part, which lists rising row numbers and shares none.

    `weights` has one for each row of `blocks`, and `products` the multiply-adds for each value of
    each part. Rows that are not resident are fetched for as many parts at a time as memory allows.
    """

    def run(source: Blocks, fetched: np.ndarray | None, first: int, at: int) -> Result:
        rows = parts[first + at]
        places = rows if fetched is None else fetched.searchsorted(rows)
        return job(first + at, source.subset(places, None if weights is None else weights[rows]))

    sizes, results = np.array([len(part) for part in parts]), list[Result]()
    ends, work = sizes.cumsum(), sizes * blocks.shape[1] * products
    while (first := len(results)) < len(parts):
        room = ends[first] - sizes[first] + rows_that_fit(blocks)
        stop = max(first + 1, int(ends.searchsorted(room, "right")))
        fetched = None if blocks.resident() else np.sort(np.concatenate(parts[first:stop]))
        source = blocks if fetched is None else blocks.subset(fetched)
        results += run_jobs(
            blocks.kernels, partial(run, source, fetched, first), work[first:stop].tolist()
        )
        del source
    return results
