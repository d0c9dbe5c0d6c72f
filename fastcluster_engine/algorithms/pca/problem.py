"""What a solver is asked, and what it answers."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fastcluster_engine.algorithms.pca.spectrum import Spectrum
from fastcluster_engine.kernels.protocol.moments import Moments


@dataclass(frozen=True)
class Request:
    """What to find, and how. All but the last field are `PCA`'s parameters."""

    n_components: int | float | str
    svd_solver: str
    standardize: bool
    tol: float
    iterated_power: int | str
    n_oversamples: int
    make_rng: Callable[[], np.random.Generator]
    """Called only by a solver that draws, so that no other advances the user's generator."""


@dataclass(frozen=True)
class Solution:
    """A solver's name and result, and the moments of the rows if it came by them."""

    solver: str
    spectrum: Spectrum
    moments: Moments | None = None
