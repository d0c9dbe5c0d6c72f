"""Passes over a label and a value for each row, which leave both where the backend holds them."""

from typing import Protocol

import numpy as np

from fastcluster_engine.kernels.protocol.rows import Array


class LabelKernels(Protocol):
    """`labels` is (n,) int32. `values` and `weights` are finite (n,) float64, or None for ones."""

    def relabel(self, table: np.ndarray, labels: Array, others: Array | None = None) -> Array:
        """The int32 `table[labels]`, and the row's entry in `others` where its label is -1.

        Given `others`, it may overwrite `labels`.
        """

    def sum_by_label(
        self, labels: Array, values: Array | None, weights: Array | None, k: int
    ) -> np.ndarray:
        """For each label but -1, its weighted values' sum to rounding, and its count: (k, 2)."""

    def sample_by_label(
        self,
        labels: Array,
        values: Array,
        weights: Array | None,
        rates: np.ndarray,
        key: int,
        first: int,
        size: int,
    ) -> np.ndarray:
        """The ascending places of a Poisson sample, which may be cut to any `size` of its rows.

        A row's chance is (rates[label, 0] + value * rates[label, 1]) * weight, with no FMA. It is
        drawn if `draws.uniforms(key, first + its place)` is at most that.
        """

    def upper_quantile(self, values: Array, weights: Array | None, share: float) -> float:
        """The least value that has weight, and at most `share` of all weight on greater values.

        No value is negative, and some weight is above zero. Weights are added to rounding.
        """
