"""Whether a job on host rows gains from a GPU: a roofline model (Williams and others, 2009).

Every figure is an estimate. Those for the CPU are rounded from the races in docs/performance.md.
Those for cards are NVIDIA's peak rates times a guessed fraction, and none has been measured.
They choose a backend, so they change no result of k-means or of a tree.
"""

import math
from typing import Literal, NamedTuple

import numpy as np

from fastcluster_engine.kernels.cuda.card import Card
from fastcluster_engine.kernels.protocol.rows import arithmetic_type

Arithmetic = Literal["half", "single", "double"]
"""Where "half" is the screen of k-means: tensor cores on a card, and integer products on a CPU."""

_THREAD_PRODUCTS = {"half": 3e11, "single": 1e11, "double": 5e10}
"""Multiply-adds a second, for one thread of the CPU backend."""
_THREAD_BANDWIDTH, _THREADS_TO_FILL_MEMORY = 1e10, 8
"""Bytes a second that one thread reads, and the threads beyond which memory gives no more."""

_DATA_CENTRE = {
    80: {"half": 1024, "single": 64, "double": 32},
    90: {"half": 2048, "single": 128, "double": 64},
    100: {"half": 2048, "single": 128, "double": 64},
}
_TURING = {"half": 256, "single": 64, "double": 2}
_OTHERS = {"half": 256, "single": 128, "double": 2}
"""Multiply-adds a cycle for one multiprocessor, by compute capability."""
_CLOCK_HZ, _FRACTION_OF_PEAK = 1.5e9, 0.25
_PROCESSOR_BANDWIDTH = 8e9
"""Bytes a second of a card's memory, for each of its multiprocessors."""
_LINK_BANDWIDTH = 1e10
"""Bytes a second between host and card, packing included."""
_WAIT_SECONDS = 1e-4
"""One round trip to the card, with the launches before it."""
_START_SECONDS = 1.5
"""Importing CuPy, making a context and the self-check. Always counted, so that choices repeat."""
_MAX_MEMORY_FRACTION = 0.8
"""The fraction of a card's memory beyond which rows are taken to be sent again on each pass."""
_MAX_BLOCK_BYTES = 2**28
"""The largest block of rows that are sent on each pass. Each block has waits of its own."""
_MIN_SPEEDUP = 1.5
"""How many times faster the card must seem, since the estimates are rough."""

_ITERATIONS, _BATCHES, _ITERATIONS_OF_A_SPLIT = 30, 200, 10
"""What a fit is taken to need."""


class Workload(NamedTuple):
    """What a call does, in proportion to its rows."""

    products: float
    """Multiply-adds for each value of X."""
    arithmetic: Arithmetic | None = None
    """None follows the rows: "single" for float32, or on a card for any narrower type too."""
    passes: float = 1
    """How many times X is read."""
    card_doubles: float = 0
    """Float64 operations for each value, which a card does besides."""
    waits: float = 10
    """Round trips to the card, where one stands for about ten launches too."""
    row_traffic: float = 8
    """Bytes for each row that cross the link, apart from X."""
    sample: "tuple[int, Workload] | None" = None
    """Some rows, and what is done on those besides."""

    def on(self, n: int) -> "Workload":
        """With the work on the sample spread over all `n` rows."""
        if self.sample is None:
            return self
        size, work = self.sample
        if size >= n:
            return work
        spread = "products", "passes", "card_doubles", "row_traffic"
        totals = {name: getattr(self, name) + getattr(work, name) * size / n for name in spread}
        return work._replace(**totals)


ON_HOST = Workload(products=0, passes=0)
"""Work that no backend's kernels do, such as a k-d tree's or that of a metric of SciPy's."""


def nearest(k: float) -> Workload:
    """Each row's nearest of `k` centres."""
    return Workload(products=k, arithmetic="half", card_doubles=3)


def products(count: float, results: float = 1) -> Workload:
    """`count` multiply-adds for each value, in the rows' type, and `results` numbers a row."""
    return Workload(products=count, row_traffic=8 * results)


def transform(k: float) -> Workload:
    """Each row's distances from `k` centres, or its products with `k` components."""
    return products(k, results=k)


def lloyd(k: float, limit: float) -> Workload:
    """k-means, for at most `limit` iterations."""
    passes = min(limit, _ITERATIONS) + 1
    return Workload(
        products=k * passes,
        arithmetic="half",
        passes=passes,
        card_doubles=20,
        waits=50 + 2 * passes,
    )


