"""As much of Thrift's compact protocol as the header of a Parquet page needs."""

from typing import Any

_STOP, _TRUE, _FALSE, _I16, _I32, _I64, _BINARY, _STRUCT = 0, 1, 2, 4, 5, 6, 8, 12
_MOST_DEPTH = 4


def read_struct(data: bytes, at: int = 0, depth: int = 0) -> tuple[dict[int, Any], int]:
    """The fields of the struct at `data[at]`, by number, and where it ends. Strings are skipped.

    Raises LookupError if it runs past the data, or holds any other type.
    """
    fields: dict[int, Any] = {}
    number = 0
    while (tag := data[at]) != _STOP:
        step, kind, at = tag >> 4, tag & 15, at + 1
        number, at = (number + step, at) if step else _signed(data, at)
        if kind in (_TRUE, _FALSE):
            fields[number] = kind == _TRUE
        elif kind in (_I16, _I32, _I64):
            fields[number], at = _signed(data, at)
        elif kind == _BINARY:
            at = sum(_unsigned(data, at))
        elif kind == _STRUCT and depth < _MOST_DEPTH:
            fields[number], at = read_struct(data, at, depth + 1)
        else:
            raise LookupError(f"a field has the type {kind}")
    return fields, at + 1


def _unsigned(data: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while True:
        value, shift, at = value | (data[at] & 127) << shift, shift + 7, at + 1
        if data[at - 1] < 128:
            return value, at


def _signed(data: bytes, at: int) -> tuple[int, int]:
    value, at = _unsigned(data, at)
    return (value >> 1) ^ -(value & 1), at
