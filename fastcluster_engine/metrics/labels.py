"""Labels of any type as small integers, in their sorted order."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from fastcluster_engine.algorithms.counting import number_rows
from fastcluster_engine.blocks.outputs import on_host
from fastcluster_engine.warning import warn

_MAX_EXACT_INTEGER = 2**53
"""Whole numbers up to this are the same in every type that can hold them."""
_SHORT_RANGE = 1024
"""Speed knob: a range of labels that is cheap to count over, however few the labels."""
_PIECE_LABELS = 2**16
"""Speed knob: the labels handled at a time, so that copies of them stay in cache."""


@dataclass(frozen=True)
class EncodedLabels:
    """Row i has the label `names[codes[i] - low]`. Some names may be in no row."""

    codes: np.ndarray
    low: int
    names: np.ndarray

    def compact(self) -> "EncodedLabels":
        """The same labels as int32 from zero, with every name in use."""
        used = np.zeros(len(self.names), bool)
        for span in pieces(len(self.codes)):
            used[self.codes[span].astype(np.intp) - self.low] = True
        ranks, codes = used.cumsum(dtype=np.int32) - 1, np.empty(len(self.codes), np.int32)
        for span in pieces(len(codes)):
            codes[span] = ranks.take(self.codes[span].astype(np.intp) - self.low)
        return EncodedLabels(codes, 0, self.names[used])


def pieces(count: int) -> list[slice]:
    """Runs of `count` labels that fit in cache."""
    return [slice(start, start + _PIECE_LABELS) for start in range(0, count, _PIECE_LABELS)]


def as_labels(given: Any, name: str) -> EncodedLabels:
    """Encode a user's labels. Integers in a short range are left as they are, uncopied."""
    values = _as_array(given)
    if values.shape[1:] == (1,):
        values = values[:, 0]
    if values.ndim != 1:
        raise ValueError(f"{name} must be 1D: shape is {values.shape}.")
    if values.dtype.kind in "OT" or not len(values):
        return _by_objects(values, name)
    if values.dtype.kind in "SU":
        return _by_bytes(values)
    low, high = _range(values)
    if low != low:  # NaN and NaT spread to the least value.
        _raise_missing(name, int(np.argmax(values != values)))
    whole = values.dtype.kind in "biu"
    if values.dtype.kind == "f":
        if np.isinf([low, high]).any():
            raise ValueError(f"Input {name} contains infinity at row {np.isinf(values).argmax()}.")
        whole = all((values[span] == np.rint(values[span])).all() for span in pieces(len(values)))
        if not whole:
            warn(
                f"Clustering metrics expects discrete values but received continuous values for "
                f"{name}.",
            )
    if whole and max(-float(low), float(high)) < _MAX_EXACT_INTEGER:
        names = range(int(low), int(high) + 1)
        if len(names) <= max(len(values), _SHORT_RANGE):
            return EncodedLabels(
                values, names.start, np.arange(names.start, names.stop).astype(values.dtype)
            )
    if values.dtype.kind in "iu":
        return _by_bytes(values)
    distinct, codes = np.unique(values, return_inverse=True)
    return EncodedLabels(codes, 0, distinct)


def _as_array(given: Any) -> np.ndarray:
    given = on_host(given)
    if np.ma.is_masked(given):
        return np.where(given.mask, np.array(None), given.data)
    if not isinstance(given, Sequence) or isinstance(given, str | bytes):
        return np.asarray(given)
    # NumPy would turn 1 beside "1" into text, tuples into a matrix or an error, and 2**63 beside -1
    # into a float that it shares with its neighbours.
    if given and not isinstance(given[0], str | bytes | tuple):
        with suppress(ValueError):
            values = np.asarray(given)
            inexact = (
                values.dtype == float
                and (np.isfinite(values) & (abs(values) >= _MAX_EXACT_INTEGER)).any()
            )
            if values.ndim > 1 or not (inexact or values.dtype.kind in "SU"):
                return values
    return np.fromiter(given, object, len(given))


def _range(values: np.ndarray) -> tuple[Any, Any]:
    ends = np.array([(values[span].min(), values[span].max()) for span in pieces(len(values))])
    return ends.min(), ends.max()


def _by_bytes(values: np.ndarray) -> EncodedLabels:
    """For types whose values are equal just when their bytes are."""
    word = f"u{math.gcd(values.itemsize, 8)}"
    codes, firsts = number_rows(np.ascontiguousarray(values)[:, None].view(word))
    order, ranks = values[firsts].argsort(), np.empty(len(firsts), np.int32)
    ranks[order] = np.arange(len(order))
    return EncodedLabels(ranks.take(codes), 0, values[firsts[order]])


def _by_objects(values: np.ndarray, name: str) -> EncodedLabels:
    items = values.tolist()
    names = list(dict.fromkeys(items))
    for label in names:
        # pandas' NA is neither equal nor unequal to itself.
        if label is None or not isinstance(same := label == label, bool | np.bool_) or not same:
            _raise_missing(name, next(row for row, item in enumerate(items) if item is label))
    with suppress(TypeError):  # Labels that have no order keep that of their first rows.
        names = sorted(names)
    places = {label: code for code, label in enumerate(names)}
    codes = np.fromiter(map(places.__getitem__, items), np.int64, len(items))
    return EncodedLabels(codes, 0, np.fromiter(names, object, len(names)))


def _raise_missing(name: str, row: int) -> NoReturn:
    raise ValueError(f"Input {name} contains NaN or another missing value at row {row}.")
