"""The table of classes by clusters, from which every external metric follows."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastcluster_engine.algorithms.counting import count_pairs
from fastcluster_engine.cached import cached_property
from fastcluster_engine.metrics.labels import EncodedLabels, as_labels, pieces

_SMALL_TABLE = 2**12
"""Speed knob: the cells of a dense table that is cheap to keep, however few the labels."""


class PairCounts(NamedTuple):
    """The pairs of rows, by whether they share a cluster (positive) and a class."""

    true_positives: int
    false_positives: int
    false_negatives: int
    true_negatives: int


@dataclass(frozen=True)
class Contingency:
    """The cells above zero, by class and then by cluster. Every class and cluster has one."""

    classes: np.ndarray
    clusters: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, labels_true: Any, labels_pred: Any) -> "Contingency":
        """Count two labellings of the same rows, in memory linear in the rows."""
        true, pred = as_labels(labels_true, "labels_true"), as_labels(labels_pred, "labels_pred")
        if len(true.codes) != len(pred.codes):
            raise ValueError(
                "Found input variables with inconsistent numbers of samples: "
                f"{[len(true.codes), len(pred.codes)]}."
            )
        if not _suits_dense_table(true, pred):
            true, pred = true.compact(), pred.compact()
        count = _by_counting if _suits_dense_table(true, pred) else _by_sorting
        cells, counts = count(true, pred)
        classes, clusters = np.divmod(cells, max(1, len(pred.names)))
        return cls(_ranks(classes), _ranks(clusters), counts)

    @cached_property
    def total(self) -> int:
        return int(self.counts.sum())

    @cached_property
    def class_sizes(self) -> np.ndarray:
        return np.bincount(self.classes, self.counts).astype(np.int64)

    @cached_property
    def cluster_sizes(self) -> np.ndarray:
        return np.bincount(self.clusters, self.counts).astype(np.int64)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.class_sizes), len(self.cluster_sizes)

    @property
    def matching(self) -> bool:
        """Whether the labellings are one partition under two sets of names."""
        return self.shape == (len(self.counts), len(self.counts))

    @cached_property
    def pairs(self) -> PairCounts:
        both, classes, clusters = map(_pairs, (self.counts, self.class_sizes, self.cluster_sizes))
        neither = self.total * (self.total - 1) // 2 - classes - clusters + both
        return PairCounts(both, clusters - both, classes - both, neither)


def _suits_dense_table(true: EncodedLabels, pred: EncodedLabels) -> bool:
    return len(true.names) * len(pred.names) <= max(len(true.codes), _SMALL_TABLE)


def _by_counting(true: EncodedLabels, pred: EncodedLabels) -> tuple[np.ndarray, np.ndarray]:
    table = np.zeros((len(true.names), len(pred.names)), np.int64)
    for span in pieces(len(true.codes)):
        first, second = (np.require(x.codes[span], np.int64, ["C", "A", "W"]) for x in (true, pred))
        count_pairs(first, second, (true.low, pred.low), table)
    cells = np.flatnonzero(table)
    return cells, table.ravel()[cells]


def _by_sorting(true: EncodedLabels, pred: EncodedLabels) -> tuple[np.ndarray, np.ndarray]:
    return np.unique(true.codes * np.int64(len(pred.names)) + pred.codes, return_counts=True)


def _ranks(codes: np.ndarray) -> np.ndarray:
    return (np.bincount(codes) > 0).cumsum()[codes] - 1


def _pairs(sizes: np.ndarray) -> int:
    """The pairs within sets of these sizes, in Python's integers, which cannot overflow."""
    distinct, repeats = np.unique(sizes, return_counts=True)
    counted = zip(distinct.tolist(), repeats.tolist(), strict=True)
    return sum(size * (size - 1) // 2 * times for size, times in counted)
