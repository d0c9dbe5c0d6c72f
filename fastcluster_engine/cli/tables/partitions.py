"""Hive partitioning: columns whose values are in the names of folders, as in year=2024/."""

import os
import re
from collections.abc import Sequence
from itertools import takewhile
from urllib.parse import unquote

import pyarrow as pa

_NULL = "__HIVE_DEFAULT_PARTITION__"
_WHOLE = re.compile(r"-?(0|[1-9][0-9]{0,17})")
_FRACTION = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?([eE][-+][0-9]+)?")
"""Neither matches a code such as 007, or one too long for its type."""


def partitions_of(paths: Sequence[str], patterns: Sequence[str]) -> dict[str, pa.Array]:
    """Each file's value in each such column.

    Only folders below the one that holds all of DATA count: runs/seed=1/t.parquet has no `seed`.
    """
    parts = [os.path.abspath(os.path.expanduser(p)).split(os.sep) for p in (*paths, *patterns)]
    root = len(list(takewhile(lambda names: len(set(names)) == 1, zip(*parts, strict=False))))
    found = [_values(own[root:-1]) for own in parts[: len(paths)]]
    names = dict.fromkeys(name for values in found for name in values)
    return {name: _typed([values.get(name) for values in found]) for name in names}


def _values(folders: list[str]) -> dict[str, str | None]:
    pairs = (map(unquote, folder.split("=", 1)) for folder in folders if "=" in folder[1:])
    return {name: None if value in ("", _NULL) else value for name, value in pairs}


def _typed(values: list[str | None]) -> pa.Array:
    for pattern, kind in (_WHOLE, pa.int64()), (_FRACTION, pa.float64()):
        if all(map(pattern.fullmatch, filter(None, values))):
            return pa.array(values, pa.string()).cast(kind)
    return pa.array(values, pa.string())
