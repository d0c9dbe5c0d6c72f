"""The self-check: the `cuda` backend, with each variant of a kernel tried before it is first used.

A trial runs on the card and on the NumPy reference, which gives the CPU backend's bits and needs
no compiling. A verdict holds for this process and card. After one wrong result, nothing on that
card is trusted.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import wraps
from typing import Any

import numpy as np

from fastcluster_engine.gpu import trials
from fastcluster_engine.kernels.cuda import variants
from fastcluster_engine.kernels.cuda.backend import CudaKernels
from fastcluster_engine.kernels.cuda.card import Card, NoCardError, WrongResultError, is_cuda_error
from fastcluster_engine.kernels.cuda.rows import DeviceRows
from fastcluster_engine.kernels.cuda.upload import uploaded_type
from fastcluster_engine.kernels.protocol.distance import Centres
from fastcluster_engine.kernels.protocol.moments import Gaussians, MStepOptions
from fastcluster_engine.kernels.reference import ReferenceKernels

Trial = tuple[Any, ...]
"""A function of `trials`, and its arguments after the backend."""

_passed: set[tuple[Card, Trial]] = set()
_faults: dict[Card, str] = {}


def condemn(card: Card, fault: str) -> WrongResultError:
    """Stop using a card that gave a wrong result, and return the error to raise."""
    _faults[card] = (
        f"{card.name} {fault}, so this process will not use it again. The card, its driver or the "
        "engine's kernels are at fault."
    )
    return WrongResultError(_faults[card])


def require(card: Card, trial: Trial) -> None:
    """Raise unless the card's outcomes of a trial are the reference's."""
    if (card, trial) in _passed:
        return
    function, *arguments = trial
    # As if on one multiprocessor, so that few rows take the paths that many do on a whole card.
    kernels = CudaKernels(replace(card, processors=1), 1)
    try:
        found = list(function(kernels, *arguments))
    except Exception as error:
        if isinstance(error, MemoryError) or is_cuda_error(error):
            raise
        # A library that CuPy cannot load, or nonsense from the card that the host tripped over.
        raise NoCardError(
            f"{card.name} could not run the self-check of {function.__name__} ({error!r})."
        ) from error
    for ours, right in zip(found, function(ReferenceKernels(), *arguments), strict=True):
        if not _agree(np.asarray(ours.values), np.asarray(right.values), right.tolerance):
            what = f"wrong {right.name} in the trial of {function.__name__}"
            raise condemn(card, f"failed its self-check against the CPU, with {what}")
    _passed.add((card, trial))


def _agree(found: np.ndarray, right: np.ndarray, tolerance: float) -> bool:
    if not tolerance or found.shape != right.shape:
        return np.array_equal(found, right)
    return bool((np.abs(found - right) <= tolerance * np.abs(right).max()).all())


def _after(needs: Callable[..., Iterator[Trial]]) -> Any:
    """The backend's method of the same name, run once the trials that `needs` yields have passed.

    `needs` is given the method's arguments.
    """
    method = getattr(CudaKernels, needs.__name__)

    @wraps(method)
    def checked(self: CudaKernels, *arguments: Any, **options: Any) -> Any:
        for trial in needs(self, *arguments, **options):
            require(self.card, trial)
        return method(self, *arguments, **options)

    return checked


def _lloyd(rows: DeviceRows, centres: Centres) -> Trial:
    return trials.lloyd, *variants.of_search(*centres.values.shape), *variants.of_reader(rows)


def _posterior(gaussians: Gaussians) -> Trial:
    shape = variants.of_densities(gaussians)
    return (
        trials.posterior,
        *shape,
        np.dtype(gaussians.arithmetic),
        gaussians.precision_cholesky.ndim == 2,
    )


class CheckedKernels(CudaKernels):
    """Each method here names the trials that stand before its kernel."""

    def __init__(self, card: Card, threads: int | None = None) -> None:
        if card in _faults:
            raise WrongResultError(_faults[card])
        super().__init__(card, threads)

    @_after
    def prepare(self, block: Any, unit: bool = False) -> Iterator[Trial]:
        yield trials.reading, uploaded_type(block), unit

    @_after
    def nearest(self, rows: DeviceRows, centres: Centres) -> Iterator[Trial]:
        yield _lloyd(rows, centres)

    @_after
    def lloyd(self, rows: DeviceRows, weights: Any, centres: Centres, *_: Any) -> Iterator[Trial]:
        yield _lloyd(rows, centres)
        yield (trials.sums,)

    @_after
    def add_rows(self, *_: Any, **__: Any) -> Iterator[Trial]:
        yield (trials.sums,)

    @_after
    def means(self, *_: Any, **__: Any) -> Iterator[Trial]:
        yield (trials.sums,)

    @_after
    def radius(self, rows: DeviceRows, centres: Centres, limits: Any) -> Iterator[Trial]:
        yield trials.radius, *variants.of_search(*centres.values.shape)

    @_after
    def draw(self, *_: Any, **__: Any) -> Iterator[Trial]:
        yield (trials.draw,)

    @_after
    def minibatch_update(
        self, rows: Any, weights: Any, numbers: Any, batch_weight: float, means: Any
    ) -> Iterator[Trial]:
        yield trials.minibatch, *variants.of_search(*means.start.shape)

    @_after
    def assign_groups(self, rows: DeviceRows, *_: Any, **__: Any) -> Iterator[Trial]:
        yield trials.assign_groups, *variants.of_reader(rows)
        yield (trials.sums,)

    @_after
    def sum_by_label(self, *_: Any, **__: Any) -> Iterator[Trial]:
        yield (trials.by_label,)

    @_after
    def sample_by_label(self, *_: Any, **__: Any) -> Iterator[Trial]:
        yield (trials.by_label,)

    @_after
    def upper_quantile(self, *_: Any, **__: Any) -> Iterator[Trial]:
        yield (trials.upper_quantile,)

    @_after
    def em(
        self, rows: Any, weights: Any, gaussians: Gaussians, options: MStepOptions
    ) -> Iterator[Trial]:
        d, summed = variants.of_scatter(rows.shape[1]), np.dtype(options.arithmetic)
        yield _posterior(gaussians)
        yield trials.moments, variants.of_moments(d, may_use_gemm=False), summed, options.diagonal
        yield trials.em, d, np.dtype(gaussians.arithmetic), summed, options.diagonal

    @_after
    def posterior(
        self, rows: Any, gaussians: Gaussians, dtype: Any, scored: bool = True
    ) -> Iterator[Trial]:
        yield _posterior(gaussians)

    @_after
    def precision_cholesky(self, covariances: Any) -> Iterator[Trial]:
        yield trials.precision_cholesky, *variants.of_cholesky(*covariances.shape[:2])

    @_after
    def moments(
        self, rows: Any, weights: Any, arithmetic: np.dtype, diagonal: bool = False
    ) -> Iterator[Trial]:
        yield trials.moments, variants.of_moments(rows.shape[1]), np.dtype(arithmetic), diagonal

    @_after
    def project(self, rows: Any, centre: Any, matrix: Any, *_: Any, **__: Any) -> Iterator[Trial]:
        yield trials.products, matrix.dtype

    @_after
    def rmatmul(self, rows: Any, centre: Any, coefficients: Any) -> Iterator[Trial]:
        yield trials.products, coefficients.dtype

    @_after
    def qr_r(self, rows: Any, centre: Any) -> Iterator[Trial]:
        yield (trials.qr_r,)

    @_after
    def distance_matrix(self, rows: Any, points: Any, dtype: Any, root: bool) -> Iterator[Trial]:
        yield trials.distance_matrix, variants.of_pairs(rows.shape[1]), np.dtype(dtype), root

    @_after
    def knn(self, rows: DeviceRows, points: Centres, k: int, metric: Any) -> Iterator[Trial]:
        yield trials.neighbours, variants.of_pairs(rows.shape[1]), metric, False

    @_after
    def neighbours(
        self, queries: Any, points: Any, metric: Any, count: int, farthest: bool = False
    ) -> Iterator[Trial]:
        yield trials.neighbours, variants.of_pairs(points.values.shape[1]), metric, farthest

    @_after
    def mean_distances(self, values: Any, labels: Any, metric: Any, dtype: Any) -> Iterator[Trial]:
        yield trials.mean_distances, variants.of_pairs(values.shape[1]), metric, np.dtype(dtype)

    @_after
    def group_distances(
        self, values: Any, starts: Any, shares: Any, metric: Any
    ) -> Iterator[Trial]:
        yield trials.group_distances, metric, shares is not None
