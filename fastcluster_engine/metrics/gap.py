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
from fastcluster_engine.kernels.protocol import Kernels

_REFERENCES, _CHECKS = 5, 8
"""Plain fits for the whole curve, and refined ones for where it decides."""
_ROWS, _PER_CENTRE = 4096, 64
"""The most rows in a reference. Fewer than the data's make the test stricter."""
_AXES = 32
"""Axes drawn beyond one for each centre. The rest add their variance, which no centre removes."""
_TOL, _MAX_ITER = 1e-3, 50
# Fitted on boxes and Gaussians of 12 to 1,000 rows in 1 to 60 columns, to find no structure.
_ERRORS, _MARGIN = 3.5, 0.02
_PLAIN_ERRORS, _PLAIN_GAP = 10, 0.2
"""A gap beyond these needs no check."""
_CHECKED = 2
"""How many of the most telling k are checked."""


@dataclass(frozen=True)
class Reference:
    """Draws and fits rows that have these variances, from the largest down, and no clusters."""

    variances: np.ndarray
    rows: int
    kernels: Kernels

    @classmethod
    def of(cls, variances: np.ndarray, n: int, most: int, kernels: Kernels) -> "Reference":
        """The reference for `n` rows in at most `most` clusters."""
        return cls(variances / variances.sum(), min(n, max(_ROWS, _PER_CENTRE * most)), kernels)

    def shares(self, ks: Sequence[int], rng: np.random.Generator, refine: bool) -> np.ndarray:
        """W*/T* for each k, in one draw."""
        drawn, rest = np.split(self.variances, [min(max(ks) + _AXES, self.rows - 1)])
        rows = _whitened(rng.random((self.rows, len(drawn)))) * np.sqrt(drawn)
        solver = Solver.of(MemoryBlocks(rows, self.kernels), _TOL, _MAX_ITER)
        within = np.array([inertia for _, inertia in k_path(solver, ks, rng, refine)])
        return within + rest.sum() * (self.rows - np.array(ks)) / (self.rows - 1)


@dataclass(frozen=True)
class Gap:
    """The gap and its standard error for each k, and whether any k shows clusters."""

    values: np.ndarray
    errors: np.ndarray
    structure: bool

    @classmethod
    @np.errstate(divide="ignore", invalid="ignore")
    def of(
        cls, ks: np.ndarray, shares: np.ndarray, reference: Reference, rng: np.random.Generator
    ) -> "Gap":
        """`shares` holds W/T for each k. All k are below the number of rows."""
        draws = np.array([reference.shares(ks.tolist(), rng, False) for _ in range(_REFERENCES)])
        values = np.where(ks > 1, np.log(draws).mean(axis=0) - np.log(shares), 0.0)
        errors = _error(np.log(draws))
        # So few draws give rough errors, and neighbouring k have much the same.
        squares = np.pad(np.nan_to_num(errors) ** 2, 1, "edge")
        errors = np.sqrt(np.convolve(squares, np.ones(3) / 3, "valid")) * (ks > 1)
        leads = np.where(ks > 1, _odds(shares) - _odds(draws).mean(axis=0), -np.inf)

        structure = (values > _PLAIN_ERRORS * errors + _PLAIN_GAP).any()
        for place in np.argsort(np.where(ks > 1, -values / errors, np.inf))[:_CHECKED]:
            if not structure and leads[place] > _MARGIN:
                structure = _beats_refined(shares[place], int(ks[place]), reference, rng)
        return cls(values, errors, bool(structure))


def _beats_refined(share: float, k: int, reference: Reference, rng: np.random.Generator) -> bool:
    """The rows' fit was refined, so a narrow lead must hold over references that are too."""
    odds = _odds(np.concatenate([reference.shares([k], rng, True) for _ in range(_CHECKS)]))
    return bool(_odds(np.array(share)) > odds.mean() + _ERRORS * _error(odds) + _MARGIN)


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
