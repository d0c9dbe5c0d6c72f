"""How a table's columns become the rows that a model sees.

A saved model holds a `Recipe`'s fields by name, so each keeps its name and meaning for ever.
"""

import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute

from fastcluster_engine.blocks.arrays import result_type
from fastcluster_engine.kernels.protocol.rows import Columns
from fastcluster_engine.persistence.profile import Profile

_MOST_DEGREES = {"latitude": 90, "longitude": 360}


@dataclass(frozen=True, eq=False)
class Recipe:
    """Columns are encoded as features, which are then filled, logged, scaled and projected."""

    columns: list[str]
    table_width: int | None = None
    """How many columns the table had, if they are only numbered, as in .npy or with no header."""
    list_width: int | None = None
    """The length of each list, if the one column holds lists."""
    categories: dict[str, list[str]] = field(default_factory=dict)
    """For each categorical column, the values that have a feature of 0 or 1."""
    missing: str = "error"
    """What becomes of a row with an empty cell: "error", "drop" or "median"."""
    fills: np.ndarray | None = None
    offsets: np.ndarray | None = None
    scales: np.ndarray | None = None
    origin: np.ndarray | None = None
    axes: np.ndarray | None = None
    """(components, features): principal axes through `origin`, in scaled units."""
    degrees: bool = False
    """Whether the features are a latitude and a longitude, which the model sees in radians."""
    log_units: np.ndarray | None = None
    """A feature with a unit u above 0 becomes asinh(x / u): log(2x / u), but straight near 0."""
    profile: Profile | None = None
    """That of the rows of the fit. It changes no result, so a saved model holds it apart."""

    def features(self) -> Iterator[tuple[str, str]]:
        """Each feature's column, and its own name."""
        for column in self.columns:
            if self.list_width is not None:
                yield from ((column, f"{column}[{item}]") for item in range(self.list_width))
            elif column in self.categories:
                yield from ((column, f"{column}={value}") for value in self.categories[column])
            else:
                yield column, column

    @property
    def named(self) -> bool:
        return self.table_width is None

    @property
    def names(self) -> list[str]:
        return [name for _, name in self.features()]

    @property
    def indicators(self) -> np.ndarray:
        """Which features stand for a category."""
        return np.array([column in self.categories for column, _ in self.features()])

    @property
    def owners(self) -> np.ndarray:
        """For each feature, the number of its column."""
        numbers = {column: number for number, column in enumerate(self.columns)}
        return np.array([numbers[column] for column, _ in self.features()])

    @property
    def log_columns(self) -> list[str]:
        if self.log_units is None:
            return []
        return [self.columns[number] for number in self.owners[self.log_units > 0]]

    @property
    def changes_rows(self) -> bool:
        steps = self.fills, self.log_units, self.scales, self.axes
        return self.degrees or any(step is not None for step in steps)

    def require_same_scale(self, sample: np.ndarray, where: str, override: str) -> None:
        """Refuse the encoded `sample` of `where` if a column is plainly unlike that of the fit."""
        if self.profile is None or not len(sample):
            return
        if not (found := self.profile.differences(Profile.of(sample))):
            return
        column, *others = dict.fromkeys(self.columns[n] for n in self.owners[sorted(found)])
        more = ", ".join(map(repr, others[:5])) + " and more" * (len(others) > 5)
        raise ValueError(
            f"column {column!r} of {where} {found[min(found)]}{more and f' (see also {more})'}: "
            f"mend it, or pass {override} if it is right."
        )

    def encode(self, table: pa.Table) -> Columns:
        """The float64 features of a table of plain columns, with NaN for an empty cell."""
        features: list[np.ndarray] = []
        for name in self.columns:
            if name in self.categories:
                features.extend(_indicators(table[name], self.categories[name]))
            else:
                features.append(table[name].cast(pa.float64(), safe=False).to_numpy())
        return Columns(tuple(features))

    def filled(self, rows: np.ndarray) -> np.ndarray:
        if self.fills is None:
            return rows
        return np.where(np.isnan(rows), self.fills.astype(result_type(rows.dtype)), rows)

    def logged(self, rows: np.ndarray) -> np.ndarray:
        if self.log_units is None:
            return rows
        rows, some = rows.astype(result_type(rows.dtype)), self.log_units > 0
        rows[..., some] = np.arcsinh(rows[..., some] / self.log_units[some])
        return rows

    def scaled(self, rows: np.ndarray) -> np.ndarray:
        rows = self.logged(self.filled(rows))
        if self.offsets is None or self.scales is None:
            return rows
        dtype = result_type(rows.dtype)
        rows = np.subtract(rows, self.offsets.astype(dtype), dtype=dtype)
        rows /= self.scales.astype(dtype)
        return rows

    def apply(self, rows: np.ndarray | Columns) -> np.ndarray:
        """Encoded features as the model sees them."""
        rows = np.asarray(rows)
        if self.degrees:
            if fault := first_off_earth(rows, self.columns):
                raise ValueError(f"Row {fault[0]} of X has {fault[1]}.")
            return np.radians(rows, dtype=np.float64)
        dtype, rows = result_type(rows.dtype), self.scaled(rows)
        if self.origin is None or self.axes is None:
            return rows
        return ((rows - self.origin) @ self.axes.T).astype(dtype, copy=False)

    def undo(self, points: np.ndarray) -> np.ndarray:
        """Points of the model's space, in the features' original units."""
        if self.degrees:
            return np.degrees(points)
        if self.origin is not None and self.axes is not None:
            points = points @ self.axes + self.origin
        if self.offsets is not None and self.scales is not None:
            points = _tidied(points * self.scales + self.offsets, self.offsets)
        if self.log_units is not None:
            points, some = points.astype(np.float64), self.log_units > 0
            points[..., some] = np.sinh(points[..., some]) * self.log_units[some]
        return points


