"""The gap statistic (Tibshirani, Walther and Hastie, 2001), and whether there are clusters at all.

The gap at k is log(W*/T*) - log(W/T), where W is the inertia, T the total sum of squares, and stars
mark reference rows with no structure. Those fill a box with the rows' own variance along each
principal axis. k-means divides a box at least as well as a Gaussian of the same covariance, so one
reference serves against both, however they are stretched or turned.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fastcluster_engine.algorithms.kmeans.k_path import k_path
from fastcluster_engine.algorithms.kmeans.solver import Solver
from fastcluster_engine.blocks.memory import MemoryBlocks
from fastcluster_engine.blocks.protocol import Blocks
from fastcluster_engine.kernels.protocol import Kernels
from fastcluster_engine.metrics.silhouette import silhouettes

# Every constant here changes seeded results.
_PLAIN_DRAWS, _REFINED_DRAWS = 5, 8
"""References drawn: 5 with plain fits for the whole curve, and 8 refined for each checked k."""
_MAX_ROWS, _ROWS_PER_CENTRE = 4096, 64
"""A reference has at most 4,096 rows, or 64 a centre if that is more. Fewer rows than the data's
make the test stricter."""
_EXTRA_AXES = 32
"""Axes drawn beyond one for each centre. The rest add their variance, which no centre removes."""
_SILHOUETTE_ROWS, _SILHOUETTE_ROWS_PER_CENTRE = 1024, 32
"""A draw's silhouette is that of 1,024 of its rows, or 32 a centre if that is more."""
_TOL, _MAX_ITER = 1e-3, 50
_CERTAIN_ERRORS, _CERTAIN_GAP = 10, 0.2
"""A gap above 10 standard errors plus 0.2 shows clusters, with no check."""
_CHECKED_KS = 2
"""Otherwise the 2 values of k with the most significant gaps are checked."""
_CHECK_ERRORS, _CHECK_MARGIN = 3.5, 0.02
"""A checked k shows clusters if it leads by 3.5 standard errors plus 0.02. These were fitted so
that boxes and Gaussians of 12 to 1,000 rows in 1 to 60 columns show none."""


@dataclass(frozen=True)
class Reference:
    """Draws and fits rows that have these variances, from the largest down, and no clusters."""

    variances: np.ndarray
    rows: int
    kernels: Kernels

    @classmethod
    def of(cls, variances: np.ndarray, n: int, max_k: int, kernels: Kernels) -> "Reference":
        """The reference for `n` rows in at most `max_k` clusters."""
        return cls(
            variances / variances.sum(), min(n, max(_MAX_ROWS, _ROWS_PER_CENTRE * max_k)), kernels
        )

    def draw(self, ks: Sequence[int], rng: np.random.Generator, refine: bool) -> "Draw":
        drawn, rest = np.split(self.variances, [min(max(ks) + _EXTRA_AXES, self.rows - 1)])
        rows = _whitened(rng.random((self.rows, len(drawn)))) * np.sqrt(drawn)
        solver = Solver.of(MemoryBlocks(rows, self.kernels), _TOL, _MAX_ITER)
        centres, within = zip(*k_path(solver, ks, rng, refine), strict=True)
        beyond = rest.sum() * (self.rows - np.array(ks)) / (self.rows - 1)
        return Draw(rows, rest.sum(), centres, within + beyond)


@dataclass(frozen=True)
class Draw:
    """Reference rows along the first axes, with a total sum of squares of 1, and their fits."""

    rows: np.ndarray
    rest: float
    """The sum of squares along the other axes."""
    centres: tuple[np.ndarray, ...]
    shares: np.ndarray
    """W*/T* for each k."""

    def silhouettes(self, kernels: Kernels, rng: np.random.Generator) -> np.ndarray:
        """For each k, and NaN for 1. A few columns of noise stand in for the other axes."""
        size = max(_SILHOUETTE_ROWS, _SILHOUETTE_ROWS_PER_CENTRE * len(self.centres[-1]))
        rows, extra = self.rows[:size], _EXTRA_AXES if self.rest else 0
        deviation = np.sqrt(self.rest / (len(self.rows) * _EXTRA_AXES))
        noisy = MemoryBlocks(np.c_[rows, rng.normal(0, deviation, (len(rows), extra))], kernels)
        plain = kernels.prepare(rows)
        labels = (kernels.nearest(plain, kernels.prepare_points(own)) for own in self.centres)
        return np.array([mean_silhouette(noisy, own, "euclidean", 1) for own in labels])


