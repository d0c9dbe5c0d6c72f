"""Describing clusters by the columns of categories that took no part in the fit."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from scipy import sparse

from fastcluster_engine.cli import columns
from fastcluster_engine.cli.dataset import Dataset
from fastcluster_engine.cli.tables.table import Table
from fastcluster_engine.persistence.preprocessing import categories_of

_MOST_COLUMNS, _MOST_VALUES = 20, 60
_MOST_WORDS = 5
"""Values that have more words, on average, are free text."""
_COUNTED_ROWS, _COUNTED_OF_EACH = 200_000, 100
"""Of a larger table about this many rows are counted, and at least this many of each cluster."""
_NOTABLE_SHARE, _NOTABLE_ERRORS = 0.15, 2.0
"""A value marks a cluster with this much over its overall share, and as many standard errors."""


class Mark(NamedTuple):
    """A column and one of its values, with its share of a cluster and of all of them."""

    name: str
    share: float
    overall: float


@dataclass(frozen=True)
class Category:
    """One column's values, and their shares of the rows. An empty cell has no value."""

    name: str
    values: list[str]
    shares: sparse.csr_array
    """(clusters, values)"""
    overall: np.ndarray
    """Of the rows that are not noise."""

    def within(self, label: int) -> dict[str, float]:
        """The share of each value that a cluster has."""
        own = slice(*self.shares.indptr[label : label + 2])
        names = map(self.values.__getitem__, self.shares.indices[own])
        return dict(zip(names, self.shares.data[own].tolist(), strict=True))

    def mark(self, label: int, size: int) -> Mark | None:
        """The value that most sets a cluster apart, if any."""
        shares = self.shares[[label]].toarray()[0]
        error = np.sqrt(abs(self.overall * (1 - self.overall)) / size)
        excess = shares - self.overall
        excess[excess < np.maximum(_NOTABLE_SHARE, _NOTABLE_ERRORS * error)] = 0
        if not excess[top := excess.argmax()]:
            return None
        return Mark(f"{self.name} {self.values[top]}", shares[top], self.overall[top])


def unused(data: Dataset, labels: np.ndarray, sizes: np.ndarray) -> dict[str, Category]:
    """Each column of few values that is no feature, counted in one pass over those columns."""
    left_out = data.selection.left_out
    kinds = columns.kinds_of(data.table) if "--exclude" in left_out.values() else {}
    uses = {name: kinds[name] if why == "--exclude" else why for name, why in left_out.items()}
    names = [name for name, use in uses.items() if _may_be_category(data.table, name, use)]
    names = sorted(names, key=lambda name: left_out[name] != "--truth")[:_MOST_COLUMNS]
    if not (names and sizes.any()):
        return {}
    chosen = _counted_rows(labels, sizes, data.options.seed)
    cells, own = cells_at(data, names, chosen), labels[chosen]
    counted, found = np.bincount(own, minlength=len(sizes)), {}
    for name in names:
        values, codes = codes_of(cells[name])
        filled = codes >= 0  # One value says something only beside empty cells.
        if filled.all() < len(values) <= min(_MOST_VALUES, filled.sum() / 2):
            places, shape = (own[filled], codes[filled]), (len(sizes), len(values))
            shares = sparse.csr_array((np.ones(filled.sum()), places), shape)
            shares.data /= np.repeat(counted, np.diff(shares.indptr))
            found[name] = Category(name, values, shares, sizes @ shares / sizes.sum())
    return found


def codes_of(cells: Any) -> tuple[list[str], np.ndarray]:
    """A column's different values, and each cell's place among them, or -1 if it is empty."""
    values, indices = categories_of(cells)
    names = sorted(set(filter(None, values)), key=lambda name: (len(name), name))
    places: dict[str | None, int] = {name: place for place, name in enumerate(names)}
    return names, np.array([places.get(value, -1) for value in values])[indices]


def cells_at(data: Dataset, names: list[str], numbers: np.ndarray) -> pa.Table:
    """These columns of the kept rows that have these rising numbers."""
    numbers = numbers if data.kept.all() else np.flatnonzero(data.kept)[numbers]
    parts = []
    for first, batch in data.table.batches(names):
        start, stop = numbers.searchsorted([first, first + len(batch)])
        parts.append(batch.take(numbers[start:stop] - first))
    return pa.concat_tables(parts)


def _may_be_category(table: Table, name: str, use: str) -> bool:
    """As far as the table's sample of the column shows."""
    kind = table.schema.field(name).type
    if use not in (columns.TEXT, columns.FLAG):
        return use == "--truth"
    if not (columns.is_text(kind) or pa.types.is_boolean(kind)):
        return False
    values = list(filter(None, categories_of(table.samples[name])[0]))
    words = sum(len(value.split()) for value in values)
    return len(values) <= _MOST_VALUES and words <= _MOST_WORDS * len(values)


def _counted_rows(labels: np.ndarray, sizes: np.ndarray, seed: int) -> np.ndarray:
    """The numbers of the rows in clusters, or of a random share of each large cluster."""
    if sizes.sum() <= _COUNTED_ROWS:
        return np.flatnonzero(labels >= 0)
    rates = max(_COUNTED_OF_EACH, _COUNTED_ROWS / len(sizes)) / sizes.clip(1)
    draws = np.random.default_rng(seed).random(len(labels), np.float32)
    return np.flatnonzero(draws < np.append(rates, 0).astype(np.float32)[labels])
