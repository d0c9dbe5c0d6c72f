"""Passes over labels and values."""

import numpy as np

from fastcluster_engine.kernels.draws import uniforms
from fastcluster_engine.kernels.generic.quantile import last_needed


class ReferenceLabels:
    """Implements `LabelKernels`."""

    def relabel(
        self, table: np.ndarray, labels: np.ndarray, others: np.ndarray | None = None
    ) -> np.ndarray:
        return table[labels] if others is None else np.where(labels < 0, others, table[labels])

    def sum_by_label(
        self, labels: np.ndarray, values: np.ndarray | None, weights: np.ndarray | None, k: int
    ) -> np.ndarray:
        terms = _or_ones(values, len(labels)) * _or_ones(weights, len(labels))
        return np.column_stack([np.bincount(labels + 1, each, k + 1)[1:] for each in (terms, None)])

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
        chances = (rates[labels, 0] + values * rates[labels, 1]) * _or_ones(weights, len(labels))
        numbers = np.arange(first, first + len(labels), dtype=np.uint64)
        return np.flatnonzero(uniforms(key, numbers) <= chances)[:size]

    def upper_quantile(self, values: np.ndarray, weights: np.ndarray | None, share: float) -> float:
        weights, order = _or_ones(weights, len(values)), np.argsort(values)
        return last_needed(values[order], weights[order], share * weights.sum())


def _or_ones(values: np.ndarray | None, count: int) -> np.ndarray:
    return np.ones(count) if values is None else values