def mean_silhouette(rows: Blocks, labels: np.ndarray, metric: str, threads: int | None) -> float:
    """That of the rows whose label is not -1, or NaN where it is undefined."""
    kept = np.flatnonzero(labels >= 0)
    if not 1 < len(np.unique(labels[kept])) < len(kept):
        return np.nan
    return float(silhouettes(rows, kept, labels[kept], metric, {}, threads).mean())


@dataclass(frozen=True)
class Gap:
    """The gap and its standard error for each k, and whether any k shows clusters."""

    values: np.ndarray
    errors: np.ndarray
    structure: bool
    draws: tuple[Draw, ...] = ()
    """The references behind `values`."""

    @classmethod
    @np.errstate(divide="ignore", invalid="ignore")
    def of(
        cls, ks: np.ndarray, shares: np.ndarray, reference: Reference, rng: np.random.Generator
    ) -> "Gap":
        """`shares` holds W/T for each k. All k are below the number of rows."""
        plain = tuple(reference.draw(ks.tolist(), rng, False) for _ in range(_PLAIN_DRAWS))
        draws = np.array([draw.shares for draw in plain])
        values = np.where(ks > 1, np.log(draws).mean(axis=0) - np.log(shares), 0.0)
        errors = _error(np.log(draws))
        # Five draws give rough errors, so each is averaged with those of the neighbouring k.
        squares = np.pad(np.nan_to_num(errors) ** 2, 1, "edge")
        errors = np.sqrt(np.convolve(squares, np.ones(3) / 3, "valid")) * (ks > 1)
        leads = np.where(ks > 1, _odds(shares) - _odds(draws).mean(axis=0), -np.inf)

        structure = (values > _CERTAIN_ERRORS * errors + _CERTAIN_GAP).any()
        for place in np.argsort(np.where(ks > 1, -values / errors, np.inf))[:_CHECKED_KS]:
            if not structure and leads[place] > _CHECK_MARGIN:
                error = float(_error(_odds(draws[:, place])))
                structure = _beats_refined(shares[place], int(ks[place]), error, reference, rng)
        return cls(values, errors, bool(structure), plain)

    def silhouettes(self, kernels: Kernels, rng: np.random.Generator) -> np.ndarray:
        """The references' mean silhouette for each k, and NaN for 1."""
        if not self.draws:
            return np.full(1, np.nan)
        return np.mean([draw.silhouettes(kernels, rng) for draw in self.draws], axis=0)


def _beats_refined(
    share: float, k: int, plain_error: float, reference: Reference, rng: np.random.Generator
) -> bool:
    """The rows' fit was refined, so a narrow lead must hold over references that are too.

    The draws end early once the lead is certain, even by the `plain_error` of unrefined ones.
    """
    own, odds = _odds(np.array(share)) - _CHECK_MARGIN, np.empty(0)
    while len(odds) < _REFINED_DRAWS:
        odds = np.append(odds, _odds(reference.draw([k], rng, True).shares))
        error = max(plain_error, float(_error(odds))) if len(odds) > 1 else np.inf
        if own > odds.max() + _CERTAIN_ERRORS * error:
            return True
    return bool(own > odds.mean() + _CHECK_ERRORS * _error(odds))


def _whitened(rows: np.ndarray) -> np.ndarray:
    """Centred, with orthonormal columns, so that chance does not also move the covariance."""
    rows -= rows.mean(axis=0)
    squares, axes = np.linalg.eigh(rows.T @ rows)
    return rows @ ((axes / np.sqrt(squares)) @ axes.T)


def _error(draws: np.ndarray) -> np.ndarray:
    return draws.std(axis=0, ddof=1) * np.sqrt(1 + 1 / len(draws))


def _odds(shares: np.ndarray) -> np.ndarray:
    """log(B/W), on which, unlike log W, a poor optimum costs about the same in any width."""
    return np.log(1 / shares - 1)
