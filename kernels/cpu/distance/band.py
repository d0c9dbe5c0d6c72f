"""Blocking for the cache: a *band* of tiles meets each *run* of points while that is cached."""

from typing import Any

from fastcluster_engine.kernels.runtime.jit import jitable
from fastcluster_engine.kernels.runtime.target import LANES, PANEL

# Speed knobs.
BAND_TILES = 4
BAND_ROWS = BAND_TILES * LANES
MAX_RUN_PLACES = 32 * PANEL
"""A tile's scores of a run stay in the first-level cache."""
_MAX_RUN_BYTES = 2**17
"""A run's packed points stay in the second-level cache."""


@jitable
def run_places(screen: Any) -> int:
    """The points in a run, which is whole panels."""
    places = (_MAX_RUN_BYTES // (4 * screen.points.shape[1] * PANEL) + 1) * PANEL
    return places if places < MAX_RUN_PLACES else MAX_RUN_PLACES
