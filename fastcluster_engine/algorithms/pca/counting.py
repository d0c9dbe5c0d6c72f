"""How many components `n_components` asks for: a count, a share of the variance, or "mle".

The last is Minka's Laplace approximation ("Automatic choice of dimensionality for PCA", 2000).
"""

import math

import numpy as np

from fastcluster_engine.algorithms.pca.spectrum import Spectrum, Standardisation

_TIE_SHARE = 1e-6
"""Eigenvalues within this share of each other are taken as equal."""


def needed(wanted: int | float | str, values: np.ndarray, columns: Standardisation) -> int:
    """The eigenpairs that a solver must resolve. For a share, it must give all the `values`."""
    if isinstance(wanted, int):
        return wanted
    if isinstance(wanted, str):
        return len(columns.mean)
    shares = (np.maximum(values, 0) / (columns.total or 1)).cumsum()
    passing = int(shares.searchsorted(wanted, side="right")) + 1
    return max(1, min(passing, columns.rank, int((values > 0).sum())))


def likeliest_rank(spectrum: Spectrum, dtype: np.dtype) -> int:
    """Minka's estimate from all the eigenpairs, or the rank of rows that have no noise.

    A direction has no noise if rounding the rows to `dtype` could explain its variance.
    """
    columns, d = spectrum.columns, len(spectrum.values)
    possible = min(d, columns.count - 1)
    real = np.flatnonzero(spectrum.values > spectrum.along_axes(columns.input_rounding(dtype)))
    rank = int(real[-1]) + 1 if len(real) else 0
    if rank == possible > 1:
        rank = _minka(spectrum.values[:rank], columns.count)
    return min(max(rank, 1), d - 1)


def _minka(values: np.ndarray, n: int) -> int:
    """The rank of greatest evidence, among those that do not part equal eigenvalues.

    The log determinant of the Hessian is a sum over pairs of eigenvalues, built up with the rank.
    """
    values = np.maximum(values / values[0], np.finfo(float).tiny)
    d, logs = len(values), np.log(values)
    best_rank, best_evidence = 1, -math.inf
    prior = with_later = among_kept = 0.0
    for rank in range(1, d):
        kept, last, rest = values[:rank], values[rank - 1], values[rank:]
        noise, half = rest.mean(), (d - rank + 1) / 2
        freedom = d * rank - rank * (rank + 1) / 2
        prior += math.lgamma(half) - half * math.log(math.pi) - math.log(2)
        with_later += (_log_gaps(last, rest, n) + logs[rank - 1]).sum()
        among_kept += (_log_gaps(kept[:-1], last, n) - logs[rank - 1]).sum()
        if rest[0] >= last * (1 - _TIE_SHARE):
            continue
        with_noise = (d - rank) * (np.log1p(-noise / kept) - math.log(noise)).sum()
        fit = -n / 2 * (logs[:rank].sum() + (d - rank) * math.log(noise))
        hessian = with_later + among_kept + with_noise
        evidence = prior + fit + (freedom + rank) / 2 * math.log(2 * math.pi / n) - hessian / 2
        if evidence > best_evidence:
            best_rank, best_evidence = rank, evidence
    return best_rank


def _log_gaps(larger: np.ndarray, smaller: np.ndarray, n: int) -> np.ndarray:
    """log(1 - smaller / larger). A tie, whose evidence is infinite, gets the gap of `n` samples."""
    gaps = 1 - smaller / larger
    return np.log(np.where(gaps > _TIE_SHARE, gaps, n**-0.5))
