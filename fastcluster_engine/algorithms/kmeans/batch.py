"""Many independent k-means problems, side by side."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from fastcluster_engine.algorithms.kmeans import seeding
from fastcluster_engine.algorithms.kmeans.parts import run_jobs
from fastcluster_engine.algorithms.kmeans.small_problems import GAVE_UP, Problems, solve_small
from fastcluster_engine.algorithms.kmeans.solver import Solver
from fastcluster_engine.blocks.arrays import result_type
from fastcluster_engine.blocks.inputs import Input
from fastcluster_engine.blocks.outputs import on_host
from fastcluster_engine.kernels.draws import uniforms
from fastcluster_engine.kernels.protocol import Kernels
from fastcluster_engine.kernels.protocol.rows import unit_rows

_MAX_SMALL_PRODUCTS = 2**20
"""A problem is *small* up to this n k (d + 2). It changes which seeds are drawn."""
_DRAW_ROWS_PER_CENTRE, _MIN_DRAW_ROWS = 4, 1024
"""They change the seeds too. The coreset of `KMeans` would add a third to a codebook's time."""

# Speed knobs.
_GATHERED_VALUES = 2**21
"""Small problems are copied and solved about 16 MB at a time."""
_MAX_COPIED_BYTES = 2**26
"""A problem whose rows lie far apart, as in a slice of columns, is copied up to this size."""
_USUAL_ITERATIONS = 30

Solved = tuple[np.ndarray, np.ndarray, float, int]
"""A problem's centres, labels, inertia and iterations."""


@contextmanager
def naming(problem: int) -> Iterator[None]:
    """Say in which problem a bad value is."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"In problem {problem}: {error}") from error


@dataclass(frozen=True)
class Batch:
    """A problem's result depends on its own rows and number, and on no other problem."""

    inputs: Sequence[Input]
    weights: Sequence[np.ndarray | None]
    kernels: Kernels
    k: int
    unit: bool
    tol: float
    max_iter: int
    key: int

    def solve(self, threads: int) -> list[Solved]:
        products = [data.shape[0] * self.k * (data.shape[1] + 2) for data in self.inputs]
        small = [p for p, size in enumerate(products) if size <= _MAX_SMALL_PRODUCTS]
        solved: dict[int, Solved] = {}
        for rows in self._gathered(small):
            solved.update(self._solve_small(rows, threads))
        rest = [p for p in range(len(products)) if p not in solved]
        work = [products[p] * min(self.max_iter, _USUAL_ITERATIONS) for p in rest]
        results = run_jobs(self.kernels, lambda at: self._solve_one(rest[at]), work)
        solved.update(zip(rest, results, strict=True))
        return [solved[p] for p in range(len(products))]

    def _solve_one(self, p: int) -> Solved:
        data, rng = self.inputs[p], np.random.default_rng([self.key, p])
        if isinstance(data.data, np.ndarray) and data.data.nbytes <= _MAX_COPIED_BYTES:
            data = Input(np.ascontiguousarray(data.data), data.shape)
        with naming(p):
            blocks = data.blocks(self.kernels, self.weights[p], self.unit)
            solver = Solver.of(blocks, self.tol, self.max_iter)
            size = max(_DRAW_ROWS_PER_CENTRE * self.k, _MIN_DRAW_ROWS)
            seeds = seeding.plusplus(blocks, self.k, rng, seeding.usual_trials(self.k), size)
            found = solver.converge(seeds.centres).finish()
        return found.centres, np.asarray(on_host(found.labels)), found.inertia, found.iterations

    def _gathered(self, numbers: list[int]) -> Iterator[dict[int, np.ndarray]]:
        """The rows of these problems, some at a time that have one width and one type of result."""
        waiting = defaultdict[tuple[int, np.dtype], dict[int, np.ndarray]](dict)
        values = 0
        for p in numbers:
            if not isinstance(rows := self.inputs[p].data, np.ndarray):
                blocks = self.inputs[p].blocks(self.kernels)
                rows = blocks.take(np.arange(blocks.shape[0]))[0].astype(blocks.dtype)
            waiting[rows.shape[1], result_type(rows.dtype)][p] = rows
            values += rows.size
            if values > _GATHERED_VALUES or p == numbers[-1]:
                yield from waiting.values()
                waiting.clear()
                values = 0

    def _solve_small(
        self, rows: dict[int, np.ndarray], threads: int
    ) -> Iterator[tuple[int, Solved]]:
        """The results of those of the problems that `solve_small` does not give up."""
        parts, k, trials = list(rows.values()), self.k, seeding.usual_trials(self.k)
        values, dtype = np.concatenate(parts, dtype=np.float64), result_type(parts[0].dtype)
        starts = np.cumsum([0, *map(len, parts)])
        weights = np.ones(len(values))
        spans = list(map(slice, starts.tolist(), starts[1:].tolist()))
        for p, span in zip(rows, spans, strict=True):
            if (own := self.weights[p]) is not None:
                weights[span] = own
        draws = np.array(list(rows))[:, None] * (k * trials) + np.arange(k * trials)
        problems = Problems(
            rows=np.ascontiguousarray(unit_rows(values) if self.unit else values),
            weights=weights,
            starts=starts,
            uniforms=uniforms(self.key, draws.astype(np.uint64)).reshape(-1, k, trials),
            unit=self.unit,
            single=dtype == np.float32,
            tol=float(self.tol),
            max_iter=min(self.max_iter, 2**62),
            centres=np.zeros((len(parts), k, values.shape[1])),
            labels=np.empty(len(values), np.int32),
            inertias=np.empty(len(parts)),
            iterations=np.empty(len(parts), np.int64),
        )
        solve_small(problems, threads)
        figures = problems.inertias.tolist(), problems.iterations.tolist()
        for p, span, centres, inertia, iterations in zip(
            rows, spans, problems.centres.astype(dtype), *figures, strict=True
        ):
            if iterations != GAVE_UP:
                yield p, (centres, problems.labels[span], inertia, iterations)
