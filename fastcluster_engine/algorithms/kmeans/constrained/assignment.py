"""The cheapest assignment within size limits, by column generation from coarse to fine.

The flow is solved over a few candidates for each row. It is the cheapest of all if, under its
prices, no row would rather go to a cluster that it does not list. A bound shows that for many rows.
The rest are searched again, and if any finds better, the flow is solved with the longer lists.

That is quick only from good prices. Those of the last iteration often are. Otherwise they come from
the same problem on a sample, and so on down (Mérigot, "A multiscale approach to optimal transport",
2011).
"""

import math

import numpy as np

from fastcluster_engine.algorithms.kmeans.constrained.candidates import (
    Candidates,
    Costs,
    power_of_two,
)
from fastcluster_engine.algorithms.kmeans.constrained.supplies import Limits, Supplies
from fastcluster_engine.algorithms.kmeans.constrained.transport import Flow, balance

# What "cheapest, to rounding" means. The first two are shares of a key plus the prices' range.
_ROUNDING = 2.0**-50
"""More than a search, or a change of prices, can round a key by."""
_TIE = 2.0**-40
"""A row stays unless it would gain more than this, since many phases have rounded the prices."""
_MAX_PRICE_RATIO = 2**10
"""Prices whose range is over this many times the total cost would round away too much of it."""

# Speed knobs, which can change which of two equally cheap assignments is found.
_WIDTH, _MAX_WIDTH, _SPARE_CANDIDATES = 4, 64, 2**15
"""A search lists 4 clusters for each row, or up to 64 while that makes at most 32,768 in all."""
_MAX_MISPLACED_NOISE, _MAX_MISPLACED_SHARE = 2.0, 0.2
"""A sample gives better prices if over 2 sqrt(n k) rows are misplaced, or a fifth of them."""
_MIN_DRAWS = 64
"""A sample of up to this many rows lists enough clusters to start from any prices."""
_NEAR_TIE = 2.0**-30
"""Candidates that are this close were told apart by little but rounding."""
_RANDOM_OFFERS = 2