def _tidied(points: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Without the digits that adding `offsets` has spoilt, so that 0 does not return as 1e-14."""
    with np.errstate(all="ignore"):
        decimals = np.floor(-np.log10(8 * np.finfo(float).eps * abs(offsets)))
        exact = (decimals >= 0) & (decimals <= 22)  # The powers of ten that float64 holds.
        return np.where(exact, np.rint(points * 10**decimals) / 10**decimals + 0.0, points)


def first_off_earth(degrees: np.ndarray, columns: list[str]) -> tuple[int, str] | None:
    """The first row that is no latitude and longitude, and what is wrong with it."""
    if not (beyond := abs(degrees) > list(_MOST_DEGREES.values())).any():
        return None
    row, column = divmod(int(beyond.argmax()), 2)
    kind, most = list(_MOST_DEGREES.items())[column]
    return row, f"the {kind} {degrees[row, column]} in column {columns[column]!r}, beyond {most}"


def categories_of(cells: Any) -> tuple[list[str | None], np.ndarray]:
    """The distinct values of a column as text, None for an empty cell, and each cell's index."""
    text = cells.cast(pa.string())
    distinct = compute.unique(text)
    values = [
        unicodedata.normalize("NFC", (value or "").strip()) or None
        for value in distinct.to_pylist()
    ]
    if pa.types.is_floating(cells.type):
        values = [None if value == "nan" else value for value in values]
    return values, compute.index_in(text, distinct).to_numpy()


def _indicators(cells: Any, known: list[str]) -> np.ndarray:
    """A row of 0 and 1 for each known category. A value that is none of them is 0 in all."""
    values, indices = categories_of(cells)
    places = {value: place for place, value in enumerate(known)}
    found = np.array([-2 if v is None else places.get(v, -1) for v in values], int)[indices]
    return np.where(found == -2, np.nan, found == np.arange(len(known))[:, None])
