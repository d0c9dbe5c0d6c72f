"""Passes over labels and values, in serial loops that make no temporary arrays."""

import numpy as np

from fastcluster_engine.kernels.draws import uniforms
from fastcluster_engine.kernels.generic.quantile import quantile_by_passes
from fastcluster_engine.kernels.protocol.rows import ONES
from fastcluster_engine.kernels.runtime.jit import inlined, kernel, read_only

_uniform = inlined(uniforms)


class CpuLabels:
    """Implements `LabelKernels`."""

    def relabel(
        self, table: np.ndarray, labels: np.ndarray, others: np.ndarray | None = None
    ) -> np.ndarray:
        out = np.empty_like(labels) if others is None else labels
        _relabel(table, labels, labels if others is None else others, out)
        return out

    def sum_by_label(
        self, labels: np.ndarray, values: np.ndarray | None, weights: np.ndarray | None, k: int
    ) -> np.ndarray:
        totals = np.zeros((k + 1, 2))
        _sum_by_label(read_only(labels), _or_ones(values), _or_ones(weights), totals)
        return totals[1:]

    def sample_by_label(
        self,
        labels: np.ndarray,
        values: np.ndarray,
        weights: np.ndarray | None,
        rates: np.ndarray,
        key: int,
        first: int,
        size: int,
    ) -> np.ndarray:
        places = np.empty(size, np.int64)
        return places[: _sample(labels, values, _or_ones(weights), rates, key, first, places)]

    def upper_quantile(self, values: np.ndarray, weights: np.ndarray | None, share: float) -> float:
        return quantile_by_passes(lambda summarise: summarise(values, weights), share)


def _or_ones(values: np.ndarray | None) -> np.ndarray:
    return read_only(ONES if values is None else values)


@kernel
def _relabel(table: np.ndarray, labels: np.ndarray, others: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(labels)):
        entry, other = table[np.uintp(max(labels[row], 0))], others[row]
        out[row] = other if labels[row] < 0 else entry


@kernel
def _sum_by_label(
    labels: np.ndarray, values: np.ndarray, weights: np.ndarray, out: np.ndarray
) -> None:
    """Add each row's weighted value, and one, to `out[label + 1]`."""
    for row in range(len(labels)):
        place, value = np.uintp(labels[row] + 1), values[row] if len(values) else 1.0
        out[place, 0] += value * (weights[row] if len(weights) else 1.0)
        out[place, 1] += 1


@kernel
def _sample(
    labels: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray,
    rates: np.ndarray,
    key: int,
    first: int,
    out: np.ndarray,
) -> int:
    """List the drawn rows in `out`, as far as they fit, and return how many there are."""
    count = 0
    for row in range(len(labels)):
        label = np.uintp(labels[row])
        chance = rates[label, 0] + values[row] * rates[label, 1]
        chance *= weights[row] if len(weights) else 1.0
        if _uniform(key, np.uint64(first + row)) <= chance:
            if count < len(out):
                out[count] = row
            count += 1
    return count
