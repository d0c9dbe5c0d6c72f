"""Finding a set of files, and checking that they are the shards of one matrix."""

import errno
import glob
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from numbers import Integral
from typing import Any, Literal

import numpy as np

from fastcluster_engine.blocks.files.npy import open_npy
from fastcluster_engine.blocks.files.shard import SMALL_PART, File, Shard
from fastcluster_engine.blocks.stream import Part, Stream, Values
from fastcluster_engine.kernels.protocol.rows import Columns

PARQUET = (".parquet", ".parq", ".pq")
_JOINED_PARTS = 3
"""A joined block is this many times the largest small part, or a little more."""

AnyPath = str | os.PathLike[str]


def scan(
    path_or_glob: AnyPath | Iterable[AnyPath],
    columns: Any = None,
    cache: bool | Literal["auto"] = "auto",
) -> Stream:
    """The rows of .npy or Parquet files, which estimators read block by block on each pass.

    Only the headers are read now. A fit gives what it would give on the same rows in memory.

    Parameters
    ----------
    path_or_glob : path, or list of paths
        A file, a folder of shards, or a pattern such as `data/part-*.parquet`. The files of a
        folder or pattern are taken in natural order: part-2 before part-10. `**` descends into
        folders. In a folder, names that start with `_` or `.` are skipped, and a name such as
        `year=2024` adds no column. Shards may differ in type, and in the order of their columns.
    columns : name, number or list of them, optional
        Names in Parquet, and numbers in .npy. For Parquet the default is the one column of lists of
        numbers, if there is just one, and otherwise every column but a saved pandas index. A column
        of text or dates, or one named like an id, is then an error.
    cache : bool or "auto", default="auto"
        "auto" keeps Parquet's decoded rows during a fit, if they take at most a quarter of the
        available memory. True keeps any file's blocks after the first pass, for as long as the
        result lives. False keeps nothing. With True they also stay on the GPU during a fit, and the
        files no longer matter once all have been read.

    Returns
    -------
    Stream
        With `shape`, `dtype`, `columns` and `to_numpy()`. It is indexed as an array is, with
        columns by number. A forward slice is a `Stream` too, and any other choice of rows is read
        at once. A loop over it reads a block at a time.
    """
    if cache not in (True, False, "auto"):
        raise ValueError(f"cache must be True, False or 'auto', not {cache!r}.")
    if columns is not None:
        columns = (columns,) if isinstance(columns, str | Integral) else tuple(columns)
        if not columns or len(set(columns)) < len(columns):
            raise ValueError(f"columns must name at least one column, each once, not {columns}.")
    shards: list[Shard] = []
    for path in find_files(path_or_glob):
        shard = _open(path, columns)
        if shards and shard.names != shards[0].names:
            _require_same_names(shard, shards[0])
            shard = _open(path, shards[0].names)
        shards.append(shard)
    first = next((shard for shard in shards if shard.width is not None), shards[0])
    for shard in shards:
        if shard.width not in (None, first.width):
            raise ValueError(
                f"{shard.file.path} has {shard.width} values in a row, but "
                f"{first.file.path} has {first.width}."
            )
    parts = list(_blocks_of([part for shard in shards for part in shard.parts], first.width or 0))
    shape = sum(part.rows for part in parts), first.width or 0
    dtype = np.result_type(*{shard.dtype for shard in shards if shard.parts} or {first.dtype})
    checks = [shard.file.require_unchanged for shard in shards]
    hold = cache == "auto" and any(shard.decoded for shard in shards)
    return Stream(parts, shape, dtype, first.names, cache != "auto" and bool(cache), checks, hold)


def find_files(
    path_or_glob: AnyPath | Iterable[AnyPath], suffixes: tuple[str, ...] = (".npy", *PARQUET)
) -> list[str]:
    """The files meant by paths or patterns. A folder means those in it that have these suffixes."""
    if not isinstance(path_or_glob, str | os.PathLike):
        if not (paths := [path for each in path_or_glob for path in find_files(each, suffixes)]):
            raise ValueError("The list of files is empty.")
        return paths
    pattern = os.path.expanduser(path_or_glob)
    if os.path.isfile(pattern):
        return [pattern]
    if os.path.isdir(pattern):
        # Writers of data sets keep their own records under names that start with _ or a dot.
        inside = glob.glob("**", root_dir=pattern, recursive=True)
        names = [name for name in inside if f"{os.sep}_" not in os.sep + name]
        found = [os.path.join(pattern, name) for name in names if name.lower().endswith(suffixes)]
    else:
        found = glob.glob(pattern, recursive=True)
    if not (files := sorted(filter(os.path.isfile, found), key=_natural)):
        raise FileNotFoundError(errno.ENOENT, "No data file matches", pattern)
    return files


def _blocks_of(parts: list[Part], width: int) -> Iterator[Part]:
    """The parts, with runs of small ones joined: each block has a cost, and needs rows to share."""
    start, rows = 0, 0
    for stop, part in enumerate(parts, 1):
        rows += part.rows
        small = all(each.rows * width < SMALL_PART for each in parts[stop - 1 : stop + 1])
        if stop == len(parts) or not small or rows * width >= _JOINED_PARTS * SMALL_PART:
            yield part if stop == start + 1 else Part(rows, partial(_read_all, parts[start:stop]))
            start, rows = stop, 0


def _read_all(parts: list[Part]) -> Iterator[Values]:
    blocks: list[Any] = [block for part in parts for block in part.read()]
    if isinstance(blocks[0], Columns):
        yield Columns(tuple(map(np.concatenate, zip(*(b.arrays for b in blocks), strict=True))))
    else:
        yield np.concatenate(blocks)


def _natural(path: str) -> tuple[list[Any], str]:
    runs = re.split(r"([0-9]+)", path)
    return [int(run) if place % 2 else run for place, run in enumerate(runs)], path


def _open(path: str, columns: Sequence[Any] | None) -> Shard:
    if path.lower().endswith(".npy"):
        return open_npy(File.at(path), columns)
    if path.lower().endswith(PARQUET):
        from fastcluster_engine.blocks.files.parquet import open_parquet

        return open_parquet(File.at(path), columns)
    raise ValueError(f"scan reads files that end in .npy or .parquet, not {path}.")


def _require_same_names(shard: Shard, first: Shard) -> None:
    if set(shard.names or ()) != set(first.names or ()):
        ours, theirs = (
            f"the columns {list(s.names)}" if s.names else "no named columns"
            for s in (shard, first)
        )
        raise ValueError(f"{shard.file.path} has {ours}, but {first.file.path} has {theirs}.")