def assign(
    costs: Costs, supplies: Supplies, limits: Limits, prices: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The int32 cluster of each copy of each row, and the prices. Any `prices` will do to start."""
    problem = _Problem(costs, supplies, limits, prices)
    if supplies.draws > _MIN_DRAWS and problem.is_far():
        del problem
        sample = supplies.sample
        prices = assign(costs, sample, limits.scaled(supplies, sample.total), prices)[1]
        problem = _Problem(costs, supplies, limits, prices)
    problem.solve()
    return problem.candidates.clusters.repeat(problem.flow.amounts), problem.prices


class _Problem:
    """A flow over the candidates that have been found so far."""

    def __init__(self, costs: Costs, supplies: Supplies, limits: Limits, start: np.ndarray) -> None:
        self._costs, self._supplies, self._start = costs, supplies, start
        self._limits, self._rows = limits.tightened(supplies), np.arange(len(supplies.counts))
        self._priced_at = start
        self.candidates, self._bounds = self._search(self._rows, start)
        """Under `_priced_at`, a row's key is above its bound wherever it does not list."""
        self.flow = self._cheapest(start)

    @property
    def prices(self) -> np.ndarray:
        return self.flow.prices[:-1]

    def is_far(self) -> bool:
        """Whether so many rows have to move that a sample's prices would be better."""
        supplies, flow, even = self._supplies, self.flow, self._supplies.total // self._supplies.k
        heavy = np.flatnonzero(supplies.counts > even + 1)  # Their copies move in bulk.
        surplus = flow.excess[self.candidates.clusters[flow.homes[heavy]]]
        in_bulk = surplus.clip(0, supplies.counts[heavy] - even).sum()
        noise = _MAX_MISPLACED_NOISE * math.sqrt(supplies.k / supplies.draws)
        allowed = supplies.total * min(noise, _MAX_MISPLACED_SHARE)
        return supplies.draws < supplies.k or flow.misplaced - in_bulk > allowed

    def solve(self) -> None:
        """Make the flow the cheapest within the limits. Each round adds candidates, so it ends."""
        self._spread_ties()
        while True:
            spread = np.ptp(self.prices)
            if not balance(self.flow, self.candidates, self._supplies.counts, self._limits):
                self._offer_room(self._rows)
            elif 0 < _MAX_PRICE_RATIO * (self.candidates.costs * self.flow.amounts).sum() < spread:
                self._start = np.zeros_like(self._start)
                self.flow = self._cheapest(self._start)
                continue
            elif not self._widen():
                return
            # Lists that were too short can have driven the prices much too far.
            flows = map(self._cheapest, (self.prices, self._start))
            self.flow = min(flows, key=lambda flow: flow.misplaced)

    def _cheapest(self, prices: np.ndarray) -> Flow:
        return Flow.cheapest(self.candidates, self._supplies.counts, prices, self._limits)

    def _search(self, rows: np.ndarray, prices: np.ndarray) -> tuple[Candidates, np.ndarray]:
        """These rows' cheapest clusters, and their bounds."""
        supplies = self._supplies
        width = min(max(_SPARE_CANDIDATES // len(rows), _WIDTH), _MAX_WIDTH)
        filled = supplies.counts[rows] * supplies.k // supplies.total  # Clusters, by its copies.
        widths = np.minimum(width + power_of_two(2 * filled + 1) - 1, supplies.k)
        found = self._costs.cheapest(supplies.numbers[rows], widths, prices)
        last = found.keys(found.starts[1:] - 1, prices)
        return found, np.where(widths < supplies.k, last - _ROUNDING * _scale(last, prices), np.inf)

    def _widen(self) -> bool:
        """Search for the rows whose lists may be too short. Returns whether any was."""
        prices, before, candidates = self.prices, self._priced_at, self.candidates
        self._bounds += (prices - before).min() - _ROUNDING * (np.ptp(before) + np.ptp(prices))
        self._priced_at, listed = prices, candidates.keys(candidates.cheapest(prices), prices)
        enough = listed - _TIE * _scale(listed, prices)
        if not len(rows := np.flatnonzero(self._bounds < enough)):
            return False
        more, self._bounds[rows] = self._search(rows, prices)
        if short := bool((more.keys(more.starts[:-1], prices) < enough[rows]).any()):
            self.candidates = candidates.joined(rows, more, len(prices))
        return short

    def _spread_ties(self) -> None:
        """Many different rows that tie among many clusters would all list the same few."""
        keys = self.candidates.keys(self.flow.homes, self.prices)
        tied = np.flatnonzero(self._bounds - keys <= _NEAR_TIE * _scale(keys, self.prices))
        if len(tied) ** 2 > self._supplies.total * self._supplies.k and self.flow.misplaced:
            self._offer_room(tied)
            self.flow = self._cheapest(self.prices)

    def _offer_room(self, rows: np.ndarray) -> None:
        """Add candidates with which the limits can be met, and a choice of such for `rows`."""
        supplies, k = self._supplies, self._supplies.k
        sizes, wanted = self.flow.sizes, _within(self.flow.sizes, self._limits)
        order = np.argsort(self.candidates.clusters.repeat(self.flow.amounts), kind="stable")
        surplus = np.arange(len(order)) >= (sizes.cumsum() - sizes + wanted).repeat(sizes)
        leaving = self._rows.repeat(supplies.counts)[order[surplus]]
        if not len(room := np.arange(k).repeat((wanted - sizes).clip(0))):
            return
        drawn = np.random.default_rng(0).choice(room, (_RANDOM_OFFERS, len(rows)))
        pairs = np.sort(np.append(leaving * k + room, rows * k + drawn))
        rows, clusters = np.divmod(pairs[np.diff(pairs, prepend=-1) > 0], k)
        more = self._costs.at(supplies.numbers[rows], clusters.astype(np.int32))
        self.candidates = self.candidates.joined(rows, more, k)


def _scale(keys: np.ndarray, prices: np.ndarray) -> np.ndarray:
    """What the rounding of these keys is in proportion to."""
    return abs(keys) + np.ptp(prices)


def _within(sizes: np.ndarray, limits: Limits) -> np.ndarray:
    """The nearest sizes within the limits that have the same sum."""
    wanted = sizes.clip(*limits)
    change = sizes.sum() - wanted.sum()
    room = limits.most - wanted if change > 0 else wanted - limits.least
    return wanted + np.sign(change) * np.diff(room.cumsum().clip(max=abs(change)), prepend=0)
