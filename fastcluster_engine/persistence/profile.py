"""How large each feature's values were in a fit, and whether new rows are on another scale.

A change of unit multiplies every value, so the tests compare *sizes*: the absolute values that are
not zero. A saved model holds a `Profile`'s fields by name, so each keeps its meaning for ever.
"""

from dataclasses import dataclass

import numpy as np

_SAMPLE_ROWS, _SAMPLE_VALUES = (200, 20_000), 2**21
"""A sample has as many rows as give this many values, within those limits."""
_QUANTILES = np.array([0, 0.01, 0.1, 0.25, 0.5, 0.75, 0.9, 0.99, 1])
_MIN, _P1, _P10, _P25, _MEDIAN, _P75, _P90, _P99, _MAX = range(len(_QUANTILES))

_ENOUGH_VALUES = 10
"""Fewer sizes than this say little of a distribution."""
_DRIFT_FACTOR = 3
"""However many rows there are, their median may be this factor beyond the fit's extremes."""
_UNIT_FACTOR = 30
"""Quartiles that have all moved by this factor have changed their unit."""
_BLANK_CELLS, _BLANK_CHANCE = 5, 1e-4
"""The fewest empty cells that make a column blank, and the most that chance may explain them."""
_FEW_EMPTY_SHARE = 0.05


def sampled_rows(count: int, width: int) -> np.ndarray:
    """The ascending numbers of the rows that stand for a table, whatever the seed of a run."""
    most = int(np.clip(_SAMPLE_VALUES // width, *_SAMPLE_ROWS))
    if count <= most:
        return np.arange(count)
    return np.sort(np.random.default_rng(0).choice(count, most, replace=False))


@dataclass(frozen=True, eq=False)
class Profile:
    """A sample of `rows` rows. The last axis of each array is the feature."""

    rows: int
    empty: np.ndarray
    zeros: np.ndarray
    distinct: np.ndarray
    """How many different sizes there are."""
    sizes: np.ndarray
    """(quantiles, features): the sizes at `_QUANTILES`, or NaN where there are none."""

    @classmethod
    def of(cls, sample: np.ndarray) -> "Profile":
        """`sample` has NaN for an empty cell."""
        sizes = abs(sample.astype(np.float64))
        empty, zero = np.isnan(sizes), sizes == 0
        sizes[zero] = np.nan
        sizes.sort(axis=0)
        counts = len(sizes) - (empty | zero).sum(axis=0)
        ranks = np.rint(_QUANTILES[:, None] * np.maximum(counts - 1, 0)).astype(int)
        distinct = (sizes[1:] > sizes[:-1]).sum(axis=0) + (counts > 0)
        quantiles = np.take_along_axis(sizes, ranks, axis=0)
        return cls(len(sizes), empty.sum(axis=0), zero.sum(axis=0), distinct, quantiles)

    @property
    def nonzero(self) -> np.ndarray:
        return self.rows - self.empty - self.zeros

    def differences(self, new: "Profile") -> dict[int, str]:
        """For each feature that is plainly unlike this fit's in `new`, words for how."""
        varied = (self.distinct > 1) | (self.zeros > 0)
        known = varied & (self.nonzero >= _ENOUGH_VALUES)
        zeroed = (self.zeros == 0) & (new.zeros >= _ENOUGH_VALUES) & (new.nonzero == 0)
        with np.errstate(invalid="ignore"):
            rescaled = known & (_beyond(self, new) | _shifted(self, new) | zeroed)
        found = {
            j: f"has values of size {new._span(j)}, where the fit had {self._span(j)}"
            for j in np.flatnonzero(rescaled).tolist()
        }
        return found | {
            j: f"is empty in {new.empty[j] / new.rows:.0%} of the rows, and was in "
            f"{self.empty[j] / self.rows:.0%} of the fit's"
            for j in np.flatnonzero(_blank(self, new)).tolist()
        }

    def _span(self, feature: int) -> str:
        low, median, high = (
            f"{size:,.0f}" if 1e4 <= size < 1e12 else f"{size:.4g}"
            for size in np.nan_to_num(self.sizes[[_MIN, _MEDIAN, _MAX], feature])
        )
        return low if low == high else f"{low} to {high} (median {median})"


def _beyond(fit: Profile, new: Profile) -> np.ndarray:
    """Whether the new median is far outside the fit's range, or a tenth of the sizes are farther.

    A longer tail in the fit widens the margin on its side, and so do fewer new values.
    """
    old, now, found = np.log(fit.sizes), np.log(new.sizes), np.zeros(len(fit.empty), bool)
    drift, root = np.log(_DRIFT_FACTOR), np.sqrt(np.maximum(new.distinct, 1))
    for side, extreme, decile in (-1, _MIN, _P10), (1, _MAX, _P90):
        tail = drift + side * (old[extreme] - old[_MEDIAN])
        found |= side * (now[_MEDIAN] - old[extreme]) > drift + tail / root
        far = side * (now[decile] - old[extreme]) > drift + tail
        found |= far & (new.distinct >= 2 * _ENOUGH_VALUES)
    return found


def _shifted(fit: Profile, new: Profile) -> np.ndarray:
    """Whether the new sizes are the fit's times a large factor, which a long tail may still cover.

    Rows that were honestly drawn from that tail are less spread out than the whole, or end with it.
    """
    old, now = np.log(fit.sizes), np.log(new.sizes)
    moves, least = (now - old)[_P25 : _P75 + 1], np.log(_UNIT_FACTOR)
    up = (moves > least).all(axis=0) & (now[_MEDIAN] > old[_P99])
    down = (moves < -least).all(axis=0) & (now[_MEDIAN] < old[_P1])
    up &= new.sizes[_MAX] > 2 * fit.sizes[_MAX]
    down &= new.sizes[_MIN] < fit.sizes[_MIN] / 2
    as_spread = now[_P75] - now[_P25] >= (old[_P75] - old[_P25]) / 2
    return (up | down) & as_spread & (new.distinct >= _ENOUGH_VALUES)


def _blank(fit: Profile, new: Profile) -> np.ndarray:
    """Whether all cells are empty, or most are where the fit had few such."""
    usual, share = fit.empty / fit.rows, new.empty / new.rows
    unlikely = (new.empty >= _BLANK_CELLS) & (usual**new.empty < _BLANK_CHANCE)
    return unlikely & ((share == 1) | ((share > 0.5) & (usual < _FEW_EMPTY_SHARE)))
