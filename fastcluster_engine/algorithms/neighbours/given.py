"""Neighbours by brute force, from distances that the kernels do not measure.

A `GivenIndex` answers as the index of `index.py` does, in NumPy, a strip of the matrix at a time.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from fastcluster_engine.algorithms.distances.precomputed import is_rounding
from fastcluster_engine.algorithms.neighbours.graph import Graph, require_graph
from fastcluster_engine.kernels.protocol.distance import Edges
from fastcluster_engine.kernels.runtime.parallel import parallel_reduce
from fastcluster_engine.kernels.runtime.pool import default_threads
from fastcluster_engine.kernels.runtime.progress import advance, listening

_STRIP_DISTANCES = 2**19
"""Speed knob: the distances that a worker holds at a time."""
_STRIP_PRODUCTS = 2**26
"""Speed knob: the most distances times columns in a strip, so that Ctrl-C is answered."""
_STRIPS_PER_WORKER = 4
"""Speed knob: the strips whose results are held at a time, for each worker."""
_KEPT_EDGES = 2**22
"""Speed knob: up to this many edges (64 MB) are kept, so that a second pass measures nothing."""
_MIN_TRUSTED_SHARE = 2.0**-12
"""A squared distance below this share of the two squared lengths is measured again, directly."""

Entries: TypeAlias = tuple[np.ndarray, np.ndarray, np.ndarray]
"""The lines, columns and values of some entries of a matrix, by line and then by column."""


@dataclass(frozen=True)
class GivenIndex:
    """Known rows, and what measures others against them."""

    rows: Any
    """A matrix, dense or CSR."""
    measure: Callable[[Any], np.ndarray] | None
    """A new matrix of some rows' distances to all known rows. With None, rows are such distances
    already, and an entry that is absent from a CSR row is no neighbour."""
    threads: int | None

    def knn(self, queries: Any, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Each query's `k` nearest, in order: int32 numbers, and distances.

        The lowest number wins a tie. None stands for the known rows, each without itself.
        """
        shape = (self.rows if queries is None else queries).shape[0], k
        found, lengths = np.empty(shape, np.int32), np.empty(shape)

        def nearest(start: int, stop: int) -> None:
            lines, numbers, distances = self._entries(queries, start, stop, k=k)
            counts = np.bincount(lines, minlength=stop - start)
            if counts.min() < k:
                raise ValueError(
                    f"{k} neighbors per samples are required, but row {start + counts.argmin()} "
                    f"has only {counts.min()} in the precomputed graph."
                )
            places = (counts.cumsum() - counts)[:, None] + np.arange(k)
            chosen = np.lexsort((distances, lines))[places]
            found[start:stop], lengths[start:stop] = numbers[chosen], distances[chosen]

        list(self._by_strips(nearest, queries))
        return found, lengths

    def radius(self, queries: Any, radius: float) -> Graph:
        """The rows at most `radius` from each query."""

        def within(start: int, stop: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            lines, numbers, distances = self._entries(queries, start, stop, radius)
            return np.bincount(lines, minlength=stop - start), numbers, distances

        parts, size = [], 0
        for part in self._by_strips(within, queries):
            parts.append(part)
            require_graph(size := size + len(part[1]))
        counts, numbers, distances = map(np.concatenate, zip(*parts, strict=True))
        return Graph(np.append(0, counts.cumsum()), numbers, distances)

    def edges(self, radius: float) -> Callable[[], Iterator[Edges]]:
        """What yields, on each call, every unordered pair of known rows within `radius` once.

        Where two precomputed distances of a pair differ, or one is absent, the lesser counts.
        """
        if self.measure is None and sparse.issparse(self.rows):
            whole = _unordered(*self._entries(None, 0, self.rows.shape[0], radius))
            return lambda: iter([whole])

        def once(start: int, stop: int) -> Edges:
            lines, second, distances = self._entries(None, start, stop, radius)
            first = np.add(lines, start, dtype=np.int32)
            chosen = first < second
            if self.measure is None:
                back = np.maximum(self.rows[second, first], 0)
                chosen, distances = chosen | (_as_float(back) > radius), np.minimum(distances, back)
            return Edges(first[chosen], second[chosen], distances[chosen])

        kept: list[Edges] = []

        def measured() -> Iterator[Edges]:
            parts, count = [], 0
            for part in self._by_strips(once, None):
                if (count := count + len(part.first)) <= _KEPT_EDGES:
                    parts.append(part)
                yield part
            kept[:] = parts if count <= _KEPT_EDGES else []

        return lambda: iter(kept) if kept else measured()

    def _by_strips(self, task: Callable[[int, int], Any], queries: Any) -> Iterator[Any]:
        """The results of `task(start, stop)` on runs of the queries, in order."""
        rows, threads = self.rows if queries is None else queries, self.threads or default_threads()
        count, width = rows.shape[0], self.rows.shape[0]
        if self.measure is None:
            step = _STRIP_DISTANCES * count // max(rows.size, 1)
        else:
            step = min(_STRIP_DISTANCES // width, _STRIP_PRODUCTS // max(self.rows.size, 1))
        spans = [(at, min(count, at + step + 1)) for at in range(0, count, step + 1)]
        for at in range(0, len(spans), batch := _STRIPS_PER_WORKER * threads):
            with listening(None):  # One batch is not the whole pass.
                results = parallel_reduce(
                    lambda _, a, b: task(a, b), spans[at : at + batch], threads
                )
            advance(at + len(results), len(spans))
            yield from results

    def _strip(self, queries: Any, start: int, stop: int) -> Any:
        """The distances of `queries[start:stop]`, checked."""
        if self.measure is None:
            return checked_distances(queries[start:stop], start)
        strip = self.measure(queries[start:stop])
        if np.isnan(strip.min()):
            column = np.argwhere(np.isnan(strip))[0, 1]
            raise ValueError(f"The metric gives NaN for a distance to fitted row {column}.")
        return strip

    def _entries(
        self, queries: Any, start: int, stop: int, radius: float = np.inf, k: int | None = None
    ) -> Entries:
        """Those of a strip that are within `radius`, or at least the `k` least of each line."""
        own = queries is None
        strip = self._strip(self.rows if own else queries, start, stop)
        if sparse.issparse(strip):
            lines, columns, values = (graph := strip.tocoo()).row, graph.col, graph.data
        else:
            limit = radius if k is None else np.partition(strip, k - 1 + own)[:, [k - 1 + own]]
            lines, columns = np.divmod(np.flatnonzero(strip <= limit), strip.shape[1])
            values = strip[lines, columns]
        kept = (values <= radius) & (lines + start != columns if own else True)
        return lines[kept], columns[kept].astype(np.int32), values[kept].astype(np.float64)


def checked_distances(given: Any, first: int = 0) -> Any:
    """Precomputed distances, dense or CSR, whose lines are numbered from `first`. CSR is copied.

    What rounding took below zero becomes zero.
    """
    strip = _as_float(given)
    if is_graph := sparse.issparse(strip):
        strip = strip.sorted_indices()
    values = strip.data if is_graph else strip
    low, high = float(values.min(initial=0)), float(values.max(initial=0))
    if not np.isfinite(low - high):
        place = np.isfinite(values).argmin()
        line = (
            strip.indptr.searchsorted(place, "right") - 1 if is_graph else place // strip.shape[1]
        )
        raise ValueError(f"The precomputed distances of row {first + line} have NaN or infinity.")
    if low < 0:
        if not is_rounding(low, values.ravel(), high):
            raise ValueError("Negative values in data passed as precomputed distances.")
        clipped = np.maximum(values, 0, out=values if is_graph else None)
        return strip if is_graph else clipped
    return strip


def _as_float(distances: Any) -> Any:
    """Float32 stays so: a radius is then rounded as a distance that equalled it was."""
    return distances.astype(np.float32 if distances.dtype == np.float32 else np.float64, copy=False)


def _unordered(lines: np.ndarray, columns: np.ndarray, distances: np.ndarray) -> Edges:
    """Each pair once, with its least distance."""
    first, second = np.minimum(lines, columns), np.maximum(lines, columns)
    keys = first.astype(np.int64) << 32 | second
    order = np.argsort(keys)
    starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
    first, second = (each[order[starts]].astype(np.int32) for each in (first, second))
    return Edges(first, second, np.minimum.reduceat(distances[order], starts))


class SparseSquares:
    """Measures float64 CSR rows against known ones, from the products of their entries."""

    def __init__(self, known: Any, finish: Callable[[np.ndarray], np.ndarray]) -> None:
        """`finish` turns squared Euclidean distances into those that were asked for."""
        self._known, self._columns, self._finish = known, known.T.tocsr(), finish
        self._squares = _squared_lengths(known)

    def __call__(self, rows: Any) -> np.ndarray:
        lengths = _squared_lengths(rows)[:, None] + self._squares
        squares = lengths - 2 * (rows @ self._columns).toarray()
        doubtful = squares < _MIN_TRUSTED_SHARE * lengths
        lines, columns = doubtful.nonzero()
        step = 1 + _STRIP_DISTANCES * rows.shape[0] // max(rows.nnz, 1)
        for at in range(0, len(lines), step):
            i, j = lines[at : at + step], columns[at : at + step]
            squares[i, j] = _squared_lengths(rows[i] - self._known[j])
        return self._finish(squares)


def _squared_lengths(rows: Any) -> np.ndarray:
    return rows.power(2).sum(axis=1)