def trimmed(k: float, limit: float) -> Workload:
    """Each iteration also measures every row in float64, and selects the limit among them."""
    work = lloyd(k, limit)
    return work._replace(card_doubles=3 * work.passes, waits=50 + 4 * work.passes)


def sampled(work: Workload, size: int, k: float) -> Workload:
    """A fit on `size` rows, and then each row's nearest of `k` centres."""
    return nearest(k)._replace(sample=(size, work))


def minibatch(k: float) -> Workload:
    """One pass for the labels, after batches that are too small to fill a card."""
    return Workload(products=k, arithmetic="half", passes=2, card_doubles=10, waits=2 * _BATCHES)


def bisecting(k: float, limit: float) -> Workload:
    """Bounds spare about half of the rows. Each level ends by measuring all of them in float64."""
    levels = math.log2(k)
    passes = levels * min(limit, _ITERATIONS_OF_A_SPLIT)
    return Workload(
        products=passes,
        arithmetic="single",
        passes=passes / 2,
        card_doubles=10 * levels,
        waits=10 * passes,
    )


def em(count: float, limit: float) -> Workload:
    """A mixture with `count` multiply-adds for each value, for at most `limit` iterations."""
    passes = min(limit, _ITERATIONS) + 1
    return Workload(products=count * passes, passes=passes, waits=200 + 8 * passes)


def neighbours(count: float, screened: bool) -> Workload:
    """Each row's nearest among `count` points, whose lists are settled in float64."""
    arithmetic: Arithmetic = "single" if screened else "double"
    return Workload(products=count, arithmetic=arithmetic, waits=200, row_traffic=1000)


def matrix(count: float) -> Workload:
    """Each row's float64 distances from `count` others, for the host."""
    return Workload(products=count, arithmetic="double", row_traffic=8 * count)


class InputSize(NamedTuple):
    """What the estimates need to know of X."""

    n: int
    d: int
    dtype: np.dtype
    streamed: bool
    """Whether it is read anew on each pass, whatever the card could hold."""

    @property
    def nbytes(self) -> float:
        return float(self.n) * self.d * self.dtype.itemsize


def is_long(work: Workload, rows: InputSize, threads: int) -> bool:
    """Whether any card could gain. If not, there is no need to look for one."""
    return _cpu_seconds(work.on(rows.n), rows, threads) > _MIN_SPEEDUP * _START_SECONDS


def gains(work: Workload, rows: InputSize, threads: int, card: Card) -> bool:
    """Whether `card` should beat the CPU backend on `threads` threads."""
    work = work.on(rows.n)
    return _cpu_seconds(work, rows, threads) > _MIN_SPEEDUP * _card_seconds(work, rows, card)


def _arithmetic(work: Workload, rows: InputSize, on_card: bool) -> Arithmetic:
    single = arithmetic_type(rows.dtype, on_card) == np.float32
    return work.arithmetic or ("single" if single else "double")


def _cpu_seconds(work: Workload, rows: InputSize, threads: int) -> float:
    computing = (
        work.products
        * rows.n
        * rows.d
        / _THREAD_PRODUCTS[_arithmetic(work, rows, on_card=False)]
        / threads
    )
    reading = work.passes * rows.nbytes / _THREAD_BANDWIDTH / min(threads, _THREADS_TO_FILL_MEMORY)
    return max(computing, reading)


def _card_seconds(work: Workload, rows: InputSize, card: Card) -> float:
    each = _DATA_CENTRE.get(card.capability, _TURING if card.capability == 75 else _OTHERS)
    cycles = (
        work.products / each[_arithmetic(work, rows, on_card=True)]
        + work.card_doubles / each["double"]
    )
    computing = cycles * rows.n * rows.d / (card.processors * _CLOCK_HZ * _FRACTION_OF_PEAK)
    reading = work.passes * rows.nbytes / (card.processors * _PROCESSOR_BANDWIDTH)
    uploads, blocks = 1.0, 1.0
    if rows.streamed or rows.nbytes > _MAX_MEMORY_FRACTION * card.memory:
        uploads, blocks = work.passes, 1 + rows.nbytes / min(_MAX_BLOCK_BYTES, 1 + card.memory / 4)
    traffic = uploads * rows.nbytes + work.row_traffic * rows.n
    waiting = _START_SECONDS + work.waits * blocks * _WAIT_SECONDS
    return waiting + traffic / _LINK_BANDWIDTH + max(computing, reading)
